"""The search on the CPU: choose an index for a space, and replace it when it wears out."""

from typing import Protocol

import numpy as np

from gpu_sfinch.search import plain, tuning
from gpu_sfinch.search.cells.codes import codes_of
from gpu_sfinch.search.cells.routing import CELL_SIZE, Cells
from gpu_sfinch.search.cells.visits import CpuVisits
from gpu_sfinch.search.settings import Ancestors, Settings
from gpu_sfinch.search.sketch.basis import SharedAxes
from gpu_sfinch.search.sketch.index import Salvage, SketchIndex, build_sketch_index
from gpu_sfinch.search.space import NONE, Space
from gpu_sfinch.search.tree.index import TreeIndex
from gpu_sfinch.search.tree.layout import MAX_WIDTH


class Index(Protocol):
    """Built over a space's present nodes, and kept current from its CPU feed."""

    def sync(self) -> bool:
        """Catch up with the feed. False if the index must be built anew."""

    def search(self, askers: Space) -> None:
        """Answer the queries, on all cores."""

    def hook(self) -> tuple[int, int]:
        """Compiled code, and its argument, that does both for a few of the space's own queries."""


class CpuSearch:
    """Answers queries about one space. ``ancestors`` gives slots' clusters, finest level first."""

    def __init__(
        self, space: Space, settings: Settings, ancestors: Ancestors | None = None
    ) -> None:
        self._space, self._settings, self._ancestors = space, settings, ancestors
        single_search = int((tuning.PLAIN_WORK / (space.points.width + 32)) ** 0.5)
        space.plain_limit = max(tuning.PLAIN_NODES, single_search * settings.once)
        self.forget()

    def forget(self) -> None:
        """Drop the index."""
        space = self._space
        space.hook, space.hook_argument = plain.hook.address, space.address
        space.cpu_feed.enabled = space.is_index_worn = False
        self._index: Index | None = None

    def run(self, askers: Space) -> None:
        """Answer the queries of ``askers``: the space itself, or points from outside it."""
        space = self._space
        if self._index is None and space.size <= space.plain_limit:
            plain.search(space, askers)
            return
        try:
            index = self._index
            if index is None or space.is_index_worn or not index.sync():
                del index
                index = self._rebuild()
            index.search(askers)
        except BaseException:
            self.forget()
            raise

    def _rebuild(self) -> Index:
        space, method = self._space, self._settings.method
        salvage = self._index.salvage() if isinstance(self._index, SketchIndex) else None
        self.forget()
        space.nodes["place"][: space.size] = 0
        slots = space.present_slots()
        ancestors = self._ancestors(slots) if method == "spheres" and self._ancestors else None
        if ancestors and 2 * np.count_nonzero(ancestors[0] == NONE) <= len(slots):
            index: Index = TreeIndex(space, slots, ancestors)
        else:
            index = self._flat_index(slots, salvage)
            if method == "spheres":  # a first block: the clusters to build on come out of it
                return index
        if not self._settings.once:
            space.cpu_feed.restart(len(space.nodes))
            self._index = index
            space.hook, space.hook_argument = index.hook()
        return index

    def _flat_index(self, slots: np.ndarray, salvage: Salvage | None) -> Index:
        """An index that needs no hierarchy."""
        space, method = self._space, self._settings.method
        is_free = method in ("auto", "spheres")
        if is_free and space.points.width <= self._tree_width(len(slots)):
            return TreeIndex(space, slots, None)
        shared = None if method == "exhaustive" else self._settings.axes
        if shared and self._settings.once and _repays_seeds(space, slots):
            salvage = _seed(space, slots, shared)
        index, is_blurred = build_sketch_index(space, slots, shared, salvage)
        if is_free and is_blurred and space.points.width <= MAX_WIDTH:
            return TreeIndex(space, slots, None)
        return index

    def _tree_width(self, n_nodes: int) -> int:
        if n_nodes * self._space.points.width <= tuning.SMALL_VALUES:
            return tuning.SMALL_TREE_WIDTH
        return (
            tuning.BULK_TREE_WIDTH
            if self._settings.once or n_nodes > tuning.BULK_NODES
            else tuning.TREE_WIDTH
        )


def _repays_seeds(space: Space, slots: np.ndarray) -> bool:
    n, width = len(slots), space.points.width
    is_large = (
        n >= tuning.SEEDED_NODES
        and width >= tuning.SEEDED_WIDTH
        and n * width >= tuning.SEEDED_VALUES
    )
    return (
        is_large and space.n_queries == n and bool(np.isinf(space.nodes["distance"][slots]).all())
    )


def _seed(space: Space, slots: np.ndarray, axes: SharedAxes) -> Salvage:
    """Give every node a bound that is nearly final. Returns the sketches that this made."""
    codes = codes_of(space.points, slots)
    cells = Cells(codes, len(slots) // CELL_SIZE)
    routes = cells.nearest(codes, np.arange(len(slots)), tuning.SEED_CELLS)
    del codes
    by_cell = CpuVisits(space, slots, routes[:, 0], axes)
    by_cell.stay_home()
    by_cell.visit(routes, np.full(len(slots), routes.shape[1], np.int32))
    return by_cell.index.salvage()
