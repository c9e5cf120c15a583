"""Nodes stored by cell, and their visits to other cells."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from gpu_sfinch.runtime.intrinsics import prefetch
from gpu_sfinch.runtime.jit import allocating_entry
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.progress import report
from gpu_sfinch.runtime.types import Int32s, Int64s, UInt16s, UInt16Table
from gpu_sfinch.search.sketch.basis import SharedAxes
from gpu_sfinch.search.sketch.index import build_sketch_index
from gpu_sfinch.search.space import NEAREST, Space, ask_all

_VISITS_AT_ONCE = 4  # for each node, on average
_AHEAD = 16  # nodes, whose routes are on their way from memory

Round = tuple[np.ndarray, np.ndarray]  # where each cell's visitors begin; their positions


class Visits(ABC):
    """``slots`` are all the nodes, and all are queries. ``homes`` has the cell of each.

    A node's *position* is its place in the order of the cells.
    """

    def __init__(self, space: Space, slots: np.ndarray, homes: np.ndarray) -> None:
        self._space, self._slots, self._homes = space, slots, np.ascontiguousarray(homes)
        self._order = np.argsort(homes, kind="stable").astype(np.int32)
        self._edges = np.r_[0, np.bincount(homes).cumsum()]

    @abstractmethod
    def stay_home(self) -> None:
        """Meet each node with its own cell."""

    @abstractmethod
    def visit(self, routes: np.ndarray, counts: np.ndarray) -> None:
        """And then with so many cells of its row of ``routes``."""

    @abstractmethod
    def answer(self, slots: np.ndarray) -> None:
        """Meet a few nodes with all, and offer to those few alone."""

    def _by_position(self) -> np.ndarray:
        return self._slots[self._order].astype(np.int32)

    def true_neighbors(self, slots: np.ndarray) -> np.ndarray:
        """Of some nodes, whose own rankings stay as they are."""
        space = self._space
        tables = [space.nodes, *([space.ranked_slots, space.ranked_distances] * (space.k > 1))]
        before = [table[slots] for table in tables]
        self.answer(slots[np.argsort(before[0]["distance"])].astype(np.int32))
        found = space.ranked_slots[slots] if space.k > 1 else space.nodes["neighbor"][slots, None]
        for table, rows in zip(tables, before, strict=True):
            table[slots] = rows
        return found

    def _rounds(self, routes: np.ndarray, counts: np.ndarray) -> Iterator[Round]:
        """The visits away from home. Each round overwrites the last."""
        edges, n = self._edges, len(self._order)
        at_rank = n - np.bincount(counts).cumsum()  # how many nodes make a visit of each rank
        before = np.r_[0, at_rank.cumsum()]
        visitors = zeros(min(n * _VISITS_AT_ONCE, int(before[-1])), np.int32)
        homes, counts = self._homes[self._order], counts[self._order]
        first = int(np.array_equal(routes[:, 0], self._homes))
        while at_rank[first]:  # the nearest cells first, since they tighten the bounds most
            report("nearest cells", before[first], before[-1])
            fitting = np.searchsorted(before, before[first] + len(visitors), "right") - 1
            last = min(2 * first + 2, int(fitting), len(at_rank) - 1)
            offsets = np.zeros(len(edges) + 1, np.int64)
            _list_visitors(routes, counts, homes, self._order, first, last, offsets, visitors)
            yield offsets[:-1], visitors
            first = last


class CpuVisits(Visits):
    """In a sketch index."""

    def __init__(
        self, space: Space, slots: np.ndarray, homes: np.ndarray, axes: SharedAxes
    ) -> None:
        super().__init__(space, slots, homes)
        self.index, _ = build_sketch_index(space, self._by_position(), axes, None, in_order=True)

    def stay_home(self) -> None:
        self._space.n_queries = 0  # those that the index answered early start again
        ask_all(self._space, self._slots.astype(np.int64, copy=False), NEAREST)
        self.index.visit(self._edges)

    def visit(self, routes: np.ndarray, counts: np.ndarray) -> None:
        for offsets, visitors in self._rounds(routes, counts):
            self.index.visit(self._edges, offsets, visitors)

    def answer(self, slots: np.ndarray) -> None:
        self.index.answer(slots)


@allocating_entry
def _list_visitors(
    routes: UInt16Table,
    counts: Int32s,
    homes: UInt16s,
    order: Int32s,
    first: int,
    last: int,
    offsets: Int64s,
    visitors: Int32s,
) -> None:
    """The positions that have each cell, other than their own, at these ranks: a counting sort.

    ``counts`` and ``homes`` go by position. Each route is fetched once, and copied to ``listed``.
    """
    n_cells, n_listed = len(offsets) - 2, 0
    listed = np.empty(len(visitors), np.uint16)
    for position, node in enumerate(order):
        coming = min(position + _AHEAD, len(order) - 1)
        if counts[coming] > first:
            prefetch(routes, order[coming] * routes.shape[1] + first)
        for cell in routes[node, first : min(last, counts[position])]:
            listed[n_listed], n_listed = cell, n_listed + 1
            if cell != homes[position] and cell < n_cells:
                offsets[cell + 2] += 1
    for cell in range(n_cells):
        offsets[cell + 2] += offsets[cell + 1]
    n_listed = 0
    for position in range(len(order)):
        for _ in range(first, min(last, counts[position])):
            cell, n_listed = listed[n_listed], n_listed + 1
            if cell != homes[position] and cell < n_cells:
                visitors[offsets[cell + 1]] = position
                offsets[cell + 1] += 1
