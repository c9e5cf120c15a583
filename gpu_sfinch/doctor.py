"""Say what GPU set-up there is, whether it works, and how fast it is."""

import math
import platform

import numba
import numpy as np
from scipy.sparse import csgraph, csr_array

import gpu_sfinch
from gpu_sfinch.geodesic.dijkstra import Arcs
from gpu_sfinch.geodesic.many_sources import from_sources
from gpu_sfinch.geodesic.skeleton import Edges
from gpu_sfinch.geodesic.weights import SUM, Weighting
from gpu_sfinch.runtime.cuda import DeviceError, NoGpuError, explained, load_cupy
from gpu_sfinch.runtime.threads import thread_count
from gpu_sfinch.search import tuning
from gpu_sfinch.search.cuda.check import check_against_cpu, least_work, race
from gpu_sfinch.search.cuda.gpu import Gpu, open_gpu
from gpu_sfinch.search.device import Device, parse_device

_VERTICES, _EDGES, _SOURCES = 300, 900, 8


def diagnose(device: str = "auto") -> tuple[list[str], bool]:
    """Lines to print, and False if a GPU set-up that is present or asked for does not work."""
    chosen = parse_device(device)
    lines = [
        f"gpu-sfinch {gpu_sfinch.__version__}, Python {platform.python_version()}, "
        f"NumPy {np.__version__}, numba {numba.__version__}",
        f"{platform.system()} on {platform.machine()}, {thread_count()} threads",
    ]
    if chosen.name == "cpu":
        return [*lines, "GPU: not looked for, since the device is cpu"], True
    try:
        cupy = load_cupy()
        lines.append(f"CuPy: {cupy.__version__}")
        with explained(whatever=True):
            runtime = cupy.cuda.runtime
            lines.append(f"Driver's CUDA: {_version(runtime.driverGetVersion())}")
            lines.append(f"CuPy's CUDA: {_version(runtime.runtimeGetVersion())}")
        gpu = open_gpu(chosen.index)
        with gpu.active(), explained(whatever=True):
            free = gpu.free_bytes() / 2**30
        major, minor = gpu.capability
        lines.append(f"cuda:{gpu.index}: {gpu.name}, sm_{major}{minor}, {free:.1f} GiB free")
        check_against_cpu(gpu)
        _check_paths(gpu)
        lines += _timings(gpu)
    except DeviceError as error:
        if isinstance(error, NoGpuError) and chosen.name == "auto":
            return [*lines, f"GPU: none in use, so the CPU does all the work ({error})"], True
        return [*lines, f"GPU: {error}"], False
    return [*lines, "GPU against CPU: the same neighbours, distances and paths, bit for bit"], True


def _check_paths(gpu: Gpu) -> None:
    rng, sources = np.random.default_rng(0), np.arange(_SOURCES)
    one, other = rng.integers(_VERTICES, size=(2, _EDGES))
    edges = Edges.collect(one, other, rng.uniform(1, 2, _EDGES))
    graph = csr_array((edges.values, (edges.low, edges.high)), (_VERTICES, _VERTICES))
    arcs, found = Arcs(_VERTICES, edges, Weighting(1, SUM)), np.empty((_SOURCES, _VERTICES))
    from_sources(arcs, sources, math.inf, Device("cuda", gpu.index), found.__setitem__)
    if not np.array_equal(found, csgraph.dijkstra(graph, directed=False, indices=sources)):
        raise DeviceError(f'{gpu.name} and the CPU found different paths. Use device="cpu"')


def _timings(gpu: Gpu) -> list[str]:
    laps = race(gpu)
    lines = [
        f"First neighbours of {lap.n_rows:,} x {tuning.RACE_WIDTH}: "
        f"CPU {lap.cpu_seconds * 1e3:,.1f} ms, GPU {lap.gpu_seconds * 1e3:,.1f} ms"
        for lap in laps
    ]
    is_faster = math.isfinite(least_work(laps))
    return [*lines, f'device="auto" {"would" if is_faster else "would not"} use a card like this']


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}" if number else "none"
