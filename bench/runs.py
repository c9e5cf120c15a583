"""Our own side of a comparison: warm, and checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gpu_sfinch as gs
from bench.checks import check_links, check_stream
from bench.harness import Config, Side, in_turns, latencies, timed


def batch(config: Config, X: np.ndarray, metric: str = "euclidean") -> Callable[[], Any]:
    check_links(gs.cluster(X, metric, config.device), X, metric)
    return lambda: gs.cluster(X, metric, config.device).labels


def feed(stream: gs.Stream, X: np.ndarray, block: int) -> gs.Stream:
    for start in range(0, len(X), block):
        stream.insert(X[start : start + block])
    return stream


def streamed(config: Config, X: np.ndarray, block: int, **options: Any) -> tuple[float, gs.Stream]:
    """Seconds to stream all of ``X`` from empty, and the stream."""
    feed(gs.Stream(device=config.device, **options), X[:300], 1)
    stream = gs.Stream(device=config.device, **options)
    seconds = timed(lambda: feed(stream, X, block))
    check_stream(stream, X)
    return seconds, stream


def primed(config: Config, X: np.ndarray, **options: Any) -> gs.Stream:
    """A stream that holds ``X``, of which the last rows came one at a time."""
    stream = gs.Stream(device=config.device, **options)
    singly = min(50, len(X) // 2)
    stream.insert(X[: len(X) - singly])
    return feed(stream, X[len(X) - singly :], 1)


def inserts(config: Config, X: np.ndarray, count: int, **options: Any) -> np.ndarray:
    """Seconds for each of the last ``count`` rows, inserted alone into a stream of the others."""
    stream = primed(config, X[:-count], **options)
    times = latencies(stream.insert, X[-count:])
    check_stream(stream, X)
    return times


def inserts_in_turns(
    config: Config, X: np.ndarray, n: int, searches: list[str], *rivals: Side
) -> list[float]:
    """Mean seconds to insert a row past the first ``n`` with each search; then each rival's."""
    streams = [primed(config, X[:n], search=search) for search in searches]
    seconds = in_turns(*((stream.insert, X[n:]) for stream in streams), *rivals)
    for stream in streams:
        check_stream(stream, X)
    return seconds


def latency_figures(times: np.ndarray) -> dict[str, Any]:
    return {
        "rows a second": 1 / times.mean(),
        "median µs": float(np.median(times) * 1e6),
        "99th percentile µs": float(np.quantile(times, 0.99) * 1e6),
        "slowest ms": float(times.max() * 1e3),
    }
