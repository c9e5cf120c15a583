"""Find new topics: clusters whose rows came far later than chance allows.

Rows are in order of arrival, so their places serve as their times.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import rel_entr

from gpu_sfinch.grouping.result import ranks_within

# Chosen on CLINC150, as in the `live` benchmark.
_RECENT, SMALLEST, _SURPRISE = 0.6, 8, 14.0  # of a cluster's rows; rows; nats


def young_clusters(labels: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """The members of each cluster that is too young for the stream, and how many are recent."""
    n, sizes = len(labels), np.bincount(labels)[labels]
    n_later = sizes - ranks_within(labels, np.arange(n))
    starts = np.flatnonzero(n_later >= np.maximum(_RECENT * sizes, SMALLEST))
    surprises = _surprise(n_later[starts], sizes[starts], 1 - starts / n)
    starts = starts[np.argsort(-surprises, kind="stable")[: np.sum(surprises >= _SURPRISE)]]
    for start in starts[np.unique(labels[starts], return_index=True)[1]]:
        yield np.flatnonzero(labels == labels[start]), int(n_later[start])


def is_new_to_its_group(members: np.ndarray, n_recent: int, groups: np.ndarray) -> bool:
    """Whether a young cluster is also too young for the group that it is in."""
    recent = members[-n_recent:]
    counts = np.bincount(groups[recent])
    others = np.setdiff1d(np.flatnonzero(groups == counts.argmax()), members, assume_unique=True)
    if 2 * len(others) < counts.max():  # it is that group
        return False
    chance = (np.count_nonzero(others > recent[0]) + 1) / (len(others) + 2)
    return bool(_surprise(n_recent, len(members), chance) >= _SURPRISE)


def _surprise(
    n_recent: np.ndarray | int, size: np.ndarray | int, chance: np.ndarray | float
) -> np.ndarray:
    """Minus the log of Chernoff's bound on the odds that so many rows are recent by chance."""
    share = np.maximum(n_recent / size, chance)
    return size * (rel_entr(share, chance) + rel_entr(1 - share, 1 - chance))
