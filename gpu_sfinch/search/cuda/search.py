"""The search on a GPU: keep a space on the card, or pass it through in tiles if it does not fit."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from gpu_sfinch.runtime.progress import report
from gpu_sfinch.search import tuning
from gpu_sfinch.search.cuda.gpu import Gpu, blocks_for
from gpu_sfinch.search.cuda.queries import Filter, answer, query_bytes
from gpu_sfinch.search.cuda.sketches import TILE, SketchFilter
from gpu_sfinch.search.cuda.spheres import SphereFilter
from gpu_sfinch.search.cuda.table import Table, row_bytes
from gpu_sfinch.search.settings import Ancestors, Settings
from gpu_sfinch.search.space import MOVED, Space


class GpuSearch:
    """Answers queries about one space. ``ancestors`` gives slots' clusters, finest level first."""

    def __init__(
        self, gpu: Gpu, space: Space, settings: Settings, ancestors: Ancestors | None = None
    ) -> None:
        self._gpu, self._space, self._settings, self._ancestors = gpu, space, settings, ancestors
        self._free_bytes = 0  # when last asked, which is too slow to do for every update
        self.forget()

    def forget(self) -> None:
        """Let go of the device's memory."""
        self._space.gpu_feed.enabled = False
        self._table: Table | None = None
        self._filter: Filter | None = None
        self._gpu.release()

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.forget()

    def run(self, askers: Space) -> None:
        """Answer the queries of ``askers``: the space itself, or points from outside it."""
        if not askers.n_queries or not self._space.n_present:
            return
        try:
            with self._gpu.active():
                with suppress(MemoryError):
                    self._search(askers)
                    return
                self.forget()  # memory has been taken since it was measured, so plan afresh
                self._search(askers)
        except BaseException:
            self.forget()
            raise
        finally:
            if self._settings.once:
                self.forget()

    def _search(self, askers: Space) -> None:
        queries, space, is_long = askers.queries[: askers.n_queries], self._space, False

        def tell(first: int, size: int, start: int, count: int, share: float) -> None:
            nonlocal is_long
            pairs, is_long = len(queries) * first + (start + share * count) * size, True
            report("neighbours", int(pairs / space.size), len(queries))

        for table, filter in self._tables():
            step = max(TILE, self._free_bytes // 4 // query_bytes(askers))
            for start in range(0, len(queries), step):
                some = queries[start : start + step]
                so_far = partial(tell, table.start, table.size, start, len(some))
                answer(table, filter, askers, some, so_far)
            del table, filter  # before the next tile is sent
        if is_long:
            report("neighbours", len(queries), len(queries))

    def _tables(self) -> Iterator[tuple[Table, Filter]]:
        """The whole space, up to date; or, if it would fill half of the free memory, its tiles."""
        space = self._space
        if table := self._resident_table():
            self._filter = self._filter or self._new_filter(table)
            yield table, self._filter
            return
        most = max(TILE, self._free_bytes // 2 // row_bytes(space))
        step = blocks_for(space.size, blocks_for(space.size, most))
        for start in range(0, space.size, step):
            stop = min(start + step, space.size)
            if space.nodes["present"][start:stop].any():
                tile = Table(self._gpu, space, start, stop, stop - start)
                yield tile, self._new_filter(tile)
                del tile

    def _resident_table(self) -> Table | None:
        space, capacity = self._space, len(self._space.nodes)
        if self._table and self._table.itemsize != space.points.itemsize:
            self.forget()
        if self._table is None or self._table.capacity != capacity:
            self._filter = None
            self._free_bytes = self._gpu.free_bytes()
            if capacity * row_bytes(space) > self._free_bytes // 2:
                self.forget()
                return None
        if self._table is None:
            self._table = Table(self._gpu, space, 0, space.size, capacity)
            space.gpu_feed.restart(capacity)
            return self._table
        if self._table.capacity != capacity:
            self._table.grow(capacity)
        changed, moved = self._drain()
        self._table.update(changed, moved)
        if self._filter and not self._filter.update(changed, moved):
            self._filter = None
        return self._table

    def _drain(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that the card has wrong, and those of them whose point is new."""
        space, feed = self._space, self._space.gpu_feed
        fed, asking = feed.slots[: feed.size], space.queries[: space.n_queries]
        moved = fed[(feed.marks[fed] & MOVED != 0) & space.nodes["present"][fed]]
        changed = np.concatenate([fed, asking[feed.marks[asking] == 0]])  # a query has no reach
        feed.marks[fed], feed.size = 0, 0
        return changed, moved

    def _new_filter(self, table: Table) -> Filter:
        method = self._settings.method
        if method == "spheres":
            return SphereFilter(table, self._ancestors)
        if method == "auto" and table.points.width <= tuning.SPHERE_WIDTH:
            return SphereFilter(table, None)
        return SketchFilter(table, self._settings)
