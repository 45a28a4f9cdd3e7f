"""Chooses the intervals to time: at random, and each with a chance that is known."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wrongpath.sampling.clustering import SAMPLING_SEED, Floats
from wrongpath.sampling.profile import Intervals
from wrongpath.sampling.timing import SETTLING, Place

DETAILED_SHARE = 0.095
FEWEST_SAMPLES, MOST_SAMPLES = 12, 1000
# The first pass takes no samples before this many instructions. From there on, they are as far
# apart as the geometric mean of the instructions so far and SPACING.
HEAD, SPACING = 200_000_000, 4_000_000
# An interval that is this many times the usual size is too important to leave to the first pass.
OUTSIZE = 10


class Choice:
    """The samples of one measured region."""

    def __init__(self, intervals: Intervals, seed: int = SAMPLING_SEED) -> None:
        self.intervals = intervals
        self.chosen: set[int] = set()
        self._chances: Floats = np.zeros(0)
        self._random = np.random.default_rng(seed)
        self._next: int | None = None

    @property
    def chances(self) -> Floats:
        """That each interval had to be chosen."""
        count = len(self.intervals)
        return np.pad(self._chances, (0, max(0, count - len(self._chances))))[:count]

    @property
    def budget(self) -> int:
        affordable = int(len(self.intervals) / self._least_spacing())
        return min(max(affordable, FEWEST_SAMPLES), MOST_SAMPLES, len(self.intervals))

    def _least_spacing(self) -> float:
        settling = SETTLING * self.intervals.user_share / self.intervals.length
        return (1 + settling) / DETAILED_SHARE

    def due(self) -> Iterator[int]:
        """During the first pass: intervals whose warming has to begin before the next pause.

        Nobody knows yet how long the run will be. So the intervals ahead are cut into ever longer
        stretches, and each stretch gives one.
        """
        intervals = self.intervals
        if intervals.instructions < HEAD:
            return
        while True:
            if self._next is None:
                self._next = self._draw_from_next_stretch()
            if Place.of(intervals, self._next).warm_from >= intervals.position(len(intervals) + 1):
                return
            interval, self._next = self._next, None
            self.chosen.add(interval)
            yield interval

    def _draw_from_next_stretch(self) -> int:
        intervals = self.intervals
        if not len(self._chances):
            place = Place.of(intervals, 0)
            warming = math.ceil((place.start - place.warm_from) / intervals.length)
            self._chances = np.zeros(len(intervals) + warming)
        spacing = len(intervals) * math.sqrt(SPACING / intervals.instructions)
        length = math.ceil(max(spacing, self._least_spacing()))
        self._chances = np.concatenate([self._chances, np.full(length, 1 / length)])
        return len(self._chances) - 1 - int(self._random.integers(length))

    def close(self) -> None:
        """After the first pass: forgets what was chosen beyond the end."""
        self.chosen = {interval for interval in self.chosen if interval < len(self.intervals)}

    def fill_gaps(self, labels: NDArray[np.intp]) -> None:
        """Gives a fair chance to the intervals that the first pass could not."""
        sizes, chances = self.intervals.sizes(), self.chances
        fair = np.minimum(1, sizes * chances.sum() / sizes.sum())
        slighted = (chances == 0) | (sizes > OUTSIZE * np.median(sizes))
        self._raise_to(np.maximum(chances, fair * slighted), labels)

    def grow_to(self, count: int, labels: NDArray[np.intp]) -> None:
        """Adds intervals, with chances in proportion to their sizes."""
        sizes, chances = self.intervals.sizes(), self.chances
        factors = np.geomspace(1 / sizes.sum(), 1 / sizes.min(), 400)
        options = (np.maximum(chances, np.minimum(1, sizes * factor)) for factor in factors)
        self._raise_to(next((o for o in options if o.sum() >= count), np.ones(len(sizes))), labels)

    def _raise_to(self, chances: Floats, labels: NDArray[np.intp]) -> None:
        """Takes evenly spaced intervals from a list by cluster, so that each gets its share."""
        before = self.chances
        further = (chances - before) / np.maximum(1 - before, 1e-12)
        further[list(self.chosen)] = 0
        order = np.lexsort((self._random.random(len(labels)), labels))
        marks = np.floor(np.cumsum(np.concatenate([[self._random.random()], further[order]])))
        self.chosen.update(order[np.diff(marks) > 0].tolist())
        self._chances = chances
