"""Short comparisons of a card with the CPU: whether it agrees, and from what size it is faster."""

import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpu_sfinch.core.validation import as_points
from gpu_sfinch.runtime.cuda import DeviceError, explained
from gpu_sfinch.search import plain, tuning
from gpu_sfinch.search.cells.visits import CpuVisits
from gpu_sfinch.search.cpu import CpuSearch
from gpu_sfinch.search.cuda.gpu import Gpu
from gpu_sfinch.search.cuda.search import GpuSearch
from gpu_sfinch.search.cuda.visits import GpuVisits
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.sketch.basis import SharedAxes
from gpu_sfinch.search.space import BOTH, NEAREST, Space, ask_all, close_queries

_ROWS, _LATE_ROWS = 150, 10


class Lap(NamedTuple):
    """The same search on both devices, from rows on the host."""

    n_rows: int
    cpu_seconds: float
    gpu_seconds: float


def check_against_cpu(gpu: Gpu) -> None:
    """Raise `DeviceError` unless both filters find exactly what measuring every pair does.

    Some rows come late, so that the tables on the card are updated too.
    """
    rng = np.random.default_rng(0)
    tied = rng.integers(1, 9, (_ROWS, 3)) * 37 / 255
    near = rng.choice([-300, 300], (_ROWS, 1)) + rng.standard_normal((_ROWS, 70))
    for method, rows, cosine, k in (
        ("spheres", tied, True, 1),
        ("exhaustive", tied, False, 3),
        ("exhaustive", near.astype(np.float32), False, 1),
    ):
        here, there = (Space(as_points(rows, cosine), k) for _ in range(2))
        search = GpuSearch(gpu, there, Settings(method))
        for block in np.split(np.arange(_ROWS), [_ROWS - _LATE_ROWS]):
            for space, run in ((here, partial(plain.search, here)), (there, search.run)):
                ask_all(space, block, BOTH)
                with explained(whatever=space is there):
                    run(space)
                close_queries(space)
        search.forget()
        _compare(gpu, here, there, f"with search={method!r}")
    _check_visits(gpu, near)
    gpu.release()


def _check_visits(gpu: Gpu, rows: np.ndarray) -> None:
    """In five cells, half of the rows visit the next one."""
    slots = np.arange(len(rows))
    routes, counts = np.c_[slots, slots + 1].astype(np.uint16) % 5, (1 + slots % 2).astype(np.int32)
    here, there = (Space(as_points(rows, False), 2) for _ in range(2))
    for space, visits in (
        (here, partial(CpuVisits, axes=SharedAxes(once=True))),
        (there, partial(GpuVisits, gpu)),
    ):
        ask_all(space, slots, NEAREST)
        with explained(whatever=space is there):
            by_cell = visits(space, slots, routes[:, 0])
            by_cell.stay_home()
            by_cell.visit(routes, counts)
    _compare(gpu, here, there, "in the cells of recall=")


def race(gpu: Gpu) -> list[Lap]:
    """Time both devices on ever larger tables, until one is slow. Lap -1 warms them up."""
    rng, laps = np.random.default_rng(0), []
    spreads = np.arange(1, tuning.RACE_WIDTH + 1, dtype=np.float32) ** -0.5  # as of embeddings
    for lap in itertools.count(-1):
        n_rows = tuning.RACE_ROWS * 4 ** max(lap, 0)
        points = as_points(rng.standard_normal((n_rows, len(spreads)), np.float32) * spreads, False)
        here, there = Space(points), Space(points)
        cpu_seconds = _time(CpuSearch, here)
        with explained(whatever=True):
            gpu_seconds = _time(partial(GpuSearch, gpu), there)
        _compare(gpu, here, there, f"among {n_rows:,} rows")
        if lap >= 0:
            laps.append(Lap(n_rows, cpu_seconds, gpu_seconds))
            if max(cpu_seconds, gpu_seconds) >= tuning.RACE_SECONDS:
                break
    return laps


def least_work(laps: list[Lap]) -> float:
    """The multiply-adds from which the card won every lap; infinite if it lost the last."""
    won = itertools.takewhile(lambda lap: lap.gpu_seconds < lap.cpu_seconds, reversed(laps))
    return min((lap.n_rows**2 * tuning.RACE_WIDTH for lap in won), default=np.inf)


def _time(search: Callable[[Space, Settings], CpuSearch | GpuSearch], space: Space) -> float:
    ask_all(space, np.arange(len(space.nodes)), NEAREST)
    start = time.perf_counter()
    search(space, Settings(once=True)).run(space)
    return time.perf_counter() - start


def _compare(gpu: Gpu, here: Space, there: Space, case: str) -> None:
    if not all(map(np.array_equal, here.ranking(), there.ranking(), strict=True)):
        raise DeviceError(
            f"{gpu.name} and the CPU found different neighbours {case}. "
            'Use device="cpu", and report this with the output of `sfinch doctor`'
        )
