"""Merge the two closest centroids, or the two that Ward's rule picks, again and again.

This is the loop of `merging`, compiled together with the search, since a cut may merge millions of
rows. Under Ward's rule only the smaller of two clusters knows their cost (see `Space.is_ward`), so
a merged cluster also offers itself to the others.
"""

from typing import Annotated

import numpy as np

from gpu_sfinch.core.metric import WEIGHT, Points, merge_points
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.progress import report
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.types import Int32Table, Slots, record, records
from gpu_sfinch.search import cpu, tuning
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import (
    BOTH,
    NEAREST,
    Space,
    ask,
    ask_all,
    close_queries,
    put,
    search_inline,
    withdraw,
)

# A node's best pair when it last looked, and the counts of merges then and when it last changed.
_ENTRY = record(cost="f8", low="i4", high="i4", looked_at="i4", changed_at="i4")
_SEARCHES_A_CALL = 256  # so that Ctrl-C is heard
_PLAIN_SEARCHES = 4  # an index that is kept current costs about this many that are used once


class _Merging(Struct):
    space: Space
    entries: Annotated[np.ndarray, records(_ENTRY)]
    winners: Slots  # a tournament: place i has the better of 2i and 2i + 1, and the nodes come last
    pairs: Int32Table
    n_merged: int


def merge_closest(points: Points, n_merges: int, is_ward: bool = False) -> np.ndarray:
    """The first merges, as (lower slot, higher slot).

    The lower slot goes on as the merged cluster. Of equally close pairs the lowest goes first.
    ``points``, which are weighted, are overwritten.
    """
    n, state = len(points.values), _Merging()
    state.space = space = Space(points)
    search, space.is_ward = cpu.CpuSearch(space, Settings()), is_ward
    is_plain = (n + 3 * n_merges) * n * (points.width + 32) <= _PLAIN_SEARCHES * tuning.PLAIN_WORK
    if is_plain:
        space.plain_limit = n
    ask_all(space, np.arange(n), BOTH if is_plain else NEAREST)  # BOTH measures each pair once
    search.run(space)
    state.entries, state.winners = np.zeros(n, _ENTRY), np.zeros(2 * n, np.int32)
    state.winners[n:], state.pairs = np.arange(n), np.empty((n_merges, 2), np.int32)
    while state.n_merged < n_merges:
        report("merges", state.n_merged, n_merges)
        if _advance(state):
            search.run(space)
    return state.pairs


@inlined
def _play(state: _Merging, place: int) -> None:
    one, other = state.winners[2 * place], state.winners[2 * place + 1]
    a, b = state.entries[one], state.entries[other]
    state.winners[place] = one if (a.cost, a.low, a.high) <= (b.cost, b.low, b.high) else other


@compiled
def _note(state: _Merging, slot: int, replays: bool) -> None:
    """Make a node's entry from its neighbour."""
    space, entry = state.space, state.entries[slot]
    node = space.nodes[slot]
    entry.cost = node.distance if node.present else np.inf
    entry.cost *= space.points.divisors[slot, WEIGHT] if space.is_ward else 1.0
    entry.low, entry.high = min(slot, node.neighbor), max(slot, node.neighbor)
    entry.looked_at, place = state.n_merged, (len(state.entries) + slot) // 2
    while replays and place:
        _play(state, place)
        place //= 2


@compiled
def _merge(state: _Merging, low: int, high: int) -> None:
    state.pairs[state.n_merged, 0], state.pairs[state.n_merged, 1] = low, high
    state.n_merged += 1
    state.entries[low].changed_at = state.entries[high].changed_at = state.n_merged
    merge_points(state.space.points, low, high)
    withdraw(state.space, high)
    put(state.space, low, low)
    _note(state, high, True)


@entry
def _advance(state: _Merging) -> bool:
    """Take the open search's answers, and merge for a while. True if Python must run a search."""
    space, entries = state.space, state.entries
    for _ in range(_SEARCHES_A_CALL):
        is_first = space.n_queries > 1
        for slots in (space.queries[: space.n_queries], space.improved[: space.n_improved[0]]):
            for slot in slots:
                _note(state, slot, not is_first)
        for place in range(len(entries) - 1 if is_first else 0, 0, -1):
            _play(state, place)
        close_queries(space)
        seeker, role = state.winners[1], NEAREST
        top = entries[seeker]
        if max(entries[top.low].changed_at, entries[top.high].changed_at) <= top.looked_at:
            seeker, role = top.low, BOTH if space.is_ward else NEAREST
            _merge(state, top.low, top.high)
            if state.n_merged == len(state.pairs):
                break
        ask(space, seeker, role)
        if not search_inline(space):
            return True
    return False
