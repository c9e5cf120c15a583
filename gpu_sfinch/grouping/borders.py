"""Settle the borders: average each vertex's memberships over its edges, again and again."""

from functools import partial

import numpy as np

from gpu_sfinch.grouping.neighborhoods import RankGraph
from gpu_sfinch.runtime.intrinsics import prefetch
from gpu_sfinch.runtime.jit import allocating_entry
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import Float32Table, Int32Table

_PASSES = 6
_KEPT = 4  # groups that a vertex keeps a share in
_NEGLIGIBLE = 0.005
_AHEAD = 24  # arcs, whose far ends are fetched early


def settled(graph: RankGraph, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's group afterwards, and its share in it. A group may lose all its vertices."""
    groups, spare_groups = np.zeros((2, len(labels), _KEPT), np.int32)
    shares, spare_shares = np.zeros((2, len(labels), _KEPT), np.float32)
    groups[...], shares[:, 0], n_groups = labels[:, np.newaxis], 1, int(labels.max()) + 1
    for _ in range(_PASSES):
        average = partial(_average, graph, groups, shares, spare_groups, spare_shares, n_groups)
        run_chunks(average, len(labels), 4096)
        groups, spare_groups, shares, spare_shares = spare_groups, groups, spare_shares, shares
    return groups[:, 0].copy(), shares[:, 0].clip(max=1).astype(float)


@allocating_entry
def _average(
    graph: RankGraph,
    groups: Int32Table,
    shares: Float32Table,
    new_groups: Int32Table,
    new_shares: Float32Table,
    n_groups: int,
    start: int,
    stop: int,
) -> None:
    """A vertex with no edge keeps its group. An unused place has a share of 0 in some group."""
    met, sums = np.empty(n_groups + 1, np.int32), np.zeros(n_groups)
    targets, weights = graph.targets, graph.weights
    for vertex in range(start, stop):
        first, last = graph.offsets[vertex], graph.offsets[vertex + 1]
        met[0], n_met, total = groups[vertex, 0], 1, 1.0
        sums[met[0]] = 1.0  # far less than any edge's weight
        for arc in range(first, last):
            other, weight = np.uint32(targets[arc]), weights[arc]
            total += weight
            coming = np.uint32(targets[min(arc + _AHEAD, len(targets) - 1)])
            prefetch(groups[coming], 0)
            prefetch(shares[coming], 0)
            for place in range(_KEPT):
                group, gain = np.uint32(groups[other, place]), weight * shares[other, place]
                if gain == 0:  # and so are the rest
                    break
                met[np.uint32(n_met)] = group
                n_met += sums[group] == 0
                sums[group] += gain
        for place in range(_KEPT):
            top = met[0]
            for group in met[1:n_met]:
                top = group if (sums[group], -group) > (sums[top], -top) else top
            share, sums[top] = sums[top] / total, 0.0
            new_groups[vertex, place] = top
            new_shares[vertex, place] = share if place == 0 or share > _NEGLIGIBLE else 0.0
        for group in met[:n_met]:
            sums[group] = 0.0
