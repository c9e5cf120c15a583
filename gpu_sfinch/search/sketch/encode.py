"""Turn points into sketches, and keep the index's arrays current.

Each step (pulling into a ball, rotating, replacing some coordinates by their norm) never lengthens
a distance. Only rounding to integers does, and `limit_for` allows for that.
"""

import numpy as np

from gpu_sfinch.core.metric import CHUNK, Points, load_point, prefetch_point
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import atomic_add, prefetch
from gpu_sfinch.runtime.jit import compiled, entry
from gpu_sfinch.runtime.types import Floats, Int16s, Int16Table, Slots
from gpu_sfinch.search.sketch.basis import PANEL, RADIUS
from gpu_sfinch.search.sketch.layout import (
    ENCODED_ROWS,
    EVERYTHING,
    LANES,
    TILE,
    UNREACHED,
    Sketch,
    Workspace,
)
from gpu_sfinch.search.sketch.products import dot_four, dot_one
from gpu_sfinch.search.sketch.shorten import enter, squared_norm
from gpu_sfinch.search.space import MOVED, REMOVED, reach

_SLACK = 1 + 2.0**-30
_AHEAD = 16  # nodes that are on their way from memory


@entry
def limit_for(sketch: Sketch, squared: float) -> int:
    """The largest squared sketch distance of two points within this canonical distance."""
    if squared < 0:
        return UNREACHED
    length = sketch.scale * np.sqrt(squared) * _SLACK + sketch.margin
    return int(min(length * length, EVERYTHING))


@compiled
def _center(sketch: Sketch, points: Points, slot: int, scratch: Floats, out: Int16s) -> None:
    """Centre and scale a point, pull it into the ball, and round it."""
    squares = simd.splat(0.0, CHUNK)
    for column in range(0, points.width, CHUNK):
        gaps = load_point(points, slot, column, CHUNK) - simd.load(sketch.center, column, CHUNK)
        simd.store(scratch, column, gaps)
        squares = simd.multiply_add(squares, gaps, gaps)
    factor = min(sketch.scale, RADIUS / np.sqrt(simd.fold_sum(squares)))
    for column in range(0, points.width, CHUNK):
        simd.store(out, column, simd.convert(simd.load(scratch, column, CHUNK) * factor, np.int16))
    if factor < sketch.scale:  # once many are outside, they crowd together on the surface
        atomic_add(sketch.wear, 0, sketch.lifetime // (64 + sketch.size // 16))


@compiled
def _multiply(sketch: Sketch, work: Workspace, count: int) -> None:
    """``projected = centered @ axes``, exactly."""
    axes, rows, out, zero = (
        sketch.axes,
        work.centered_pairs,
        work.projected,
        simd.splat(np.int32(0), PANEL),
    )
    n_words, width = axes.shape[1], rows.shape[1]
    for at in range(0, len(axes) * PANEL, PANEL):
        if count == 1:
            simd.store(out, at, dot_one(axes, at * n_words, n_words, rows, 0, zero, False))
            continue
        for row in range(0, count, 4):
            four = row * width, (row + 1) * width, (row + 2) * width, (row + 3) * width
            products = dot_four(
                axes, at * n_words, n_words, rows, four, (zero, zero, zero, zero), False
            )
            for which in range(4):
                simd.store(out[row + which], at, products[which])


@compiled
def _write_projected(sketch: Sketch, work: Workspace, row: int, out: Int16s) -> None:
    """A row's coordinates along the axes, and then the norm of the rest."""
    squares = simd.splat(0.0, CHUNK)
    for at in range(0, sketch.n_fine, CHUNK):
        along = (
            simd.convert(simd.load(work.projected[row], at, CHUNK), np.float64) * sketch.axes_scale
        )
        simd.store(out, at, simd.convert(along, np.int16))
        squares = simd.multiply_add(squares, along, along)
    rest = squared_norm(work.centered_pairs[row]) - simd.fold_sum(squares)
    out[sketch.n_fine - 1] = np.int32(np.rint(np.sqrt(max(rest, 0.0))))


@entry
def encode(
    sketch: Sketch, work: Workspace, points: Points, slots: Slots, out: Int16Table, own: bool
) -> None:
    """Write the slots' fine sketches to ``out``: at their positions if ``own``, else in order."""
    for start in range(0, len(slots), ENCODED_ROWS):
        some, targets = slots[start : start + ENCODED_ROWS], work.chosen
        for row, slot in enumerate(some):
            coming = slots[min(start + row + 4, len(slots) - 1)]
            prefetch_point(points, coming)
            if own:
                prefetch(sketch.space.nodes, coming)
            targets[row] = sketch.space.nodes[slot].place - 1 if own else start + row
            target = work.centered[row] if len(sketch.axes) else out[targets[row]]
            _center(sketch, points, slot, work.scratch, target)
        if len(sketch.axes):
            _multiply(sketch, work, len(some))
            for row in range(len(some)):
                _write_projected(sketch, work, row, out[targets[row]])


@compiled
def refresh_tile_reach(sketch: Sketch, tile: int) -> None:
    """Set a tile's reach to its nodes' greatest."""
    farthest = simd.splat(np.int32(UNREACHED), LANES)
    for position in range(tile * TILE, (tile + 1) * TILE, LANES):
        farthest = simd.maximum(farthest, simd.load(sketch.reaches, position, LANES))
    sketch.tile_reaches[tile] = simd.fold_max(farthest)


@compiled
def _set_reach(sketch: Sketch, position: int, limit: int) -> None:
    was_farthest = sketch.reaches[position] >= sketch.tile_reaches[position // TILE]
    sketch.reaches[position] = limit
    if was_farthest or limit > sketch.tile_reaches[position // TILE]:
        refresh_tile_reach(sketch, position // TILE)


@entry
def assign(sketch: Sketch) -> bool:
    """Read the feed, and list the nodes to encode. False if the index is better built anew."""
    space, feed = sketch.space, sketch.space.cpu_feed
    if sketch.wear[0] > sketch.lifetime or sketch.size > 2 * space.n_present + TILE:
        return False
    has_room = True
    for slot in feed.slots[: feed.size]:
        node, change = space.nodes[slot], feed.marks[slot]
        feed.marks[slot] = 0
        if change & REMOVED and node.place:
            sketch.occupied[(node.place - 1) // PANEL] &= ~(1 << (node.place - 1) % PANEL)
            _set_reach(sketch, node.place - 1, UNREACHED)
            node.place = 0
        if not node.present:
            continue
        if not node.place:
            if sketch.size == len(sketch.slots):
                has_room = False
                continue
            sketch.size += 1
            node.place = sketch.size
        if change & MOVED:
            sketch.pending[sketch.n_pending] = slot
            sketch.n_pending += 1
        else:
            _set_reach(sketch, node.place - 1, limit_for(sketch, reach(space, slot)))
    feed.size = 0
    return has_room


@entry
def install(sketch: Sketch, work: Workspace, slots: Slots) -> None:
    """Enter nodes, whose fine sketches are in place, into the panels and boxes."""
    box_width = sketch.boxes.shape[1] // 2
    for at, slot in enumerate(slots):
        prefetch(sketch.space.nodes, slots[min(at + _AHEAD, len(slots) - 1)])
        position = sketch.space.nodes[slot].place - 1
        panel, lane, tile = position // PANEL, position % PANEL, position // TILE
        sketch.slots[position] = slot
        enter(sketch, work, position)
        box, is_first = sketch.boxes[tile // LANES], True
        for other in range(tile * TILE // PANEL, (tile + 1) * TILE // PANEL):
            is_first &= sketch.occupied[other] == 0
        for column in range(box_width):
            value = np.int32(sketch.fine[position, column])
            low, high = box[column, tile % LANES], box[box_width + column, tile % LANES]
            box[column, tile % LANES] = value if is_first else min(low, value)
            box[box_width + column, tile % LANES] = value if is_first else max(high, value)
        sketch.occupied[panel] |= 1 << lane
        _set_reach(sketch, position, limit_for(sketch, reach(sketch.space, slot)))


@entry
def reset_reaches(sketch: Sketch, start: int, stop: int) -> None:
    """Set some positions' reaches from their nodes' present distances, whatever their roles."""
    for position in range(start, stop):
        prefetch(sketch.space.nodes, sketch.slots[min(position + _AHEAD, stop - 1)])
        node = sketch.space.nodes[sketch.slots[position]]
        sketch.reaches[position] = limit_for(sketch, node.distance)


@entry
def refresh_tile_reaches(sketch: Sketch) -> None:
    for tile in range(-(-sketch.size // TILE)):
        refresh_tile_reach(sketch, tile)
