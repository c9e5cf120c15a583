"""The filter for few columns: two tiers of hyperspheres, fitted and tested on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_sfinch.runtime.types import record
from gpu_sfinch.search.cuda.gpu import WARP, blocks_for
from gpu_sfinch.search.cuda.queries import Batch, Work
from gpu_sfinch.search.cuda.table import Table, launch_warps, scatter
from gpu_sfinch.search.kd_order import kd_order
from gpu_sfinch.search.settings import Ancestors
from gpu_sfinch.search.space import NONE

RADII = record(points="f8", balls="f8")  # as in spheres.cu
_ORDERING_COLUMNS = 16
_WARPS_A_MULTIPROCESSOR = 16


class SphereFilter:
    """Inner sphere ``i`` has the 32 places from ``32 * i``, and is in outer sphere ``i // 32``.

    With ``ancestors`` the inner spheres are the hierarchy's clusters, and otherwise kd cells. A
    node keeps its place when it moves, and a new one takes the next spare place. Either can
    loosen a sphere, so after enough of them the filter is built anew.
    """

    can_be_mutual = False

    def __init__(self, table: Table, ancestors: Ancestors | None) -> None:
        gpu, rows = table.gpu, table.present_rows()
        slots = rows + table.start
        clusters = ancestors(slots) if ancestors else ()
        is_clustered = bool(clusters) and 2 * np.count_nonzero(clusters[0] == NONE) <= len(slots)
        order, places = _by_cluster(clusters) if is_clustered else _by_cell(table, slots)
        # Cells serve a first block only until its clusters have come out of the search.
        is_interim = ancestors is not None and not is_clustered
        self._table, self._moves_left = table, 0 if is_interim else WARP + len(rows) // 4
        self._places = np.full(table.capacity, NONE, np.int64)
        self._places[rows[order]] = places
        self._next_place = blocks_for(int(places[-1]) + 1, WARP) * WARP
        self._n_inner = blocks_for(self._next_place + self._moves_left, WARP)
        self._n_outer = blocks_for(self._n_inner, WARP)
        n_spheres = self._n_inner + self._n_outer

        members = np.full(n_spheres * WARP, NONE, np.int32)
        members[places] = rows[order]
        members[self._n_inner * WARP :][: self._n_inner] = np.arange(self._n_inner)
        self._members = gpu.upload(members)
        centers = gpu.empty((table.points.width, n_spheres), np.float64)
        self._spheres = self._members, centers, gpu.empty(n_spheres, RADII), n_spheres
        self._fit(np.arange(self._n_inner))

    def update(self, changed: np.ndarray, moved: np.ndarray) -> bool:
        self._moves_left -= len(moved)
        if self._moves_left < 0:
            return False
        new = moved[self._places[moved] == NONE]
        if len(new):
            gpu, places = self._table.gpu, self._next_place + np.arange(len(new))
            self._places[new], self._next_place = places, self._next_place + len(new)
            scatter(gpu, new, gpu.upload(places.astype(np.int32)), self._members)
        places = self._places[changed]
        self._fit(np.unique(places[places != NONE] // WARP))
        return True

    def prepare(self, batch: Batch) -> Work:
        """A part is a query. If they are few, the outer spheres are split among warps."""
        gpu, n = self._table.gpu, len(batch.rows)
        wave = gpu.multiprocessors * _WARPS_A_MULTIPROCESSOR
        splits = max(1, min(wave // n, self._n_outer))

        def launch(shared: tuple[Any, ...], start: int, stop: int) -> None:
            own = *self._spheres, self._n_inner, self._n_outer, start, stop
            launch_warps(gpu, "spheres.search_spheres", stop - start, *shared, *own, splits=splits)

        return Work(n, wave, launch)

    def _fit(self, inner: np.ndarray) -> None:
        """Refit some inner spheres, and the outer ones around them."""
        table = self._table
        for are_outer, spheres in enumerate((inner, self._n_inner + np.unique(inner // WARP))):
            listed = table.gpu.upload(spheres.astype(np.int32)), len(spheres), are_outer
            arguments = *table.points, table.nodes, *self._spheres, *listed
            launch_warps(table.gpu, "spheres.fit_spheres", len(spheres), *arguments)


def _by_cell(table: Table, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order for the slots, and the rising places that they take in it."""
    width = table.points.width
    columns = np.arange(0, width, blocks_for(width, _ORDERING_COLUMNS))
    return kd_order(table.space.points.coordinates(slots, columns), WARP), np.arange(len(slots))


def _by_cluster(clusters: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A cluster two levels up has about a warp's worth of nodes. A larger one is split."""
    order = np.lexsort(clusters)
    cluster = clusters[min(1, len(clusters) - 1)][order]
    starts = np.flatnonzero(np.r_[True, cluster[1:] != cluster[:-1]])
    sizes = np.diff(starts, append=len(order))
    gaps = -sizes % WARP
    return order, np.arange(len(order)) + np.repeat(np.cumsum(gaps) - gaps, sizes)
