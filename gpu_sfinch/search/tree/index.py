"""Build a tree over a space, and answer queries with it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime.jit import Hook
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.search import tuning
from gpu_sfinch.search.kd_order import kd_order
from gpu_sfinch.search.space import NONE, Space
from gpu_sfinch.search.tree import leaf_walk, packing, upkeep, walk
from gpu_sfinch.search.tree.layout import FAN_OUT, MAX_DEPTH, MAX_WIDTH, Tree

_CHUNK_WORK = 1 << 12
_ORDERED_COLUMNS = 16


@Hook
def _hook(tree: Tree) -> bool:
    space = tree.space
    if space.n_queries > 8 and (space.n_queries - 8) * tree.width > tuning.INLINE_WORK:
        return False
    if not upkeep.sync(tree):
        space.is_index_worn = True
        return False
    walk.walk_all(tree, space, space.queries[: space.n_queries], space.counts)
    return True


class TreeIndex:
    """Boxes around kd cells or, given ``ancestors``, spheres around the hierarchy's clusters.

    ``ancestors`` holds each of ``slots``' cluster on every level above, finest first, and `NONE`
    where it has none yet. A cluster too big for one branch gets kd cells inside it.
    """

    def __init__(
        self, space: Space, slots: np.ndarray, ancestors: Sequence[np.ndarray] | None
    ) -> None:
        self._space, points = space, space.points
        ordering = points.coordinates(slots, _widest_columns(points, slots, _ORDERED_COLUMNS))
        order, seams = kd_order(ordering, FAN_OUT), np.zeros(len(slots), np.uint8)
        del ordering
        if ancestors:
            order, seams = packing.by_cluster(order, ancestors)
        tiers = list(packing.tiers(seams))
        n_branches = sum(len(edges) - 1 for edges in tiers)
        capacity = n_branches + len(slots) // 4 + 2 * MAX_DEPTH
        columns = _widest_columns(points, slots, MAX_WIDTH)
        self._tree = tree = Tree(space, columns, ancestors is not None, capacity)
        self._order: np.ndarray | None = slots[order]
        self._n_leaves, items = len(tiers[0]) - 1, self._order
        for height, edges in enumerate(tiers):
            first, count = tree.n_branches, len(edges) - 1
            members, items = items, np.arange(first, first + count, dtype=np.int32)
            run_chunks(partial(upkeep.pack, tree, members, edges, height == 0, items), count, 1024)
            tree.n_branches += count
        tree.root = items[0]
        tree.n_strays = int(np.sum(ancestors[0] == NONE)) if ancestors else 0

    def hook(self) -> tuple[int, int]:
        return _hook.address, self._tree.address

    def sync(self) -> bool:
        self._order = None
        return upkeep.sync(self._tree)

    def search(self, askers: Space) -> None:
        tree, queries = self._tree, askers.queries[: askers.n_queries]
        chunk = 1 + _CHUNK_WORK // tree.width
        if askers is self._space and self._order is not None and len(queries) == len(self._order):
            is_whole = tree.width == askers.points.width
            if is_whole and askers.k == 1 and len(queries) > 1 and not tree.spherical:
                run_chunks(
                    partial(leaf_walk.search, tree), self._n_leaves, chunk // 4, "neighbours"
                )
                return
            queries = self._order  # neighbouring queries walk the same branches
        run_chunks(
            lambda start, stop: walk.search(tree, askers, queries[start:stop]),
            len(queries),
            chunk,
            "neighbours",
        )


def _widest_columns(points: Points, slots: np.ndarray, most: int) -> np.ndarray:
    if points.width <= most:
        return np.arange(points.width)
    spread = points.coordinates(slots[:: 1 + len(slots) // 64]).std(axis=0)
    return np.sort(np.argsort(spread)[-most:])
