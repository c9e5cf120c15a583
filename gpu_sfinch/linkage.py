"""FINCH's own linkage, by centroids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.closest_pairs import merge_closest
from gpu_sfinch.copies import copy_groups, fingerprint, first_of_each
from gpu_sfinch.hierarchy import ROWS, Partition
from gpu_sfinch.metric import Points, centroid_points
from gpu_sfinch.update.exact_sum import sum_groups
from gpu_sfinch.validation import as_points


@dataclass(eq=False)
class CentroidLinkage:
    """Merges the closest centroids. The rows are ``source[slots]``, read only when needed."""

    cosine: bool
    source: Any
    slots: np.ndarray | None = None
    fingerprint: int | None = None  # of the rows, if their owner could change them

    def __reduce__(self) -> tuple[Any, ...]:
        """A stream's storage also holds removed rows, which must not travel with a snapshot."""
        return CentroidLinkage, (self.cosine, self._table(), None, self.fingerprint)

    def _table(self) -> Any:
        return self.source if self.slots is None else self.source[self.slots]

    def merges(self, levels: Sequence[Partition], level: int, count: int) -> np.ndarray:
        if level == ROWS:
            points = self._rows(levels[0])
            groups = copy_groups(points)
            return row_merges(groups, count, partial(self._distinct_merges, points, groups))
        start = levels[level]
        return merge_closest(centroid_points(start.sums.copy(), start.counts, self.cosine), count)

    def _rows(self, finest: Partition) -> Points:
        points = as_points(self._table(), self.cosine)
        if (
            len(points.values) != len(finest.members)
            or self.fingerprint not in (None, fingerprint(points))
            or not np.array_equal(sum_groups(points, finest.members), finest.sums)
        ):
            raise ValueError(
                "a cut finer than level 0 reads the rows, and they have changed since they were "
                "clustered: cluster them again, or pass a copy"
            )
        return points

    def _distinct_merges(self, points: Points, groups: np.ndarray, count: int) -> np.ndarray:
        """The sum of identical rows is rounded once."""
        distinct = centroid_points(sum_groups(points, groups), np.bincount(groups), self.cosine)
        return merge_closest(distinct, count)


def row_merges(
    groups: np.ndarray, count: int, group_merges: Callable[[int], np.ndarray]
) -> np.ndarray:
    """The rows of each group, at distance 0, merge first. Then the groups do, by a given rule."""
    first_rows = first_of_each(groups)
    copies = np.delete(np.arange(len(groups)), first_rows)
    copies = copies[np.argsort(groups[copies], kind="stable")][:count]
    pairs = np.column_stack([first_rows[groups[copies]], copies])
    if len(pairs) == count:
        return pairs
    return np.r_[pairs, first_rows[group_merges(count - len(pairs))]]
