"""Send a space's queries to the device that should answer them."""

from typing import Any

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime.cuda import DeviceError
from gpu_sfinch.search import tuning
from gpu_sfinch.search.cells.visits import CpuVisits, Visits
from gpu_sfinch.search.cpu import CpuSearch
from gpu_sfinch.search.cuda.gpu import Gpu
from gpu_sfinch.search.cuda.search import GpuSearch
from gpu_sfinch.search.cuda.visits import GpuVisits
from gpu_sfinch.search.device import Device, warn_of_fallback
from gpu_sfinch.search.settings import Ancestors, Settings
from gpu_sfinch.search.sketch.basis import SharedAxes
from gpu_sfinch.search.space import NEAREST, RESTING, Space, ask_all


class Search:
    """The searches of one space. Compiled code tries `space.search_inline` before it asks this."""

    def __init__(
        self, space: Space, settings: Settings, device: Device, ancestors: Ancestors | None = None
    ) -> None:
        self.space, self._settings, self._device = space, settings, device
        self._ancestors = ancestors
        # Without a CPU search the space has no hook, so every query comes to `run`.
        self._cpu = None if device.name == "cuda" else CpuSearch(space, settings, ancestors)
        self._gpu: GpuSearch | None = None

    def run(self, askers: Space | None = None) -> None:
        """Answer the space's own queries, or those of ``askers``."""
        askers = askers or self.space
        if not self._run_on_gpu(askers) and self._cpu:
            self._cpu.run(askers)

    def _run_on_gpu(self, askers: Space) -> bool:
        width = self.space.points.width
        # With few columns the CPU's tree does next to none of a brute-force search's work.
        work = askers.n_queries * self.space.n_present * width * (width > tuning.SPHERE_WIDTH)
        gpu = self._device.gpu_for(work)
        if gpu is None:
            return False
        self.space.hides_ties = True
        self._gpu = self._gpu or GpuSearch(gpu, self.space, self._settings, self._ancestors)
        try:
            self._gpu.run(askers)
        except DeviceError as error:
            if self._cpu is None:
                raise
            warn_of_fallback(error)  # what the GPU offered before it failed is still true
            self._device = Device("cpu")
            return False
        return True

    def forget(self) -> None:
        """Drop every index, because the space was changed behind its feeds."""
        for search in (self._cpu, self._gpu):
            if search:
                search.forget()

    def nearest(
        self, points: Points, k: int = 1, within: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `Space.ranking` of some points from outside."""
        askers = asking_space(points, k, within)
        self.run(askers)
        return askers.ranking()


def visits_on(gpu: Gpu | None, space: Space, slots: np.ndarray, homes: np.ndarray) -> Visits:
    """On the card if there is one and it has room. The result is the same either way."""
    if gpu and GpuVisits.fit_on(gpu, space):
        return GpuVisits(gpu, space, slots, homes)
    return CpuVisits(space, slots, homes, SharedAxes(once=True))


def resting_space(points: Points) -> Space:
    """A space in which every point is a node, keyed by its slot, and none is a query."""
    space = Space(points)
    ask_all(space, np.arange(len(points.values)), RESTING)
    return space


def asking_space(
    points: Points, k: int, within: Any = None, slots: np.ndarray | None = None
) -> Space:
    """A space in which these slots, or all, are nodes and queries. See `Space.confine`."""
    space = Space(points, k)
    ask_all(space, np.arange(len(points.values)) if slots is None else slots, NEAREST)
    if within is not None:
        space.confine(within)
    return space
