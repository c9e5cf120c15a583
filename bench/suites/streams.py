"""Long streams: huge clusters, windows, removals, and the slowest single inserts."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import gpu_sfinch as gs
from bench import data, runs
from bench.checks import check_stream
from bench.harness import Config, Result, latencies, timed
from bench.processes import anonymous_mb, in_fresh_process

_HUGE_CLUSTERS = {
    "identical rows": lambda n: np.full((n, 3), 0.1),
    "a sorted line": lambda n: np.arange(n)[:, None] * np.array([1.0, 2.0]),
    "a sorted line in 64 columns": lambda n: np.arange(n)[:, None] * np.linspace(1, 64, 64),
    "a regular grid": lambda n: np.column_stack(divmod(np.arange(n), int(n**0.5))) * 1.0,
}


def _growth(config: Config, name: str, small: np.ndarray, large: np.ndarray) -> Result:
    short, long = (runs.streamed(config, X, 1)[0] for X in (small, large))
    figures = {
        "rows": len(large),
        "a tenth of them, s": short,
        "times as long": long / short,
        "at most": 25,
    }
    return Result(f"{name}, one at a time", long, figures=figures)


def huge_clusters(config: Config) -> Iterator[Result]:
    n = config.size(100_000, 10_000)
    for name, make in _HUGE_CLUSTERS.items():
        yield _growth(config, name, make(n // 10), make(n))
    X = data.load(config, "skin")
    yield _growth(config, "skin", X[: len(X) // 10], X)


def _drift(config: Config, width: int) -> list[Result]:
    n, window = config.size(2_000_000, 50_000), config.size(100_000, 2500)
    X = data.drifting(n, width)
    stream, results = runs.primed(config, X[:window], window=window), []
    for part in np.array_split(X[window:], 4):
        times = latencies(stream.insert, part)
        figures = runs.latency_figures(times) | {"MB, with the rows fed": anonymous_mb()}
        results.append(
            Result(
                f"drifting x {width}, window {window:,}, up to row {stream.n_seen:,}",
                figures=figures,
            )
        )
    check_stream(stream, X)
    return results


def drifting_window(config: Config) -> Iterator[Result]:
    yield from in_fresh_process(_drift, config, 3)[0]
    yield from in_fresh_process(_drift, config, 32)[0]


def removals(config: Config) -> Iterator[Result]:
    """The window's work, with the removal and the insert as separate calls."""
    window = config.size(100_000, 2500)
    for width in (3, 32):
        X = data.drifting(2 * window, width)
        stream = runs.primed(config, X[:window])
        runs.primed(config, X[:10]).remove(0)
        times = np.array(
            [
                (timed(partial(stream.insert, row)), timed(partial(stream.remove, oldest)))
                for oldest, row in enumerate(X[window:])
            ]
        )
        check_stream(stream, X)
        insert, removal = times.mean(axis=0)
        yield Result(f"a removal, drifting x {width}", removal, "an insert", insert, 0.5)


def flat_signals(config: Config) -> Iterator[Result]:
    rng, large = np.random.default_rng(0), config.size(100_000, 10_000)
    for name, X in (
        ("constant", np.full((3 * large, 1), 0.1)),
        ("two-valued", rng.integers(2, size=(3 * large, 1)) / 3),
    ):
        small_time, large_time = (
            runs.inserts(config, X, 2 * large, window=w).mean() for w in (1000, large)
        )
        yield Result(
            f"a {name} signal, window {large:,}", large_time, "window 1,000", small_time, 1 / 3
        )


def from_empty(config: Config) -> Iterator[Result]:
    """The slowest inserts are those that grow the arrays or build an index anew."""
    for name, metric in (
        ("GeoNames", "euclidean"),
        ("banking77", "cosine"),
        ("MNIST", "euclidean"),
    ):
        X = data.shuffled(data.load(config, name))
        runs.streamed(config, X[:5000], 100, metric=metric)
        stream = gs.Stream(metric, config.device)
        times = latencies(stream.insert, X)
        check_stream(stream, X)
        yield Result(
            f"{name}, one at a time from empty", times.sum(), figures=runs.latency_figures(times)
        )


MEASUREMENTS = [huge_clusters, drifting_window, removals, flat_signals, from_empty]
