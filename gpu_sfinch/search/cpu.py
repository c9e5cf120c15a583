"""The search on the CPU: choose an index for a space, and replace it when it wears out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from gpu_sfinch.search import plain
from gpu_sfinch.search.sketch.basis import SharedAxes
from gpu_sfinch.search.sketch.index import Salvage, SketchIndex, build_sketch_index
from gpu_sfinch.search.space import NONE, Space
from gpu_sfinch.search.tree.index import TreeIndex
from gpu_sfinch.search.tree.layout import MAX_WIDTH

METHODS = ("auto", "spheres", "projected", "exhaustive")

PLAIN_NODES = 8  # in a stream, an index repays its upkeep above this
PLAIN_WORK = 1 << 20  # nodes squared times columns; a single search repays an index above this
_TREE_WIDTH = 4  # up to here boxes beat sketches, whatever the data
_BULK_TREE_WIDTH, _BULK_NODES = 6, 250_000  # and up to here, in a batch or on a level this large
_SMALL_TREE_WIDTH, _SMALL_VALUES = 16, 8000  # or up to here, on a level of so few numbers

Ancestors = Callable[[np.ndarray], Sequence[np.ndarray]]


class Index(Protocol):
    """Built over a space's present nodes, and kept current from its CPU feed."""

    def sync(self) -> bool:
        """Catch up with the feed. False if the index must be built anew."""

    def search(self, askers: Space) -> None:
        """Answer the queries, on all cores."""

    def hook(self) -> tuple[int, int]:
        """Compiled code, and its argument, that does both for a few of the space's own queries."""


@dataclass
class Settings:
    """What the searches of one hierarchy have in common."""

    method: str = "auto"
    once: bool = False  # a space is searched one time only, so no index is kept
    axes: SharedAxes = field(init=False)

    def __post_init__(self) -> None:
        self.axes = SharedAxes(self.once)


class CpuSearch:
    """Answers queries about one space. ``ancestors`` gives slots' clusters, finest level first."""

    def __init__(
        self, space: Space, settings: Settings, ancestors: Ancestors | None = None
    ) -> None:
        self._space, self._settings, self._ancestors = space, settings, ancestors
        single_search = int((PLAIN_WORK / (space.points.width + 32)) ** 0.5)
        space.plain_limit = max(PLAIN_NODES, single_search * settings.once)
        self.forget()

    def forget(self) -> None:
        """Drop the index."""
        space = self._space
        space.hook, space.hook_argument = plain.hook.address, space.address
        space.cpu_feed.enabled = False
        self._index: Index | None = None

    def run(self, askers: Space) -> None:
        """Answer the queries of ``askers``: the space itself, or points from outside it."""
        space = self._space
        if self._index is None and space.size <= space.plain_limit:
            plain.search(space, askers)
            return
        try:
            index = self._index
            # A hook that finds its index worn out clears its own address.
            if index is None or space.hook == 0 or not index.sync():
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
        index, is_blurred = build_sketch_index(space, slots, shared, salvage)
        if is_free and is_blurred and space.points.width <= MAX_WIDTH:
            return TreeIndex(space, slots, None)
        return index

    def _tree_width(self, n_nodes: int) -> int:
        if n_nodes * self._space.points.width <= _SMALL_VALUES:
            return _SMALL_TREE_WIDTH
        return _BULK_TREE_WIDTH if self._settings.once or n_nodes > _BULK_NODES else _TREE_WIDTH
