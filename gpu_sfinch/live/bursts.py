"""Find new topics: clusters whose rows came far later than chance allows.

Rows are in order of arrival, so their places serve as their times.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import rel_entr

from gpu_sfinch.grouping.result import ranks_within
from gpu_sfinch.runtime.types import NONE

# Chosen on CLINC150, as in the `live` benchmark.
_RECENT, SMALLEST = 0.6, 8  # the least share of a cluster's rows, and number, that are recent


def young_clusters(labels: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """The members of each cluster that is too young for the stream, and how many are recent."""
    n, sizes = len(labels), np.bincount(labels)[labels]
    n_later = sizes - ranks_within(labels, np.arange(n))
    starts = np.flatnonzero(n_later >= np.maximum(_RECENT * sizes, SMALLEST))
    surprises = _surprise(n_later[starts], sizes[starts], 1 - starts / n)
    starts = starts[np.argsort(-surprises, kind="stable")[: np.sum(surprises >= _enough(n))]]
    for start in starts[np.unique(labels[starts], return_index=True)[1]]:
        yield np.flatnonzero(labels == labels[start]), int(n_later[start])


def stands_out(members: np.ndarray, n_recent: int, groups: np.ndarray, near: np.ndarray) -> bool:
    """Whether a young cluster is also too young for its group, and for the rows around it.

    The front of a group that drifts is young, but so are its neighbours.
    """
    recent = members[-n_recent:]
    counts = np.bincount(groups[recent])
    others = np.setdiff1d(np.flatnonzero(groups == counts.argmax()), members, assume_unique=True)
    if 2 * len(others) < counts.max():  # it is that group
        return False
    around = np.setdiff1d(near[recent], np.append(members, NONE))
    chance = max((np.sum(rows > recent[0]) + 0.5) / (len(rows) + 2) for rows in (others, around))
    return bool(_surprise(n_recent, len(members), chance) >= _enough(len(groups)))


def _enough(n_rows: int) -> float:
    """The `_surprise` that makes news. More rows give more chances of a false alarm."""
    return max(12.0, 2 + math.log(n_rows))


def _surprise(
    n_recent: np.ndarray | int, size: np.ndarray | int, chance: np.ndarray | float
) -> np.ndarray:
    """Minus the log of Chernoff's bound on the odds that so many rows are recent by chance."""
    share = np.maximum(n_recent / size, chance)
    return size * (rel_entr(share, chance) + rel_entr(1 - share, 1 - chance))
