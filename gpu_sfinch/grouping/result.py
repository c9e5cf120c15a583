"""One flat answer, and what is known of each row in it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.core.validation import MAX_ROWS, check_integer
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.types import Floats, FloatTable, Int64s

SCORED = 10  # neighbours in an outlier score


class News(NamedTuple):
    """The beginning or the end of a steady group."""

    kind: str  # "new", "split" (from `other`), "merged" (into `other`) or "ended"
    group: int
    other: int | None
    size: int  # its rows now; of one that is gone, when it was last seen


@dataclass(frozen=True, eq=False)
class Groups:
    """Every row's group. `groups` makes one.

    Attributes
    ----------
    labels : each row's group. Groups count from 0 in order of first row, or have lasting ids.
    confidence : from 0 to 1, how firmly each row belongs to its group.
    outlier_scores : each row's mean distance to its 10 nearest, over the median row's.
    typicality : higher for the rows that their group's others have as their nearest.
    subgroups : finer labels, each within one group.
    spacing : that median row's mean distance, in which `outlier_scores` are measured.
    approximate, recall : as a `Hierarchy`'s.
    row_ids : the ids of a stream's rows; None in a batch, where a row's id is its place.
    news : what has become of a stream's steady groups since they were last asked for.
    """

    labels: np.ndarray
    confidence: np.ndarray = field(repr=False)
    outlier_scores: np.ndarray = field(repr=False)
    typicality: np.ndarray = field(repr=False)
    subgroups: np.ndarray = field(repr=False)
    spacing: float = field(repr=False)
    metric: str = "euclidean"
    approximate: bool = False
    recall: float | None = 1.0
    row_ids: np.ndarray | None = field(default=None, repr=False)
    news: list[News] = field(default_factory=list, repr=False)

    @classmethod
    def of_nothing(cls, metric: str) -> Groups:
        no_ids, no_scores = np.empty(0, np.int64), np.empty(0)
        return cls(no_ids, no_scores, no_scores, no_scores, no_ids, 1.0, metric, row_ids=no_ids)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"news": []} | state)  # older pickles have none

    def __repr__(self) -> str:
        return f"Groups(rows={len(self.labels)}, n_groups={len(self.sizes)})"

    @cached_property
    def group_ids(self) -> np.ndarray:
        return np.unique(self.labels)

    @cached_property
    def places(self) -> np.ndarray:
        """Each row's group, as its place in `group_ids`."""
        return np.searchsorted(self.group_ids, self.labels)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.places)

    def exemplars(self, n: int = 5) -> np.ndarray:
        """The ids of each group's most typical rows, shaped (groups, n) and padded with -1."""
        rows = top_rows(self.places, self.typicality, check_integer("n", n, 1, MAX_ROWS))
        return rows if self.row_ids is None else np.where(rows < 0, rows, self.row_ids[rows])


def mean_distances(distances: np.ndarray, n_copies: np.ndarray | int = 0) -> np.ndarray:
    """The mean of each row's first few distances, with its own copies in front at 0."""
    means, n_copies = np.empty(len(distances)), np.zeros(len(distances), np.int64) + n_copies
    _write_means(np.ascontiguousarray(distances), n_copies, means)
    return means


@entry
def _write_means(distances: FloatTable, n_copies: Int64s, means: Floats) -> None:
    for row in range(len(means)):
        total, n_scored = 0.0, min(n_copies[row], SCORED)
        for length in distances[row, : SCORED - n_scored]:
            if length < np.inf:
                total, n_scored = total + length, n_scored + 1
        means[row] = total / max(n_scored, 1)


def top_rows(labels: np.ndarray, scores: np.ndarray, n: int) -> np.ndarray:
    """For each label, the ``n`` rows with the highest scores, and then -1."""
    ranks, table = ranks_within(labels, -scores), np.full((labels.max(initial=-1) + 1, n), -1)
    rows = np.flatnonzero(ranks < n)
    table[labels[rows], ranks[rows]] = rows
    return table


def ranks_within(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's place among those with its label, from 0 for the least."""
    order, ranks = np.lexsort((values, labels)), np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.r_[0, np.bincount(labels).cumsum()][labels[order]]
    return ranks
