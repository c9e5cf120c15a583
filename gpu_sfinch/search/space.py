"""The interface between the hierarchy and every search.

The owner of a `Space` says which nodes exist (`put`, `withdraw`) and which need an answer (`ask`).
A search then `offer`s candidates until every query has its first neighbours, and every node that
a `BOTH` query is now nearest to has been offered that query. The owner reads the result from the
nodes listed in ``queries`` and ``improved``, and calls `close_queries`.
"""

from typing import Annotated

import numpy as np

from gpu_sfinch.metric import Points, distance
from gpu_sfinch.runtime.intrinsics import address_of, atomic_add, call, try_lock, unlock
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct, grown
from gpu_sfinch.runtime.types import Bytes, FloatTable, Int32Table, Int64s, Slots, record, records

NONE = -1

# A node's role in the open search. ANSWERED is a query that an index has finished with early.
RESTING, IMPROVED, ANSWERED, NEAREST, BOTH = range(5)

# What happened to a node since an index last read its feed. Bits.
MOVED, REMOVED, REACH = 1, 2, 4

# Why a distance was computed. BOUNDS counts cheap lower bounds, which are not distances.
PURPOSES = ("neighbor", "reverse", "recheck", "index", "bounds")
N_PURPOSES = len(PURPOSES)
FOR_NEIGHBOR, FOR_REVERSE, FOR_RECHECK, FOR_INDEX, BOUNDS = range(N_PURPOSES)

SEARCH_NODE = record(
    key="i8",  # ties go to the lowest
    distance="f8",  # squared, to `neighbor`; infinite while there is none
    neighbor="i4",  # the first neighbour; with k > 1, the k-th
    place="i4",  # the CPU index's own
    present="?",
    role="u1",
    lock="u1",
)


class Feed(Struct):
    """The nodes that changed since one index last looked, each once, and how."""

    enabled: bool
    marks: Bytes
    slots: Slots
    size: int

    def restart(self, capacity: int) -> None:
        """Begin recording, for an index that is up to date."""
        self.marks, self.slots = np.zeros(capacity, np.uint8), np.empty(capacity, np.int32)
        self.size, self.enabled = 0, True

    def grow(self, capacity: int, used: int) -> None:
        if self.enabled:
            self.marks = grown(self.marks, capacity, used)
            self.slots = grown(self.slots, capacity, self.size)


class Space(Struct):
    """Nodes to search among, and each one's best ``k`` neighbours so far."""

    points: Points
    nodes: Annotated[np.ndarray, records(SEARCH_NODE)]
    size: int  # every slot in use is below this
    n_present: int
    k: int
    ranked_slots: Int32Table  # (slots, k), nearest first; only if k > 1
    ranked_distances: FloatTable
    queries: Slots
    n_queries: int
    improved: Slots  # nodes, other than queries, whose neighbour or distance changed
    n_improved: Int64s  # one element, which threads add to
    counts: Int64s  # by PURPOSES
    cpu_feed: Feed
    gpu_feed: Feed
    hook: int  # address of compiled code that may answer the queries, or 0
    hook_argument: int
    plain_limit: int  # up to this size, no index is worth its upkeep

    def __init__(self, points: Points, k: int = 1) -> None:
        super().__init__()
        capacity = len(points.values)
        self.points, self.k = points, k
        self.nodes = zeros(capacity, SEARCH_NODE)
        self.queries, self.improved = zeros((2, capacity), np.int32)
        self.n_improved, self.counts = np.zeros(1, np.int64), np.zeros(N_PURPOSES, np.int64)
        self.cpu_feed, self.gpu_feed = Feed(), Feed()
        if k > 1:
            self.ranked_slots = np.empty((capacity, k), np.int32)
            self.ranked_distances = np.empty((capacity, k))

    def grow(self, capacity: int) -> None:
        """Make room for ``capacity`` slots, between searches. For k = 1 only."""
        self.points.grow(capacity, self.size)
        self.nodes = grown(self.nodes, capacity, self.size)
        self.queries, self.improved = zeros((2, capacity), np.int32)
        self.cpu_feed.grow(capacity, self.size)
        self.gpu_feed.grow(capacity, self.size)

    def clear(self) -> None:
        """Forget every node and query. The points stay where they are."""
        self.nodes[: self.size] = 0
        self.n_present = self.n_queries = self.n_improved[0] = 0

    def present_slots(self) -> np.ndarray:
        return np.flatnonzero(self.nodes["present"][: self.size]).astype(np.int32)


@inlined
def _record(feed: Feed, slot: int, change: int) -> None:
    if feed.enabled:
        if feed.marks[slot] == 0:
            feed.slots[feed.size] = slot
            feed.size += 1
        feed.marks[slot] |= change


@compiled
def _announce(space: Space, slot: int, change: int) -> None:
    _record(space.cpu_feed, slot, change)
    _record(space.gpu_feed, slot, change)


@compiled
def put(space: Space, slot: int, key: int) -> None:
    """Add a node, or say that its point or key changed."""
    node = space.nodes[slot]
    if not node.present:
        node.present = True
        space.n_present += 1
        space.size = max(space.size, slot + 1)
    node.key = key
    _announce(space, slot, MOVED)


@compiled
def withdraw(space: Space, slot: int) -> None:
    """Take a node out of the search, if it is in."""
    node = space.nodes[slot]
    if node.present:
        node.present = False
        space.n_present -= 1
        _announce(space, slot, REMOVED)


@compiled
def ask(space: Space, slot: int, role: int) -> None:
    """Forget a node's neighbours and make it a query: `NEAREST`, or `BOTH` for reverse too."""
    node = space.nodes[slot]
    node.role, node.neighbor, node.distance = role, NONE, np.inf
    if space.k > 1:
        for rank in range(space.k):
            space.ranked_slots[slot, rank], space.ranked_distances[slot, rank] = NONE, np.inf
    space.queries[space.n_queries] = slot
    space.n_queries += 1


@entry
def ask_all(space: Space, slots: Int64s, role: int) -> None:
    """Fill an empty space with nodes, each keyed by its slot. `RESTING` makes none a query."""
    for slot in slots:
        put(space, slot, slot)
        if role != RESTING:
            ask(space, slot, role)


@inlined
def _precedes(space: Space, slot: int, apart: float, rival: int, rival_apart: float) -> bool:
    if apart != rival_apart:
        return apart < rival_apart
    return space.nodes[slot].key < space.nodes[rival].key


@compiled
def _rank(askers: Space, asker: int, space: Space, candidate: int, apart: float) -> None:
    slots, distances = askers.ranked_slots[asker], askers.ranked_distances[asker]
    for known in slots:
        if known == candidate:
            return
    rank = askers.k - 1
    while rank > 0 and _precedes(space, candidate, apart, slots[rank - 1], distances[rank - 1]):
        slots[rank], distances[rank] = slots[rank - 1], distances[rank - 1]
        rank -= 1
    slots[rank], distances[rank] = candidate, apart
    askers.nodes[asker].neighbor, askers.nodes[asker].distance = slots[-1], distances[-1]


@compiled
def offer(askers: Space, asker: int, space: Space, candidate: int, apart: float) -> None:
    """Propose a node of ``space``, at canonical distance ``apart``, as a neighbour of ``asker``.

    ``askers`` is ``space`` itself, unless the queries come from outside. Safe from any thread.
    """
    node = askers.nodes[asker]
    if apart > node.distance:  # it only ever falls, so this needs no lock
        return
    while not try_lock(node):
        pass
    if _precedes(space, candidate, apart, node.neighbor, node.distance):
        if askers.k > 1:
            _rank(askers, asker, space, candidate, apart)
        else:
            node.neighbor, node.distance = candidate, apart
        if node.role == RESTING:
            node.role = IMPROVED
            askers.improved[atomic_add(askers.n_improved, 0, 1)] = asker
    unlock(node)


@compiled
def settle(askers: Space, query: int, space: Space, candidate: int, reverse: bool) -> None:
    """Measure a pair, and offer the candidate to the query; with ``reverse``, the other way too."""
    apart = distance(askers.points, query, space.points, candidate)
    offer(askers, query, space, candidate, apart)
    if reverse:
        offer(space, candidate, space, query, apart)


@entry
def settle_pairs(space: Space, slots: Slots, targets: Slots) -> None:
    """Offers go both ways, so whatever the pairs are, the only cycles are mutual pairs."""
    for at in range(len(slots)):
        slot, target = slots[at], targets[at]
        if slot != target and space.nodes[slot].present and space.nodes[target].present:
            settle(space, slot, space, target, True)


@compiled
def add_counts(space: Space, counts: Int64s) -> None:
    """Move one thread's counts to the space's."""
    for purpose in range(N_PURPOSES):
        atomic_add(space.counts, purpose, counts[purpose])
        counts[purpose] = 0


@inlined
def own_slot(askers: Space, query: int, space: Space) -> int:
    """The query's slot in ``space``, where it must not find itself; `NONE` if from outside."""
    return query if address_of(askers) == address_of(space) else NONE


@inlined
def reach(space: Space, slot: int) -> float:
    """The squared distance within which a node wants reverse offers; a query finds its own."""
    node = space.nodes[slot]
    return -1.0 if node.role >= NEAREST else node.distance


@compiled
def search_inline(space: Space) -> bool:
    """Answer the queries without returning to Python, if the present index will."""
    if space.n_queries == 0 or space.n_present < 2:
        return True
    return space.hook != 0 and call(space.hook, space.hook_argument)


@entry
def close_queries(space: Space) -> None:
    """End the open search."""
    for slots in (space.queries[: space.n_queries], space.improved[: space.n_improved[0]]):
        for slot in slots:
            space.nodes[slot].role = RESTING
            _announce(space, slot, REACH)
    space.n_queries = space.n_improved[0] = 0
