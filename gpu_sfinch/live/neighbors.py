"""Neighbour lists that are brought up to date when they are asked for, by one search.

A list holds every vertex up to its *bound*: a distance, and a row id for the ties. Vertices that
leave shorten it, and those that come within the bound join it. It has some to spare, so that few
run short and have to search again.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.grouping.neighborhoods import LISTED
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import NONE, Floats, FloatTable, Int32s, Int32Table, Int64s
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import Search, asking_space
from gpu_sfinch.search.knn import Exact
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import BOTH, NEAREST, Ranking, close_queries

_KEPT = LISTED + 4
_MOST_SEARCHED = 1 / 3  # of the vertices; beyond it, searching all is cheaper


@dataclass(frozen=True)
class _Lists:
    ids: np.ndarray  # of each vertex's first row, ascending
    near: np.ndarray  # ends in `NONE`
    squared: np.ndarray
    bounds: np.ndarray
    bound_ids: np.ndarray


class KeptNeighbors:
    """An exact source of neighbours for a stream's distinct rows, whose ``ids`` are set first."""

    is_exact = True
    recall: float | None = 1.0

    def __init__(self, device: Device) -> None:
        self.device, self.ids = device, np.empty(0, np.int64)
        self._lists: _Lists | None = None

    def search(self, points: Points, slots: np.ndarray, k: int, within: Any) -> Ranking:
        is_of_stream = len(slots) == len(points.values) == len(self.ids) > _KEPT
        if not is_of_stream or k > LISTED or within is not None:
            return Exact(self.device).search(points, slots, k, within)
        lists = self._lists and self._updated(self._lists, points)
        if lists is None:
            near, squared = Exact(self.device).search(points, slots, _KEPT, None)
            lists = _Lists(self.ids, near, squared, squared[:, -1].copy(), self.ids[near[:, -1]])
        self._lists = lists
        return lists.near[:, :k].copy(), lists.squared[:, :k].copy()

    def _updated(self, old: _Lists, points: Points) -> _Lists | None:
        """None if too much has changed. ``old`` stays as it is."""
        ids, n = self.ids, len(self.ids)
        if np.array_equal(ids, old.ids):
            return old
        places = np.searchsorted(ids, old.ids).clip(max=n - 1)
        now = np.append(np.where(ids[places] == old.ids, places, NONE), NONE).astype(np.int32)
        stayed = np.flatnonzero(now != NONE)
        before = np.full(n, NONE)
        before[now[stayed]] = stayed
        is_short = np.zeros(n, bool)
        is_short[now[stayed]] = np.count_nonzero(now[old.near] != NONE, axis=1)[stayed] < LISTED
        asking = np.flatnonzero(is_short | (before == NONE))
        if len(asking) > _MOST_SEARCHED * n:
            return None

        bounds, bound_ids, space = (
            old.bounds[before],
            old.bound_ids[before],
            asking_space(points, _KEPT),
        )
        bounds[asking] = np.inf
        space.confine(bounds)
        close_queries(space)
        # A short list forgets its bound, so it finds the newcomers itself.
        space.reopen(asking, np.where(is_short[asking], NEAREST, BOTH))
        if len(asking):
            Search(space, Settings(once=True), self.device).run()
        near, squared = space.ranking()
        before[asking] = NONE
        merge = partial(
            _merge, old.near, old.squared, now, before, ids, near, squared, bounds, bound_ids
        )
        run_chunks(merge, n, 4096)
        return _Lists(ids, near, squared, bounds, bound_ids)


@entry
def _merge(
    old_near: Int32Table,
    old_squared: FloatTable,
    now: Int32s,
    before: Int64s,
    ids: Int64s,
    near: Int32Table,
    squared: FloatTable,
    bounds: Floats,
    bound_ids: Int64s,
    start: int,
    stop: int,
) -> None:
    """Add what is left of the old lists to what the search found, and cut them at their bounds."""
    last = near.shape[1] - 1
    for vertex in range(start, stop):
        others, gaps, size = near[vertex], squared[vertex], 0
        is_old, bound = before[vertex] != NONE, (bounds[vertex], bound_ids[vertex])
        while size <= last and others[size] != NONE and (gaps[size], ids[others[size]]) <= bound:
            size += 1
        for rank in range(old_near.shape[1] if is_old else 0):
            other, gap = now[old_near[before[vertex], rank]], old_squared[before[vertex], rank]
            at = size
            while other != NONE and at and (gap, other) < (gaps[at - 1], others[at - 1]):
                at -= 1
            if other != NONE and at <= last and not (at and others[at - 1] == other):
                for moved in range(min(size, last), at, -1):
                    others[moved], gaps[moved] = others[moved - 1], gaps[moved - 1]
                others[at], gaps[at], size = other, gap, min(size + 1, last + 1)
        for rank in range(size, last + 1):
            others[rank], gaps[rank] = NONE, np.inf
        if size > last:
            bounds[vertex], bound_ids[vertex] = gaps[last], ids[others[last]]
