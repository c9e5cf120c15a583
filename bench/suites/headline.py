"""Batch fits and single inserts against the best other tools, then memory and start-up."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

import gpu_sfinch as gs
from bench import data, peers, runs
from bench.harness import Config, Result, Side, latencies, side_by_side
from bench.processes import in_fresh_process, script_seconds


def against_finch_clust(config: Config) -> Iterator[Result]:
    X = data.shuffled(data.load(config, "MNIST")).astype(np.float32)
    runs.streamed(config, X, 1000)
    ours, streamed, theirs = side_by_side(
        runs.batch(config, X),
        lambda: runs.feed(gs.Stream(device=config.device), X, 1000),
        peers.finch_clust(X),
        budget=40,
    )
    yield Result(f"batch, MNIST {len(X):,}", ours, "finch-clust", theirs, 6)
    work = f"MNIST in blocks of 1,000: {len(X) // 1000} hierarchies"
    yield Result(work, streamed, "one finch-clust fit", theirs, 1.5)
    X = data.load(config, "banking77")
    ours, theirs = side_by_side(runs.batch(config, X, "cosine"), peers.finch_clust(X, "cosine"))
    yield Result("batch, banking77", ours, "finch-clust", theirs, 5)


def _against_faiss_flat(config: Config, name: str, X: np.ndarray, target: float) -> Result:
    index, rows = peers.faiss_index(X), X.astype(np.float32)
    index.search(rows[:1000], 2)
    ours, theirs = side_by_side(runs.batch(config, X), lambda: index.search(rows, 2))
    return Result(f"batch, {name}", ours, "faiss flat, first neighbours only", theirs, target)


def isotropic_batch(config: Config) -> Iterator[Result]:
    X = data.isotropic(config.size(30_000, 5000), 256)
    yield _against_faiss_flat(config, f"isotropic {len(X):,} x 256", X, 2)


def mnist_batch(config: Config) -> Iterator[Result]:
    X = data.load(config, "MNIST")
    yield _against_faiss_flat(config, f"MNIST {len(X):,}", X, 25)


def geonames_batch(config: Config) -> Iterator[Result]:
    ordered = data.load(config, "GeoNames")
    for order, X in (("shuffled", data.shuffled(ordered)), ("as ordered", ordered)):
        ours, theirs = side_by_side(
            runs.batch(config, X), lambda X=X: cKDTree(X).query(X, 2, workers=-1), repeats=15
        )
        yield Result(f"batch, GeoNames {order}", ours, "cKDTree, first neighbours only", theirs, 1)


def _faiss_queries(X: np.ndarray, n: int, description: str) -> Side:
    """A warm index of the first ``n`` rows, and the next ones as single queries."""
    query = partial(peers.faiss_index(X[:n], description).search, k=1)
    queries = X[n : n + 1000, np.newaxis].astype(np.float32)
    latencies(query, queries[:20])
    return query, queries


def mnist_inserts(config: Config) -> Iterator[Result]:
    X = data.load(config, "MNIST")
    n = len(X) - 1000
    rivals = [_faiss_queries(X, n, index) for index in ("Flat", "PCA784,FlatL2Panorama28")]
    ours, flat, panorama = runs.inserts_in_turns(config, X, n, ["auto"], *rivals)
    work = f"one insert into {n:,} MNIST rows"
    yield Result(work, ours, "one faiss flat query", flat, 20)
    yield Result(work, ours, "one faiss Panorama query", panorama, 1.8)


def geonames_inserts(config: Config) -> Iterator[Result]:
    ordered, n = data.load(config, "GeoNames"), config.size(215_000, 9000)
    for order, X in (("ordered", ordered), ("shuffled", data.shuffled(ordered))):
        ours, spheres, exhaustive, flat = runs.inserts_in_turns(
            config, X, n, ["auto", "spheres", "exhaustive"], _faiss_queries(X, n, "Flat")
        )
        work = f"one insert into {n:,} {order} GeoNames rows"
        yield Result(work, ours, "one faiss flat query", flat, 15)
        yield Result(f"{work}, spheres", spheres, "our exhaustive search", exhaustive)


def _fit_file(path: Path, block: int | None, device: str) -> None:
    X = np.load(path)
    hierarchy = (
        gs.cluster(X, device=device)
        if block is None
        else runs.feed(gs.Stream(device=device), X, block).hierarchy()
    )
    assert len(hierarchy.labels) == len(X)


def memory(config: Config) -> Iterator[Result]:
    pixels = data.load(config, "MNIST")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "X.npy")
        for kind, X in (
            ("uint8", pixels),
            ("float32 / 255", pixels / np.float32(255)),
            ("float64 / 255", pixels / 255),
        ):
            np.save(path, X)
            for how, block in (("batch", None), ("one block", len(X)), ("blocks of 1,000", 1000)):
                _, peaks = in_fresh_process(_fit_file, path, block, config.device)
                figures = {
                    "peak MB beyond the array": peaks.resident - X.nbytes / 1e6,
                    "limit MB": 3 * 4 * X.size / 1e6 + 400,
                }
                yield Result(f"MNIST as {kind}, {how}", figures=figures)


_SMALL_FIT = """
import numpy as np, gpu_sfinch as gs
X = np.random.default_rng(0).normal(size=(1000, 64))
gs.cluster(X)
"""
_EVERY_SEARCH = """
for search in ("auto", "spheres"):
    stream = gs.Stream(search=search)
    for row in X:
        stream.insert(row)
stream.hierarchy().cut(900)
"""


def start_up(_config: Config) -> Iterator[Result]:
    for name, code in (
        ("a small fit", _SMALL_FIT),
        ("a fit, streams with each index, a cut", _SMALL_FIT + _EVERY_SEARCH),
    ):
        with tempfile.TemporaryDirectory() as cache:
            run = partial(script_seconds, code, NUMBA_CACHE_DIR=cache)
            yield Result(
                f"a new process: {name}",
                figures={"first ever, s": run(), "later, s": side_by_side(run)[0]},
            )


MEASUREMENTS = [
    against_finch_clust,
    mnist_batch,
    isotropic_batch,
    geonames_batch,
    mnist_inserts,
    geonames_inserts,
    memory,
    start_up,
]
