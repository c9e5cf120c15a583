"""FINCH's own linkage, by centroids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from gpu_sfinch.core.copies import copy_groups, fingerprint
from gpu_sfinch.core.exact_sum import sum_groups
from gpu_sfinch.core.metric import Points, centroid_points
from gpu_sfinch.core.validation import as_points, as_table
from gpu_sfinch.hierarchy import ROWS, Partition
from gpu_sfinch.linkage.closest_pairs import merge_closest
from gpu_sfinch.linkage.merging import row_merges


@dataclass(eq=False)
class CentroidLinkage:
    """Merges clusters by their centroids. The rows are ``source[slots]``, read only when needed."""

    cosine: bool
    source: Any
    slots: np.ndarray | None = None
    fingerprint: int | None = None  # of the rows, if their owner could change them
    default_rule: str | None = "centroid"  # as it is in the pickles of 0.1.0

    def state(self) -> dict[str, Any]:
        """A stream's storage also holds removed rows, which must not travel with a snapshot."""
        rows = self.source if hasattr(self.source, "dask") else as_table(self._table())
        return {
            "kind": "centroid",
            "cosine": self.cosine,
            "source": rows,
            "fingerprint": self.fingerprint,
            "default_rule": self.default_rule,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{name: value for name, value in state.items() if name != "kind"})

    def _table(self) -> Any:
        return self.source if self.slots is None else self.source[self.slots]

    def merges(
        self, levels: Sequence[Partition], level: int, count: int, rule: str | None
    ) -> np.ndarray:
        if level == ROWS:
            points = self.rows(levels[0])
            groups = copy_groups(points)
            return row_merges(groups, count, partial(self._distinct_merges, points, groups, rule))
        start = levels[level]
        return merge_closest(
            centroid_points(start.sums.copy(), start.counts, self.cosine), count, rule == "ward"
        )

    def rows(self, finest: Partition) -> Points:
        """The rows, if they are still those that were clustered."""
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

    def _distinct_merges(
        self, points: Points, groups: np.ndarray, rule: str | None, count: int
    ) -> np.ndarray:
        """The sum of identical rows is rounded once."""
        distinct = centroid_points(sum_groups(points, groups), np.bincount(groups), self.cosine)
        return merge_closest(distinct, count, rule == "ward")
