"""The conductance linkage: the sum of 1 / weight between two clusters, over their sizes."""

import heapq
import math

import numpy as np

from gpu_sfinch.geodesic.skeleton import Edges, Skeleton
from gpu_sfinch.geodesic.weights import MAX, Weighting


class Conductance:
    """Works on logarithms, so any alpha will do. At -inf it is single linkage."""

    def __init__(self, skeleton: Skeleton, edges: Edges, weighting: Weighting) -> None:
        self._counts, self._edges, self._weighting = skeleton.counts, edges, weighting
        self._add = np.maximum if weighting.mode == MAX else np.logaddexp
        self._size_power = float(weighting.mode != MAX)

    def links(self, labels: np.ndarray) -> np.ndarray:
        """The cluster that each is best connected to."""
        edges, sizes = self._between(labels)
        log_sizes = self._size_power * np.log(sizes)
        resistances = log_sizes[edges.low] + log_sizes[edges.high] - edges.values
        return edges.least(len(sizes), resistances, resistances)

    def merges(self, labels: np.ndarray, count: int) -> np.ndarray:
        """The first merges, as pairs of clusters."""
        edges, sizes = self._between(labels)
        return _Agglomeration(edges, sizes, self._add, self._size_power).merges(count)

    def _between(self, labels: np.ndarray) -> tuple[Edges, np.ndarray]:
        """The logarithms of the clusters' summed conductances, and their sizes."""
        edges = self._edges.select(labels[self._edges.low] != labels[self._edges.high])
        row_pairs = self._counts[edges.low] * self._counts[edges.high]
        logs = self._size_power * np.log(row_pairs)
        logs -= self._weighting.logs(self._weighting.weights(edges.values))
        summed = Edges.collect(labels[edges.low], labels[edges.high], logs, self._add)
        return summed, np.bincount(labels, self._counts)


class _Agglomeration:
    """A cluster keeps the slot of its better linked part, so few links ever move.

    Growth only raises a link's resistance, so a queued one is a floor, checked when it comes up.
    """

    def __init__(self, edges: Edges, sizes: np.ndarray, add: np.ufunc, size_power: float) -> None:
        self._add, self._size_power = add, size_power
        self._sizes, self._numbers = sizes.tolist(), list(range(len(sizes)))
        self._links: list[dict[int, float]] = [{} for _ in sizes]
        pairs = list(zip(edges.low.tolist(), edges.high.tolist(), strict=True))
        for (one, other), log in zip(pairs, edges.values.tolist(), strict=True):
            self._links[one][other] = self._links[other][one] = log
        self._queue = [self._entry(*pair) for pair in pairs]
        heapq.heapify(self._queue)

    def merges(self, count: int) -> np.ndarray:
        made: list[tuple[int, int]] = []
        while len(made) < count:
            queued, low, high, one, other = heapq.heappop(self._queue)
            if other not in self._links[one]:
                continue
            present = self._entry(one, other)
            if present[:3] > (queued, low, high):
                heapq.heappush(self._queue, present)
            else:
                made.append(present[1:3])
                self._unite(one, other)
        return np.array(made)

    def _entry(self, one: int, other: int) -> tuple[float, int, int, int, int]:
        log_sizes = self._size_power * math.log(self._sizes[one] * self._sizes[other])
        low, high = self._numbers[one], self._numbers[other]
        return log_sizes - self._links[one][other], min(low, high), max(low, high), one, other

    def _unite(self, kept: int, gone: int) -> None:
        links = self._links
        if len(links[kept]) < len(links[gone]):
            kept, gone = gone, kept
        self._sizes[kept] += self._sizes[gone]
        self._numbers[kept] = min(self._numbers[kept], self._numbers[gone])
        del links[kept][gone], links[gone][kept]
        for other, log in links[gone].items():
            del links[other][gone]
            total = float(self._add(log, links[kept][other])) if other in links[kept] else log
            links[kept][other] = links[other][kept] = total
            heapq.heappush(self._queue, self._entry(kept, other))
        links[gone] = {}
