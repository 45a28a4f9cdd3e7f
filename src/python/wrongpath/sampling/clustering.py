"""SimPoint 3.2's method: random projection, k-means, and the smallest k with a good BIC.

The defaults and seeds are SimPoint's. The random numbers that the seeds give are not, so the two
tools choose different points of the same quality.
"""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wrongpath.sampling.options import MAX_K
from wrongpath.sampling.simpoint_files import Point, Vector, read_vectors

DIMENSIONS, INITIALISATIONS, ITERATIONS, BIC_THRESHOLD = 15, 5, 100, 0.9
KMEANS_SEED, PROJECTION_SEED, SAMPLING_SEED = 493575226, 2042712918, 385089224
# The centres of a longer run are fitted to this many of its intervals, as with -sampleSize.
MOST_FITTED = 2000

Floats = NDArray[np.float64]


class Projector:
    """Projects normalised vectors. A block's row depends on its number alone."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(PROJECTION_SEED)
        self._rows: Floats = np.empty((0, DIMENSIONS))

    def __call__(self, vector: Vector) -> Floats:
        if (needed := int(vector.blocks.max())) > len(self._rows):
            more = self._random.uniform(-1, 1, (needed + 2**16 - len(self._rows), DIMENSIONS))
            self._rows = np.concatenate([self._rows, more])
        shares = vector.counts / vector.counts.sum(dtype=np.float64)
        return np.asarray(np.einsum("i,ij->j", shares, self._rows[vector.blocks - 1]))


@dataclass(frozen=True)
class Clustering:
    labels: NDArray[np.intp]  # of each interval
    points: list[Point]  # the interval nearest to each cluster's centre
    bic: float


def find_simpoints(vectors: Path, max_k: int = MAX_K) -> Clustering:
    """From a .bb file."""
    return cluster(np.array(list(map(Projector(), read_vectors(vectors)))), max_k)


def cluster(projected: Floats, max_k: int = MAX_K) -> Clustering:
    """A binary search for the smallest k whose BIC is near the best that it has seen."""
    distinct = len(np.unique(projected.round(12), axis=0))
    low, high = 1, min(max_k, distinct, max(1, len(projected) - 1))
    tried = {k: _k_means(projected, k) for k in {low, high}}

    def good_enough(k: int) -> bool:
        scores = [each.bic for each in tried.values()]
        return tried[k].bic >= min(scores) + BIC_THRESHOLD * (max(scores) - min(scores))

    while high - low > 1:
        middle = (low + high) // 2
        tried[middle] = _k_means(projected, middle)
        best = max(tried, key=lambda k: tried[k].bic)
        low, high = (low, middle) if good_enough(middle) or best < middle else (middle, high)
    return tried[min(filter(good_enough, tried))]


def _k_means(projected: Floats, k: int) -> Clustering:
    # Imported here, since it takes longer than booting a guest.
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    fitted = projected
    if len(projected) > (most := max(MOST_FITTED, 20 * k)):
        fitted = np.random.default_rng(SAMPLING_SEED).choice(projected, most, replace=False)
    # One thread: sums then have one order, and no thread pool exists when the process forks.
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = KMeans(
            k, init="random", n_init=INITIALISATIONS, max_iter=ITERATIONS, random_state=KMEANS_SEED
        ).fit(fitted)
        centres = model.predict(projected)
    distances = ((projected - model.cluster_centers_[centres]) ** 2).sum(axis=1)
    labels = np.unique(centres, return_inverse=True)[1]
    points = []
    for label in range(int(labels.max()) + 1):
        members = np.flatnonzero(labels == label)
        nearest = int(members[distances[members].argmin()])
        points.append(Point(nearest, label, len(members) / len(labels)))
    return Clustering(labels, points, _bic(np.bincount(labels), float(distances.sum())))


def _bic(sizes: NDArray[np.intp], distortion: float) -> float:
    """Of a mixture of spherical Gaussians with one variance."""
    count, k = int(sizes.sum()), len(sizes)
    variance = max(distortion / (count * DIMENSIONS), 1e-20)
    membership = float((sizes * np.log(sizes / count)).sum())
    likelihood = membership - count * DIMENSIONS / 2 * (math.log(2 * math.pi * variance) + 1)
    return likelihood - k * (DIMENSIONS + 1) / 2 * math.log(count)
