"""Many shapes of data, none tuned on: does ``"auto"`` keep up with the best fixed search?"""

from collections.abc import Iterator

import numpy as np

from bench import data, runs
from bench.harness import Config, Result, side_by_side


def _compare(config: Config, name: str, X: np.ndarray) -> Result:
    fixed = ["projected", "exhaustive", *["spheres"] * (X.shape[1] <= 128)]
    n, n_rounds = len(X) - min(len(X) // 4, 1000), 5 if X.size < 10**6 else 1
    rounds = [runs.inserts_in_turns(config, X, n, ["auto", *fixed]) for _ in range(n_rounds)]
    auto, *others = np.median(rounds, axis=0).tolist()
    figures = {"batch ms": side_by_side(runs.batch(config, X), repeats=3, budget=1)[0] * 1e3}
    return Result(f"one insert, {name}", auto, fixed[np.argmin(others)], min(others), 0.8, figures)


def shapes(config: Config) -> Iterator[Result]:
    for width in (2, 16) if config.quick else (2, 5, 8, 16, 128, 2048):
        for n in (2000,) if config.quick else (500, 5000, 50_000 if width < 2048 else 15_000):
            for kind, make in data.KINDS.items():
                yield _compare(config, f"{kind}, {n:,} x {width}", make(n, width))


MEASUREMENTS = [shapes]
