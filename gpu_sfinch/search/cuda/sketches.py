"""The filter for many columns: float16 sketches, multiplied on tensor cores."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.runtime.types import record
from gpu_sfinch.search import tuning
from gpu_sfinch.search.cuda.gpu import WARP, DeviceArray, blocks_for
from gpu_sfinch.search.cuda.queries import Batch, Work
from gpu_sfinch.search.cuda.table import DevicePoints, Table
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.sketch.basis import RADIUS, Basis
from gpu_sfinch.search.sketch.trial import Trial
from gpu_sfinch.search.space import BOUNDS

TILE, _STAGES, _STAGE_BYTES, THREADS = 128, 3, 8192, 128  # as in tiles.cuh
_BOUNDS = record(base="f4", need="f4")  # as in sketches.cu
_KERNEL = "sketches.search_sketches"
_MOST_WAVES = 16
_ENCODE_WARPS = 8  # as in encode.cu, whose threads take an axis each
_MAX_AXES = _ENCODE_WARPS * WARP - 1
_BALL_SAMPLE = 256


class Sketches(NamedTuple):
    """Of some points, padded to whole tiles."""

    values: DeviceArray
    norms: DeviceArray  # squared
    bounds: DeviceArray  # set for each search


class SketchFilter:
    """Every node's sketch, in a basis fitted when this was built."""

    can_be_mutual = True

    def __init__(self, table: Table, settings: Settings) -> None:
        gpu, rows = table.gpu, table.present_rows()
        basis = _choose_basis(table, rows + table.start, settings)
        axes = None if basis.axes is None else basis.axes[:, :_MAX_AXES]
        self._table, self._scale, self._center = table, basis.scale, gpu.upload(basis.center)
        self._axes = (None, 0) if axes is None else (gpu.upload(axes), axes.shape[1])
        self._steps = blocks_for(table.points.width if axes is None else axes.shape[1] + 1, WARP)
        self._sketches = self._allocate(table.capacity)
        self._n_fitted, self._n_moved = len(rows), 0
        self._encode_nodes(rows)
        passing, kept = ((_STAGES + n) * _STAGE_BYTES for n in (_STAGES, self._steps))
        self._wave = gpu.blocks_at_once(_KERNEL, THREADS, passing)
        self._keeps_queries = gpu.blocks_at_once(_KERNEL, THREADS, kept) >= self._wave
        self._shared_bytes = kept if self._keeps_queries else passing

    def update(self, changed: np.ndarray, moved: np.ndarray) -> bool:
        self._n_moved += len(moved)
        n_present = self._table.space.n_present
        if n_present > 2 * self._n_fitted or self._n_moved > 4 * n_present:
            return False  # the nodes may have drifted out of the ball, where all look alike
        self._encode_nodes(moved)
        return True

    def prepare(self, batch: Batch) -> Work:
        """A part is a *turn*, on which each tile of queries meets one tile of nodes."""
        table, gpu, n = self._table, self._table.gpu, len(batch.rows)
        n_blocks, n_tiles = blocks_for(n, TILE), blocks_for(table.size, TILE)
        if batch.is_mutual:  # each tile meets itself and the half of the others that follow it
            queries, n_turns, stride = self._sketches, n_tiles // 2 + 1, 1
        else:  # far apart, so that sorted rows do not bring a nearer neighbour with every tile
            queries, n_turns = self._allocate(n), n_tiles
            stride = next(s for s in itertools.count(n_tiles * 5 // 8) if math.gcd(s, n_tiles) == 1)
            self._encode(batch.points, gpu.upload(batch.rows), None, queries)
        own = self._set_bounds(batch, queries)

        def launch(shared: tuple[Any, ...], start: int, stop: int) -> None:
            grid = n_blocks, _splits(n_blocks, stop - start, self._wave)
            turns = start, stop - start, stride, self._keeps_queries
            gpu.launch(_KERNEL, grid, THREADS, *shared, *own, *turns, shared=self._shared_bytes)

        table.space.counts[BOUNDS] += n * min(n_turns * TILE, table.size)
        first_steps = tuning.FIRST_STEPS * self._wave
        return Work(n_turns, first_steps // (n_blocks * self._steps), launch)

    def _set_bounds(self, batch: Batch, queries: Sketches) -> tuple[Any, ...]:
        """Returns the SKETCH_PARAMETERS."""
        table, n = self._table, len(batch.rows)
        sides = *self._sketches, table.size, *queries
        own = *sides, self._steps, self._scale, batch.any_reverse, batch.is_mutual
        longer = blocks_for(max(n, table.size), TILE)
        table.gpu.launch("sketches.set_bounds", longer, TILE, table.nodes, batch.queries, n, *own)
        return own

    def _allocate(self, count: int) -> Sketches:
        gpu, padded = self._table.gpu, blocks_for(count, TILE) * TILE
        values = gpu.zeros(padded * self._steps * WARP, np.uint16)
        return Sketches(values, gpu.zeros(padded, np.float32), gpu.empty(padded, _BOUNDS))

    def _encode_nodes(self, rows: np.ndarray) -> None:
        if len(rows):
            sent = self._table.gpu.upload(rows)
            self._encode(self._table.points, sent, sent, self._sketches)

    def _encode(
        self,
        points: DevicePoints,
        rows: DeviceArray,
        targets: DeviceArray | None,
        into: Sketches,
    ) -> None:
        basis = self._center, self._scale, RADIUS, *self._axes, self._steps
        self._table.gpu.launch(
            "encode.encode_sketches",
            blocks_for(len(rows), _ENCODE_WARPS),
            _ENCODE_WARPS * WARP,
            *(*points, rows, targets, len(rows), *basis, into.values, into.norms),
        )


def _splits(n_blocks: int, n_turns: int, wave: int) -> int:
    """Among how many blocks to share a tile's turns, so that the last wave is nearly full."""

    def duration(splits: int) -> int:
        return blocks_for(n_blocks * splits, wave) * (blocks_for(n_turns, splits) + 1)

    filling = (waves * wave // n_blocks for waves in range(1, _MOST_WAVES + 1))
    return min((max(1, min(splits, n_turns)) for splits in filling), key=duration)


def _choose_basis(table: Table, slots: np.ndarray, settings: Settings) -> Basis:
    width = table.points.width
    pays = width > 2 * _MAX_AXES and table.space.n_present**2 * width >= tuning.PROJECTION_WORK
    if settings.method == "projected" or (settings.method == "auto" and pays):
        trial = Trial(table.space.points, slots, settings.axes)
    else:
        trial = Trial(table.space.points, slots[:: 1 + len(slots) // _BALL_SAMPLE], None)
    return trial.cheapest(np.full(len(trial.probes), np.inf))
