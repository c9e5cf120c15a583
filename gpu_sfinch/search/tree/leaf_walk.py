"""The search of a tree of boxes when every node is a query: a leaf's nodes walk together.

Each has a lane, and keeps its two nearest points by a distance that is not quite canonical. The
nearest is then measured. If the second could tie with it, the node walks again, alone.
"""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import lowest_bit, prefetch, stack_array
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.types import Floats, Int64s, Slots
from gpu_sfinch.search.space import BOUNDS, FOR_NEIGHBOR, N_PURPOSES, NONE, add_counts, settle
from gpu_sfinch.search.tree import boxes
from gpu_sfinch.search.tree.layout import (
    COORDINATES,
    FAN_OUT,
    MAX_WIDTH,
    SLACK,
    TINY,
    Lanes,
    Tree,
    greatest,
    least,
    lowered,
    row_of,
    used_lanes,
)
from gpu_sfinch.search.tree.walk import MOST_WAITING, nearest_lane, walk


@inlined
def _raised(squares: Lanes) -> Lanes:
    """Computed squared distances, plus all that rounding may have taken."""
    return squares * (1 + SLACK) + TINY * TINY


@inlined
def _gaps_to_box(tree: Tree, leaf: int, branch: int) -> Lanes:
    """Lower bounds on the squared distances from each of a leaf's points to a branch's box."""
    outer, own = tree.bounds[tree.branches[branch].up], tree.branches[branch].lane
    total = simd.splat(0.0, FAN_OUT)
    for row in range(COORDINATES, COORDINATES + tree.width):
        points = row_of(tree, leaf, row)
        gaps = simd.maximum(outer[row, own] - points, points - outer[row + tree.width, own])
        gaps = simd.maximum(gaps, 0.0)
        total = simd.multiply_add(total, gaps, gaps)
    return lowered(total)


@inlined
def _squares_to_point(tree: Tree, leaf: int, other: int, lane: int) -> Lanes:
    total = simd.splat(0.0, FAN_OUT)
    for row in range(COORDINATES, COORDINATES + tree.width):
        gaps = row_of(tree, leaf, row) - tree.bounds[other, row, lane]
        total = simd.multiply_add(total, gaps, gaps)
    return total


@compiled
def _walk_together(tree: Tree, leaf: int, nearest: Slots, seconds: Floats, counts: Int64s) -> None:
    low, high = stack_array(MAX_WIDTH, np.float64), stack_array(MAX_WIDTH, np.float64)
    waiting, used = stack_array(MOST_WAITING, np.int32), used_lanes(tree, leaf)
    for column in range(tree.width):
        points = row_of(tree, leaf, COORDINATES + column)
        low[column], high[column] = least(used, points), greatest(used, points)
    best = second = simd.splat(np.inf, FAN_OUT)
    slots = simd.splat(np.int32(NONE), FAN_OUT)
    branch, highest, skipped, n_waiting, n_bounds = leaf, leaf, 0, 0, 0
    while True:
        n_bounds += tree.branches[branch].count
        if tree.branches[branch].is_leaf:
            for lane in range(tree.branches[branch].count):
                squares = _squares_to_point(tree, leaf, branch, lane)
                if branch == leaf:
                    squares = simd.select(~(1 << lane), squares, np.inf)
                slots = simd.select(simd.at_most(best, squares), slots, tree.items[branch, lane])
                second = simd.minimum(second, simd.maximum(best, squares))
                best = simd.minimum(best, squares)
        else:
            lower = boxes.gaps_to(tree, branch, low, high)
            lanes = used_lanes(tree, branch) & ~skipped
            lanes &= simd.at_most(lower, greatest(used, _raised(best)))
            if lanes:
                first = nearest_lane(lanes, lower)
                lanes &= ~(1 << first)
                while lanes:
                    waiting[n_waiting] = tree.items[branch, lowest_bit(lanes)]
                    n_waiting, lanes = n_waiting + 1, lanes & (lanes - 1)
                waiting[n_waiting] = tree.items[branch, first]
                n_waiting += 1
        while n_waiting and not used & simd.at_most(
            _gaps_to_box(tree, leaf, waiting[n_waiting - 1]), _raised(best)
        ):
            n_waiting -= 1
        if n_waiting:
            n_waiting -= 1
            branch, skipped = waiting[n_waiting], 0
        elif highest != tree.root:
            branch, skipped = tree.branches[highest].up, 1 << tree.branches[highest].lane
            highest = branch
        else:
            break
    simd.store(nearest, 0, slots)
    simd.store(seconds, 0, lowered(second))
    counts[BOUNDS] += n_bounds * tree.branches[leaf].count


@entry
def search(tree: Tree, start: int, stop: int) -> None:
    """Answer the nodes of some leaves, in a tree that has every column. Safe from any thread."""
    space, counts = tree.space, stack_array(N_PURPOSES, np.int64)
    nearest, seconds = stack_array(FAN_OUT, np.int32), stack_array(FAN_OUT, np.float64)
    for purpose in range(N_PURPOSES):
        counts[purpose] = 0
    for leaf in range(start, stop):
        queries = tree.items[leaf, : tree.branches[leaf].count]
        for query in queries:
            prefetch(space.nodes, query)
        _walk_together(tree, leaf, nearest, seconds, counts)
        for lane, query in enumerate(queries):
            settle(space, query, space, nearest[lane], False)
            if seconds[lane] <= space.nodes[query].distance:
                walk(tree, space, query, True, counts)
        counts[FOR_NEIGHBOR] += len(queries)
    add_counts(space, counts)
