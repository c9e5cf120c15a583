"""One flat answer, and what is known of each row in it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpu_sfinch.core.validation import MAX_ROWS, check_integer


@dataclass(frozen=True, eq=False)
class Groups:
    """Every row's group. `groups` makes one.

    Attributes
    ----------
    labels : each row's group. Groups count from 0 in order of their first row.
    confidence : from 0 to 1, how firmly each row belongs to its group.
    outlier_scores : each row's mean distance to its 10 nearest, over the median row's.
    typicality : higher for the rows that their group's others have as their nearest.
    subgroups : finer labels, each within one group.
    spacing : that median row's mean distance, in which `outlier_scores` are measured.
    approximate, recall : as a `Hierarchy`'s.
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

    def __repr__(self) -> str:
        return f"Groups(rows={len(self.labels)}, n_groups={len(self.sizes)})"

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    @property
    def group_ids(self) -> np.ndarray:
        return np.arange(len(self.sizes))

    def exemplars(self, n: int = 5) -> np.ndarray:
        """Each group's most typical rows, shaped (groups, n). A small group's end in -1."""
        return top_rows(self.labels, self.typicality, check_integer("n", n, 1, MAX_ROWS))


def top_rows(labels: np.ndarray, scores: np.ndarray, n: int) -> np.ndarray:
    """For each label, the ``n`` rows with the highest scores, and then -1."""
    ranks, table = ranks_within(labels, -scores), np.full((labels.max() + 1, n), -1)
    rows = np.flatnonzero(ranks < n)
    table[labels[rows], ranks[rows]] = rows
    return table


def ranks_within(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's place among those with its label, from 0 for the least."""
    order, ranks = np.lexsort((values, labels)), np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.r_[0, np.bincount(labels).cumsum()][labels[order]]
    return ranks
