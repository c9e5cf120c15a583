"""The Fréchet linkage: the alpha distance between clusters' Fréchet means."""

import numpy as np

from gpu_sfinch.core.components import members_of
from gpu_sfinch.geodesic.dijkstra import Arcs, Walk, horizon, restart, run_walks, settle
from gpu_sfinch.geodesic.skeleton import Edges
from gpu_sfinch.geodesic.weights import LOG_SUM, Weighting
from gpu_sfinch.linkage.merging import closest_pairs
from gpu_sfinch.runtime.jit import compiled, entry
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.types import Bytes, Floats, Int64s, Slots
from gpu_sfinch.search.space import NONE

_TIE = 1e-10  # between the logarithms of two Fréchet values
_MARGIN = 1e-6  # covers the cancellation in a floor


class Clusters(Struct):
    """Clusters of vertices, and their means: the members with the least sum of squares."""

    labels: Slots
    counts: Int64s
    means: Slots
    floors: Floats  # under the logarithm of each vertex's sum; still so when its cluster grows
    is_exact: Bytes
    ratios: Floats  # scratch: distance from the latest candidate, over the largest such

    def __init__(self, arcs: Arcs, labels: np.ndarray, counts: np.ndarray) -> None:
        super().__init__()
        self.labels, self.counts = labels.astype(np.int32), counts
        self._walk = Walk(arcs)
        self.floors, self.ratios = np.full((2, len(labels)), -np.inf)
        self.is_exact = np.zeros(len(labels), np.uint8)
        self.members = [own.astype(np.int32) for own in members_of(labels)]
        self.means = np.empty(len(self.members), np.int32)
        run_walks(arcs, self.find_means, len(self.members), "means")

    def find_means(self, walk: Walk, start: int, stop: int) -> None:
        for members in self.members[start:stop]:
            self.is_exact[members] = False
            while not _refine_mean(walk, self, members):
                pass

    def best_links(self) -> np.ndarray:
        """The cluster whose mean is nearest to each one's."""
        links = np.empty(len(self.means), np.int32)

        def link(walk: Walk, start: int, stop: int) -> None:
            links[start:stop] = [_nearest(walk, self, one)[1] for one in range(start, stop)]

        run_walks(self._walk.arcs, link, len(links), "links")
        return links

    def contracted(self, members: np.ndarray) -> Clusters:
        return Clusters(self._walk.arcs, members[self.labels], self.counts)

    def merges(self, count: int) -> np.ndarray:
        return closest_pairs(self, len(self.means), count)

    def nearest(self, one: int) -> tuple[float, int]:
        return _nearest(self._walk, self, one)

    def unite(self, low: int, high: int) -> None:
        self.labels[self.members[high]] = low
        self.members[low] = np.r_[self.members[low], self.members[high]]
        self.members[high] = np.empty(0, np.int32)
        self.find_means(self._walk, low, low + 1)


class NearestMeans:
    """Distances are the whole graph's, so a path may leave the clusters that it links."""

    def __init__(self, arcs: Arcs, counts: np.ndarray) -> None:
        self._arcs, self._counts = arcs, counts

    def graph(self) -> tuple[Edges, Weighting]:
        return self._arcs.edges, self._arcs.weighting

    def clusters(self, labels: np.ndarray) -> Clusters:
        return Clusters(self._arcs, labels, self._counts)


@entry
def _nearest(walk: Walk, clusters: Clusters, cluster: int) -> tuple[float, int]:
    """The held distance to the nearest other mean, and the lowest cluster with a mean there."""
    restart(walk, clusters.means[cluster])
    apart, found = np.inf, cluster
    while walk.size and horizon(walk) <= apart:
        vertex = settle(walk)
        other = clusters.labels[vertex]
        is_rival = clusters.means[other] == vertex and other != cluster
        if is_rival and (found == cluster or other < found):
            apart, found = walk.best[vertex], other
    return apart, found


@entry
def _refine_mean(walk: Walk, clusters: Clusters, members: Slots) -> bool:
    """Measure the most promising member, or set the mean and return True if none can win."""
    floors, least, candidate = clusters.floors, np.inf, NONE
    for vertex in members:
        if clusters.is_exact[vertex]:
            least = min(least, floors[vertex])
        elif candidate == NONE or floors[vertex] < floors[candidate]:
            candidate = vertex
    if candidate != NONE and floors[candidate] <= least + _TIE:
        _measure(walk, clusters, members, candidate)
        return False
    mean = len(floors)
    for vertex in members:
        if floors[vertex] <= least + _TIE:
            mean = min(mean, vertex)
    clusters.means[clusters.labels[mean]] = mean
    return True


@compiled
def _measure(walk: Walk, clusters: Clusters, members: Slots, source: int) -> None:
    """Find one member's sum, and raise the others' floors by the triangle inequality."""
    clusters.is_exact[source] = True
    if len(members) == 1:
        return
    restart(walk, source)
    n_left, last = len(members), source
    while n_left:
        last = settle(walk)
        n_left -= clusters.labels[last] == clusters.labels[source]
    in_logs, furthest = walk.arcs.mode == LOG_SUM, walk.best[last]
    log_unit = 2 * (furthest if in_logs else np.log(furthest))
    size = total = squares = 0.0
    for vertex in members:
        ratio = np.exp(walk.best[vertex] - furthest) if in_logs else walk.best[vertex] / furthest
        clusters.ratios[vertex], count = ratio, clusters.counts[vertex]
        size, total, squares = size + count, total + count * ratio, squares + count * ratio**2
    for vertex in members:
        ratio = clusters.ratios[vertex]
        floor = (squares + size * ratio**2) * (1 - _MARGIN) - 2 * ratio * total
        if floor > 0 and not clusters.is_exact[vertex]:
            clusters.floors[vertex] = max(clusters.floors[vertex], log_unit + np.log(floor))
    clusters.floors[source] = log_unit + np.log(squares)
