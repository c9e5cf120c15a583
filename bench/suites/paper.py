"""The experiments of Ushiana, Fujiwara and Shiokawa: spheres against plain S-FINCH."""

from collections.abc import Iterator

import numpy as np

from bench import data, runs
from bench.checks import check_stream
from bench.harness import Config, Result, timed


def _compare(config: Config, name: str, X: np.ndarray, n_timed: int) -> Iterator[Result]:
    """Insert the last rows one at a time. Every search's labels are checked against a batch fit."""
    times, counts = {}, {}
    for search in ("exhaustive", "spheres", "auto"):
        runs.streamed(config, X[:1000], 1, search=search)  # loads the code of every stage
        stream = runs.primed(config, X[: max(2, len(X) - n_timed)], search=search)
        before, rows = stream.stats, X[len(stream) :]
        times[search] = timed(lambda: runs.feed(stream, rows, 1)) / len(rows)  # noqa: B023
        check_stream(stream, X)
        counts[search] = [
            {
                purpose: (total - before.get(level, {}).get(purpose, 0)) / len(rows)
                for purpose, total in now.items()
            }
            for level, now in stream.stats.items()
        ]
    for search, levels in counts.items():
        looked_at = [sum(level.values()) for level in levels]
        figures = {purpose: sum(level[purpose] for level in levels) for purpose in levels[0]}
        figures["all, by level"] = ", ".join(f"{count:,.0f}" for count in looked_at)
        figures["fewer in all"] = (
            f"{1 - sum(looked_at) / sum(sum(level.values()) for level in counts['exhaustive']):.1%}"
        )
        yield Result(
            f"{name}, {search}", times[search], "exhaustive", times["exhaustive"], figures=figures
        )


def mice(config: Config) -> Iterator[Result]:
    X = data.load(config, "Mice Protein")
    yield from _compare(config, "Mice Protein", X, len(X))


def mnist(config: Config) -> Iterator[Result]:
    X = data.load(config, "MNIST")[-config.size(10_000, 1500) :]
    yield from _compare(config, "MNIST test rows", X, len(X))


def geonames(config: Config) -> Iterator[Result]:
    X = data.shuffled(data.load(config, "GeoNames"))
    yield from _compare(config, "GeoNames, shuffled", X, config.size(10_000, 1000))


def roads(config: Config) -> Iterator[Result]:
    X = data.roads(config.size(434_874, 20_000))
    yield from _compare(config, "synthetic roads", X, config.size(10_000, 1000))


MEASUREMENTS = [mice, mnist, geonames, roads]
