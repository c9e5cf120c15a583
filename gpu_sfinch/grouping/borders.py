"""Settle the borders: average each vertex's memberships over its edges, again and again."""

from functools import partial

import numpy as np

from gpu_sfinch.grouping.neighborhoods import RankGraph
from gpu_sfinch.runtime.intrinsics import stack_array
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import NONE, Float32Table, Int32Table

_PASSES = 6
_KEPT, _MET = 4, 32  # groups that a vertex keeps a share in, and that it weighs against each other
_NEGLIGIBLE = 0.005


def settled(graph: RankGraph, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's group afterwards, and its share in it. A group may lose all its vertices."""
    groups, spare_groups = np.full((2, len(labels), _KEPT), NONE, np.int32)
    shares, spare_shares = np.zeros((2, len(labels), _KEPT), np.float32)
    groups[:, 0], shares[:, 0] = labels, 1
    for _ in range(_PASSES):
        average = partial(_average, graph, groups, shares, spare_groups, spare_shares)
        run_chunks(average, len(labels), 4096)
        groups, spare_groups, shares, spare_shares = spare_groups, groups, spare_shares, shares
    return groups[:, 0].copy(), shares[:, 0].clip(max=1).astype(float)


@entry
def _average(
    graph: RankGraph,
    groups: Int32Table,
    shares: Float32Table,
    new_groups: Int32Table,
    new_shares: Float32Table,
    start: int,
    stop: int,
) -> None:
    """A vertex gives itself the least weight, which counts only if it has no edge."""
    met, sums = stack_array(_MET, np.int32), stack_array(_MET, np.float64)
    for vertex in range(start, stop):
        first, last = graph.offsets[vertex], graph.offsets[vertex + 1]
        n_met, total = 0, 0.0
        for arc in range(first - 1, last):
            other, weight = (
                (np.int32(vertex), 1.0) if arc < first else (graph.targets[arc], graph.weights[arc])
            )
            total += weight
            for place in range(_KEPT):
                group, at = groups[other, place], 0
                if group == NONE:
                    break
                while at < n_met and met[at] != group:
                    at += 1
                if at == n_met < _MET:
                    met[at], sums[at], n_met = group, 0.0, n_met + 1
                if at < n_met:
                    sums[at] += weight * shares[other, place]
        for place in range(_KEPT):
            top = 0
            for at in range(1, n_met):
                top = at if (sums[at], -met[at]) > (sums[top], -met[top]) else top
            is_kept = place == 0 or sums[top] > _NEGLIGIBLE * total
            new_groups[vertex, place] = met[top] if is_kept else NONE
            new_shares[vertex, place], sums[top] = sums[top] / total, 0.0
