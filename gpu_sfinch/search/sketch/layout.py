"""The arrays of a sketch index.

Nodes sit at positions: in kd order as built, then in order of arrival. A *panel* is as many
positions as one SIMD step covers, stored by column. A *tile* is `TILE` positions under one box.
"""

from typing import Annotated, Any

import numba
import numpy as np

from gpu_sfinch.core.metric import CHUNK
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.structs import Struct, aligned_zeros
from gpu_sfinch.runtime.types import (
    FloatCube,
    Floats,
    FloatTable,
    Int16Table,
    Int32Cube,
    Int32s,
    Int32Table,
    Int64s,
    Slots,
)
from gpu_sfinch.search.sketch.basis import PANEL, Basis, rounding_margin
from gpu_sfinch.search.space import N_PURPOSES, Space

AXES_STEP = simd.TILE_BYTES // 8
TILE = 256
LANES = 16  # int32s in the SIMD steps that are not over panels
BOX_WIDTH = 16
ENCODED_ROWS = 32  # rows that share one pass over the axes
SURVIVORS_A_BATCH = 16
UNREACHED = -1
EVERYTHING = 2**31 - 1

PanelInts = Annotated[Any, simd.Vector(numba.int32, PANEL)]
Ints = Annotated[Any, simd.Vector(numba.int32, LANES)]


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


class Shortened(Struct):
    """Brief or coarse sketches of every position, by panel."""

    panels: Int32Cube  # (panels, width / 2, PANEL), two int16 in each
    norms: Int32s  # squared

    def __init__(self, capacity: int, width: int) -> None:
        super().__init__()
        self.panels = aligned_zeros((capacity // PANEL, width // 2, PANEL), np.int32)
        self.norms = aligned_zeros((capacity if width else 0,), np.int32)


class ShortQueries(Struct):
    """Brief or coarse sketches of a tile of queries, by row."""

    pairs: Int32Table
    norms: Int32s

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pairs, self.norms = np.zeros((TILE, width // 2), np.int32), np.zeros(TILE, np.int32)


class Workspace(Struct):
    """One thread's scratch: rows being encoded, and up to a tile of queries."""

    centered: FloatTable
    projected: FloatTable
    fine: Int16Table
    fine_pairs: Int32Table  # the same memory
    fine_norms: Int32s
    brief: ShortQueries
    coarse: ShortQueries
    limits: Int32s  # a sketch distance above this cannot be the neighbour
    slots: Slots
    ceiling: int  # on every limit, during one sweep
    reverse: Int32s  # all ones for a query that wants reverse neighbours
    first_tiles: Int32s
    gaps: Int32Table  # from each query to LANES boxes
    active: Int32s  # the rows that meet a tile
    near: Int32s  # and of those, the ones that meet a panel
    survivors: Int32Table  # (query's row, position), waiting for their fine sketches to load
    n_survivors: int
    n_checked: int  # survivors since the last report
    counts: Int64s  # by PURPOSES, since they were last added to the space's

    def __init__(self, basis: Basis) -> None:
        super().__init__()
        self.centered = aligned_zeros(
            (ENCODED_ROWS, _round_up(len(basis.center), CHUNK)), np.float64
        )
        self.projected = aligned_zeros((ENCODED_ROWS, _round_up(basis.fine, AXES_STEP)), np.float64)
        self.fine = fine_table(basis, TILE)
        self.fine_pairs = self.fine.view(np.int32)
        self.brief, self.coarse = ShortQueries(basis.brief), ShortQueries(basis.coarse)
        self.fine_norms, self.limits, self.reverse = np.zeros((3, TILE), np.int32)
        self.slots, self.first_tiles, self.active, self.near = np.zeros((4, TILE), np.int32)
        self.counts = np.zeros(N_PURPOSES, np.int64)
        self.survivors = np.zeros((SURVIVORS_A_BATCH + PANEL, 2), np.int32)
        self.gaps = aligned_zeros((TILE, LANES), np.int32)


def fine_table(basis: Basis, rows: int) -> np.ndarray:
    return aligned_zeros((rows, _round_up(basis.fine, 2 * LANES)), np.int16)


class Sketch(Struct):
    """Every node's sketch. A node's ``place`` is its position plus 1, and 0 while it has none."""

    space: Space
    center: Floats
    scale: float
    margin: float
    axes: FloatCube  # (steps, width, AXES_STEP); no steps if the columns are kept
    n_fine: int
    skips_tiles: bool
    usual_limit: int  # few nodes have their neighbour beyond this
    size: int  # positions in use
    slots: Slots
    fine: Int16Table
    fine_pairs: Int32Table  # the same memory
    has_brief: bool
    brief: Shortened
    coarse: Shortened
    reaches: Int32s  # a sketch distance above this cannot make a reverse neighbour
    occupied: Int64s  # a bit for each position of a panel
    boxes: Int32Cube  # (tiles / LANES, 2 * box width, LANES): low corners, then high
    tile_reaches: Int32s
    pending: Slots  # nodes with a position but no sketch yet
    n_pending: int
    wear: Int64s  # one element: cycles spent on survivors, and charged for points outside the ball
    lifetime: int  # the wear at which a new basis is due
    workspace: Workspace

    def __init__(self, space: Space, basis: Basis, capacity: int, skips_tiles: bool) -> None:
        super().__init__()
        width, capacity = len(basis.center), _round_up(capacity, TILE)
        self.space, self.skips_tiles, self.usual_limit = space, skips_tiles, EVERYTHING
        self.center = np.append(basis.center, np.zeros(-width % CHUNK))
        self.scale, self.margin, self.n_fine = basis.scale, rounding_margin(basis.fine), basis.fine
        if basis.axes is not None:
            padded = np.pad(basis.axes, ((0, 0), (0, -basis.axes.shape[1] % AXES_STEP)))
            self.axes = aligned_zeros((padded.shape[1] // AXES_STEP, width, AXES_STEP), np.float64)
            self.axes[...] = padded.reshape(width, -1, AXES_STEP).swapaxes(0, 1)
        self.slots, self.reaches, self.pending = aligned_zeros((3, capacity), np.int32)
        self.fine = fine_table(basis, capacity)
        self.fine_pairs = self.fine.view(np.int32)
        self.brief, self.coarse = (Shortened(capacity, w) for w in (basis.brief, basis.coarse))
        self.has_brief = basis.brief > 0
        self.occupied, self.wear = np.zeros(capacity // PANEL, np.int64), np.zeros(1, np.int64)
        groups = -(-capacity // (TILE * LANES))
        self.boxes = aligned_zeros((groups, 2 * min(BOX_WIDTH, basis.fine), LANES), np.int32)
        self.tile_reaches = np.zeros(groups * LANES, np.int32)
        self.workspace = Workspace(basis)
