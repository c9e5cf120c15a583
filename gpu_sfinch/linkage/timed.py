"""Time-weighted FINCH (Sarfraz and others, CVPR 2021): a link costs distance times time apart.

A node first measures those beside it in time. One that is further off can then win only if it is
very near in space, which the ordinary search rules out or finds. Its distance bounds the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.core.exact_sum import sum_groups
from gpu_sfinch.core.metric import WEIGHT, Points, centroid_points, distance, merge_points
from gpu_sfinch.hierarchy import ROWS, Partition
from gpu_sfinch.linkage.centroid import CentroidLinkage
from gpu_sfinch.linkage.levels import linked_levels
from gpu_sfinch.linkage.merging import closest_pairs
from gpu_sfinch.runtime.jit import entry, inlined
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import NONE, Bytes, Floats, Int64s
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.knn import Exact, Source, nearest_neighbors

_BESIDE = 8  # nodes on each side that are measured first
_MARGIN = 1 + 1e-9  # more than the rounding of a distance and of a product


def timed_levels(rows: Points, times: np.ndarray, source: Source) -> list[Partition]:
    """A cluster's time is the mean of its rows'."""
    sums = times

    def search(level: Partition) -> np.ndarray:
        nonlocal sums
        sums = _summed(sums, level.members)
        centroids = centroid_points(level.sums, level.counts, bool(rows.cosine))
        return _Timeline(centroids, sums / level.counts).link(source)[1]

    return linked_levels(rows, _Timeline(rows, times).link(source)[1], search)


def _summed(times: np.ndarray, members: np.ndarray) -> np.ndarray:
    return sum_groups(Points(times[:, np.newaxis], cosine=False), members)[:, 0]


@dataclass(eq=False)
class TimedLinkage(CentroidLinkage):
    """Merges the pair with the least product of distance and time apart."""

    default_rule: str | None = None
    times: np.ndarray = field(kw_only=True)

    def state(self) -> dict[str, Any]:
        return super().state() | {"kind": "timed", "times": self.times}

    def merges(
        self, levels: Sequence[Partition], level: int, count: int, rule: str | None
    ) -> np.ndarray:
        times = self.times.copy()
        for partition in levels[: level + 1]:
            times = _summed(times, partition.members)
        if level == ROWS:
            sums, counts = self.rows(levels[0]).values, np.ones(len(times))
        else:
            sums, counts = levels[level].sums, levels[level].counts
        timeline = _Timeline(
            centroid_points(sums.astype(float), counts, self.cosine), times / counts
        )
        costs, links = timeline.link(Exact(Device("cpu")))
        timeline.start_merging(times)
        first = zip(costs.tolist(), links.tolist(), strict=True)
        return closest_pairs(timeline, len(times), count, first)


class _Timeline(Struct):
    points: Points
    times: Floats
    order: Int64s  # by time, and then by slot
    costs: Floats  # of each node's best link so far
    links: Int64s
    floors: Floats  # under the squared distance from each node to any other
    time_sums: Floats
    landmark: Points  # while merging: one point, and each node's Euclidean distance from it
    radii: Floats
    is_gone: Bytes

    def __init__(self, points: Points, times: np.ndarray) -> None:
        super().__init__()
        self.points, self.times, self.order = points, times, np.argsort(times, kind="stable")
        self.costs, self.links = np.full(len(times), np.inf), np.arange(len(times))
        self.floors = np.zeros(len(times))

    def link(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """The cost of each node's cheapest link, and where it leads."""
        n, ordered = len(self.times), self.times[self.order]
        is_tied = ordered[1:] == ordered[:-1]  # those cost nothing, and the lowest wins
        firsts = self.order[np.searchsorted(ordered, ordered[1:][is_tied])]
        tied = self.order[1:][is_tied]
        self.costs[tied], self.links[tied] = 0, firsts
        self.costs[firsts], self.links[firsts] = 0, n
        np.minimum.at(self.links, firsts, tied)
        self._look(1, _BESIDE)

        padding, gaps = np.full(_BESIDE + 1, np.inf), np.empty(n)
        before, after = np.r_[-padding, ordered][:n], np.r_[ordered, padding][-n:]
        gaps[self.order] = np.minimum(ordered - before, after - ordered)  # to the next unmeasured
        is_free = self.costs == 0
        lengths = np.divide(self.costs, gaps, out=np.zeros(n), where=~is_free & (gaps < np.inf))
        within = (2 * lengths if self.points.cosine else lengths**2) * _MARGIN
        found, squared = (one[:, 0] for one in nearest_neighbors(self.points, 1, source, within))
        copies = np.flatnonzero(squared == 0)
        self.links[copies] = np.minimum(found[copies], np.where(is_free, self.links, n)[copies])
        self.costs[copies], self.floors = 0, np.where(found == NONE, np.inf, squared)
        self._look(_BESIDE + 1, n)
        return self.costs, self.links

    def _look(self, nearest: int, furthest: int) -> None:
        chunk = 1 + (1 << 16) // (self.points.width + 32)
        look = partial(_look_around, self, nearest, furthest)
        run_chunks(look, len(self.times), chunk, "neighbours")

    def start_merging(self, time_sums: np.ndarray) -> None:
        self.time_sums, self.is_gone = time_sums, np.zeros(len(time_sums), np.uint8)
        self.landmark = Points(self.points.coordinates(np.zeros(1)), cosine=False)
        self.radii = np.empty(len(time_sums))
        _measure_radii(self, 0, len(time_sums))

    def nearest(self, one: int) -> tuple[float, int]:
        return _nearest(self, one)

    def unite(self, low: int, high: int) -> None:
        merge_points(self.points, low, high)
        self.time_sums[low] += self.time_sums[high]
        self.times[low] = self.time_sums[low] / self.points.divisors[low, WEIGHT]
        self.is_gone[high] = True
        _measure_radii(self, low, low + 1)


@inlined
def _cost(line: _Timeline, squared: float, gap: float) -> float:
    return (squared / 2 if line.points.cosine else np.sqrt(squared)) * gap


@entry
def _look_around(line: _Timeline, nearest: int, furthest: int, start: int, stop: int) -> None:
    """Measure outwards in time, for as long as a node's floor leaves a chance."""
    points, order, times = line.points, line.order, line.times
    for place in range(start, stop):
        node = order[place]
        if line.floors[node] == np.inf:
            continue
        floor, time = _cost(line, line.floors[node], 1.0), times[node]
        least, link = line.costs[node], line.links[node]
        is_open, step = 3, nearest  # a bit for each direction
        while is_open and step <= furthest and least > 0:
            for side in range(2):
                at = place + (step if side else -step)
                if not is_open >> side & 1 or not 0 <= at < len(order):
                    is_open &= ~(1 << side)
                    continue
                other = order[at]
                gap = abs(times[other] - time)
                if floor * gap > least:
                    is_open &= ~(1 << side)
                    continue
                cost = _cost(line, distance(points, node, points, other), gap)
                if cost < least or (cost == least and other < link):
                    least, link = cost, other
            step += 1
        line.costs[node], line.links[node] = least, link


@entry
def _measure_radii(line: _Timeline, start: int, stop: int) -> None:
    for node in range(start, stop):
        line.radii[node] = np.sqrt(distance(line.points, node, line.landmark, 0))


@entry
def _nearest(line: _Timeline, node: int) -> tuple[float, int]:
    """Nodes are tried outwards by number, as rows usually come in order of time."""
    least, found, n = np.inf, node, len(line.times)
    for step in range(1, max(node + 1, n - node)):
        for other in (node - step, node + step):
            if 0 <= other < n and not line.is_gone[other]:
                gap, radii = abs(line.times[other] - line.times[node]), line.radii
                low, high = min(radii[node], radii[other]), max(radii[node], radii[other])
                floor = max(high / _MARGIN - low * _MARGIN - 1e-150, 0.0)
                if _cost(line, floor * floor, gap) <= least:
                    cost = _cost(line, distance(line.points, node, line.points, other), gap)
                    if (cost, other) < (least, found):
                        least, found = cost, other
    return least, found
