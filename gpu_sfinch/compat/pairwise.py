"""Neighbours and merges under any metric of scikit-learn's, by measuring every pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_chunked

from gpu_sfinch.hierarchy import Partition
from gpu_sfinch.linkage.merging import closest_pairs

_CHUNK_MEBIBYTES = 64
_FITTED_METRICS = ("seuclidean", "mahalanobis")  # their scales come from all the points measured


@dataclass(frozen=True)
class PairwiseLinkage:
    """Merges the closest centroids. It starts from a level, never from the rows."""

    metric: Any
    default_rule = None

    def __post_init__(self) -> None:
        if self.metric == "precomputed":
            raise ValueError(
                "distance='precomputed' cannot measure centroids: use geodesic.cluster, or pass "
                "the rows as data and their first neighbours as initial_rank"
            )

    def first_neighbors(self, level: Partition) -> np.ndarray:
        return self.nearest(level.centroids(), np.arange(len(level.counts)))[0]

    def merges(
        self, levels: Sequence[Partition], level: int, count: int, rule: str | None
    ) -> np.ndarray:
        n = len(levels[level].counts)
        return closest_pairs(_Centroids(self, levels[level]), n, count)

    def state(self) -> dict[str, Any]:
        raise TypeError("a hierarchy under a metric of scikit-learn's cannot be pickled")

    def nearest(self, points: np.ndarray, askers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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


class _Centroids:
    """A call to scikit-learn is slow, so all that a merge leaves without a nearest look at once."""

    def __init__(self, linkage: PairwiseLinkage, level: Partition) -> None:
        self._linkage, self._sums, self._counts = linkage, level.sums.copy(), level.counts.copy()
        self._centroids, self._alive = level.centroids(), np.arange(len(level.counts))
        self._links, self._apart = self._alive.copy(), np.empty(len(self._alive))
        self._look(np.ones(len(self._alive), bool))

    def _look(self, is_stale: np.ndarray) -> None:
        alive = self._alive
        found, apart = self._linkage.nearest(self._centroids[alive], np.flatnonzero(is_stale))
        self._links[alive[is_stale]], self._apart[alive[is_stale]] = alive[found], apart

    def nearest(self, one: int) -> tuple[float, int]:
        return self._apart[one], self._links[one]

    def unite(self, low: int, high: int) -> list[int]:
        self._sums[low] += self._sums[high]
        self._counts[low] += self._counts[high]
        self._centroids[low] = self._sums[low] / self._counts[low]
        alive = self._alive = self._alive[self._alive != high]
        is_stale = np.isin(self._links[alive], [low, high]) | (alive == low)
        self._look(is_stale := is_stale | (self._linkage.metric in _FITTED_METRICS))
        return alive[is_stale & (alive != low)].tolist()
