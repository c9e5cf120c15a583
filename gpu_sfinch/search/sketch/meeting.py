"""Meet some queries with a run of positions: the stages, then fine sketches, then the points."""

from typing import Any

import numpy as np

from gpu_sfinch.core.metric import prefetch_point
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.dots import dot_pairs, pair_differences
from gpu_sfinch.runtime.intrinsics import bit_count, lowest_bit, prefetch, stack_array
from gpu_sfinch.runtime.jit import compiled, generic, inlined
from gpu_sfinch.runtime.types import Int32s, Int32Table
from gpu_sfinch.search import tuning
from gpu_sfinch.search.sketch.basis import PANEL
from gpu_sfinch.search.sketch.encode import limit_for
from gpu_sfinch.search.sketch.highest import LEAST_KEY, STEP, highest, keyed, place_of
from gpu_sfinch.search.sketch.layout import (
    LANES,
    MOST_SURVIVORS,
    TILE,
    PanelInts,
    Sketch,
    Workspace,
)
from gpu_sfinch.search.sketch.products import dot_four, dot_one
from gpu_sfinch.search.sketch.shorten import as_floors, set_limit
from gpu_sfinch.search.space import (
    BOUNDS,
    FOR_NEIGHBOR,
    FOR_REVERSE,
    NONE,
    Space,
    has_ranked,
    prefetch_ranking,
    settle,
)

_SETTLING = 16  # meetings with no later cost that undo a stage
_CACHED_WORDS = 1 << 12  # of panels, that stay in the nearest cache while the rows pass
_LONE = 2  # rows, up to which a meeting's first stage waits for memory
_AHEAD = 64  # positions, whose panels are then on their way


@inlined
def _fine_distance(one: Int32s, other: Int32s) -> int:
    squares = simd.splat(np.int32(0), LANES)
    for at in range(0, len(one), LANES):
        gaps = pair_differences(simd.load(one, at, LANES), simd.load(other, at, LANES))
        squares = dot_pairs(squares, gaps, gaps)
    return simd.fold_sum(squares)


@generic
def _position_and_row(survivor: Any) -> tuple[Any, Any]:
    return np.uint32(survivor // TILE), np.uint32(survivor % TILE)


@generic
def _limits(work: Workspace, reaches: Int32s, row: Any, position: Any) -> tuple[int, int]:
    """On a pair's fine distance, for the query's sake and for the node's; negative for none."""
    return work.limits[row], reaches[position] | ~work.reverse[row]


@generic
def _wanted_ways(
    sketch: Sketch, work: Workspace, row: Any, position: Any, bound: int
) -> tuple[bool, bool]:
    forward, reverse = _limits(work, sketch.reaches, row, position)
    return bound <= forward, bound <= reverse


@compiled
def settle_survivors(sketch: Sketch, work: Workspace, askers: Space) -> None:
    """Finish with every pair that is listed."""
    _check_survivors(sketch, work, askers)
    _measure_passed(sketch, work, askers, work.n_passed)


@compiled
def _make_room(sketch: Sketch, work: Workspace, askers: Space) -> None:
    """The pairs that pass now wait a turn, while their points and rankings load."""
    n_loaded = work.n_passed
    _check_survivors(sketch, work, askers)
    _measure_passed(sketch, work, askers, n_loaded)


@compiled
def _check_survivors(sketch: Sketch, work: Workspace, askers: Space) -> None:
    space, survivors, passed, places = sketch.space, work.survivors, work.passed, work.places
    asked, fine = sketch.fine_pairs if work.are_own else work.fine_pairs, sketch.fine_pairs
    bounds, near = stack_array(MOST_SURVIVORS, np.int32), 0
    for at in range(work.n_survivors):  # with no branch, so that their loads overlap
        position, row = _position_and_row(survivors[np.uint64(at)])
        bound = bounds[np.uint64(at)] = _fine_distance(
            asked[np.uint32(places[row])], fine[position]
        )
        near |= int(bound <= max(_limits(work, sketch.reaches, row, position))) << at
    while near:
        at, near = lowest_bit(near), near & near - 1
        (position, row), bound = _position_and_row(survivors[at]), bounds[at]
        forward, reverse = _wanted_ways(sketch, work, row, position, bound)
        if not (forward | reverse) or (work.are_own and position == places[row]):
            continue
        query, candidate = work.slots[row], sketch.slots[position]
        if (
            work.skips_known
            and (not forward or has_ranked(space, query, candidate))
            and (not reverse or has_ranked(space, candidate, query))
        ):
            continue
        kept, work.n_passed = work.n_passed, work.n_passed + 1
        passed[kept, 0], passed[kept, 1], passed[kept, 2] = row, position, bound
        prefetch_point(askers.points, query)
        prefetch_point(space.points, candidate)
        if reverse:
            prefetch_ranking(space, candidate)
        if work.is_visiting:
            prefetch_ranking(askers, query)
    work.n_checked, work.n_survivors = work.n_checked + work.n_survivors, 0


@compiled
def _measure_passed(sketch: Sketch, work: Workspace, askers: Space, count: int) -> None:
    """Settle the first so many, and move the others up."""
    space, passed = sketch.space, work.passed
    for at in range(count):
        row, position = passed[at, 0], passed[at, 1]
        forward, reverse = _wanted_ways(sketch, work, row, position, passed[at, 2])
        if forward or reverse:
            query, candidate = work.slots[row], sketch.slots[position]
            settle(askers, query, space, candidate, reverse)
            work.counts[FOR_NEIGHBOR if forward else FOR_REVERSE] += 1
            limit = limit_for(sketch, askers.nodes[query].distance)
            set_limit(sketch, work, row, min(limit, work.ceiling))
            if reverse:  # another thread may write a looser limit over this, which is still valid
                limit = limit_for(sketch, space.nodes[candidate].distance)
                sketch.reaches[position] = min(limit, sketch.reaches[position])
    work.n_passed -= count
    for at in range(work.n_passed):
        for field in range(3):
            passed[at, field] = passed[count + at, field]


@inlined
def _prefetch_fine(sketch: Sketch, position: int) -> None:
    n_words = sketch.fine_pairs.shape[1]
    for word in range(position * n_words, (position + 1) * n_words, LANES):
        prefetch(sketch.fine_pairs, word)


@inlined
def _list_survivor(sketch: Sketch, work: Workspace, askers: Space, row: int, position: int) -> None:
    """They are checked in batches, so that their fine sketches load side by side."""
    work.survivors[np.uint64(work.n_survivors)] = position * TILE + row
    work.n_survivors += 1
    if work.n_survivors == MOST_SURVIVORS:
        _make_room(sketch, work, askers)


@generic
def _with_terms(products: Any, terms: Any, table: Int32Table, at: int, are_bytes: bool) -> Any:
    return (
        dot_pairs(products, terms, simd.spread(table, at, PANEL)) if are_bytes else products + terms
    )


@generic
def _scores(sketch: Sketch, work: Workspace, at: int, panel: int, row: int, are_bytes: bool) -> Any:
    stage, panels, table = sketch.stages[at], sketch.panels, work.rows
    top, own = panel * panels.shape[1], row * table.shape[1]
    products = dot_one(
        panels,
        (top + stage.first) * PANEL,
        stage.last - stage.first,
        table,
        own + 2 * len(sketch.stages) + stage.first,
        simd.spread(table, own + 2 * at, PANEL),
        are_bytes,
    )
    terms = simd.load(panels, (top + stage.term) * PANEL, PANEL)
    return _with_terms(products, terms, table, own + 2 * at + 1, are_bytes)


@inlined
def _reverse_floors(sketch: Sketch, work: Workspace, at: int, panel: int) -> PanelInts:
    reaches = simd.load(sketch.reaches, panel * PANEL, PANEL) & work.any_reverse
    return as_floors(reaches, simd.spread(sketch.slopes, at, PANEL))


@inlined
def _lanes_between(sketch: Sketch, panel: int, first: int, last: int) -> int:
    before, after = max(first - panel * PANEL, 0), max((panel + 1) * PANEL - last, 0)
    return sketch.occupied[panel] & -1 << before & ~(-2 << PANEL - 1 - after)


@generic
def _mark_four(
    sketch: Sketch,
    work: Workspace,
    at: int,
    panels: Any,
    base: int,
    four: Any,
    place: int,
    are_bytes: bool,
) -> None:
    """Write the lanes that a stage leaves to four rows, in a range of panels from ``base`` on."""
    stage, words, table, marks = sketch.stages[at], sketch.panels, work.rows, work.marks
    n_words, first, term, width = stage.last - stage.first, stage.first, stage.term, table.shape[1]
    own = four[0] * width, four[1] * width, four[2] * width, four[3] * width
    skip, reverse_floors, n_floors = (
        2 * len(sketch.stages) + first,
        work.reverse_floors,
        work.floors.shape[1],
    )
    floors = work.floors
    for panel in panels:
        top = panel * words.shape[1]
        products = dot_four(
            words,
            (top + first) * PANEL,
            n_words,
            table,
            (own[0] + skip, own[1] + skip, own[2] + skip, own[3] + skip),
            (
                simd.spread(table, own[0] + 2 * at, PANEL),
                simd.spread(table, own[1] + 2 * at, PANEL),
                simd.spread(table, own[2] + 2 * at, PANEL),
                simd.spread(table, own[3] + 2 * at, PANEL),
            ),
            are_bytes,
        )
        terms = simd.load(words, (top + term) * PANEL, PANEL)
        reverse = simd.load(reverse_floors, (panel - base) * PANEL, PANEL)
        for which in range(4):
            scores = _with_terms(products[which], terms, table, own[which] + 2 * at + 1, are_bytes)
            floor = simd.minimum(reverse, simd.spread(floors, four[which] * n_floors + at, PANEL))
            marks[np.uint64((panel - base) * TILE + place + which)] = simd.below(floor, scores)


@compiled
def _filter_by_fours(
    sketch: Sketch, work: Workspace, at: int, first: int, last: int, rows: Int32s
) -> int:
    """List the items that a stage leaves, and count them. The last row fills up a four."""
    stage, base, end = sketch.stages[at], first // PANEL, (last - 1) // PANEL + 1
    for panel in range(base, end):
        simd.store(
            work.reverse_floors, (panel - base) * PANEL, _reverse_floors(sketch, work, at, panel)
        )
    step, final = max(1, _CACHED_WORDS // (PANEL * (stage.last - stage.first))), len(rows) - 1
    for start in range(base, end, step):
        panels = range(start, min(start + step, end))
        for top in range(0, len(rows), 4):
            four = (
                rows[top],
                rows[min(top + 1, final)],
                rows[min(top + 2, final)],
                rows[min(top + 3, final)],
            )
            if stage.are_bytes:
                _mark_four(sketch, work, at, panels, base, four, top, True)
            else:
                _mark_four(sketch, work, at, panels, base, four, top, False)
    n_items = 0
    for panel in range(base, end):
        wanted, marks = _lanes_between(sketch, panel, first, last), (panel - base) * TILE
        for top in range(0, len(rows), STEP):
            marked = simd.differs(simd.load(work.marks, marks + top, STEP), 0)
            marked &= ~(-2 << min(final - top, STEP - 1))
            while marked:
                place, marked = top + lowest_bit(marked), marked & marked - 1
                n_items = _list_item(
                    work, n_items, panel * TILE + rows[place], work.marks[marks + place] & wanted
                )
    return n_items


@inlined
def _list_item(work: Workspace, n_items: int, item: int, lanes: int) -> int:
    work.items[np.uint64(n_items)], work.lanes[np.uint64(n_items)] = item, lanes
    return n_items + (lanes != 0)


@inlined
def _prefetch_stage(sketch: Sketch, at: int, panel: int) -> None:
    """What a sweep reads soon: it goes up each tile, and down from tile to tile."""
    stage, position = sketch.stages[at], panel * PANEL + _AHEAD
    position -= 2 * TILE * (position % TILE < _AHEAD)
    top = max(position, 0) // PANEL * sketch.panels.shape[1]
    for offset in range((top + stage.first) * PANEL, (top + stage.last) * PANEL, LANES):
        prefetch(sketch.panels, offset)
    for offset in range(0, PANEL, LANES):
        prefetch(sketch.panels, (top + stage.term) * PANEL + offset)


@generic
def _filter_items(
    sketch: Sketch, work: Workspace, at: int, start: int, stop: int, is_cold: bool, are_bytes: bool
) -> int:
    end = start
    for place in range(np.uint64(start), np.uint64(stop)):
        item = work.items[place]
        panel, row = item // TILE, item % TILE
        if is_cold:
            _prefetch_stage(sketch, at, panel)
        floor = simd.spread(work.floors, row * work.floors.shape[1] + at, PANEL)
        floor = simd.minimum(_reverse_floors(sketch, work, at, panel), floor)
        lanes = simd.below(floor, _scores(sketch, work, at, panel, row, are_bytes))
        end = _list_item(work, end, item, lanes & work.lanes[place])
    return end


@compiled
def _refine(sketch: Sketch, work: Workspace, at: int, start: int, stop: int, is_cold: bool) -> int:
    """Keep, from ``start`` on, the items that a stage leaves. Returns where they end."""
    if sketch.stages[at].are_bytes:
        return _filter_items(sketch, work, at, start, stop, is_cold, True)
    return _filter_items(sketch, work, at, start, stop, is_cold, False)


@compiled
def _filter(sketch: Sketch, work: Workspace, at: int, first: int, last: int, rows: Int32s) -> int:
    """The first stage. One or two rows that are left over go alone."""
    n_grouped = min(len(rows), (len(rows) + 1) // 4 * 4)
    n_items = end = (
        _filter_by_fours(sketch, work, at, first, last, rows[:n_grouped]) if n_grouped else 0
    )
    for row in rows[n_grouped:]:
        for panel in range(first // PANEL, (last - 1) // PANEL + 1):
            end = _list_item(
                work, end, panel * TILE + row, _lanes_between(sketch, panel, first, last)
            )
    return _refine(sketch, work, at, n_items, end, len(rows) <= _LONE)


@compiled
def meet(
    sketch: Sketch, work: Workspace, askers: Space, first: int, last: int, rows: Int32s
) -> None:
    """Meet the workspace's ``rows`` with positions that lie in `MET` // `PANEL` panels.

    Stages follow each other while they are cheaper than comparing what is left. What they and that
    cost steers the stage that the next meeting starts from.
    """
    n_pairs, at, later = len(rows) * (last - first), int(work.depth), 0
    work.counts[BOUNDS] += n_pairs
    n_items = _filter(sketch, work, at, first, last, rows)
    while n_items:
        at, n_left = sketch.stages[at].then, 0
        for lanes in work.lanes[:n_items]:
            n_left += bit_count(lanes)
        checking, cost = n_left * sketch.check_cost, 2 * n_items * PANEL * sketch.stages[at].cost
        if at == NONE or checking <= cost:
            later += checking
            break
        n_items, later = _refine(sketch, work, at, 0, n_items, False), later + cost
    allowance = sketch.stages[int(work.depth)].allowance * n_pairs
    allowance *= tuning.LONE_ALLOWANCE if len(rows) <= _LONE else 1
    drift = min((later / allowance - 1) / _SETTLING, 1.0)
    depth = work.depth + drift * min(1.0, len(rows) / 16)
    work.depth = min(max(depth, 0.0), len(sketch.stages) - 0.001)
    _list_survivors(sketch, work, askers, n_items)


@compiled
def _list_survivors(sketch: Sketch, work: Workspace, askers: Space, n_items: int) -> None:
    items, all_lanes, current, fetched = work.items, work.lanes, NONE, 0
    for at in range(np.uint64(n_items)):
        panel, row, lanes = items[at] // TILE, items[at] % TILE, all_lanes[at]
        if work.is_visiting:
            _prefetch_fine(sketch, work.places[row])
        if work.skips_earlier:
            lanes &= -1 << min(max(work.places[row] + 1 - panel * PANEL, 0), PANEL)
        fetched, current = fetched * (panel == current), panel
        new, fetched = lanes & ~fetched, fetched | lanes
        while new:
            _prefetch_fine(sketch, panel * PANEL + lowest_bit(new))
            new &= new - 1
        while lanes:
            _list_survivor(sketch, work, askers, row, panel * PANEL + lowest_bit(lanes))
            lanes &= lanes - 1


@compiled
def meet_likeliest(
    sketch: Sketch, work: Workspace, askers: Space, first: int, last: int, row: int
) -> None:
    """Give a query a first bound: settle the ``k`` positions that the last stage scores best."""
    at, base = len(sketch.stages) - 1, first - first % PANEL
    count, size = askers.k + work.are_own, last - base + -(last - base) % STEP
    if 2 * count > last - first:
        return
    for start in range(0, size, PANEL):
        panel, keys = (base + start) // PANEL, simd.splat(np.int32(LEAST_KEY), PANEL)
        if base + start < last:
            if sketch.stages[at].are_bytes:
                scores = _scores(sketch, work, at, panel, row, True)
            else:
                scores = _scores(sketch, work, at, panel, row, False) >> 14
            wanted = _lanes_between(sketch, panel, first, last)
            keys = simd.select(wanted, keyed(scores, start), np.int32(LEAST_KEY))
        simd.store(work.scores, start, keys)
    for key in work.chosen[: highest(work.scores[:size], count, work.chosen)]:
        _prefetch_fine(sketch, base + place_of(key))
        _list_survivor(sketch, work, askers, row, base + place_of(key))
