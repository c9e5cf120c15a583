"""Turn points into sketches, and keep the index's arrays current.

Each step (pulling into a ball, rotating, replacing some coordinates by their norm) never lengthens
a distance. Only rounding to integers does, and `limit_for` allows for that.
"""

import numpy as np

from gpu_sfinch.core.metric import CHUNK, Points, load_point
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import atomic_add
from gpu_sfinch.runtime.jit import compiled, entry
from gpu_sfinch.runtime.types import Floats, Int16Table, Int32s, Slots
from gpu_sfinch.search.sketch.basis import PANEL, RADIUS
from gpu_sfinch.search.sketch.layout import (
    AXES_STEP,
    ENCODED_ROWS,
    EVERYTHING,
    LANES,
    TILE,
    UNREACHED,
    Shortened,
    Sketch,
    Workspace,
)
from gpu_sfinch.search.space import MOVED, REMOVED, reach

_SLACK = 1 + 2.0**-30


@entry
def limit_for(sketch: Sketch, squared: float) -> int:
    """The largest squared sketch distance of two points within this canonical distance."""
    if squared < 0:
        return UNREACHED
    length = sketch.scale * np.sqrt(squared) * _SLACK + sketch.margin
    return int(min(length * length, EVERYTHING))


@compiled
def _squared_norm(values: Floats) -> float:
    total = simd.splat(0.0, CHUNK)
    for at in range(0, len(values), CHUNK):
        chunk = simd.load_floats(values, at, len(values) - at, CHUNK)
        total = simd.multiply_add(total, chunk, chunk)
    return simd.fold_sum(total)


@compiled
def _center(sketch: Sketch, points: Points, slot: int, out: Floats) -> None:
    """Centre and scale a point, and pull it into the ball."""
    for column in range(0, points.width, CHUNK):
        simd.store(
            out,
            column,
            load_point(points, slot, column, CHUNK) - simd.load(sketch.center, column, CHUNK),
        )
    factor = min(sketch.scale, RADIUS / np.sqrt(_squared_norm(out)))
    for column in range(0, points.width, CHUNK):
        simd.store(out, column, simd.load(out, column, CHUNK) * factor)
    if factor < sketch.scale:  # once many are outside, they crowd together on the surface
        atomic_add(sketch.wear, 0, sketch.lifetime // (64 + sketch.size // 16))


@compiled
def _project(sketch: Sketch, work: Workspace, count: int) -> None:
    """``projected = centered @ axes``, four rows at a time, then the norm of the rest."""
    rows, out = work.centered, work.projected
    for step in range(len(sketch.axes)):
        axes = sketch.axes[step]
        for row in range(0, count, 4):
            first = second = third = fourth = simd.splat(0.0, AXES_STEP)
            for column in range(len(axes)):
                weights = simd.load(axes, column * AXES_STEP, AXES_STEP)
                first = simd.multiply_add(first, weights, rows[row, column])
                second = simd.multiply_add(second, weights, rows[row + 1, column])
                third = simd.multiply_add(third, weights, rows[row + 2, column])
                fourth = simd.multiply_add(fourth, weights, rows[row + 3, column])
            simd.store(out[row], step * AXES_STEP, first)
            simd.store(out[row + 1], step * AXES_STEP, second)
            simd.store(out[row + 2], step * AXES_STEP, third)
            simd.store(out[row + 3], step * AXES_STEP, fourth)
    last = sketch.n_fine - 1
    for row in range(count):
        rest = _squared_norm(rows[row]) - _squared_norm(out[row, :last])
        out[row, last] = np.sqrt(max(rest, 0.0))


@entry
def encode(
    sketch: Sketch, work: Workspace, points: Points, slots: Slots, out: Int16Table, own: bool
) -> None:
    """Write the slots' fine sketches to ``out``: at their positions if ``own``, else in order."""
    for start in range(0, len(slots), ENCODED_ROWS):
        count = min(ENCODED_ROWS, len(slots) - start)
        for row in range(count):
            _center(sketch, points, slots[start + row], work.centered[row])
        if len(sketch.axes):
            _project(sketch, work, count)
        for row in range(count):
            values = work.projected[row] if len(sketch.axes) else work.centered[row]
            target = out[sketch.space.nodes[slots[start + row]].place - 1 if own else start + row]
            for column in range(sketch.n_fine):
                target[column] = np.int32(np.rint(values[column]))


@compiled
def shorten(fine_pairs: Int32s, coarse: Int32s) -> int:
    """Write a fine sketch's coarse or brief one, and return its squared norm."""
    squares = simd.splat(np.int32(0), LANES)
    for at in range(0, len(fine_pairs), LANES):
        pairs = simd.load(fine_pairs, at, LANES)
        squares = simd.dot_pairs(squares, pairs, pairs)
    kept = 0
    for at in range(len(coarse)):
        coarse[at] = fine_pairs[at]
        low, high = int(np.int16(coarse[at])), int(coarse[at]) >> 16
        kept += low * low + high * high
    low, high = int(np.int16(coarse[-1])), int(coarse[-1]) >> 16
    kept -= high * high
    rest = int(np.rint(np.sqrt(np.float64(simd.fold_sum(squares) - kept))))
    if len(coarse) > 1:  # of two columns, the second is worth more than its norm
        coarse[-1] = low & 0xFFFF | rest << 16
        return kept + rest * rest
    return kept + high * high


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


@compiled
def _write_short(stored: Shortened, position: int, fine_pairs: Int32s, scratch: Int32s) -> None:
    stored.norms[position] = shorten(fine_pairs, scratch)
    for pair in range(len(scratch)):
        stored.panels[position // PANEL, pair, position % PANEL] = scratch[pair]


@entry
def install(sketch: Sketch, work: Workspace, slots: Slots) -> None:
    """Enter nodes, whose fine sketches are in place, into the panels and boxes."""
    box_width = sketch.boxes.shape[1] // 2
    for slot in slots:
        position = sketch.space.nodes[slot].place - 1
        panel, lane, tile = position // PANEL, position % PANEL, position // TILE
        sketch.slots[position] = slot
        _write_short(sketch.coarse, position, sketch.fine_pairs[position], work.coarse.pairs[0])
        if sketch.has_brief:
            _write_short(sketch.brief, position, sketch.fine_pairs[position], work.brief.pairs[0])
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
def reset_reaches(sketch: Sketch, slots: Slots) -> None:
    """Set each node's reach from its present distance, whatever its role."""
    for slot in slots:
        node = sketch.space.nodes[slot]
        sketch.reaches[node.place - 1] = limit_for(sketch, node.distance)
    for tile in range(-(-sketch.size // TILE)):
        refresh_tile_reach(sketch, tile)
