"""Merge the two closest centroids, again and again.

This is the loop of `merging`, compiled together with the search, since a cut may merge millions of
rows.
"""

from typing import Annotated

import numpy as np

from gpu_sfinch.core.metric import Points, merge_points
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.progress import report
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.types import Int32s, Int32Table, record, records
from gpu_sfinch.search import cpu, tuning
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import (
    BOTH,
    NEAREST,
    NONE,
    Space,
    ask,
    ask_all,
    close_queries,
    put,
    search_inline,
    withdraw,
)

_PAIR = record(distance="f8", low="i4", high="i4", seeker="i4", merges_seen="i4")
_SEARCHES_A_CALL = 256  # so that Ctrl-C is heard
_PLAIN_SEARCHES = 4  # an index that is kept current costs about this many that are used once


class _Merging(Struct):
    space: Space
    heap: Annotated[np.ndarray, records(_PAIR)]
    heap_size: int
    changed_at: Int32s  # the number of merges after which a node last changed
    pairs: Int32Table
    n_merged: int
    seeker: int  # the node whose search is open


def merge_closest(points: Points, n_merges: int) -> np.ndarray:
    """The first merges, as (lower slot, higher slot).

    The lower slot goes on as the merged cluster. Of equally close pairs the lowest goes first.
    ``points``, which are weighted, are overwritten.
    """
    n, state = len(points.values), _Merging()
    state.space = space = Space(points)
    search = cpu.CpuSearch(space, Settings())
    is_plain = (n + 3 * n_merges) * n * (points.width + 32) <= _PLAIN_SEARCHES * tuning.PLAIN_WORK
    if is_plain:
        space.plain_limit = n
    ask_all(space, np.arange(n), BOTH if is_plain else NEAREST)  # BOTH measures each pair once
    search.run(space)
    close_queries(space)

    heap, slots, neighbors = np.zeros(n, _PAIR), np.arange(n), space.nodes["neighbor"]
    heap["distance"], heap["seeker"] = space.nodes["distance"], slots
    heap["low"], heap["high"] = np.minimum(slots, neighbors), np.maximum(slots, neighbors)
    state.heap = heap[np.lexsort((heap["high"], heap["low"], heap["distance"]))]
    state.heap_size, state.seeker, state.changed_at = n, NONE, np.zeros(n, np.int32)
    state.pairs = np.empty((n_merges, 2), np.int32)
    while state.n_merged < n_merges:
        report("merges", state.n_merged, n_merges)
        if _advance(state):
            search.run(space)
    return state.pairs


@inlined
def _is_before(state: _Merging, one: int, other: int) -> bool:
    a, b = state.heap[one], state.heap[other]
    if a.distance != b.distance:
        return a.distance < b.distance
    return a.low < b.low or (a.low == b.low and a.high < b.high)


@compiled
def _replace_top(
    state: _Merging, distance: float, low: int, high: int, seeker: int, merges_seen: int
) -> None:
    heap, at = state.heap, 0
    while True:
        pair = heap[at]
        pair.distance, pair.low, pair.high = distance, low, high
        pair.seeker, pair.merges_seen = seeker, merges_seen
        child = 2 * at + 1
        child += child + 1 < state.heap_size and _is_before(state, child + 1, child)
        if child >= state.heap_size or not _is_before(state, child, at):
            return
        heap[at], at = heap[child], child


@compiled
def _merge(state: _Merging, low: int, high: int) -> None:
    space = state.space
    state.pairs[state.n_merged, 0], state.pairs[state.n_merged, 1] = low, high
    state.n_merged += 1
    state.changed_at[low] = state.changed_at[high] = state.n_merged
    merge_points(space.points, low, high)
    withdraw(space, high)
    put(space, low, low)


@entry
def _advance(state: _Merging) -> bool:
    """Merge for a while. True if a search is open that Python must run."""
    space, top = state.space, state.heap[0]
    for _ in range(_SEARCHES_A_CALL):
        if state.seeker != NONE:
            seeker, node = state.seeker, space.nodes[state.seeker]
            close_queries(space)
            low, high = min(seeker, node.neighbor), max(seeker, node.neighbor)
            _replace_top(state, node.distance, low, high, seeker, state.n_merged)
        while state.changed_at[top.seeker] > top.merges_seen:  # gone, or it has a newer entry
            state.heap_size -= 1
            last = state.heap[state.heap_size]
            _replace_top(state, last.distance, last.low, last.high, last.seeker, last.merges_seen)
        state.seeker = top.seeker
        if max(state.changed_at[top.low], state.changed_at[top.high]) <= top.merges_seen:
            _merge(state, top.low, top.high)
            state.seeker = top.low
            if state.n_merged == len(state.pairs):
                break
        ask(space, state.seeker, NEAREST)
        if not search_inline(space):
            return True
    return False
