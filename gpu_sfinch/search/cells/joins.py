"""Introduce the neighbours of each node to each other: the *local join* of NN-descent.

The lists are read as they stood at the start, and pairs are chosen in integers. So the result does
not depend on the order of the work, or on the machine.
"""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np

from gpu_sfinch.core.metric import Points, distance, prefetch_point
from gpu_sfinch.runtime.intrinsics import lowest_bit, prefetch
from gpu_sfinch.runtime.jit import allocating_entry, compiled, entry
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import Bytes, Int32s, Int32Table, Int64s, UInt16Table, record, records
from gpu_sfinch.search.cells.codes import code_points
from gpu_sfinch.search.space import NONE, Space, has_ranked, prefetch_ranking, settle

MOST_JOINED = 32  # neighbours, so that a node's circle has a bit of a word for each member
_CHUNK = 1024

_MEMBER = record(
    limit="f4",  # a code that is farther than this is unlikely to be a neighbour's
    slot="i4",
    node="i4",  # its row of the routes
    home="u2",
    n_visited="u2",
)


class _Join(Struct):
    """Nodes go by their positions in the order of the cells, which keeps a circle in the cache."""

    space: Space
    codes: Points
    members: Annotated[np.ndarray, records(_MEMBER)]
    positions: Int32s  # by slot; the last, for `NONE`, is `NONE`
    routes: UInt16Table
    n_cells: int
    near: Int32Table  # (k, nodes)
    followers: Int32Table  # (nodes, k): those that rank each node highest
    n_followers: Bytes


def joined(
    space: Space, slots: np.ndarray, homes: np.ndarray, routes: np.ndarray, counts: np.ndarray
) -> Iterator[np.ndarray]:
    """The space's lists after each join.

    A node's *circle* is its neighbours and followers. Those that met on a visit are left out.
    """
    join, n, order = _Join(), len(slots), np.argsort(homes, kind="stable").astype(np.int32)
    join.space, join.codes = space, code_points(space.points, slots, order)
    join.members = members = zeros(n, _MEMBER)
    members["slot"], members["node"] = slots[order], order
    members["home"], members["n_visited"] = homes[order], counts[order]
    join.positions, join.routes = np.full(space.size + 1, NONE, np.int32), routes
    join.positions[members["slot"]] = np.arange(n)
    join.n_cells = 1 + int(max(routes.max(), homes.max()))
    join.near, join.followers = zeros((space.k, n), np.int32), zeros((n, space.k), np.int32)
    while True:
        join.n_followers = zeros(n, np.uint8)
        run_chunks(partial(_copy_lists, join), n, _CHUNK)
        _list_followers(join)
        run_chunks(partial(_introduce, join), n, _CHUNK, "neighbours' neighbours")
        yield space.ranked_slots


@entry
def _copy_lists(join: _Join, start: int, stop: int) -> None:
    codes, members, lists = join.codes, join.members, join.space.ranked_slots
    for own in range(start, stop):
        prefetch(lists[members[min(own + 8, stop - 1)].slot], 0)
        for rank, slot in enumerate(lists[members[own].slot]):
            join.near[rank, own] = join.positions[slot]
    for own in range(start, stop):
        last = join.near[-1, own]
        apart = np.inf if last == NONE else distance(codes, own, codes, last)
        members[own].limit = apart + 2 * np.sqrt(apart + codes.width)  # for the codes' rounding


@entry
def _list_followers(join: _Join) -> None:
    for ranked in join.near:
        for own, other in enumerate(ranked):
            if other != NONE and join.n_followers[other] < len(join.near):
                join.followers[other, join.n_followers[other]] = own
                join.n_followers[other] += 1


@compiled
def _list_circle(join: _Join, hub: int, circle: Int32s) -> int:
    size = 0
    for rank in range(len(join.near)):
        circle[size] = join.near[rank, hub]
        size += circle[size] != NONE
    n_near = size
    for follower in join.followers[hub, : join.n_followers[hub]]:
        is_new = True
        for member in circle[:n_near]:
            is_new &= member != follower
        circle[size] = follower
        size += is_new
    for member in circle[:size]:
        prefetch(join.members, member)
        prefetch_point(join.codes, member)
    return size


@compiled
def _mark_met(join: _Join, circle: Int32s, residents: Int64s, met: Int64s) -> None:
    """For each member, a bit for each whose home it visited. ``residents`` is zero between uses."""
    members = join.members
    for at, position in enumerate(circle):
        prefetch(join.routes[members[position].node], 0)
        residents[members[position].home] |= 1 << at
    for at, position in enumerate(circle):
        member = members[position]
        visited = residents[member.home]
        for cell in join.routes[member.node, : member.n_visited]:
            visited |= residents[cell]
        met[at] = visited
    for position in circle:
        residents[members[position].home] = 0


@allocating_entry
def _introduce(join: _Join, start: int, stop: int) -> None:
    space, codes, members, most = join.space, join.codes, join.members, 2 * MOST_JOINED
    circles, residents = np.empty((2, most), np.int32), np.zeros(join.n_cells, np.int64)
    met, pairs = np.empty(most, np.int64), np.empty((most * most // 2, 2), np.int32)
    size = _list_circle(join, start, circles[start % 2])
    for hub in range(start, stop):
        circle, n_pairs = circles[hub % 2, :size], 0
        size = _list_circle(join, min(hub + 1, stop - 1), circles[1 - hub % 2])  # to load meanwhile
        _mark_met(join, circle, residents, met)
        for at, one in enumerate(circle):
            strangers = ~met[at] & ~(-1 << at)
            while strangers:
                earlier, strangers = lowest_bit(strangers), strangers & strangers - 1
                other = circle[earlier]
                if met[earlier] >> at & 1:
                    continue
                limit = max(members[one].limit, members[other].limit)
                if distance(codes, one, codes, other) <= limit:
                    pairs[n_pairs, 0], pairs[n_pairs, 1] = members[one].slot, members[other].slot
                    for slot in pairs[n_pairs]:
                        prefetch_ranking(space, slot)
                    n_pairs += 1
        for pair in pairs[:n_pairs]:
            if not (has_ranked(space, pair[0], pair[1]) or has_ranked(space, pair[1], pair[0])):
                prefetch_point(space.points, pair[0])
                prefetch_point(space.points, pair[1])
                settle(space, pair[0], space, pair[1], True)
