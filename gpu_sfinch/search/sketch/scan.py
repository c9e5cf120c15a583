"""The search of a sketch index: boxes, then ever longer sketches, then the points."""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import atomic_add, lowest_bit, prefetch
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.types import Int32s, Slots
from gpu_sfinch.search.sketch.basis import PANEL
from gpu_sfinch.search.sketch.encode import encode, limit_for, refresh_tile_reach, shorten
from gpu_sfinch.search.sketch.layout import (
    EVERYTHING,
    LANES,
    SURVIVORS_A_BATCH,
    TILE,
    UNREACHED,
    Ints,
    PanelInts,
    Shortened,
    ShortQueries,
    Sketch,
    Workspace,
)
from gpu_sfinch.search.sketch.products import dot_four, dot_one
from gpu_sfinch.search.space import (
    BOTH,
    BOUNDS,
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
    work.n_checked += n_survivors
    for at in range(n_survivors):
        row, position = work.survivors[at, 0], work.survivors[at, 1]
        query = work.slots[row]
        bound = _fine_distance(
            work.fine_pairs[row], work.fine_norms[row], sketch.fine_pairs[position]
        )
        forward = bound <= work.limits[row]
        reverse = work.reverse[row] != 0 and bound <= sketch.reaches[position]
        if (forward or reverse) and sketch.slots[position] != own_slot(askers, query, space):
            candidate = sketch.slots[position]
            settle(askers, query, space, candidate, reverse)
            work.counts[FOR_NEIGHBOR if forward else FOR_REVERSE] += 1
            work.limits[row] = min(limit_for(sketch, askers.nodes[query].distance), work.ceiling)
            if reverse:  # another thread may write a looser limit over this, which is still valid
                limit = limit_for(sketch, space.nodes[candidate].distance)
                sketch.reaches[position] = min(limit, sketch.reaches[position])


@compiled
def _list_survivors(
    sketch: Sketch, work: Workspace, askers: Space, row: int, panel: int, lanes: int
) -> None:
    """They are settled in batches, so that their fine sketches load side by side."""
    lanes &= sketch.occupied[panel]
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
def _within(work: Workspace, row: int, bounds: PanelInts, reaches: PanelInts) -> int:
    return simd.at_most(bounds, simd.maximum(reaches & work.reverse[row], work.limits[row]))


@inlined
def _lanes_of_one(
    sketch: Sketch, work: Workspace, stored: Shortened, asked: ShortQueries, panel: int, row: int
) -> int:
    """A panel's lanes that a query's short sketch cannot rule out, occupied or not."""
    products = dot_one(stored.panels[panel], asked.pairs[row])
    bounds = simd.load(stored.norms, panel * PANEL, PANEL) + asked.norms[row] - products - products
    return _within(work, row, bounds, simd.load(sketch.reaches, panel * PANEL, PANEL))


@inlined
def _lanes_of_four(
    sketch: Sketch,
    work: Workspace,
    stored: Shortened,
    asked: ShortQueries,
    panel: int,
    rows: Int32s,
) -> tuple[int, int, int, int]:
    """The same for the first four rows. The last stands in for any that are missing."""
    last, pairs = len(rows) - 1, asked.pairs
    a, b, c, d = rows[0], rows[min(1, last)], rows[min(2, last)], rows[min(3, last)]
    with_a, with_b, with_c, with_d = dot_four(
        stored.panels[panel], pairs[a], pairs[b], pairs[c], pairs[d]
    )
    norms = simd.load(stored.norms, panel * PANEL, PANEL)
    reaches = simd.load(sketch.reaches, panel * PANEL, PANEL)
    return (
        _within(work, a, norms + asked.norms[a] - with_a - with_a, reaches),
        _within(work, b, norms + asked.norms[b] - with_b - with_b, reaches),
        _within(work, c, norms + asked.norms[c] - with_c - with_c, reaches),
        _within(work, d, norms + asked.norms[d] - with_d - with_d, reaches),
    )


@inlined
def _list_near(sketch: Sketch, work: Workspace, panel: int, rows: Int32s) -> int:
    """List, without a branch, the rows whose brief sketches leave some of a panel. Count them."""
    near, n_near = work.near, 0
    for at in range(0, len(rows), 4):
        lanes = _lanes_of_four(sketch, work, sketch.brief, work.brief, panel, rows[at:])
        for offset in range(4):
            if at + offset < len(rows):
                near[n_near] = rows[at + offset]
                n_near += lanes[offset] != 0
    return n_near


@compiled
def _scan_by_fours(sketch: Sketch, work: Workspace, askers: Space, tile: int, rows: Int32s) -> None:
    for panel in range(tile * TILE // PANEL, (tile + 1) * TILE // PANEL):
        if sketch.occupied[panel] == 0:
            continue
        near = work.near[: _list_near(sketch, work, panel, rows)] if sketch.has_brief else rows
        for at in range(0, len(near), 4):
            lanes = _lanes_of_four(sketch, work, sketch.coarse, work.coarse, panel, near[at:])
            if lanes[0] | lanes[1] | lanes[2] | lanes[3]:
                for offset, row in enumerate(near[at : at + 4]):
                    if lanes[offset]:
                        _list_survivors(sketch, work, askers, row, panel, lanes[offset])


@compiled
def _scan_alone(sketch: Sketch, work: Workspace, askers: Space, tile: int, row: int) -> None:
    first = tile * TILE // PANEL
    n_panels = min(TILE, sketch.size - tile * TILE + PANEL - 1) // PANEL
    near = (1 << n_panels) - 1
    if sketch.has_brief:
        for at in range(n_panels):
            lanes = _lanes_of_one(sketch, work, sketch.brief, work.brief, first + at, row)
            near ^= (lanes == 0) << at
    while near:
        panel, near = first + lowest_bit(near), near & (near - 1)
        lanes = _lanes_of_one(sketch, work, sketch.coarse, work.coarse, panel, row)
        if lanes:
            _list_survivors(sketch, work, askers, row, panel, lanes)


@inlined
def _scan_tile(sketch: Sketch, work: Workspace, askers: Space, tile: int, rows: Int32s) -> None:
    """Meet some of the workspace's queries with a tile. One or two left over go alone."""
    work.counts[BOUNDS] += len(rows) * min(TILE, sketch.size - tile * TILE)
    n_grouped = min(len(rows), (len(rows) + 1) // 4 * 4)
    if n_grouped:
        _scan_by_fours(sketch, work, askers, tile, rows[:n_grouped])
    for row in rows[n_grouped:]:
        _scan_alone(sketch, work, askers, tile, row)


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
        work.coarse.norms[row] = shorten(fine, work.coarse.pairs[row])
        if sketch.has_brief:
            work.brief.norms[row] = shorten(fine, work.brief.pairs[row])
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
    settled, checked = counts[FOR_NEIGHBOR] + counts[FOR_REVERSE], work.n_checked
    cycles = settled * (100 + sketch.space.points.width) + checked * (40 + sketch.n_fine // 4)
    atomic_add(sketch.wear, 0, cycles)
    counts[BOUNDS], work.n_checked = counts[BOUNDS] + checked, 0
    add_counts(sketch.space, counts)
