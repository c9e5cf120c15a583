"""Nearest neighbours, duplicates and time-weighted FINCH."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

import gpu_sfinch as gs
from bench import data, peers
from bench.harness import Config, Result, side_by_side

_K = 15


def graph(config: Config) -> Iterator[Result]:
    X = data.load(config, "MNIST")
    ours = partial(gs.nearest_neighbors, X, _K, device=config.device)
    theirs = partial(
        peers.require("pynndescent").NNDescent, X.astype(np.float32), n_neighbors=_K + 1
    )
    exact, found = ours().indices, theirs().neighbor_graph[0]
    recall = (exact[:, :, np.newaxis] == found[:, np.newaxis]).any(axis=2).mean()
    seconds, peer_seconds = side_by_side(ours, theirs, repeats=3, budget=60)
    work = f"{_K} neighbours, MNIST"
    yield Result(work, seconds, "pynndescent", peer_seconds, 1, {"its recall": recall})


def duplicates(config: Config) -> Iterator[Result]:
    """Some of MNIST's rows are replaced by copies of others, with noise."""
    rng = np.random.default_rng(0)
    for n_originals, n_copies in [(3000, 1), (100, 50), (1, 5000)]:
        X = data.load(config, "MNIST").astype(np.float32)
        originals = np.arange(n_originals).repeat(n_copies)
        X[-len(originals) :] = rng.normal(X[originals], 3)
        work = partial(gs.duplicates, X, 150, device=config.device)
        plain = partial(gs.cluster, X, device=config.device)
        assert np.array_equal(work()[-len(originals) :], originals)
        plain()
        seconds, plain_seconds = side_by_side(work, plain, repeats=3)
        name = f"duplicates, MNIST with {n_originals:,} rows copied {n_copies:,} times"
        yield Result(name, seconds, "gs.cluster", plain_seconds, 0.5)


def timed(config: Config) -> Iterator[Result]:
    """The long video is Weizmann's frames, repeated with fresh noise."""
    frames, actions, videos = (data.load(config, "Weizmann", key) for key in ("X", "y", "seq"))
    rng, n = np.random.default_rng(0), config.size(100_000, 10_000)
    X = rng.normal(np.resize(frames, (n, frames.shape[1])), 0.1 * frames.std(dtype=float))
    plain = partial(gs.cluster, X.astype(np.float32), "cosine", config.device)
    work = partial(plain, times=np.arange(n))
    work(), plain()
    seconds, plain_seconds = side_by_side(work, plain, repeats=3)
    yield Result(f"time-weighted, {n:,} frames", seconds, "gs.cluster", plain_seconds, 0.5)

    rules = {
        "times, cosine": lambda X, k: gs.cluster(X, "cosine", times=np.arange(len(X))).cut(k),
        "times, Euclidean": lambda X, k: gs.cluster(X, times=np.arange(len(X))).cut(k),
        "no times": lambda X, k: gs.cluster(X, "cosine").cut(k),
        "equal pieces": lambda X, k: np.arange(len(X)) * k // len(X),
    }
    runs = [(frames[videos == video], actions[videos == video]) for video in np.unique(videos)]
    figures = {
        name: float(np.mean([_accuracy(y, rule(X, len(set(y)))) for X, y in runs]))
        for name, rule in rules.items()
    }
    yield Result("Weizmann, matched accuracy", figures=figures)


def _accuracy(classes: np.ndarray, labels: np.ndarray) -> float:
    table = contingency_matrix(classes, labels)
    return table[linear_sum_assignment(-table)].sum() / len(classes)


MEASUREMENTS = [graph, duplicates, timed]
