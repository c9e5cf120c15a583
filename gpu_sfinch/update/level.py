"""One level's nodes, and the journal of what the open update did to them.

The bottom level's nodes are the rows. Every other level's nodes are the clusters of the level
below. Slots are reused, but only after the update that freed them.
"""

from typing import Annotated, Any

import numba
import numpy as np

from gpu_sfinch.core.exact_sum import Accumulators
from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime.jit import compiled, inlined
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct, grown
from gpu_sfinch.runtime.types import Floats, Slots, record, records
from gpu_sfinch.search.space import NONE, Space

# A twin is a row whose point an older row, its head, has too. It is in its head's cluster, and
# takes no part in the search or the graph.
FREE, LIVE, TWIN = range(3)

NODE = record(
    key="i8",  # the lowest row id at or below the node
    cluster_id="i8",
    count="i4",  # rows at or below it
    next_count="i4",  # the same, while its children are changing
    link="i4",  # its first neighbour; itself if that is its twin, or if it is the only row
    parent="i4",  # its cluster: a slot of the level above
    entry="i4",  # its place in the journal
    first_in="i4",  # the nodes that link to it form a ring
    first_twin="i4",  # and so do its twins, oldest first
    next="i4",
    previous="i4",
    eldest="i4",  # its children, on the level below, form a heap by key
    n_children="i4",
    heap_child="i4",
    heap_next="i4",
    heap_previous="i4",  # the sibling before it, or its heap parent
    accumulator="i4",  # a big cluster's running sum
    state="u1",
)

# What a node was before the update. All else about it follows from these.
REMEMBERED = ("key", "cluster_id", "count", "link", "parent", "state")
ENTRY = record(
    key="i8",
    cluster_id="i8",
    count="i4",
    link="i4",
    parent="i4",
    slot="i4",
    rows_lost="i4",  # set by `lineage`
    state="u1",
)

Node = Annotated[Any, numba.from_dtype(NODE)]


class Level(Struct):
    """Nodes in the slots of a `Space`, which holds their points."""

    space: Space
    upper: Level  # unset until this level has a cluster
    is_rows: bool
    accumulators: Accumulators
    capacity: int
    n_live: int
    nodes: Annotated[np.ndarray, records(NODE)]
    journal: Annotated[np.ndarray, records(ENTRY)]
    n_entries: int
    free: Slots
    n_free: int
    relinked: Slots  # nodes whose link the open update changed
    n_relinked: int
    homeless: Slots  # nodes that it left without a cluster, so far
    n_homeless: int
    scratch: Slots
    link_distances: Floats  # squared, of the links that have an end in the journal

    def __init__(self, points: Points, accumulators: Accumulators) -> None:
        super().__init__()
        self.space, self.accumulators, self.is_rows = (
            Space(points),
            accumulators,
            not points.weighted,
        )
        self.capacity = capacity = len(points.values)
        self.nodes, self.journal = zeros(capacity, NODE), zeros(capacity, ENTRY)
        self.free, self.relinked, self.homeless, self.scratch = zeros((4, capacity), np.int32)
        self.link_distances = zeros(capacity)

    def reserve(self, n_new: int) -> None:
        """Make room for ``n_new`` more nodes, before this level's search."""
        needed = self.space.size + n_new - self.n_free
        if needed <= self.capacity:
            return
        capacity = max(roomy(needed), 2 * self.capacity)
        self.nodes = grown(self.nodes, capacity, self.space.size)
        self.journal = grown(self.journal, capacity, self.n_entries)
        self.free = grown(self.free, capacity, self.n_free)
        self.relinked, self.homeless, self.scratch = np.empty((3, capacity), np.int32)
        self.link_distances = zeros(capacity)
        self.space.grow(capacity)
        self.capacity = capacity

    def live_slots(self) -> np.ndarray:
        """The slots in use, in order of key."""
        nodes = self.nodes[: self.space.size]
        slots = np.flatnonzero(nodes["state"] != FREE)
        return slots[np.argsort(nodes["key"][slots])]

    def undo(self) -> None:
        """Put back the `REMEMBERED` fields. The level is then good for reading those only."""
        entries = self.journal[: self.n_entries]
        for field in REMEMBERED:
            self.nodes[field][entries["slot"]] = entries[field]

    def clear(self) -> None:
        """Free every slot."""
        size = self.space.size
        self.nodes["state"][:size], self.free[:size] = FREE, np.arange(size)
        self.n_live, self.n_entries, self.n_free = 0, 0, size
        self.space.clear()


def roomy(needed: int) -> int:
    """A capacity that the rows just after a large block will not outgrow."""
    return needed + needed // 8 + 16


@inlined
def has_room(level: Level, n_new: int) -> bool:
    return level.space.size + n_new - level.n_free <= level.capacity


@compiled
def _remember(level: Level, slot: int) -> None:
    node, old = level.nodes[slot], level.journal[level.n_entries]
    old.slot, old.key, old.cluster_id, old.count = slot, node.key, node.cluster_id, node.count
    old.link, old.parent, old.state, old.rows_lost = node.link, node.parent, node.state, 0
    node.entry = level.n_entries
    level.n_entries += 1


@inlined
def edit(level: Level, slot: int) -> Node:
    """A node, journalled so that its `REMEMBERED` fields may be changed."""
    node = level.nodes[slot]
    if node.entry == NONE:
        _remember(level, slot)
    return node


@compiled
def take_slot(level: Level) -> int:
    """A free slot, for `create`."""
    if level.n_free == 0:
        return level.space.size
    level.n_free -= 1
    return level.free[level.n_free]


@compiled
def create(level: Level, slot: int) -> Node:
    """A new node, with no link, parent or children."""
    node = level.nodes[slot]
    node.key = node.cluster_id = node.link = node.parent = NONE
    node.first_in = node.first_twin = node.eldest = node.accumulator = NONE
    node.count = node.next_count = node.n_children = 0
    node.state = FREE
    _remember(level, slot)
    node.state = LIVE
    level.n_live += 1
    level.space.size = max(level.space.size, slot + 1)
    return node


@inlined
def destroy(level: Level, slot: int) -> None:
    edit(level, slot).state = FREE
    level.n_live -= 1


@compiled
def commit(level: Level) -> None:
    """Close the journal."""
    for at in range(level.n_entries):
        slot = level.journal[at].slot
        level.nodes[slot].entry = NONE
        if level.nodes[slot].state == FREE:
            level.free[level.n_free] = slot
            level.n_free += 1
    level.n_entries = 0


@compiled
def ring_append(level: Level, first: int, slot: int) -> int:
    """Add a node to the end of a ring, and return the ring's first."""
    node = level.nodes[slot]
    if first == NONE:
        node.next = node.previous = slot
        return slot
    node.next, node.previous = first, level.nodes[first].previous
    level.nodes[node.previous].next = level.nodes[first].previous = slot
    return first


@compiled
def ring_remove(level: Level, first: int, slot: int) -> int:
    """Take a node out of a ring, and return the ring's first."""
    node = level.nodes[slot]
    if node.next == slot:
        return NONE
    level.nodes[node.previous].next, level.nodes[node.next].previous = node.next, node.previous
    return node.next if slot == first else first


@inlined
def ring_next(level: Level, first: int, slot: int) -> int:
    """The node after ``slot`` in a ring; `NONE` after the last."""
    following = level.nodes[slot].next
    return NONE if following == first else following
