"""Many shapes of data, none tuned on: does ``"auto"`` keep up with the best fixed search?"""

from collections.abc import Iterator

from bench import data, runs
from bench.harness import Config, Result, side_by_side


def shapes(config: Config) -> Iterator[Result]:
    for width in (2, 16) if config.quick else (2, 5, 8, 16, 128, 2048):
        for n in (2000,) if config.quick else (500, 5000, 50_000 if width < 2048 else 15_000):
            for kind, make in data.KINDS.items():
                X, count = make(n, width), min(n // 4, 1000 if width < 100 else 200)
                searches = ("auto", "projected", "exhaustive", *("spheres",) * (width <= 128))
                times = {
                    search: min(
                        runs.inserts(config, X, count, search=search).mean()
                        for _ in range(1 + 2 * (n * width < 10**6))
                    )
                    for search in searches
                }
                auto, best = times.pop("auto"), min(times, key=times.__getitem__)
                figures = {
                    "batch ms": side_by_side(runs.batch(config, X), repeats=3, budget=1)[0] * 1e3
                }
                yield Result(
                    f"one insert, {kind}, {n:,} x {width}", auto, best, times[best], 0.8, figures
                )


MEASUREMENTS = [shapes]
