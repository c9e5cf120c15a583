"""FINCH's own linkage, by centroids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_sfinch.copies import first_copies
from gpu_sfinch.hierarchy import ROWS, Partition
from gpu_sfinch.metric import Points, centroid_points
from gpu_sfinch.update.closest_pairs import merge_closest
from gpu_sfinch.update.exact_sum import sum_groups
from gpu_sfinch.validation import as_points


@dataclass(eq=False)
class CentroidLinkage:
    """Merges the closest centroids. The rows are ``source[slots]``, read only when needed."""

    cosine: bool
    source: Any
    slots: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A stream's storage also holds removed rows, which must not travel with a snapshot."""
        return CentroidLinkage, (self.cosine, self._table())

    def _table(self) -> Any:
        return self.source if self.slots is None else self.source[self.slots]

    def merges(
        self, levels: Sequence[Partition], level: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if level == ROWS:
            return self._row_merges(self._rows(levels[0]), count)
        start = levels[level]
        return merge_closest(centroid_points(start.sums.copy(), start.counts, self.cosine), count)

    def _rows(self, finest: Partition) -> Points:
        points = as_points(self._table(), self.cosine)
        if len(points.values) != len(finest.members) or not np.array_equal(
            sum_groups(points, finest.members), finest.sums
        ):
            raise ValueError(
                "a cut finer than level 0 reads the rows, and they have changed since they were "
                "clustered: cluster them again, or pass a copy"
            )
        return points

    def _row_merges(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Identical rows, at distance 0, merge before all others, and their sum is rounded once."""
        heads = first_copies(points)
        is_head = heads == np.arange(len(heads))
        twins = np.flatnonzero(~is_head)
        twins = twins[np.argsort(heads[twins], kind="stable")][:count]
        pairs, heights = np.column_stack([heads[twins], twins]), np.zeros(len(twins))
        if len(twins) == count:
            return pairs, heights
        groups = (np.cumsum(is_head) - 1)[heads]
        distinct = centroid_points(sum_groups(points, groups), np.bincount(groups), self.cosine)
        later_pairs, later_heights = merge_closest(distinct, count - len(twins))
        return np.r_[pairs, np.flatnonzero(is_head)[later_pairs]], np.r_[heights, later_heights]
