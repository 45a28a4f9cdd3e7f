"""Estimates the totals of a run from its samples, and says how far off they may be.

This is the regression estimator of survey sampling. A sample stands for as many intervals as the
inverse of its chance. These weights are then adjusted as little as possible, so that the samples
add up to what the first pass knows of the whole run: its activity, and the sizes of its clusters.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from wrongpath import forward_moved_names
from wrongpath.sampling.clustering import Floats
from wrongpath.sampling.profile import Activity, Intervals

CONFIDENCE = 0.95
# Ridge penalties, in samples: with so many, a slope counts half. A cluster with few samples is
# thus taken to be like the rest.
DOUBT_OF_CLUSTERS, DOUBT_OF_ACTIVITY = 0.3, 0.5
KERNEL, ENTRIES, INDIRECT = map(
    Activity._fields.index, ("kernel_instructions", "kernel_entries", "indirect_branches")
)


@dataclass(frozen=True)
class Weighting:
    """Its methods take a figure for each sample."""

    weights: Floats
    # Turns the figures into independent contributions to the error of their total.
    to_errors: Floats | None = None
    freedom: float = 0

    def total(self, values: Floats) -> float:
        return float(self.weights @ values)

    def errors(self, values: Floats) -> Floats | None:
        """None if the samples are too few to tell."""
        return None if self.to_errors is None else self.to_errors @ values

    def margin(self, errors: Floats) -> float:
        """Half the width of the confidence interval. It covers only the choice of samples."""
        if not (variance := (errors**2).sum()):
            return 0.0
        # A variance that rests on a few outliers is itself uncertain.
        freedom = min(self.freedom, 3 / ((errors**2 / variance) ** 2).sum())
        return float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance))


@dataclass(frozen=True)
class Samples:
    """What the timed intervals really did, which is not quite what the first pass saw there.

    The clock runs at another pace, so that a process may get the CPU sooner or later. And the
    first pass has only glimpsed the indirect branches.
    """

    chosen: list[int]
    kernel_entries: Floats
    indirect_branches: Floats

    def activity(self, profiled: Floats) -> Floats:
        # A mode adds kernel instructions of its own, so their count would not be comparable.
        own = profiled[self.chosen]
        per_entry = profiled[:, KERNEL].sum() / max(1, profiled[:, ENTRIES].sum())
        own[:, KERNEL] += per_entry * (self.kernel_entries - own[:, ENTRIES])
        own[:, ENTRIES], own[:, INDIRECT] = self.kernel_entries, self.indirect_branches
        return own


def calibrated(
    intervals: Intervals, labels: NDArray[np.intp], chances: Floats, samples: Samples
) -> Weighting:
    # An interval that was certain to be chosen stands for itself alone.
    unsure = np.ones(len(intervals), dtype=bool)
    unsure[samples.chosen] = drawn = chances[samples.chosen] < 1
    picks = np.array(samples.chosen)[drawn]
    weights, to_errors = np.ones(len(drawn)), np.zeros((len(picks) + 1, len(drawn)))
    if not len(picks):
        return Weighting(weights, None if unsure.any() else to_errors)

    sizes, profiled = intervals.sizes(), np.array(intervals.activity, dtype=np.float64)
    sizes /= sizes[unsure].mean()
    usual = profiled[unsure].mean(axis=0)
    spread = (profiled - np.outer(sizes, usual))[unsure].std(axis=0) + 1e-3 * usual + 1

    def regressors(activity: Floats, where: NDArray[np.intp]) -> Floats:
        unusual = (activity - np.outer(sizes[where], usual)) / spread
        clusters = np.eye(labels.max() + 1)[labels[where]] * sizes[where, None]
        return np.column_stack([unusual, clusters, sizes[where]])

    own = samples.activity(profiled)[drawn]
    rows, known = regressors(own, picks), regressors(profiled[unsure], np.flatnonzero(unsure))
    doubts = [DOUBT_OF_ACTIVITY] * len(usual) + [DOUBT_OF_CLUSTERS] * (labels.max() + 1) + [1e-9]
    stands_for = 1 / chances[picks]
    trusted = rows.T * stands_for / sizes[picks]  # a large interval varies more
    to_slopes = np.linalg.solve(trusted @ rows + np.diag(doubts) * stands_for.mean(), trusted)
    weights[drawn] = stands_for + (known.sum(axis=0) - stands_for @ rows) @ to_slopes
    fit = rows @ to_slopes
    if (freedom := len(picks) - fit.trace()) < 2:
        return Weighting(weights)

    # A sample's error is how far it lies from what the other samples would have predicted.
    left_out = (np.eye(len(picks)) - fit) / np.maximum(1 - fit.diagonal(), 1e-9)[:, None]
    to_errors[:-1, drawn] = left_out * weights[drawn, None]
    # The glimpses give the run's indirect branches with an error of their own.
    glimpse_error = np.sqrt(stands_for @ (own[:, INDIRECT] - profiled[picks, INDIRECT]) ** 2)
    to_errors[-1, drawn] = to_slopes[INDIRECT] * glimpse_error / spread[INDIRECT]
    return Weighting(weights, to_errors, freedom)


forward_moved_names(__name__)
