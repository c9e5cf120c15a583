"""The filter for many columns: float16 sketches, multiplied on tensor cores."""

import itertools
import math
from typing import Any

import numpy as np

from gpu_sfinch.search import tuning
from gpu_sfinch.search.cuda.gpu import WARP, DeviceArray, blocks_for
from gpu_sfinch.search.cuda.queries import Batch
from gpu_sfinch.search.cuda.table import DevicePoints, Table, launch_warps
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.sketch.basis import RADIUS, Basis
from gpu_sfinch.search.sketch.trial import Trial

TILE = 64  # as in sketches.cu
_ENCODE_WARPS = 8  # as in encode.cu, whose threads take an axis each
_MAX_AXES = _ENCODE_WARPS * WARP - 1
_BALL_SAMPLE = 256


class SketchFilter:
    """Every node's sketch, in a basis fitted when this was built."""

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

    def update(self, changed: np.ndarray, moved: np.ndarray) -> bool:
        self._n_moved += len(moved)
        n_present = self._table.space.n_present
        if n_present > 2 * self._n_fitted or self._n_moved > 4 * n_present:
            return False  # the nodes may have drifted out of the ball, where all look alike
        self._encode_nodes(moved)
        return True

    def shape(self, n_queries: int) -> tuple[int, int]:
        return blocks_for(n_queries, TILE), blocks_for(self._table.size, TILE)

    def launch(self, batch: Batch, splits: int, shared: tuple[Any, ...]) -> None:
        table, n = self._table, len(batch.rows)
        queries = self._allocate(n)
        self._encode(batch.points, table.gpu.upload(batch.rows), None, queries)
        warps, n_tiles = self.shape(n)
        stride = next(s for s in itertools.count(n_tiles * 5 // 8) if math.gcd(s, n_tiles) == 1)
        own = *self._sketches, table.size, *queries, self._steps, self._scale, stride
        kernel = "sketches.search_sketches"
        launch_warps(table.gpu, kernel, warps, *shared, *own, batch.any_reverse, splits=splits)

    def _allocate(self, count: int) -> tuple[DeviceArray, DeviceArray]:
        """Sketches and their squared norms, padded to whole tiles."""
        gpu, padded = self._table.gpu, blocks_for(count, TILE) * TILE
        return gpu.zeros(padded * self._steps * WARP, np.uint16), gpu.zeros(padded, np.float32)

    def _encode_nodes(self, rows: np.ndarray) -> None:
        if len(rows):
            sent = self._table.gpu.upload(rows)
            self._encode(self._table.points, sent, sent, self._sketches)

    def _encode(
        self,
        points: DevicePoints,
        rows: DeviceArray,
        targets: DeviceArray | None,
        into: tuple[DeviceArray, DeviceArray],
    ) -> None:
        basis = self._center, self._scale, RADIUS, *self._axes, self._steps
        self._table.gpu.launch(
            "encode.encode_sketches",
            blocks_for(len(rows), _ENCODE_WARPS),
            _ENCODE_WARPS * WARP,
            *(*points, rows, targets, len(rows), *basis, *into),
        )


def _choose_basis(table: Table, slots: np.ndarray, settings: Settings) -> Basis:
    width = table.points.width
    pays = width > _MAX_AXES and table.space.n_present**2 * width >= tuning.PROJECTION_WORK
    if settings.method == "projected" or (settings.method == "auto" and pays):
        trial = Trial(table.space.points, slots, settings.axes)
    else:
        trial = Trial(table.space.points, slots[:: 1 + len(slots) // _BALL_SAMPLE], None)
    return trial.cheapest(np.full(len(trial.probes), np.inf))
