"""Clusters, and the summed strength of the edges between each two.

The *conductance* of a link is its strength over the product of its clusters' sizes.
"""

import numpy as np

from gpu_sfinch.geodesic.agglomeration import Agglomeration
from gpu_sfinch.geodesic.strengths import (
    STRENGTH,
    Strengths,
    add_link,
    as_float,
    conductance,
    set_strength,
)
from gpu_sfinch.linkage.merging import closest_pairs
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.types import NONE, Floats, FloatTable, Int32Table, Int64s, Slots


class ClusterGraph(Struct):
    """With ``is_single``, a link's strength is its strongest edge's, and sizes play no part."""

    ends: Int32Table  # (links, 2)
    strengths: Strengths
    sizes: Floats
    is_single: bool

    def __init__(self, n_links: int, sizes: np.ndarray, is_single: bool) -> None:
        super().__init__()
        self.ends, self.strengths = zeros((n_links, 2), np.int32), zeros(n_links, STRENGTH)
        self.sizes, self.is_single = sizes.astype(float), is_single

    @classmethod
    def of_links(
        cls,
        sizes: np.ndarray,
        ends: np.ndarray,
        fractions: np.ndarray,
        exponents: np.ndarray,
        is_single: bool = False,
    ) -> ClusterGraph:
        """Each has the strength fraction * 2 ** exponent. `contracted` adds up parallel ones."""
        graph = cls(len(ends), sizes, is_single)
        graph.ends = np.ascontiguousarray(ends, np.int32)
        _set_strengths(graph, fractions, exponents.astype(float))
        return graph

    def contracted(self, members: np.ndarray) -> ClusterGraph:
        """The graph of the clusters that have these members."""
        sizes, members = np.bincount(members, self.sizes), members.astype(np.int32)
        starts, order = np.zeros(len(sizes) + 1, np.int64), zeros(len(self.ends), np.int64)
        _sort_by_lower_end(self, members, starts, order)
        graph = ClusterGraph(int(starts[-1]), sizes, bool(self.is_single))
        n_links = _contract(self, members, starts, order, np.full(len(sizes), NONE), graph)
        graph.ends, graph.strengths = graph.ends[:n_links], graph.strengths[:n_links]
        return graph

    def best_links(self) -> np.ndarray:
        """The cluster that each conducts to best, the lowest among equals; itself if none."""
        links = np.arange(len(self.sizes))
        _link(self, np.full((len(links), 2), -np.inf), links)
        return links

    def leaving(self) -> np.ndarray:
        """The total strength of each cluster's links, which floats must be able to hold."""
        totals = np.zeros(len(self.sizes))
        _total(self, totals)
        return totals

    def agglomeration(self) -> Agglomeration:
        return Agglomeration(self.ends, self.strengths, self.sizes, bool(self.is_single))

    def merges(self, count: int) -> np.ndarray:
        """The first merges of the pairs that conduct best, while any are linked."""
        return closest_pairs(self.agglomeration(), len(self.sizes), count)


@entry
def _set_strengths(graph: ClusterGraph, fractions: Floats, exponents: Floats) -> None:
    for link in range(len(fractions)):
        if graph.is_single:
            graph.strengths[link].place = exponents[link]
        else:
            set_strength(graph.strengths, link, fractions[link], exponents[link])


@entry
def _sort_by_lower_end(graph: ClusterGraph, members: Slots, starts: Int64s, order: Int64s) -> None:
    """List the links that are not inside a cluster, and where each cluster's begin."""
    ends = graph.ends
    for link in range(len(ends)):
        one, other = members[ends[link, 0]], members[ends[link, 1]]
        starts[min(one, other)] += one != other
    for cluster in range(1, len(starts)):
        starts[cluster] += starts[cluster - 1]
    for link in range(len(ends) - 1, -1, -1):
        one, other = members[ends[link, 0]], members[ends[link, 1]]
        if one != other:
            starts[min(one, other)] -= 1
            order[starts[min(one, other)]] = link


@entry
def _contract(
    graph: ClusterGraph,
    members: Slots,
    starts: Int64s,
    order: Int64s,
    met: Int64s,
    out: ClusterGraph,
) -> int:
    n_links = 0
    for low in range(len(met)):
        first = n_links
        for link in order[starts[low] : starts[low + 1]]:
            high = max(members[graph.ends[link, 0]], members[graph.ends[link, 1]])
            if met[high] >= first:
                add_link(graph.is_single, out.strengths, met[high], graph.strengths, link)
            else:
                out.ends[n_links, 0], out.ends[n_links, 1], met[high] = low, high, n_links
                out.strengths[n_links] = graph.strengths[link]
                n_links += 1
    return n_links


@entry
def _total(graph: ClusterGraph, totals: Floats) -> None:
    for link in range(len(graph.ends)):
        for side in range(2):
            totals[graph.ends[link, side]] += as_float(graph.strengths, link)


@entry
def _link(graph: ClusterGraph, best: FloatTable, links: Int64s) -> None:
    for link in range(len(graph.ends)):
        n_pairs = graph.sizes[graph.ends[link, 0]] * graph.sizes[graph.ends[link, 1]]
        exponent, fraction = conductance(graph.is_single, graph.strengths, link, n_pairs)
        for side in range(2):
            one, other = graph.ends[link, side], graph.ends[link, 1 - side]
            if (exponent, fraction, -other) > (best[one, 0], best[one, 1], -links[one]):
                best[one, 0], best[one, 1], links[one] = exponent, fraction, other
