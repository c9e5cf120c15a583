"""A cluster's children: who they are, which has the lowest key, and their running totals.

They form a pairing heap, so that a cluster of any size knows its key when its oldest row leaves.
"""

from gpu_sfinch.core.exact_sum import accumulate, release
from gpu_sfinch.runtime.jit import compiled
from gpu_sfinch.runtime.types import Slots
from gpu_sfinch.search.space import NONE
from gpu_sfinch.update.level import Level, Node, edit


@compiled
def _meld(level: Level, one: int, other: int) -> int:
    if one == NONE or other == NONE:
        return max(one, other)
    if level.nodes[other].key < level.nodes[one].key:
        one, other = other, one
    root, below = level.nodes[one], level.nodes[other]
    below.heap_previous, below.heap_next = one, root.heap_child
    if root.heap_child != NONE:
        level.nodes[root.heap_child].heap_previous = other
    root.heap_child = other
    return one


@compiled
def _meld_siblings(level: Level, first: int) -> int:
    """Meld in pairs from the left, then all together from the right."""
    nodes, pairs = level.nodes, NONE
    while first != NONE:
        second = nodes[first].heap_next
        rest = NONE if second == NONE else nodes[second].heap_next
        pair = _meld(level, first, second)
        nodes[pair].heap_next, pairs, first = pairs, pair, rest
    root = NONE
    while pairs != NONE:
        pair, pairs = pairs, nodes[pairs].heap_next
        root = _meld(level, root, pair)
    return root


@compiled
def heap_insert(level: Level, cluster: Node, slot: int) -> None:
    level.nodes[slot].heap_child = NONE
    cluster.eldest = _meld(level, cluster.eldest, slot)


@compiled
def heap_delete(level: Level, cluster: Node, slot: int) -> None:
    node = level.nodes[slot]
    if slot == cluster.eldest:
        cluster.eldest = NONE
    else:
        before = level.nodes[node.heap_previous]
        if before.heap_child == slot:
            before.heap_child = node.heap_next
        else:
            before.heap_next = node.heap_next
        if node.heap_next != NONE:
            level.nodes[node.heap_next].heap_previous = node.heap_previous
    cluster.eldest = _meld(level, cluster.eldest, _meld_siblings(level, node.heap_child))


@compiled
def list_children(level: Level, cluster: int, found: Slots) -> int:
    """Write the children of a cluster of this level's nodes to ``found``; return how many."""
    n_found = level.upper.nodes[cluster].n_children
    found[0], n_listed = level.upper.nodes[cluster].eldest, 1
    for at in range(n_found):
        child = level.nodes[found[at]].heap_child
        while child != NONE:
            found[n_listed] = child
            n_listed += 1
            child = level.nodes[child].heap_next
    return n_found


@compiled
def drop_accumulator(level: Level, cluster: Node) -> None:
    if cluster.accumulator != NONE:
        release(level.accumulators, cluster.accumulator)
        cluster.accumulator = NONE


@compiled
def contribute(level: Level, slot: int, sign: int) -> Node:
    """Add a node's rows and sum to its cluster's, or take them out. Returns the cluster."""
    cluster = edit(level.upper, level.nodes[slot].parent)
    cluster.next_count += sign * level.nodes[slot].count
    if cluster.accumulator != NONE:
        terms = level.accumulators.pool[cluster.accumulator]
        if accumulate(terms, level.space.points, slot, sign) > len(terms):
            drop_accumulator(level, cluster)
    return cluster


@compiled
def attach(level: Level, slot: int, parent: int) -> None:
    """Put a node that has no cluster into one."""
    edit(level, slot).parent = parent
    cluster = contribute(level, slot, 1)
    cluster.n_children += 1
    heap_insert(level, cluster, slot)


@compiled
def detach(level: Level, slot: int) -> None:
    """Take a node out of its cluster, if it has one."""
    if level.nodes[slot].parent != NONE:
        cluster = contribute(level, slot, -1)
        cluster.n_children -= 1
        heap_delete(level, cluster, slot)
        edit(level, slot).parent = NONE
