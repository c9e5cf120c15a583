"""The neighbour search and the reverse search of a tree, in one walk."""

import numpy as np

from gpu_sfinch.core.metric import distance
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import lowest_bit, prefetch, stack_array
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.types import Int64s, Slots
from gpu_sfinch.search.space import (
    BOTH,
    BOUNDS,
    FOR_NEIGHBOR,
    FOR_REVERSE,
    N_PURPOSES,
    NONE,
    Space,
    add_counts,
    is_open,
    own_slot,
    settle,
)
from gpu_sfinch.search.tree import boxes, spheres
from gpu_sfinch.search.tree.layout import (
    FAN_OUT,
    MAX_DEPTH,
    MAX_WIDTH,
    REACH,
    Lanes,
    Tree,
    least,
    lowered,
    read_position,
    row_of,
    squares_to,
    used_lanes,
)

MOST_WAITING = MAX_DEPTH * FAN_OUT


@inlined
def nearest_lane(lanes: int, lower: Lanes) -> int:
    if lanes & (lanes - 1):
        lanes &= simd.at_most(lower, least(lanes, lower))
    return lowest_bit(lanes)


@compiled
def walk(tree: Tree, askers: Space, query: int, offering: bool, counts: Int64s) -> int:
    """Visit every item that could be a neighbour or a reverse neighbour, nearer ones first.

    A query that is in the tree starts at its own leaf and climbs. Without ``offering`` nothing is
    changed, and the result is a nearest slot in the tree.
    """
    space, asker = tree.space, askers.nodes[query]
    waiting, floors = stack_array(MOST_WAITING, np.int32), stack_array(MOST_WAITING, np.float64)
    point, each = stack_array(MAX_WIDTH, np.float64), stack_array(FAN_OUT, np.float64)
    read_position(tree, askers.points, query, point)

    branch, skipped = tree.root, 0
    if own_slot(askers, query, space) != NONE and asker.place:
        branch, skipped = (asker.place - 1) // FAN_OUT, 1 << (asker.place - 1) % FAN_OUT
    reverse = -np.int64(offering and asker.role == BOTH)
    nearest, best = NONE, asker.distance if offering else np.inf
    highest, n_waiting = branch, 0
    while True:
        prefetch(tree.items, branch * FAN_OUT)
        is_centers = tree.spherical and not tree.branches[branch].is_leaf
        counts[FOR_NEIGHBOR if is_centers else BOUNDS] += tree.branches[branch].count
        lanes = used_lanes(tree, branch) & ~skipped
        if tree.branches[branch].is_leaf:
            lower = lowered(squares_to(tree, branch, point))
            reaching = simd.at_most(lower, row_of(tree, branch, REACH)) & reverse
            while lanes := lanes & (simd.at_most(lower, best) | reaching):
                lane = nearest_lane(lanes, lower)
                lanes &= ~(1 << lane)
                slot = tree.items[branch, lane]
                counts[FOR_NEIGHBOR if simd.at_most(lower, best) >> lane & 1 else FOR_REVERSE] += 1
                if offering:
                    settle(askers, query, space, slot, reaching >> lane & 1 == 1)
                    best = asker.distance
                else:
                    apart = distance(askers.points, query, space.points, slot)
                    if apart < best:
                        nearest, best = slot, apart
        else:
            lower, reaching = (
                spheres.probe(tree, branch, point)
                if tree.spherical
                else boxes.probe(tree, branch, point)
            )
            reaching &= reverse
            lanes &= simd.at_most(lower, best) | reaching
            if lanes:
                first = nearest_lane(lanes, lower)
                lanes &= ~(1 << first)
                simd.store(each, 0, simd.select(~reaching, lower, -np.inf))
                while lanes:
                    lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                    waiting[n_waiting], floors[n_waiting] = tree.items[branch, lane], each[lane]
                    n_waiting += 1
                branch, skipped = tree.items[branch, first], 0
                continue
        while n_waiting and floors[n_waiting - 1] > best:
            n_waiting -= 1
        if n_waiting:
            n_waiting -= 1
            branch, skipped = waiting[n_waiting], 0
        elif highest != tree.root:
            branch, skipped = tree.branches[highest].up, 1 << tree.branches[highest].lane
            highest = branch
        else:
            return nearest


@inlined
def walk_all(tree: Tree, askers: Space, queries: Slots, counts: Int64s) -> None:
    for query in queries:
        if is_open(askers.nodes[query].role):  # else it was answered on its way into the tree
            walk(tree, askers, query, True, counts)


@entry
def search(tree: Tree, askers: Space, queries: Slots) -> None:
    """Answer some queries. Safe from any thread."""
    counts = stack_array(N_PURPOSES, np.int64)
    for purpose in range(N_PURPOSES):
        counts[purpose] = 0
    walk_all(tree, askers, queries, counts)
    add_counts(tree.space, counts)
