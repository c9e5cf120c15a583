"""Read lasting cluster ids from an engine's levels, in time that follows the size of the answer."""

import numpy as np

from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.types import NONE, Int64Table, Slots
from gpu_sfinch.update.children import list_children
from gpu_sfinch.update.level import LIVE, Level


def cluster_ids(rows: Level, slots: np.ndarray, first: int, count: int) -> np.ndarray:
    """For some rows, the ids of their clusters on ``count`` levels from ``first``."""
    ids = np.empty((len(slots), count), np.int64)
    _climb(rows, slots, first, ids)
    return ids


@entry
def _climb(rows: Level, slots: Slots, first: int, ids: Int64Table) -> None:
    for row in range(len(slots)):
        level, slot = rows, slots[row]
        for depth in range(first + ids.shape[1]):
            level, slot = level.upper, level.nodes[slot].parent
            if depth >= first:
                ids[row, depth - first] = level.nodes[slot].cluster_id


def row_ids(levels: list[Level], cluster_id: int) -> np.ndarray | None:
    """The ascending ids of a cluster's rows, or None if no cluster has that id."""
    for depth in range(len(levels) - 1, 0, -1):
        nodes = levels[depth].nodes[: levels[depth].space.size]
        slots = np.flatnonzero(nodes["cluster_id"] == cluster_id).astype(np.int32)
        slots = slots[nodes["state"][slots] == LIVE]
        if len(slots):
            break
    else:
        return None
    for level in levels[depth - 1 :: -1]:
        clusters, slots = slots, np.empty(level.upper.nodes["n_children"][slots].sum(), np.int32)
        _descend(level, clusters, slots)
    return np.sort(levels[0].nodes["key"][slots])


@entry
def _descend(level: Level, clusters: Slots, children: Slots) -> None:
    n_listed = 0
    for cluster in clusters:
        n_listed += list_children(level, cluster, children[n_listed:])


def with_twins(
    level: Level, heads: np.ndarray, squared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A ranking of heads as one of all rows, by id."""
    nodes, k = level.nodes, heads.shape[1]
    ids, squared = np.where(heads == NONE, NONE, nodes["key"][heads]), squared.copy()
    for query in np.flatnonzero(
        ((heads != NONE) & (nodes["first_twin"][heads] != NONE)).any(axis=1)
    ):
        ranked = []
        for head, gap in zip(heads[query].tolist(), squared[query].tolist(), strict=True):
            if head != NONE:
                ranked += [
                    (gap, int(nodes["key"][slot])) for slot in _oldest_copies(level, head, k)
                ]
        squared[query], ids[query] = zip(*sorted(ranked)[:k], strict=True)
    return ids, squared


def _oldest_copies(level: Level, head: int, count: int) -> list[int]:
    copies, first = [head], level.nodes["first_twin"][head]
    twin = first
    while twin != NONE and len(copies) < count:
        copies.append(twin)
        twin = NONE if (following := level.nodes["next"][twin]) == first else following
    return copies
