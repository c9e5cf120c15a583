"""The visits to cells, on tensor cores. Each tile holds the nodes or visitors of one cell."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.runtime.types import record
from gpu_sfinch.search import tuning
from gpu_sfinch.search.cells.visits import Round, Visits
from gpu_sfinch.search.cuda.gpu import WARP, DeviceArray, Gpu, blocks_for
from gpu_sfinch.search.cuda.queries import Batch, Work, answer, query_bytes
from gpu_sfinch.search.cuda.sketches import THREADS, TILE, SketchFilter
from gpu_sfinch.search.cuda.table import Table, row_bytes
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import Space

_PARTY = record(first="i4", count="i4", first_node="i4", n_nodes="i4")  # as in sketches.cu


class GpuVisits(Visits):
    """The nodes stay on the card until this is dropped."""

    def __init__(self, gpu: Gpu, space: Space, slots: np.ndarray, homes: np.ndarray) -> None:
        super().__init__(space, slots, homes)
        with gpu.active():
            self._table = Table(gpu, space, 0, space.size, space.size)
            self._filter = _CellFilter(self._table, self._by_position(), self._edges)

    @staticmethod
    def fit_on(gpu: Gpu, space: Space) -> bool:
        """Whether the rows, their sketches by cell, and as many visitors' take half of its room."""
        with gpu.active():
            return space.size * (row_bytes(space) + query_bytes(space)) <= gpu.free_bytes() // 2

    def stay_home(self) -> None:
        self._answer(self._slots, ())

    def visit(self, routes: np.ndarray, counts: np.ndarray) -> None:
        self._answer(self._slots, self._rounds(routes, counts))

    def answer(self, slots: np.ndarray) -> None:
        self._answer(slots, None)

    def _answer(self, slots: np.ndarray, rounds: Iterable[Round] | None) -> None:
        self._filter.rounds = rounds
        with self._table.gpu.active():
            answer(self._table, self._filter, self._space, slots, lambda _share: None)


class _Gathered(NamedTuple):
    """Sketches, a tile for each party, and their rows in the table: `NONE` for padding."""

    values: DeviceArray
    rows: DeviceArray


class _CellFilter(SketchFilter):
    """With ``rounds``, the nodes meet their own cells and then those; without, all others."""

    rounds: Iterable[Round] | None

    def __init__(self, table: Table, by_position: np.ndarray, edges: np.ndarray) -> None:
        super().__init__(table, Settings(once=True))
        gpu, self._sizes = table.gpu, np.diff(edges)
        self._first_nodes = _starts(blocks_for(self._sizes, TILE)) * TILE
        self._by_position = gpu.upload(by_position)
        self._home = edges, np.arange(len(by_position), dtype=np.int32)
        self._nodes = self._gather(gpu.upload(self._parties(edges)), gpu.upload(self._home[1]))

    def prepare(self, batch: Batch) -> Work:
        if (rounds := self.rounds) is None:
            return super().prepare(batch)
        own = self._set_bounds(batch, self._sketches)

        def launch(shared: tuple[Any, ...], _start: int, _stop: int) -> None:
            # The rankings on the card start empty, and home fills them.
            for offsets, visitors in chain([self._home], rounds):
                self._visit((*shared, *own), self._parties(offsets), visitors[: offsets[-1]])

        return Work(1, 1, launch)

    def _visit(self, shared: tuple[Any, ...], parties: np.ndarray, visitors: np.ndarray) -> None:
        """In short launches. The host lists the next round while the last of them runs."""
        gpu, n_tiles = self._table.gpu, len(self._nodes.rows) // TILE
        sent = gpu.upload(visitors)
        steps = _starts(blocks_for(parties["n_nodes"], TILE)) * self._steps
        launches = steps // (tuning.FIRST_STEPS * self._wave) + np.arange(len(parties)) // n_tiles
        for some in np.split(parties, np.flatnonzero(np.diff(launches)) + 1):
            gpu.wait()
            listed = gpu.upload(some)
            gpu.launch(
                "sketches.visit_cells",
                len(some),
                THREADS,
                *(*shared, listed, *self._nodes, n_tiles, *self._gather(listed, sent)),
                self._keeps_queries,
                shared=self._shared_bytes,
            )

    def _parties(self, offsets: np.ndarray) -> np.ndarray:
        """Each cell's visitors, up to a tile of them at a time."""
        n_parties = blocks_for(np.diff(offsets), TILE) * (self._sizes > 0)
        cells = np.arange(len(n_parties)).repeat(n_parties)
        firsts = offsets[cells] + (np.arange(len(cells)) - _starts(n_parties)[cells]) * TILE
        parties = np.empty(len(cells), _PARTY)
        parties["first"], parties["count"] = firsts, np.minimum(offsets[cells + 1] - firsts, TILE)
        parties["first_node"], parties["n_nodes"] = self._first_nodes[cells], self._sizes[cells]
        return parties

    def _gather(self, parties: DeviceArray, visitors: DeviceArray) -> _Gathered:
        gpu, n = self._table.gpu, len(parties) * TILE
        into = _Gathered(gpu.empty(n * self._steps * WARP, np.uint16), gpu.empty(n, np.int32))
        given = self._sketches.values, self._steps, self._by_position, visitors, parties
        gpu.launch("sketches.gather_sketches", len(parties), TILE, *given, *into)
        return into


def _starts(counts: np.ndarray) -> np.ndarray:
    return counts.cumsum() - counts
