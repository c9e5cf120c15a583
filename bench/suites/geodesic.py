"""Geodesic clustering and distances: quality against the published classes, and speed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, floyd_warshall
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.neighbors import kneighbors_graph

import gpu_sfinch as gs
from bench import data, peers
from bench.checks import check_level
from bench.harness import Config, Result, Unavailable, side_by_side
from bench.processes import in_fresh_process
from bench.shapes import SHAPES
from gpu_sfinch import geodesic
from gpu_sfinch.search.device import parse_device

_METHODS = {
    "centroids": gs.cluster,
    "conductance": geodesic.cluster,
    "frechet": partial(geodesic.cluster, linkage="frechet"),
    "frechet, alpha -3": partial(geodesic.cluster, alpha=-3, linkage="frechet"),
}


def best_levels(name: str, metric: str, config: Config) -> Iterator[Result]:
    """Of MNIST, the test rows."""
    n = config.size(10_000 if name == "MNIST" else 10**9, 1500)
    X, classes = (data.load(config, name, key)[-n:] for key in "Xy")
    figures = {}
    for method, fit in _METHODS.items():
        levels = fit(X, metric=metric, device=config.device).labels.T
        figures[method] = f"{max(normalized_mutual_info_score(classes, at) for at in levels):.3f}"
    yield Result(f"best level's NMI: {name}, {len(X):,} rows", figures=figures)


def shapes(config: Config) -> Iterator[Result]:
    for name, shape in SHAPES.items():
        samples, figures = list(map(shape, range(config.size(10, 2)))), {}
        for method, fit in _METHODS.items():
            scores = [
                adjusted_rand_score(classes, fit(X, device=config.device).cut(classes.max() + 1))
                for X, classes in samples
            ]
            figures[method] = f"{np.mean(scores):.2f} ({min(scores):.2f})"
        yield Result(f"mean (least) ARI of {len(samples)} seeds: {name}", figures=figures)


def _fit_mnist(config: Config) -> None:
    geodesic.cluster(data.load(config, "MNIST"), device="cpu")


def mnist(config: Config) -> Iterator[Result]:
    X = data.load(config, "MNIST")
    ours, rows = partial(geodesic.cluster, X, device="cpu"), X.astype(np.float32)
    check_level(X, ours().labels[:, 0])
    kneighbors_graph(rows[:2000], 10)
    seconds, peer_seconds = side_by_side(ours, lambda: kneighbors_graph(rows, 10, n_jobs=-1))
    figures = {"peak MB": in_fresh_process(_fit_mnist, config)[1].resident, "MB allowed": 2000}
    work = f"geodesic.cluster, MNIST {len(X):,}"
    yield Result(work, seconds, "kneighbors_graph alone", peer_seconds, 5, figures)


def _against_scipy(
    work: str, graph: Callable[[], geodesic.AlphaGraph], peer: partial, target: float
) -> Result:
    """Our time includes making the graph; SciPy is handed its weights."""
    if not np.allclose(graph().distances(), peer(), rtol=1e-9, atol=0):
        raise AssertionError(f"{work}: the distances are not SciPy's")
    seconds, peer_seconds = side_by_side(lambda: graph().distances(), peer)
    return Result(work, seconds, f"SciPy's {peer.func.__name__}", peer_seconds, target)


def _neighbor_pairs(name: str, X: np.ndarray, device: str, target: float) -> Result:
    lengths = kneighbors_graph(X.astype(np.float64), 10, mode="distance")
    return _against_scipy(
        f"all pairs on {device}, 10 neighbours, {len(X):,} rows of {name}",
        partial(geodesic.AlphaGraph, lengths, -1, device=device),
        partial(dijkstra, lengths.maximum(lengths.T).power(2)),
        target,
    )


def neighbor_pairs(n_rows: int, target: float, config: Config) -> Iterator[Result]:
    n = config.size(n_rows, 1000)
    yield _neighbor_pairs("2-D noise", data.isotropic(n, 2), config.device, target)
    yield _neighbor_pairs("MNIST", data.load(config, "MNIST")[-n:], config.device, target)


def complete_pairs(config: Config) -> Iterator[Result]:
    X = data.isotropic(config.size(2000, 1000), 2)
    yield _against_scipy(
        f"all pairs, complete graph, {len(X):,} rows of 2-D noise",
        partial(geodesic.AlphaGraph, X, -1, None, device="cpu"),
        partial(floyd_warshall, csr_array(cdist(X, X, "sqeuclidean"))),
        10,
    )


def _cuml(_width: int, _card: int) -> Any:
    return peers.require("cuml.neighbors").NearestNeighbors(algorithm="brute")


def _faiss_gpu(width: int, card: int) -> Any:
    faiss = peers.require("faiss")
    if not faiss.get_num_gpus():
        raise Unavailable("this faiss has no GPU support")
    return faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), card, faiss.IndexFlatL2(width))


def _gpu_fit(config: Config) -> tuple[str, np.ndarray, partial]:
    X = data.clustered(config.size(200_000, 2000), 128)
    work = f"geodesic.cluster on {config.device}, {len(X):,} synthetic rows of 128 columns"
    return work, X, partial(geodesic.cluster, X, device=config.device)


def gpu_against_cpu(config: Config) -> Iterator[Result]:
    work, X, ours = _gpu_fit(config)
    on_cpu = partial(geodesic.cluster, X, device="cpu")
    if not np.array_equal(ours().labels, on_cpu().labels):
        raise AssertionError(f"{work}: the labels are not the CPU's")
    seconds, cpu_seconds = side_by_side(ours, on_cpu)
    yield Result(work, seconds, "the CPU", cpu_seconds)


def gpu_through(name: str, make: Callable[[int, int], Any], config: Config) -> Iterator[Result]:
    work, X, ours = _gpu_fit(config)
    theirs = partial(ours, neighbors=make(X.shape[1], parse_device(config.device).index))
    agreement = adjusted_rand_score(ours().labels[:, 0], theirs().labels[:, 0])
    seconds, peer_seconds = side_by_side(ours, theirs)
    figures = {"ARI between their level 0": agreement}
    yield Result(work, seconds, f"the same with {name}'s neighbours", peer_seconds, None, figures)


def joining(config: Config) -> Iterator[Result]:
    """Generated blobs, whose neighbour graph falls apart."""
    n = config.size(100_000, 10_000)
    for name, X in (
        ("50 drifting blobs", data.drifting(n, 64)),
        ("20 blobs", data.clustered(n, 384, 20)),
        ("500 blobs", data.clustered(n, 64, 500)),
    ):
        geodesic.cluster(X[::20], device=config.device)
        seconds, searching = side_by_side(
            partial(geodesic.cluster, X, device=config.device),
            partial(gs.nearest_neighbors, X, 10, device=config.device),
        )
        work = f"geodesic.cluster, {name}, {n:,} x {X.shape[1]}"
        yield Result(work, seconds, "its neighbour search", searching, 0.5)


MEASUREMENTS = [
    partial(best_levels, "MNIST", "euclidean"),
    partial(best_levels, "pendigits", "euclidean"),
    partial(best_levels, "banking77", "cosine"),
    shapes,
    mnist,
    joining,
    partial(neighbor_pairs, 5000, 2),
    complete_pairs,
]
GPU_MEASUREMENTS = [
    partial(neighbor_pairs, 10_000, 20),
    gpu_against_cpu,
    partial(gpu_through, "cuML", _cuml),
    partial(gpu_through, "faiss-gpu", _faiss_gpu),
]
