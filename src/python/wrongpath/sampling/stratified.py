"""A stratified estimator with a fixed budget, for scripts that choose their own samples.

The clusters are strata. Each gives its simulation point and, as the budget allows, random members
too. Cycles per user instruction are weighted by cluster, then corrected by regression for kernel
activity. The commands use estimate.py instead, which can choose while the program runs.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wrongpath.sampling.clustering import SAMPLING_SEED, Clustering, Floats
from wrongpath.sampling.profile import Intervals
from wrongpath.sampling.simpoint_files import Point

CONFIDENCE = 1.96  # standard errors, for 95%
SAMPLES_PER_COVARIATE = 5


@dataclass(frozen=True)
class Stratum:
    weight: float  # its share of the user instructions
    size: int  # intervals in it, or 0 if that is not known
    chosen: list[int]


def strata_of(intervals: Intervals, clustering: Clustering, budget: int) -> list[Stratum]:
    """About `budget` intervals in all, shared out by the instructions in each cluster."""
    random = np.random.default_rng(SAMPLING_SEED)
    lengths = np.array(intervals.lengths)
    work = lengths + np.array(intervals.covariates)[:, -1]
    spare = max(0, budget - len(clustering.points))
    strata = []
    for point in clustering.points:
        members = np.flatnonzero(clustering.labels == point.cluster)
        others = random.permutation(members[members != point.interval])
        extra = others[: int(spare * work[members].sum() / work.sum())]
        weight = float(lengths[members].sum() / lengths.sum())
        strata.append(Stratum(weight, len(members), [point.interval, *map(int, extra)]))
    return strata


def strata_from_points(points: list[Point]) -> list[Stratum]:
    total = sum(point.weight for point in points)
    return [Stratum(point.weight / total, 0, [point.interval]) for point in points]


class Estimator:
    """Arrays have a row for each sample, stratum by stratum, and are per user instruction."""

    def __init__(self, strata: list[Stratum], covariates: Floats, true_covariates: Floats) -> None:
        self._strata = strata
        self._sizes = np.array([len(stratum.chosen) for stratum in strata])
        self._labels: NDArray[np.intp] = np.repeat(np.arange(len(strata)), self._sizes)
        self._weights = (np.array([s.weight for s in strata]) / self._sizes)[self._labels]
        # The slopes come from differences within strata, if there are enough of them.
        enough = len(covariates) - len(strata) >= SAMPLES_PER_COVARIATE * covariates.shape[1]
        used = covariates.shape[1] if enough else 0
        self._centred = self._within_strata(covariates[:, :used])
        self._shortfall = (true_covariates - self._weights @ covariates)[:used]

    def mean(self, values: Floats) -> float:
        return float(self._weights @ values + self._shortfall @ self._slopes(values))

    def error(self, values: Floats) -> float | None:
        """Half the width of the 95% interval of mean(), or None with too few samples to tell.

        It covers the choice of intervals, and not the bias of imperfect warming.
        """
        unsampled = np.array([1 - len(s.chosen) / s.size if s.size else 1 for s in self._strata])
        if not unsampled.any():
            return 0.0
        if (freedom := len(values) - len(self._strata) - self._centred.shape[1]) < 2:
            return None
        squares = (self._within_strata(values) - self._centred @ self._slopes(values)) ** 2
        own = np.bincount(self._labels, squares) / np.maximum(self._sizes - 1, 1)
        variances = np.where(self._sizes > 2, own, squares.sum() / freedom)
        weights = np.array([stratum.weight for stratum in self._strata])
        return CONFIDENCE * float(np.sqrt((weights**2 * unsampled * variances / self._sizes).sum()))

    def _within_strata(self, values: Floats) -> Floats:
        means = [values[self._labels == label].mean(axis=0) for label in range(len(self._strata))]
        return np.asarray(values - np.array(means)[self._labels])

    def _slopes(self, values: Floats) -> Floats:
        if self._centred.shape[1] == 0:
            return np.zeros(0)
        scale = np.abs(self._centred).max(axis=0) + 1e-30
        solution = np.linalg.lstsq(self._centred / scale, self._within_strata(values), rcond=1e-9)
        return np.asarray(solution[0] / scale)
