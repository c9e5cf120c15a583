"""What every suite shares: its settings, its results, and fair timing."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Config:
    data: Path | None = None  # a folder of the public data sets
    file: Path | None = None  # the user's own rows
    metric: str = "euclidean"  # for those
    device: str = "cpu"
    quick: bool = False

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@dataclass
class Result:
    """One line of a table. ``figures`` are its other columns."""

    work: str
    seconds: float | None = None
    peer: str | None = None
    peer_seconds: float | None = None
    target: float | None = None  # the least `ratio` that is aimed for
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        return self.peer_seconds / self.seconds if self.peer_seconds and self.seconds else None


class Unavailable(Exception):
    """A data set or a peer is not on this machine, so one measurement is left out."""


Measurement = Callable[[Config], Iterable[Result]]
Side = tuple[Callable[[Any], Any], np.ndarray]  # work, and the items to call it with


def timed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(*works: Callable[[], Any], repeats: int = 5, budget: float = 20) -> list[float]:
    """Median seconds of each, taking turns. The caller has warmed them.

    Ours comes first. A pause after each round lets a peer's BLAS threads stop spinning, and what
    it costs in cold memory falls on our side. Rounds stop once ``budget`` seconds are spent.
    """
    rounds: list[list[float]] = []
    while len(rounds) < repeats and sum(map(sum, rounds)) < budget:
        rounds.append([timed(work) for work in works])
        if sum(rounds[-1]) > 0.05:
            time.sleep(0.15)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def in_turns(*sides: Side, turns: int = 10) -> list[float]:
    """For each side's ``work`` and items, the mean seconds an item. They take turns at a share.

    So a change in the machine's speed falls on all, and so does each other's use of the caches.
    """
    totals = np.zeros(len(sides))
    for turn in range(turns):
        for at, (work, items) in enumerate(sides):
            totals[at] += latencies(work, np.array_split(items, turns)[turn]).sum()
    return [total / len(items) for total, (_, items) in zip(totals.tolist(), sides, strict=True)]


def latencies(work: Callable[[Any], Any], items: Iterable[Any]) -> np.ndarray:
    """Seconds for each call of ``work(item)``."""
    clock, times = time.perf_counter, []
    for item in items:
        start = clock()
        work(item)
        times.append(clock() - start)
    return np.array(times)
