"""The interface between the hierarchy and every search.

A `Space` holds *nodes*, each a point in a numbered *slot*, and each node's nearest others so far.
Its owner and a search take turns::

    owner                          Space                           search
    put, withdraw  ------------->  nodes; a feed of changes  --->  brings its index up to date
    ask  ----------------------->  queries  -------------------->  rules candidates out
                                   neighbor, distance  <---------  offer: those that are left
    reads `queries`, `improved` <-
    close_queries  ------------->  every node rests again

A search must offer each query every node that could be among its ``k`` nearest. It must also offer
a `BOTH` query to each resting node whose `reach` it is within: these are its *reverse* neighbours.
It may offer more, in any order and from any thread, because `offer` keeps the best by distance and
then by key. So no search can change a result, only its speed. It may leave out a pair that is
ranked already: when a node moves, the owner asks again or makes a new offer for those that rank it.
Only under Ward's rule is that left to the search.

A node's role is `RESTING` between searches. `ask` makes it `NEAREST` or `BOTH`, which `is_open`
tells. An index that answers it early marks it `ANSWERED`, and a resting node that takes an offer
becomes `IMPROVED`.

Compiled code calls `search_inline`, which runs the index's *hook*. If there is none, or it
declines, the owner returns to Python and calls `dispatch.Search.run`.
"""

from typing import Annotated, Any

import numpy as np
from numba.extending import register_jitable

from gpu_sfinch.core.metric import WEIGHT, Points, distance
from gpu_sfinch.runtime.intrinsics import address_of, atomic_add, call, prefetch, try_lock, unlock
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct, grown
from gpu_sfinch.runtime.types import NONE as NONE
from gpu_sfinch.runtime.types import (
    Bytes,
    Floats,
    FloatTable,
    Int32Table,
    Int64s,
    Slots,
    record,
    records,
)

# A node's role in the open search. ANSWERED is a query that an index has finished with early.
RESTING, IMPROVED, ANSWERED, NEAREST, BOTH = range(5)

NO_HOOK = 0
_PREFETCHED_RANKS = 32

Ranking = tuple[np.ndarray, np.ndarray]  # (points, k): others, nearest first; squared distances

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
    is_tied="?",  # another node may be as near as `neighbor`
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
    hook: int  # address of compiled code that may answer the queries, or NO_HOOK
    hook_argument: int
    is_index_worn: bool  # the hook found that its index must be built anew
    expected_distance: float  # squared, of outside queries' answers; 0 if it is like the nodes' own
    parts: Slots  # if it is not empty, nodes of one part are no neighbours; for the CPU only
    # Under Ward's rule a node's neighbour is no smaller than itself, and their distance is
    # stretched by 2 * larger / (sum of sizes). That only lengthens it, so all bounds still hold.
    is_ward: bool
    hides_ties: bool  # a search has offered only the best of equals, so `is_tied` is not complete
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
            self.ranked_slots = zeros((capacity, k), np.int32)
            self.ranked_distances = zeros((capacity, k))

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

    def ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's ``k`` neighbours, nearest first, and their squared distances."""
        if self.k > 1:
            return self.ranked_slots, self.ranked_distances
        return self.nodes["neighbor"][:, None].copy(), self.nodes["distance"][:, None].copy()

    def confine(self, within: Any) -> None:
        """Have the open queries look only this far: one squared distance, or one for each node."""
        self.nodes["distance"] = np.nextafter(within, np.inf)  # so that no tie with it matters
        if self.k > 1:
            self.ranked_distances[...] = self.nodes["distance"][:, None]

    def reopen(self, slots: np.ndarray, role: Any) -> None:
        """Make resting nodes the queries, with the neighbours that they have so far."""
        self.nodes["role"][slots], self.queries[: len(slots)], self.n_queries = (
            role,
            slots,
            len(slots),
        )

    def present_slots(self) -> np.ndarray:
        return np.flatnonzero(self.nodes["present"][: self.size]).astype(np.int32)


@register_jitable
def is_open(role: Any) -> Any:
    """Whether a node with this role, or each of an array of them, still waits for its answer."""
    return role >= NEAREST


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
    """Put nodes in a space, each keyed by its slot. `RESTING` makes none a query."""
    for slot in slots:
        put(space, slot, slot)
        if role != RESTING:
            ask(space, slot, role)


@inlined
def _precedes(space: Space, slot: int, apart: float, rival: int, rival_apart: float) -> bool:
    if apart != rival_apart:
        return apart < rival_apart
    return space.nodes[slot].key < space.nodes[rival].key


@inlined
def has_ranked(space: Space, slot: int, other: int) -> bool:
    is_ranked = space.nodes[slot].neighbor == other
    for rank in range(space.ranked_slots.shape[1]):
        is_ranked |= space.ranked_slots[slot, rank] == other
    return is_ranked


@inlined
def prefetch_ranking(space: Space, slot: int) -> None:
    """Start loading what an offer to this node reads."""
    prefetch(space.nodes, slot)
    k = space.ranked_slots.shape[1]
    for rank in range(min(k, _PREFETCHED_RANKS) - 1, -1, -8):
        prefetch(space.ranked_slots, slot * k + rank)
        prefetch(space.ranked_distances, slot * k + rank)


@compiled
def _rank(askers: Space, asker: int, space: Space, candidate: int, apart: float) -> None:
    slots, distances = askers.ranked_slots[asker], askers.ranked_distances[asker]
    if has_ranked(askers, asker, candidate):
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
    if apart <= node.distance and (apart < node.distance or candidate != node.neighbor):
        node.is_tied = apart == node.distance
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
    if len(space.parts) and space.parts[query] == space.parts[candidate]:
        return
    forward, stretch = True, 1.0
    if space.is_ward:
        own, other = space.points.divisors[query, WEIGHT], space.points.divisors[candidate, WEIGHT]
        forward, reverse = own <= other, reverse and other <= own
        if not (forward or reverse):
            return
        stretch = 2 * max(own, other) / (own + other)
    apart = distance(askers.points, query, space.points, candidate) * stretch
    if forward:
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


@entry
def offer_all(space: Space, slots: Slots, candidates: Slots, distances: Floats) -> None:
    """Hand in distances that were measured elsewhere. A candidate may be `NONE`."""
    for at in range(len(slots)):
        if candidates[at] != NONE:
            offer(space, slots[at], space, candidates[at], distances[at])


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
    return -1.0 if is_open(node.role) else node.distance


@compiled
def search_inline(space: Space) -> bool:
    """Answer the queries without returning to Python, if the present index will."""
    if space.n_queries == 0 or space.n_present < 2:
        return True
    is_usable = space.hook != NO_HOOK and not space.is_index_worn
    return is_usable and call(space.hook, space.hook_argument)


@entry
def close_queries(space: Space) -> None:
    """End the open search."""
    for slots in (space.queries[: space.n_queries], space.improved[: space.n_improved[0]]):
        for slot in slots:
            space.nodes[slot].role = RESTING
            _announce(space, slot, REACH)
    space.n_queries = space.n_improved[0] = 0
