"""Generated tables with an awkward trait, against the same without it. On one thread."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import gpu_sfinch as gs
from bench import data, runs
from bench.checks import check_stream
from bench.harness import Config, Result, latencies, side_by_side
from gpu_sfinch.runtime.threads import on_one_thread

_PLAIN = "without the trait"


def _near_copies(X: np.ndarray, share: float, exact_share: float = 0) -> np.ndarray:
    rng = np.random.default_rng(0)
    drawn = rng.random((len(X), 1))
    return np.where(
        drawn < share, X[0] + 1e-6 * rng.normal(size=X.shape) * (drawn >= exact_share), X
    )


def _on_sphere(n: int, width: int, n_shrunk: int = 0, factor: float = 0) -> np.ndarray:
    X = data.isotropic(n, width)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[n // 2 : n // 2 + n_shrunk] *= factor
    return X


def _compared(
    name: str, work: Callable[[np.ndarray], object], X: np.ndarray, plain: np.ndarray
) -> Result:
    with on_one_thread():
        work(plain[:4000])
        seconds, plain_seconds = side_by_side(
            partial(work, X), partial(work, plain), repeats=3, budget=8
        )
    return Result(f"{name}, {len(X):,} x {X.shape[1]}", seconds, _PLAIN, plain_seconds, 1 / 3)


def fits(config: Config) -> Iterator[Result]:
    rng, n, fit = (
        np.random.default_rng(0),
        config.size(200_000, 10_000),
        partial(gs.cluster, device=config.device),
    )
    plain = rng.normal(size=(n, 8)) @ rng.normal(size=(8, 32)) + rng.normal(0, 0.1, (n, 32))
    is_missing = (rng.random((n, 1)) < 0.1) & (np.arange(32) == 3)
    yield _compared("-999999 in 10% of a column", fit, np.where(is_missing, -999_999, plain), plain)
    yield _compared("20% near-copies of a row", fit, _near_copies(plain, 0.2), plain)
    for sigma in (1, 2):
        X = np.exp(sigma * plain / plain.std(axis=0))
        yield _compared(f"lognormal columns, sigma {sigma}", fit, X, plain)
    noise = data.isotropic(n // 5, 384)
    centers = rng.normal(size=(10, 384))[rng.integers(10, size=len(noise))]
    yield _compared(
        "ten clusters 100 widths apart, not 10", fit, noise + 100 * centers, noise + 10 * centers
    )
    n = config.size(12_000, 4000)
    pruned = partial(fit, prune_links=True)
    yield _compared("prune_links, one zero row", pruned, _on_sphere(n, 384, 1), _on_sphere(n, 384))
    yield _compared(
        "geodesic cut at half the rows, 0.3% near zero",
        lambda X: gs.geodesic.cluster(X, device=config.device).cut(len(X) // 2),
        _on_sphere(n // 2, 256, n // 666, 1e-3),
        _on_sphere(n // 2, 256),
    )


def updates(config: Config) -> Iterator[Result]:
    n, count, rng = config.size(10_000, 1000), config.size(1000, 100), np.random.default_rng(0)

    def insert(X: np.ndarray) -> float:
        return runs.inserts(config, X, count, window=len(X) - count).mean()

    def removal(X: np.ndarray) -> float:
        stream = runs.primed(config, X)
        seconds = latencies(stream.remove, range(count)).mean()
        check_stream(stream, X)
        return seconds

    plain = data.clustered(3 * n, 64, 50).astype(float)
    window, on_sphere = plain[: 2 * n + count], partial(_on_sphere, 6 * n // 5 + count, 384)
    one_hot = np.hstack([np.eye(k)[rng.integers(k, size=3 * n)] for k in (20, 21, 23)])
    for name, work, X, without in (
        (
            "a windowed insert, 6% copies of a row and 14% near-copies",
            insert,
            _near_copies(window, 0.2, 0.06),
            window,
        ),
        ("a windowed insert, one zero row", insert, on_sphere(1), on_sphere()),
        (
            "a removal, copies with Zipf counts",
            removal,
            plain[rng.zipf(1.2, 3 * n) % len(plain)],
            plain,
        ),
        ("a removal, three one-hot fields", removal, one_hot, plain),
    ):
        with on_one_thread():
            yield Result(
                f"{name}, {len(X):,} x {X.shape[1]}", work(X), _PLAIN, work(without), 1 / 5
            )


MEASUREMENTS = [fits, updates]
