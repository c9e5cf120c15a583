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
from gpu_sfinch.runtime.threads import single_threaded_blas
from gpu_sfinch.runtime.types import (
    Float32s,
    Floats,
    Int8Table,
    Int16Table,
    Int32Cube,
    Int32s,
    Int32Table,
    Int64s,
    Slots,
    records,
)
from gpu_sfinch.search.sketch.basis import PANEL, Basis
from gpu_sfinch.search.sketch.stages import (
    MOST_STAGES,
    PRODUCTS_A_CYCLE,
    STAGE,
    check_cycles,
    stages_of,
)
from gpu_sfinch.search.space import N_PURPOSES, Space

TILE = 256
MET = 2 * TILE  # the most positions in one meeting
COPIED = 8  # words of a row, in one step
LANES = 16  # int32s in the SIMD steps that are not over panels
BOX_WIDTH = 16
ENCODED_ROWS = 32  # rows that share one pass over the axes
MOST_SURVIVORS = 64  # in a batch: one for each bit of a word
UNREACHED = -1
EVERYTHING = 2**31 - 1

_MARK = np.dtype(f"i{PANEL // 8}")
PanelInts = Annotated[Any, simd.Vector(numba.int32, PANEL)]
Ints = Annotated[Any, simd.Vector(numba.int32, LANES)]


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _row_words(basis: Basis, n_stages: int) -> tuple[int, int]:
    """Of a row without its coarse sketch, and with it."""
    kept = 2 * n_stages + basis.brief // 4
    return _round_up(kept, COPIED), _round_up(kept + basis.coarse // 2, COPIED)


class Workspace(Struct):
    """One thread's scratch: rows being encoded, and up to a tile of queries."""

    scratch: Floats
    centered: Int16Table
    centered_pairs: Int32Table  # the same memory
    projected: Int32Table
    fine: Int16Table  # of queries from outside
    fine_pairs: Int32Table  # the same memory
    are_own: bool
    places: Int32s  # each query's row of the fine sketches: those above, or the index's own
    slots: Slots
    rows: Int32Table  # as `stages` lays them out
    row_bytes: Int8Table  # the same memory
    terms: Int32s  # of a node that is being entered
    limits: Int32s  # a sketch distance above this cannot be the neighbour
    floors: Int32Table  # the same as scores, by stage
    ceiling: int  # on every limit, during one sweep
    reverse: Int32s  # all ones for a query that wants reverse neighbours
    any_reverse: int
    skips_known: bool  # a pair that is already ranked need not be measured again
    skips_earlier: bool  # a query leaves the positions before its own to them
    is_visiting: bool  # the queries are from all over the index
    first_tiles: Int32s
    gaps: Int32Table  # from each query to LANES boxes
    active: Int32s  # the rows that meet a tile
    depth: float  # rounded down, the stage to start from
    reverse_floors: Int32s  # of the positions in one meeting
    marks: Annotated[np.ndarray, numba.from_dtype(_MARK)[::1]]  # by panel and row: the lanes left
    items: Int64s  # a panel and a row, of which the stages so far have left something
    lanes: Int64s  # and what
    scores: Int32s
    chosen: Int32s
    survivors: Int64s  # a position and a query's row
    n_survivors: int
    passed: Int32Table  # those that their fine distance left, and that distance
    n_passed: int
    n_checked: int  # survivors since the last report
    counts: Int64s  # by PURPOSES, since they were last added to the space's

    def __init__(self, basis: Basis, n_stages: int) -> None:
        super().__init__()
        width = _round_up(len(basis.center), 2 * LANES)
        self.scratch = aligned_zeros((width,), np.float64)
        self.centered = aligned_zeros((ENCODED_ROWS, width), np.int16)
        self.centered_pairs = self.centered.view(np.int32)
        self.projected = aligned_zeros((ENCODED_ROWS, _round_up(basis.fine, PANEL)), np.int32)
        self.fine = fine_table(basis, TILE)
        self.fine_pairs = self.fine.view(np.int32)
        self.rows = aligned_zeros((TILE, _row_words(basis, n_stages)[1]), np.int32)
        self.row_bytes = self.rows.view(np.int8)
        self.terms = np.zeros(MOST_STAGES, np.int32)
        self.floors, self.gaps = aligned_zeros((2, TILE, LANES), np.int32)
        self.limits, self.reverse, self.places = np.zeros((3, TILE), np.int32)
        self.slots, self.first_tiles, self.active = np.zeros((3, TILE), np.int32)
        n_items = MET // PANEL * TILE
        self.items, self.lanes = np.empty((2, n_items), np.int64)
        self.marks = np.zeros(n_items, _MARK)
        self.reverse_floors, self.scores, self.chosen = aligned_zeros((3, MET), np.int32)
        self.counts, self.depth = np.zeros(N_PURPOSES, np.int64), n_stages / 2
        self.survivors = np.zeros(MOST_SURVIVORS, np.int64)
        self.passed = np.zeros((2 * MOST_SURVIVORS, 3), np.int32)


def fine_table(basis: Basis, rows: int) -> np.ndarray:
    return aligned_zeros((rows, _round_up(basis.fine, 2 * LANES)), np.int16)


def _whole_axes(axes: np.ndarray) -> tuple[np.ndarray, float]:
    """The axes as integers, and a factor with which they lengthen no vector (by Gershgorin)."""
    whole = np.rint(axes * (2**15 - 1))
    with single_threaded_blas():
        stretch = np.abs(whole.T @ whole).sum(axis=1).max()
    padded = np.pad(whole.astype(np.int16), ((0, len(axes) % 2), (0, -axes.shape[1] % PANEL)))
    pairs = np.ascontiguousarray(padded.T).view(np.int32).reshape(-1, PANEL, len(padded) // 2)
    panels = aligned_zeros((len(pairs), pairs.shape[2], PANEL), np.int32)
    panels[...] = pairs.swapaxes(1, 2)
    return panels, (1 - 2.0**-40) / stretch**0.5


class Sketch(Struct):
    """Every node's sketch. A node's ``place`` is its position plus 1, and 0 while it has none."""

    space: Space
    center: Floats
    scale: float
    margin: float
    axes: Int32Cube  # in panels of int16; none if the columns are kept
    axes_scale: float
    n_fine: int
    skips_tiles: bool
    usual_limit: int  # few nodes have their neighbour beyond this
    size: int  # positions in use
    slots: Slots
    fine: Int16Table
    fine_pairs: Int32Table  # the same memory
    stages: Annotated[np.ndarray, records(STAGE)]
    byte_scale: float
    n_brief: int
    n_coarse: int
    check_cost: int  # of comparing two fine sketches, in a stage's units
    rows: Int32Table  # without their coarse sketches; none, unless there are brief ones
    panels: Int32Cube  # (panels, words, PANEL)
    slopes: Float32s  # the stages', for one SIMD step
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
        self.scale, self.margin, self.n_fine = basis.scale, basis.margin, basis.fine
        if basis.axes is not None:
            self.axes, self.axes_scale = _whole_axes(basis.axes)
        self.slots, self.reaches, self.pending = aligned_zeros((3, capacity), np.int32)
        self.fine = fine_table(basis, capacity)
        self.fine_pairs = self.fine.view(np.int32)
        self.stages = stages = stages_of(basis)
        self.byte_scale, self.n_brief, self.n_coarse = basis.byte_scale, basis.brief, basis.coarse
        self.check_cost = check_cycles(basis.fine) * PRODUCTS_A_CYCLE
        kept = _row_words(basis, len(stages))[0] if basis.brief else 0
        self.rows = aligned_zeros((capacity, kept), np.int32)
        self.panels = aligned_zeros(
            (capacity // PANEL, int(stages["term"][-1]) + 1, PANEL), np.int32
        )
        self.slopes = np.resize(stages["slope"], MOST_STAGES)
        self.occupied, self.wear = np.zeros(capacity // PANEL, np.int64), np.zeros(1, np.int64)
        groups = -(-capacity // (TILE * LANES))
        self.boxes = aligned_zeros((groups, 2 * min(BOX_WIDTH, basis.fine), LANES), np.int32)
        self.tile_reaches = np.zeros(groups * LANES, np.int32)
        self.workspace = Workspace(basis, len(stages))
