"""The search of a sketch index: boxes, then coarse sketches, then fine ones, then the points."""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import atomic_add, lowest_bit, prefetch
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.types import Int32s, Slots
from gpu_sfinch.search.sketch.encode import encode, limit_for, refresh_tile_reach, shorten
from gpu_sfinch.search.sketch.layout import (
    EVERYTHING,
    LANES,
    PANEL,
    SURVIVORS_A_BATCH,
    TILE,
    UNREACHED,
    Ints,
    PanelInts,
    Sketch,
    Workspace,
)
from gpu_sfinch.search.space import (
    BOTH,
    BOUNDS,
    FOR_INDEX,
    FOR_NEIGHBOR,
    FOR_REVERSE,
    NONE,
    Space,
    add_counts,
    own_slot,
    settle,
)

# How queries meet tiles. A query first looks within the usual limit only, for with a loose limit
# nearly every node survives; the few that find nothing there look again, BEYOND_USUAL.
# When every node is a query, each pair needs looking at only once: first every tile meets itself,
# which bounds every node, and then it meets the tiles before it.
ALL_TILES, OWN_TILE, EARLIER_TILES, BEYOND_USUAL = range(4)

_FINE_CHECKS = FOR_INDEX  # a workspace counts these where it would count nothing


@inlined
def _fine_distance(query: Int32s, query_norm: int, other: Int32s) -> int:
    products = squares = simd.splat(np.int32(0), LANES)
    for at in range(0, len(query), LANES):
        pairs = simd.load(other, at, LANES)
        products = simd.dot_pairs(products, pairs, simd.load(query, at, LANES))
        squares = simd.dot_pairs(squares, pairs, pairs)
    return query_norm + simd.fold_sum(squares - products - products)


@compiled
def _settle_survivors(sketch: Sketch, work: Workspace, askers: Space) -> None:
    space, n_survivors, work.n_survivors = sketch.space, work.n_survivors, 0
    for at in range(n_survivors):
        row, position = work.survivors[at, 0], work.survivors[at, 1]
        query = work.slots[row]
        bound = _fine_distance(
            work.fine_pairs[row], work.fine_norms[row], sketch.fine_pairs[position]
        )
        work.counts[_FINE_CHECKS] += 1
        forward = bound <= work.limits[row]
        reverse = work.reverse[row] != 0 and bound <= sketch.reaches[position]
        if (forward or reverse) and sketch.slots[position] != own_slot(askers, query, space):
            candidate = sketch.slots[position]
            settle(askers, query, space, candidate, reverse)
            work.counts[FOR_NEIGHBOR if forward else FOR_REVERSE] += 1
            work.limits[row] = min(limit_for(sketch, askers.nodes[query].distance), work.ceiling)
            if (
                reverse
            ):  # another thread may write a looser limit over this one, which is still valid
                limit = limit_for(sketch, space.nodes[candidate].distance)
                sketch.reaches[position] = min(limit, sketch.reaches[position])


@compiled
def _list_survivors(
    sketch: Sketch, work: Workspace, askers: Space, row: int, panel: int, lanes: int
) -> None:
    """They are settled in batches, so that their fine sketches load side by side."""
    while lanes:
        position = panel * PANEL + lowest_bit(lanes)
        lanes &= lanes - 1
        work.survivors[work.n_survivors, 0], work.survivors[work.n_survivors, 1] = row, position
        work.n_survivors += 1
        for at in range(0, sketch.fine_pairs.shape[1], LANES):
            prefetch(sketch.fine_pairs[position], at)
    if work.n_survivors >= SURVIVORS_A_BATCH:
        _settle_survivors(sketch, work, askers)


@inlined
def _surviving(sketch: Sketch, work: Workspace, row: int, panel: int, products: PanelInts) -> int:
    bounds = simd.load(sketch.norms, panel * PANEL, PANEL) + work.norms[row] - products - products
    reaching = simd.at_most(bounds, simd.load(sketch.reaches, panel * PANEL, PANEL))
    return (
        simd.at_most(bounds, work.limits[row]) | reaching & work.reverse[row]
    ) & sketch.occupied[panel]


@compiled
def _scan_tile(sketch: Sketch, work: Workspace, askers: Space, tile: int, rows: Int32s) -> None:
    """Meet some of the workspace's queries with a tile, four queries by one panel at a time."""
    last, coarse = len(rows) - 1, work.coarse
    for panel in range(tile * TILE // PANEL, (tile + 1) * TILE // PANEL):
        if sketch.occupied[panel] == 0:
            continue
        columns = sketch.panels[panel]
        work.counts[BOUNDS] += len(rows) * min(PANEL, sketch.size - panel * PANEL)
        for at in range(0, len(rows), 4):
            a, b, c, d = (
                rows[at],
                rows[min(at + 1, last)],
                rows[min(at + 2, last)],
                rows[min(at + 3, last)],
            )
            with_a = with_b = with_c = with_d = simd.splat(np.int32(0), PANEL)
            for pair in range(len(columns)):
                column = simd.load(columns, pair * PANEL, PANEL)
                with_a = simd.dot_pairs(with_a, column, coarse[a, pair])
                with_b = simd.dot_pairs(with_b, column, coarse[b, pair])
                with_c = simd.dot_pairs(with_c, column, coarse[c, pair])
                with_d = simd.dot_pairs(with_d, column, coarse[d, pair])
            lanes = (
                _surviving(sketch, work, a, panel, with_a),
                _surviving(sketch, work, b, panel, with_b),
                _surviving(sketch, work, c, panel, with_c),
                _surviving(sketch, work, d, panel, with_d),
            )
            if lanes[0] | lanes[1] | lanes[2] | lanes[3]:
                for offset in range(min(4, len(rows) - at)):
                    if lanes[offset]:
                        _list_survivors(
                            sketch, work, askers, rows[at + offset], panel, lanes[offset]
                        )


@inlined
def _box_distances(sketch: Sketch, work: Workspace, row: int, group: int, farthest: bool) -> Ints:
    """Squared distances from a query to the nearest, or farthest, corner of `LANES` boxes."""
    boxes = sketch.boxes[group]
    box_width = len(boxes) // 2
    total = simd.splat(np.int32(0), LANES)
    for column in range(box_width):
        below = simd.load(boxes, column * LANES, LANES) - work.fine[row, column]
        above = work.fine[row, column] - simd.load(boxes, (box_width + column) * LANES, LANES)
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
                _scan_tile(sketch, work, askers, tile, work.active[:n_active])
            if n_active > LANES:
                refresh_tile_reach(sketch, tile)
    _settle_survivors(sketch, work, askers)


@compiled
def _load_queries(
    sketch: Sketch, work: Workspace, askers: Space, queries: Slots, meeting: int
) -> None:
    own = own_slot(askers, queries[0], sketch.space) != NONE
    if not own:
        encode(sketch, work, askers.points, queries, work.fine, False)
    for row in range(len(queries)):
        node, fine = askers.nodes[queries[row]], work.fine_pairs[row]
        if own:
            for at in range(0, len(fine), LANES):
                simd.store(fine, at, simd.load(sketch.fine_pairs[node.place - 1], at, LANES))
        work.fine_norms[row] = -_fine_distance(fine, 0, fine)
        work.norms[row] = shorten(fine, work.coarse[row])
        work.slots[row], work.first_tiles[row], work.active[row] = queries[row], NONE, row
        work.reverse[row] = -(
            meeting == EARLIER_TILES or (meeting == ALL_TILES and node.role == BOTH)
        )


@compiled
def _set_ceiling(sketch: Sketch, work: Workspace, askers: Space, n_rows: int, ceiling: int) -> None:
    work.ceiling = ceiling
    for row in range(n_rows):
        work.limits[row] = min(limit_for(sketch, askers.nodes[work.slots[row]].distance), ceiling)


@compiled
def _look_beyond_usual(
    sketch: Sketch, work: Workspace, askers: Space, n_rows: int, n_tiles: int
) -> None:
    _set_ceiling(sketch, work, askers, n_rows, EVERYTHING)
    n_unanswered = 0
    for row in range(n_rows):
        work.reverse[row], work.first_tiles[row] = 0, NONE
        if work.limits[row] <= sketch.usual_limit:
            work.limits[row] = UNREACHED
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
                work.first_tiles[row] = _likeliest_tile(sketch, work, row, n_tiles)
                _scan_tile(sketch, work, askers, work.first_tiles[row], work.active[row : row + 1])
        _settle_survivors(sketch, work, askers)
        _sweep(sketch, work, askers, n_rows, n_tiles)
    if meeting in (ALL_TILES, BEYOND_USUAL):
        _look_beyond_usual(sketch, work, askers, n_rows, n_tiles)
    else:
        tile = (askers.nodes[queries[0]].place - 1) // TILE
        if meeting == OWN_TILE:
            _scan_tile(sketch, work, askers, tile, work.active[:n_rows])
            _settle_survivors(sketch, work, askers)
        else:
            _sweep(sketch, work, askers, n_rows, tile)
        for row in range(n_rows):
            sketch.reaches[tile * TILE + row] = work.limits[row]
        refresh_tile_reach(sketch, tile)
    _report(sketch, work)


@compiled
def _report(sketch: Sketch, work: Workspace) -> None:
    counts = work.counts
    settled, checked = counts[FOR_NEIGHBOR] + counts[FOR_REVERSE], counts[_FINE_CHECKS]
    cycles = settled * (100 + sketch.space.points.width) + checked * (40 + sketch.n_fine // 4)
    atomic_add(sketch.wear, 0, cycles)
    counts[BOUNDS], counts[_FINE_CHECKS] = counts[BOUNDS] + checked, 0
    add_counts(sketch.space, counts)
