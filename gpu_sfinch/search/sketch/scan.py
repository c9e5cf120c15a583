"""The search of a sketch index: which queries meet which positions."""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import atomic_add, lowest_bit, prefetch
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.types import Int32s, Int64s, Slots
from gpu_sfinch.search.sketch.basis import PANEL
from gpu_sfinch.search.sketch.encode import encode, limit_for, refresh_tile_reach
from gpu_sfinch.search.sketch.layout import (
    COPIED,
    EVERYTHING,
    LANES,
    MET,
    TILE,
    UNREACHED,
    Ints,
    Sketch,
    Workspace,
)
from gpu_sfinch.search.sketch.meeting import meet, meet_likeliest, settle_survivors
from gpu_sfinch.search.sketch.shorten import set_limit, write_brief, write_coarse
from gpu_sfinch.search.space import (
    BOTH,
    BOUNDS,
    FOR_NEIGHBOR,
    FOR_REVERSE,
    NONE,
    Space,
    add_counts,
    own_slot,
)

# How queries meet tiles. A query first looks within the usual limit only, for with a loose limit
# nearly every node survives; the few that find nothing there look again, BEYOND_USUAL.
# When every node is a query, each pair needs looking at only once: first every tile visits itself,
# which bounds every node, and then it meets the tiles before it.
ALL_TILES, EARLIER_TILES, BEYOND_USUAL = range(3)
_AHEAD = 8  # rows whose sketches are on their way from memory


@inlined
def _tile_end(sketch: Sketch, tile: int) -> int:
    return min((tile + 1) * TILE, sketch.size)


@inlined
def _box_distances(sketch: Sketch, work: Workspace, row: int, group: int, farthest: bool) -> Ints:
    """Squared distances from a query to the nearest, or farthest, corner of `LANES` boxes."""
    boxes, fine = (
        sketch.boxes[group],
        (sketch.fine if work.are_own else work.fine)[work.places[row]],
    )
    box_width = len(boxes) // 2
    total = simd.splat(np.int32(0), LANES)
    for column in range(box_width):
        below = simd.load(boxes, column * LANES, LANES) - fine[column]
        above = fine[column] - simd.load(boxes, (box_width + column) * LANES, LANES)
        if farthest:  # quartered, so that the sum cannot overflow
            gap = simd.maximum(0 - below, 0 - above) >> 2
        else:
            gap = simd.maximum(simd.maximum(below, above), 0)
        total = total + gap * gap
    return total


@compiled
def _likeliest_tile(sketch: Sketch, work: Workspace, row: int, n_tiles: int) -> int:
    """The tile whose whole box is nearest, where a query without a bound should start."""
    likeliest, least = 0, EVERYTHING
    for first in range(0, n_tiles, LANES):
        used = (1 << min(LANES, n_tiles - first)) - 1
        spans = simd.select(
            used, _box_distances(sketch, work, row, first // LANES, True), EVERYTHING
        )
        if simd.fold_min(spans) < least:
            least = simd.fold_min(spans)
            likeliest = first + lowest_bit(simd.at_most(spans, least))
    return likeliest


@compiled
def _sweep(sketch: Sketch, work: Workspace, askers: Space, n_rows: int, n_tiles: int) -> None:
    """Meet the queries with the first ``n_tiles`` tiles, last first, where the boxes allow."""
    for group in range((n_tiles - 1) // LANES, -1, -1):
        reaches = simd.load(sketch.tile_reaches, group * LANES, LANES)
        wanted = 0
        for row in range(n_rows):
            gaps = simd.splat(np.int32(0), LANES)
            if sketch.skips_tiles:
                gaps = _box_distances(sketch, work, row, group, False)
            simd.store(work.gaps, row * LANES, gaps)
            wanted |= (
                simd.at_most(gaps, work.limits[row])
                | simd.at_most(gaps, reaches) & work.reverse[row]
            )
        for lane in range(min(LANES, n_tiles - group * LANES) - 1, -1, -1):
            if not wanted >> lane & 1:
                continue
            tile, n_active = group * LANES + lane, 0
            for row in range(n_rows):
                limit = max(work.limits[row], sketch.tile_reaches[tile] & work.reverse[row])
                work.active[n_active] = row
                n_active += (work.gaps[row, lane] <= limit) & (work.first_tiles[row] != tile)
            if n_active:
                meet(
                    sketch,
                    work,
                    askers,
                    tile * TILE,
                    _tile_end(sketch, tile),
                    work.active[:n_active],
                )
            if n_active > LANES:
                refresh_tile_reach(sketch, tile)
    settle_survivors(sketch, work, askers)


@compiled
def _load_rows(sketch: Sketch, work: Workspace, n_rows: int) -> None:
    """Make the short sketches of the queries at the workspace's places."""
    stored, asked = sketch.rows, sketch.fine_pairs if work.are_own else work.fine_pairs
    for row in range(n_rows):
        place, work.first_tiles[row], work.active[row] = work.places[row], NONE, row
        if work.are_own:
            for at in range(0, stored.shape[1], COPIED):
                prefetch(stored[work.places[min(row + _AHEAD, n_rows - 1)]], at)
                simd.store(work.rows[row], at, simd.load(stored[place], at, COPIED))
        elif sketch.n_brief:
            write_brief(sketch, work, work.fine[row], row)
        if sketch.n_coarse:
            write_coarse(sketch, work, asked[place], row)


@compiled
def _load_queries(
    sketch: Sketch, work: Workspace, askers: Space, queries: Slots, meeting: int
) -> None:
    work.are_own, work.any_reverse = own_slot(askers, queries[0], sketch.space) != NONE, 0
    work.skips_known = meeting != ALL_TILES or (work.are_own and not askers.is_ward)
    work.is_visiting = False
    if not work.are_own:
        encode(sketch, work, askers.points, queries, work.fine, False)
    for row in range(len(queries)):
        node = askers.nodes[queries[row]]
        work.slots[row], work.places[row] = queries[row], node.place - 1 if work.are_own else row
        work.reverse[row] = -(
            meeting == EARLIER_TILES or (meeting == ALL_TILES and node.role == BOTH)
        )
        work.any_reverse |= work.reverse[row]
    _load_rows(sketch, work, len(queries))


@compiled
def _set_ceiling(sketch: Sketch, work: Workspace, askers: Space, n_rows: int, ceiling: int) -> None:
    work.ceiling = ceiling
    for row in range(n_rows):
        limit = limit_for(sketch, askers.nodes[work.slots[row]].distance)
        set_limit(sketch, work, row, min(limit, ceiling))


@compiled
def _look_beyond_usual(
    sketch: Sketch, work: Workspace, askers: Space, n_rows: int, n_tiles: int
) -> None:
    _set_ceiling(sketch, work, askers, n_rows, EVERYTHING)
    n_unanswered = work.any_reverse = 0
    for row in range(n_rows):
        work.reverse[row], work.first_tiles[row] = 0, NONE
        if work.limits[row] <= sketch.usual_limit:
            set_limit(sketch, work, row, UNREACHED)
        else:
            n_unanswered += 1
    if n_unanswered:
        _sweep(sketch, work, askers, n_rows, n_tiles)


@entry
def search(sketch: Sketch, work: Workspace, askers: Space, queries: Slots, meeting: int) -> None:
    """Answer up to a tile of queries. Safe from any thread, each with its own workspace."""
    _load_queries(sketch, work, askers, queries, meeting)
    n_rows, n_tiles = len(queries), -(-sketch.size // TILE)
    _set_ceiling(sketch, work, askers, n_rows, sketch.usual_limit)
    if meeting == ALL_TILES:
        for row in range(n_rows):
            if work.limits[row] == work.ceiling:
                tile = work.first_tiles[row] = _likeliest_tile(sketch, work, row, n_tiles)
                _meet_first(
                    sketch,
                    work,
                    askers,
                    tile * TILE,
                    _tile_end(sketch, tile),
                    work.active[row : row + 1],
                )
        _sweep(sketch, work, askers, n_rows, n_tiles)
    if meeting in (ALL_TILES, BEYOND_USUAL):
        _look_beyond_usual(sketch, work, askers, n_rows, n_tiles)
    else:
        _sweep(sketch, work, askers, n_rows, work.places[0] // TILE)
        _share_limits(sketch, work, n_rows)
        refresh_tile_reach(sketch, work.places[0] // TILE)
    _report(sketch, work)


@compiled
def _bound(
    sketch: Sketch, work: Workspace, askers: Space, first: int, last: int, rows: Int32s
) -> None:
    for row in rows:
        if work.limits[row] == work.ceiling:
            meet_likeliest(sketch, work, askers, first, last, row)
    settle_survivors(sketch, work, askers)


@compiled
def _meet_first(
    sketch: Sketch, work: Workspace, askers: Space, first: int, last: int, rows: Int32s
) -> None:
    """As `meet`, for queries that may have no bound yet."""
    _bound(sketch, work, askers, first, last, rows)
    meet(sketch, work, askers, first, last, rows)
    settle_survivors(sketch, work, askers)


@inlined
def _share_limits(sketch: Sketch, work: Workspace, n_rows: int) -> None:
    for row in range(n_rows):
        sketch.reaches[work.places[row]] = min(work.limits[row], sketch.reaches[work.places[row]])


@compiled
def _visit_run(
    sketch: Sketch, work: Workspace, visitors: Int32s, start: int, stop: int, is_meeting: bool
) -> None:
    """Meet the positions, or only get bounds from them."""
    count, n_blocks, work.any_reverse = len(visitors), -(-len(visitors) // TILE), -is_meeting
    for block in range(n_blocks):
        own = visitors[block * count // n_blocks : (block + 1) * count // n_blocks]
        for row, place in enumerate(own):
            prefetch(sketch.reaches, place)
            work.places[row], work.slots[row] = place, sketch.slots[place]
            work.reverse[row] = work.any_reverse
        _load_rows(sketch, work, len(own))
        for row, place in enumerate(own):
            set_limit(sketch, work, row, min(sketch.reaches[place], work.ceiling))
        for first in range(start, stop, MET - PANEL):
            last, rows = min(first + MET - PANEL, stop), work.active[: len(own)]
            if is_meeting:
                _meet_first(sketch, work, sketch.space, first, last, rows)
            else:
                _bound(sketch, work, sketch.space, first, last, rows)
        _share_limits(sketch, work, len(own))


@entry
def visit(
    sketch: Sketch,
    work: Workspace,
    edges: Int64s,
    offsets: Int64s,
    visitors: Int32s,
    are_at_home: bool,
    ceiling: int,
    start: int,
    stop: int,
) -> None:
    """Meet runs of positions with the nodes that visit them, and offer each pair both ways.

    Run ``i`` begins at ``edges[i]``, and the positions of its visitors at ``offsets[i]``. At home,
    all get a bound first, and then each meets those after it. None looks past ``ceiling``.
    """
    work.are_own = work.skips_known = work.is_visiting = True
    work.ceiling, work.skips_earlier = ceiling, are_at_home
    for run in range(start, stop):
        own, first, last = visitors[offsets[run] : offsets[run + 1]], edges[run], edges[run + 1]
        if first == last:
            continue
        if are_at_home:
            _visit_run(sketch, work, own, first, last, False)
        _visit_run(sketch, work, own, first, last, True)
    work.skips_earlier = False
    _report(sketch, work)


@compiled
def _report(sketch: Sketch, work: Workspace) -> None:
    counts = work.counts
    settled, checked = counts[FOR_NEIGHBOR] + counts[FOR_REVERSE], work.n_checked
    cycles = settled * (100 + sketch.space.points.width) + checked * (40 + sketch.n_fine // 4)
    atomic_add(sketch.wear, 0, cycles)
    counts[BOUNDS], work.n_checked = counts[BOUNDS] + checked, 0
    add_counts(sketch.space, counts)
