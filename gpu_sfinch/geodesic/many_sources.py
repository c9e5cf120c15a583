"""Shortest paths from many sources, handed over a block at a time.

Every method here reaches the least fixed point of the same rounded sums, so all give the same bits.
"""

from collections.abc import Callable

import numpy as np

from gpu_sfinch.geodesic import sweeps
from gpu_sfinch.geodesic.dijkstra import Arcs, Walk, run_walks
from gpu_sfinch.runtime.progress import report
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.search.cuda.gpu import Gpu, paced
from gpu_sfinch.search.device import Device

# Takes, on any thread, places in the list of sources and their held distances to every vertex.
Consumer = Callable[[np.ndarray, np.ndarray], None]

_WORK_AN_ARC = 100  # in the multiply-adds that a device counts
_KERNEL = "shortest_paths.from_sources"
_THREADS = 128
_FIRST_ARCS = 1 << 27  # that the first launch may relax, if every round takes them all
_DEVICE_BYTES_A_PAIR = 20
_PAIRS_A_LAUNCH = 1 << 25
_SOURCES_A_MULTIPROCESSOR = 2  # a source is a block, so fewer would leave the card idle
_PAIRS_A_BLOCK = 1 << 17


def from_sources(
    arcs: Arcs, sources: np.ndarray, ceiling: float, device: Device, consume: Consumer
) -> None:
    """Hand over every source's distances. Those above ``ceiling`` come as ``ceiling``."""
    job = arcs, sources.astype(np.int32), ceiling, consume
    work = _WORK_AN_ARC * len(sources) * len(arcs.targets)
    device.run(work, lambda gpu: _on_gpu(gpu, *job) if gpu else _on_cpu(*job))


def in_blocks(count: int, n_vertices: int, work: Callable[[np.ndarray, slice], None]) -> None:
    """Call ``work`` on all cores with runs of places, as an array and as a slice."""
    run_chunks(
        lambda start, stop: work(np.arange(start, stop), slice(start, stop)),
        count,
        1 + _PAIRS_A_BLOCK // n_vertices,
    )


def _on_cpu(arcs: Arcs, sources: np.ndarray, ceiling: float, consume: Consumer) -> None:
    in_lanes = sweeps.can_share(arcs, len(sources), ceiling)
    order = sweeps.near_together(arcs, sources) if in_lanes else np.arange(len(sources))
    size = sweeps.LANES if in_lanes else 1 + min(sweeps.LANES, _PAIRS_A_BLOCK // arcs.n_vertices)
    groups = np.split(order, np.arange(size, len(order), size))

    def work(walk: Walk, start: int, stop: int) -> None:
        lanes = sweeps.Lanes(arcs.n_vertices) if in_lanes else None
        block = np.empty((size, arcs.n_vertices))
        for places in groups[start:stop]:
            if not (lanes and sweeps.together(walk, lanes, sources[places], block)):
                sweeps.one_by_one(walk, sources[places], ceiling, block)
            consume(places, block[: len(places)])

    run_walks(arcs, work, len(groups), "distances")


def _on_gpu(gpu: Gpu, arcs: Arcs, sources: np.ndarray, ceiling: float, consume: Consumer) -> None:
    n = arcs.n_vertices
    with gpu.active():
        graph = [gpu.upload(part) for part in (arcs.offsets, arcs.targets, arcs.weights)]
        wanted = max(_PAIRS_A_LAUNCH, _SOURCES_A_MULTIPROCESSOR * gpu.multiprocessors * n)
        pairs = min(wanted, gpu.free_bytes() // (2 * _DEVICE_BYTES_A_PAIR))
        size = max(1, min(len(sources), pairs // n))
        table, scratch = gpu.empty((size, n), np.int64), gpu.empty((size, 3, n), np.int32)
        for start in range(0, len(sources), size):
            report("distances", start, len(sources))
            batch = sources[start : start + size]
            arguments = *graph, n, arcs.mode, arcs.zero, ceiling, gpu.upload(batch), table, scratch
            sizes = gpu.empty(len(batch), np.int32)
            for rounds in paced(_FIRST_ARCS // (1 + len(batch) * len(arcs.targets))):
                gpu.launch(_KERNEL, len(batch), _THREADS, *arguments, sizes, *rounds)
                if not gpu.download(sizes).any():
                    break
            _hand_over(gpu.download(table[: len(batch)]).view(np.float64), start, consume)


def _hand_over(held: np.ndarray, first: int, consume: Consumer) -> None:
    in_blocks(len(held), held.shape[1], lambda places, rows: consume(first + places, held[rows]))
