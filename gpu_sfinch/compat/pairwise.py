"""Neighbours and merges under any metric of scikit-learn's, by measuring every pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_chunked

from gpu_sfinch.hierarchy import Partition

_CHUNK_MEBIBYTES = 64
_FITTED_METRICS = ("seuclidean", "mahalanobis")  # their scales come from all the points measured


@dataclass(frozen=True)
class PairwiseLinkage:
    """Merges the closest centroids. It starts from a level, never from the rows."""

    metric: Any

    def __post_init__(self) -> None:
        if self.metric == "precomputed":
            raise ValueError(
                "distance='precomputed' cannot measure centroids: pass the rows as data, "
                "and their first neighbours as initial_rank"
            )

    def first_neighbors(self, level: Partition) -> np.ndarray:
        return self._nearest(level.centroids(), np.arange(len(level.counts)))[0]

    def merges(self, levels: Sequence[Partition], level: int, count: int) -> np.ndarray:
        """A new centroid looks at once, so the closest pair is always known to one of its nodes."""
        sums, counts = levels[level].sums.copy(), levels[level].counts.copy()
        centroids, alive = levels[level].centroids(), np.arange(len(sums))
        neighbors, apart = alive.copy(), np.empty(len(alive))
        pairs = np.empty((count, 2), np.int64)
        is_stale = np.ones(len(alive), bool)
        for merge in range(count):
            found, distances = self._nearest(centroids[alive], np.flatnonzero(is_stale))
            neighbors[alive[is_stale]], apart[alive[is_stale]] = alive[found], distances
            seeker = alive[apart[alive].argmin()]
            low, high = sorted((seeker, neighbors[seeker]))
            pairs[merge] = low, high
            sums[low] += sums[high]
            counts[low] += counts[high]
            centroids[low], alive = sums[low] / counts[low], alive[alive != high]
            is_stale = (alive == low) | np.isin(neighbors[alive], pairs[merge])
            is_stale |= self.metric in _FITTED_METRICS
        return pairs

    def _nearest(self, points: np.ndarray, askers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For some of the points, ascending, the nearest other one and the distance to it."""
        if len(points) == 1:
            return askers, np.zeros(1)

        def closest(table: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
            table[np.arange(len(table)), askers[start : start + len(table)]] = np.inf
            return table.argmin(axis=1), table.min(axis=1)

        tables = (points,) if len(askers) == len(points) else (points[askers], points)
        chunks = pairwise_distances_chunked(
            *tables, reduce_func=closest, metric=self.metric, working_memory=_CHUNK_MEBIBYTES
        )
        found, apart = zip(*chunks, strict=True)
        neighbors, distances = np.concatenate(found), np.concatenate(apart)
        if (undefined := np.isnan(distances)).any():
            at = undefined.argmax()
            raise ValueError(
                f"distance={self.metric!r} is NaN between points {askers[at]} and {neighbors[at]} "
                f"of {len(points):,}: look for a row or a column that is constant, or all zeros"
            )
        return neighbors, distances
