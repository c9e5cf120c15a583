"""Keep a tree valid as nodes come, move and go.

A bound only has to be valid, so a change mostly just checks that the branch above still holds it.
Bounds are made tight again after `_WEAR` changes, and when an item leaves or loses much reach.
"""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import stack_array
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.types import Int64s, Slots
from gpu_sfinch.search.kd_order import select
from gpu_sfinch.search.space import (
    ANSWERED,
    BOTH,
    MOVED,
    NONE,
    REMOVED,
    is_open,
    reach,
)
from gpu_sfinch.search.tree import boxes, spheres
from gpu_sfinch.search.tree.layout import (
    COORDINATES,
    FAN_OUT,
    MAX_DEPTH,
    MAX_WIDTH,
    REACH,
    Lanes,
    Tree,
    greatest,
    least,
    read_position,
    used_lanes,
)
from gpu_sfinch.search.tree.walk import walk

_WEAR = 2 * FAN_OUT
_SHRUNK = 0.5  # of a reach


@inlined
def _fit(tree: Tree, branch: int) -> None:
    tree.branches[branch].wear = 0
    if tree.spherical:
        spheres.fit(tree, branch)
    else:
        boxes.fit(tree, branch)


@compiled
def _cover_upwards(tree: Tree, branch: int, lane: int, shrank: bool) -> None:
    """An item's bound changed: bring those above it up to date, as far as they need it."""
    while branch != tree.root:
        header = tree.branches[branch]
        header.wear += 1
        if shrank or header.wear > _WEAR:
            before = tree.bounds[header.up, REACH, header.lane]
            _fit(tree, branch)
            shrank = tree.bounds[header.up, REACH, header.lane] < _SHRUNK * before
        elif not (
            spheres.stretch(tree, branch) if tree.spherical else boxes.stretch(tree, branch, lane)
        ):
            return
        branch, lane = header.up, header.lane


@inlined
def _write_position(tree: Tree, leaf: int, lane: int, slot: int) -> None:
    point = stack_array(MAX_WIDTH, np.float64)
    read_position(tree, tree.space.points, slot, point)
    for column in range(tree.width):
        tree.bounds[leaf, COORDINATES + column, lane] = point[column]


@compiled
def _seat(tree: Tree, branch: int, lane: int, item: int) -> None:
    """Put an item in a lane, with a tight bound."""
    tree.items[branch, lane] = item
    if tree.branches[branch].is_leaf:
        tree.space.nodes[item].place = branch * FAN_OUT + lane + 1
        tree.bounds[branch, REACH, lane] = reach(tree.space, item)
        _write_position(tree, branch, lane, item)
    else:
        tree.branches[item].up, tree.branches[item].lane = branch, lane
        _fit(tree, item)


@compiled
def _open_branch(tree: Tree, branch: int, items: Slots, is_leaf: bool) -> None:
    header = tree.branches[branch]
    header.up, header.is_leaf, header.count = NONE, is_leaf, len(items)
    for lane in range(len(items)):
        _seat(tree, branch, lane, items[lane])


@entry
def pack(
    tree: Tree, items: Slots, edges: Int64s, is_leaf: bool, branches: Slots, start: int, stop: int
) -> None:
    """Fill branches with the runs of items between edges. A lone branch stands for itself."""
    for run in range(start, stop):
        members = items[edges[run] : edges[run + 1]]
        if is_leaf or len(members) > 1:
            _open_branch(tree, branches[run], members, is_leaf)
        else:
            branches[run] = members[0]


@compiled
def _move(tree: Tree, branch: int, lane: int, target: int, target_lane: int) -> None:
    """Move an item, with its bound as it is."""
    item = tree.items[target, target_lane] = tree.items[branch, lane]
    if tree.branches[branch].is_leaf:
        tree.space.nodes[item].place = target * FAN_OUT + target_lane + 1
    else:
        tree.branches[item].up, tree.branches[item].lane = target, target_lane
    for row in range(tree.bounds.shape[1]):
        tree.bounds[target, row, target_lane] = tree.bounds[branch, row, lane]


@compiled
def _append(tree: Tree, branch: int, item: int) -> None:
    lane = tree.branches[branch].count
    tree.branches[branch].count += 1
    _seat(tree, branch, lane, item)
    _cover_upwards(tree, branch, lane, False)


@inlined
def _middles(tree: Tree, branch: int, column: int) -> Lanes:
    if tree.spherical:
        return spheres.middles(tree, branch, column)
    return boxes.middles(tree, branch, column)


@compiled
def _split(tree: Tree, branch: int) -> None:
    """Halve a full branch, whose parent has room, across its widest column."""
    keys, lanes = stack_array(FAN_OUT, np.float64), stack_array(FAN_OUT, np.int32)
    if branch == tree.root:
        lanes[0], tree.root = branch, tree.n_branches
        tree.n_branches += 1
        _open_branch(tree, tree.root, lanes[:1], False)
    used, widest_spread = used_lanes(tree, branch), -1.0
    for column in range(tree.width):
        middles = _middles(tree, branch, column)
        spread = greatest(used, middles) - least(used, middles)
        if spread > widest_spread:
            widest_spread = spread
            simd.store(keys, 0, middles)
    for lane in range(FAN_OUT):
        lanes[lane] = lane
    select(keys, lanes, FAN_OUT // 2)
    header, sibling = tree.branches[branch], tree.n_branches
    tree.n_branches += 1
    _open_branch(tree, sibling, lanes[:0], header.is_leaf)
    for at in range(FAN_OUT // 2):
        _move(tree, branch, lanes[FAN_OUT // 2 + at], sibling, at)
    free = FAN_OUT // 2  # where the next lane that was left among the first half is listed
    for lane in lanes[: FAN_OUT // 2]:
        if lane >= FAN_OUT // 2:
            while lanes[free] >= FAN_OUT // 2:
                free += 1
            _move(tree, branch, lane, branch, lanes[free])
            free += 1
    header.count = tree.branches[sibling].count = FAN_OUT // 2
    _fit(tree, branch)
    _append(tree, header.up, sibling)
    _cover_upwards(tree, header.up, header.lane, False)


@inlined
def _is_full(tree: Tree, branch: int) -> bool:
    return branch != NONE and tree.branches[branch].count == FAN_OUT


@compiled
def _insert(tree: Tree, slot: int, answering: bool) -> None:
    """Put a node beside its first neighbour, which is to say in its cluster.

    With ``answering``, the walk that finds the place is the node's search too. Nodes that enter
    after it will offer themselves, as they do to any node that has its answer.
    """
    space, node = tree.space, tree.space.nodes[slot]
    neighbor = walk(tree, space, slot, answering, space.counts)
    if answering:
        neighbor, node.role = node.neighbor, ANSWERED
    while True:
        leaf = tree.root if neighbor == NONE else (space.nodes[neighbor].place - 1) // FAN_OUT
        if not _is_full(tree, leaf):
            break
        while _is_full(tree, tree.branches[leaf].up):
            leaf = tree.branches[leaf].up
        _split(tree, leaf)
    _append(tree, leaf, slot)
    tree.n_strays += 1


@compiled
def _remove(tree: Tree, branch: int, lane: int) -> None:
    while tree.branches[branch].count == 1 and branch != tree.root:
        branch, lane = tree.branches[branch].up, tree.branches[branch].lane
    header = tree.branches[branch]
    header.count -= 1
    if header.count == 0:
        header.is_leaf = True
    elif lane < header.count:
        _move(tree, branch, header.count, branch, lane)
    _cover_upwards(tree, branch, 0, True)


@compiled
def _follow(tree: Tree, slot: int, change: int) -> None:
    """Bring a node that is in the tree up to date. A query keeps its old reach, which is valid."""
    node = tree.space.nodes[slot]
    leaf, lane = (node.place - 1) // FAN_OUT, (node.place - 1) % FAN_OUT
    if change & REMOVED:
        node.place = 0
        _remove(tree, leaf, lane)
        return
    before = tree.bounds[leaf, REACH, lane]
    now = tree.bounds[leaf, REACH, lane] = before if is_open(node.role) else node.distance
    if change & MOVED:
        _write_position(tree, leaf, lane, slot)
    shrank = now < _SHRUNK * _SHRUNK * before
    if change & MOVED or now > before or shrank:
        _cover_upwards(tree, leaf, lane, shrank)


@entry
def sync(tree: Tree) -> bool:
    """Catch up with the space's changes. False if the tree is better built anew."""
    space, feed = tree.space, tree.space.cpu_feed
    if 2 * space.n_queries > space.n_present + 16 * FAN_OUT:
        return False
    if tree.spherical and 2 * tree.n_strays > space.n_present + 2 * FAN_OUT:
        return False
    n_new = 0
    for slot in feed.slots[: feed.size]:
        if space.nodes[slot].place:
            _follow(tree, slot, feed.marks[slot])
        feed.marks[slot] = 0
        if space.nodes[slot].present and not space.nodes[slot].place:
            feed.slots[n_new] = slot
            n_new += 1
    feed.size = 0
    for answering in (False, True):  # an answer needs all the others in the tree
        for slot in feed.slots[:n_new]:
            node = space.nodes[slot]
            if not node.place and answering == (node.role == BOTH and node.neighbor == NONE):
                if tree.n_branches + MAX_DEPTH > len(tree.branches):
                    return False
                _insert(tree, slot, answering)
    return True
