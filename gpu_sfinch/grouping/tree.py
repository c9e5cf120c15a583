"""A binary tree over small clusters, and the choice of groups among its nodes.

A node's *cohesion* is the share of its edge weight that stays inside it. With a share p of the
vertices, it is worth ``-p log p * cohesion ** strictness``: the information that it gives, as far
as that can be trusted.
"""

from dataclasses import dataclass

import numpy as np

from gpu_sfinch.core.components import linked_groups
from gpu_sfinch.geodesic.cluster_graph import ClusterGraph
from gpu_sfinch.grouping.neighborhoods import RankGraph
from gpu_sfinch.hierarchy import after_merges
from gpu_sfinch.linkage.merging import closest_pairs
from gpu_sfinch.runtime.intrinsics import prefetch
from gpu_sfinch.runtime.jit import allocating_entry
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import Floats, Int64s, Int64Table, Slots

_FEWEST_LEAVES, _LEAF_SIZE = 1500, 16  # rounds go on until there are so few leaves, or so large
_COHESIVE = 0.9  # a cluster with this cohesion may be a whole group, so no round makes it link
_AHEAD = 4  # vertices, whose arcs are fetched early
_CHUNK, _MOST_CHUNKS = 16_384, 64  # vertices; each chunk has a sum for every cluster


def cluster_graph(graph: RankGraph, labels: np.ndarray) -> ClusterGraph:
    """The graph of the clusters that have these vertices."""
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    edges, labels, parts = np.r_[0, sizes.cumsum()], labels.astype(np.int32), {}

    def link(start: int, stop: int) -> None:
        parts[start] = _links(graph, labels, order[edges[start] : edges[stop]], len(sizes))

    run_chunks(link, len(sizes), 1 + len(sizes) // min(1 + len(labels) // _CHUNK, _MOST_CHUNKS))
    ends, weights = map(np.concatenate, zip(*map(parts.pop, sorted(parts)), strict=True))
    return ClusterGraph.of_links(sizes, ends, *np.frexp(weights))


@allocating_entry
def _links(
    graph: RankGraph, labels: Slots, order: Int64s, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Their ends and weights, from the lower end. ``order`` lists some clusters' vertices."""
    sums, met = np.zeros(count, np.int64), np.empty(count + 1, np.int32)
    offsets, last, most, n_links, n_met = graph.offsets, len(order) - 1, 0, 0, 0
    for vertex in order:
        most += offsets[vertex + 1] - offsets[vertex]
    ends, weights = np.empty((most, 2), np.int32), np.empty(most)
    for at, vertex in enumerate(order):
        low, coming = labels[vertex], order[min(at + _AHEAD, last)]
        prefetch(offsets, order[min(at + 2 * _AHEAD, last)])
        for arc in range(offsets[coming], offsets[coming + 1], 16):
            prefetch(graph.targets, arc)
            prefetch(graph.weights, arc)
        for arc in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
            high = met[n_met] = labels[graph.targets[arc]]
            n_met += (high > low) & (sums[high] == 0)
            sums[high] += graph.weights[arc] * (high > low)
        if at + 1 == len(order) or labels[order[at + 1]] != low:
            for high in met[:n_met]:
                ends[n_links, 0], ends[n_links, 1], weights[n_links] = low, high, sums[high]
                n_links, sums[high] = n_links + 1, 0
            n_met = 0
    return ends[:n_links], weights[:n_links]


def finch_rounds(graph: RankGraph, fewest: int) -> tuple[np.ndarray, ClusterGraph]:
    """Each vertex's leaf, and the leaves' graph. There are at least ``fewest``."""
    n, degrees = len(graph.near), graph.degrees
    labels = linked_groups(_heaviest_links(graph))
    if labels.max() + 1 < fewest:
        labels = np.arange(n)
    clusters = cluster_graph(graph, labels)
    while (count := len(clusters.sizes)) > max(_FEWEST_LEAVES, n // _LEAF_SIZE):
        is_loose = clusters.leaving() > (1 - _COHESIVE) * np.bincount(labels, degrees)
        members = linked_groups(np.where(is_loose, clusters.best_links(), np.arange(count)))
        if not fewest <= members.max() + 1 <= 0.9 * count:
            break
        labels, clusters = members[labels], clusters.contracted(members)
    return labels, clusters


@allocating_entry
def _heaviest_links(graph: RankGraph) -> np.ndarray:
    links = np.arange(len(graph.near))
    for vertex in range(len(links)):
        best = 0  # the weight, and below it the target, inverted so that the lowest wins
        for arc in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
            best = max(best, np.int64(graph.weights[arc]) << 32 | ~graph.targets[arc] & 0xFFFFFFFF)
        links[vertex] = ~best & 0xFFFFFFFF if best else vertex
    return links


@dataclass(frozen=True)
class Tree:
    """Nodes are the leaves, and then one for each merge. Leaves with no link leave a forest."""

    pairs: np.ndarray
    shares: np.ndarray  # of the vertices
    cohesions: np.ndarray

    @classmethod
    def over(cls, leaves: ClusterGraph, volumes: np.ndarray) -> Tree:
        """Merge by conductance. A volume is the summed weight of a leaf's vertices' edges."""
        merging, n = _Recording(leaves, volumes), len(volumes)
        pairs = closest_pairs(merging, n, n - 1)
        sizes, volumes, leaving = np.array(merging.nodes).T
        return cls(pairs, sizes / leaves.sizes.sum(), 1 - leaving / np.maximum(volumes, 1))

    @property
    def n_leaves(self) -> int:
        return len(self.shares) - len(self.pairs)

    def worth(self, strictness: float | np.ndarray) -> np.ndarray:
        return -self.shares * np.log(self.shares) * self.cohesions**strictness

    def best_cover(self, worth: np.ndarray) -> np.ndarray:
        """Each leaf's group, among the nodes of the greatest total worth that cover all once."""
        return np.unique(_best_cover(self.pairs, worth), return_inverse=True)[1]

    def best_cover_of(self, k: int, worth: np.ndarray) -> np.ndarray:
        """As `best_cover`, with ``k`` nodes; or the roots, if there are more of those."""
        roots = np.delete(np.arange(self.n_leaves), self.pairs[:, 1])
        if len(roots) >= k:
            return after_merges(self.n_leaves, self.pairs)
        # The roots are joined, in any order, by nodes that cannot be chosen.
        pairs = np.r_[self.pairs, np.column_stack([0 * roots[1:], roots[1:]])]
        worth = np.r_[worth, np.full(len(roots) - 1, -np.inf)]
        return np.unique(_best_cover_of(k, pairs, worth), return_inverse=True)[1]


class _Recording:
    """An `Agglomeration` that notes each node's size, volume and the weight that leaves it."""

    def __init__(self, leaves: ClusterGraph, volumes: np.ndarray) -> None:
        self._merging, self._volumes = leaves.agglomeration(), volumes.tolist()
        self.nodes = list(
            zip(leaves.sizes.tolist(), self._volumes, leaves.leaving().tolist(), strict=True)
        )
        self._newest: tuple[int, tuple[tuple[float, float], int]] | None = None

    def nearest(self, one: int) -> tuple[tuple[float, float], int]:
        newest, self._newest = self._newest, None
        return newest[1] if newest and newest[0] == one else self._merging.nearest(one)

    def unite(self, low: int, high: int) -> None:
        merging = self._merging
        merging.unite(low, high)
        self._newest = low, merging.nearest(low)
        self._volumes[low] += self._volumes[high]
        self.nodes.append((merging.sizes[low], self._volumes[low], merging.leaving))


@allocating_entry
def _best_cover(pairs: Int64Table, worth: Floats) -> np.ndarray:
    n = len(worth) - len(pairs)
    best, is_taken = worth[:n].copy(), np.zeros(len(pairs), np.bool_)
    for merge in range(len(pairs)):
        apart = best[pairs[merge, 0]] + best[pairs[merge, 1]]
        is_taken[merge] = worth[n + merge] > apart
        best[pairs[merge, 0]] = max(worth[n + merge], apart)
    labels, is_inside = np.arange(n), np.zeros(n, np.bool_)
    for merge in range(len(pairs) - 1, -1, -1):
        low, high = pairs[merge, 0], pairs[merge, 1]
        if is_inside[low] or is_taken[merge]:
            is_inside[low], is_inside[high], labels[high] = True, True, labels[low]
    return labels


@allocating_entry
def _best_cover_of(k: int, pairs: Int64Table, worth: Floats) -> np.ndarray:
    """A node's ``best[i]`` is its worth as i + 1 groups, its high side having ``split[i]``."""
    n = len(worth) - len(pairs)
    best, splits = (
        [worth[leaf : leaf + 1] for leaf in range(n)],
        [np.zeros(0, np.int32)] * len(pairs),
    )
    for merge in range(len(pairs)):
        lows, highs = best[pairs[merge, 0]], best[pairs[merge, 1]]
        both = np.full(min(k, len(lows) + len(highs)), -np.inf)
        split = splits[merge] = np.zeros(len(both), np.int32)
        both[0] = worth[n + merge]
        for j in range(len(highs)):
            for i in range(min(len(lows), len(both) - j - 1)):
                if split[i + j + 1] == 0 or lows[i] + highs[j] > both[i + j + 1]:
                    both[i + j + 1], split[i + j + 1] = lows[i] + highs[j], j + 1
        best[pairs[merge, 0]], best[pairs[merge, 1]] = both, worth[:0]
    labels, wanted = np.arange(n), np.ones(n, np.int64)
    wanted[0] = k
    for merge in range(len(pairs) - 1, -1, -1):
        low, high = pairs[merge, 0], pairs[merge, 1]
        if wanted[low] == 1:
            labels[high] = labels[low]
        else:
            wanted[high] = splits[merge][wanted[low] - 1]
            wanted[low] -= wanted[high]
    return labels
