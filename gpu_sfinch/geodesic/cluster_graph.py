"""Clusters, and the summed strength of the edges between each two.

The *conductance* of a link is its strength over the product of its clusters' sizes.
"""

import numpy as np

from gpu_sfinch.core.components import root_of
from gpu_sfinch.geodesic.strengths import (
    STRENGTH,
    Strengths,
    add_strength,
    as_float,
    ratio,
    set_strength,
)
from gpu_sfinch.linkage.merging import closest_pairs
from gpu_sfinch.runtime.jit import entry, inlined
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

    def merges(self, count: int) -> np.ndarray:
        """The first merges of the pairs that conduct best, while any are linked."""
        return closest_pairs(Agglomeration(self), len(self.sizes), count)


class Agglomeration(Struct):
    """Each cluster chains the ends of its links. Parallel links are added up when they are met."""

    graph: ClusterGraph
    owners: Slots  # point, in a chain, to the cluster that each is now part of
    ages: Int64s  # the order in which the clusters last changed
    firsts: Int64s  # an end is twice its link's number, plus 0 or 1
    lasts: Int64s
    nexts: Int64s
    met: Int64s  # the link to each cluster, during one look
    clock: int
    leaving: float  # as `ClusterGraph.leaving`, of the cluster that looked last

    def __init__(self, graph: ClusterGraph) -> None:
        super().__init__()
        n = self.clock = len(graph.sizes)
        self.graph = graph.contracted(np.arange(n))  # a copy
        self.owners, self.ages = np.arange(n, dtype=np.int32), np.arange(n)
        self.firsts, self.lasts, self.met = np.full((3, n), NONE)
        self.nexts = np.full(self.graph.ends.size, NONE)
        _chain_ends(self)

    def nearest(self, one: int) -> tuple[tuple[float, float], int]:
        exponent, fraction, other = _nearest(self, one)
        return (-exponent, -fraction), other

    def unite(self, low: int, high: int) -> None:
        _unite(self, low, high)


@entry
def _set_strengths(graph: ClusterGraph, fractions: Floats, exponents: Floats) -> None:
    for link in range(len(fractions)):
        if graph.is_single:
            graph.strengths[link].place = exponents[link]
        else:
            set_strength(graph.strengths, link, fractions[link], exponents[link])


@inlined
def _add(graph: ClusterGraph, link: int, source: ClusterGraph, other: int) -> None:
    if graph.is_single:
        graph.strengths[link].place = max(
            graph.strengths[link].place, source.strengths[other].place
        )
    else:
        add_strength(graph.strengths, link, source.strengths, other)


@inlined
def _conductance(graph: ClusterGraph, link: int, one: int, other: int) -> tuple[float, float]:
    if graph.is_single:
        return graph.strengths[link].place, 0.0
    return ratio(graph.strengths, link, graph.sizes[one] * graph.sizes[other])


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
                _add(out, met[high], graph, link)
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
        exponent, fraction = _conductance(graph, link, graph.ends[link, 0], graph.ends[link, 1])
        for side in range(2):
            one, other = graph.ends[link, side], graph.ends[link, 1 - side]
            if (exponent, fraction, -other) > (best[one, 0], best[one, 1], -links[one]):
                best[one, 0], best[one, 1], links[one] = exponent, fraction, other


@inlined
def _append(state: Agglomeration, cluster: int, first: int, last: int) -> None:
    if state.firsts[cluster] == NONE:
        state.firsts[cluster] = first
    else:
        state.nexts[state.lasts[cluster]] = first
    state.lasts[cluster] = last


@entry
def _chain_ends(state: Agglomeration) -> None:
    for end in range(len(state.nexts)):
        _append(state, state.graph.ends[end >> 1, end & 1], end, end)


@entry
def _unite(state: Agglomeration, low: int, high: int) -> None:
    if state.firsts[high] != NONE:
        _append(state, low, state.firsts[high], state.lasts[high])
    state.graph.sizes[low] += state.graph.sizes[high]
    state.owners[high], state.ages[low] = low, state.clock
    state.clock += 1


@inlined
def _far_cluster(state: Agglomeration, end: int) -> int:
    return root_of(state.owners, state.graph.ends[end >> 1, ~end & 1])


@entry
def _nearest(state: Agglomeration, one: int) -> tuple[float, float, int]:
    """Newer clusters are passed over, or all round a growing hub would look after each merge."""
    graph, end = state.graph, state.firsts[one]
    state.firsts[one] = NONE
    while end != NONE:  # chain the ends again, less those of inner and parallel links
        link, following = end >> 1, state.nexts[end]
        other = one if graph.ends[link, 0] == NONE else _far_cluster(state, end)
        if other != one and state.met[other] == NONE:
            state.met[other], state.nexts[end] = link, NONE
            _append(state, one, end, end)
        elif other != one:
            _add(graph, state.met[other], graph, link)
            graph.ends[link, 0] = NONE
        end = following
    best, end = (-np.inf, 0.0, -one), state.firsts[one]
    state.leaving = 0.0
    while end != NONE:
        other = _far_cluster(state, end)
        state.met[other] = NONE
        state.leaving += as_float(graph.strengths, end >> 1)
        if state.ages[other] < state.ages[one]:
            exponent, fraction = _conductance(graph, end >> 1, one, other)
            if (exponent, fraction, -other) > best:
                best = exponent, fraction, -other
        end = state.nexts[end]
    return best[0], best[1], -best[2]
