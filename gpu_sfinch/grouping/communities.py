"""Communities of high modularity, by Louvain's method, with all edges weighing the same.

Where many neighbours are noise, only a count over whole groups tells where a vertex belongs.
Weights are whole and the order is fixed, so the result is the same on every machine.
"""

import numpy as np
from scipy.sparse import csr_array

from gpu_sfinch.grouping.neighborhoods import RankGraph
from gpu_sfinch.runtime.intrinsics import prefetch
from gpu_sfinch.runtime.jit import allocating_entry
from gpu_sfinch.runtime.types import Int64s, Slots

_PASSES = 2  # each begins by moving single vertices
_SWEEPS = 5  # for longer, borders only creep through smooth bodies
_AHEAD = 24  # arcs, whose far ends are fetched early


def communities(graph: RankGraph, labels: np.ndarray) -> tuple[np.ndarray, csr_array]:
    """Each vertex's, starting from ``labels``; and how many arcs lie between each two."""
    n = len(labels)
    arcs = csr_array((np.ones(len(graph.targets), np.int64), graph.targets, graph.offsets), (n, n))
    for _ in range(_PASSES):
        labels, level = _moved(arcs, labels)
        while True:
            merged, above = _moved(level, np.arange(level.shape[0]))
            if above.shape == level.shape:
                break
            labels, level = merged[labels], above
    return labels, level


def _moved(arcs: csr_array, labels: np.ndarray) -> tuple[np.ndarray, csr_array]:
    labels, n = labels.astype(np.int32), len(labels)
    targets = arcs.indices.astype(np.int64, copy=False)
    _move(arcs.indptr.astype(np.int64), targets, arcs.data, labels)
    names, labels = np.unique(labels, return_inverse=True)
    members = csr_array((np.ones(n, np.int64), (labels, np.arange(n))))
    return labels, members @ csr_array((arcs.data, labels[targets], arcs.indptr), (n, len(names)))


@allocating_entry
def _move(offsets: Int64s, targets: Int64s, weights: Int64s, labels: Slots) -> None:
    """Move vertices while that gains. One is looked at again when a neighbour has moved."""
    n = len(labels)
    degrees, volumes, sums = np.zeros(n), np.zeros(n), np.zeros(n, np.int64)
    for at in range(n):
        degrees[at] = weights[offsets[at] : offsets[at + 1]].sum()
        volumes[labels[at]] += degrees[at]
    total, met, is_due = degrees.sum(), np.empty(n + 1, np.int32), np.ones(n, np.bool_)
    for _ in range(_SWEEPS):
        for vertex in np.flatnonzero(is_due):
            is_due[vertex], n_met = False, 0
            for arc in range(offsets[vertex], offsets[vertex + 1]):
                prefetch(labels, targets[min(arc + _AHEAD, len(targets) - 1)])
                if targets[arc] != vertex:
                    group = met[n_met] = labels[targets[arc]]
                    n_met += sums[group] == 0
                    sums[group] += weights[arc]
            own = best = labels[vertex]
            volumes[own] -= degrees[vertex]
            most = sums[own] * total - degrees[vertex] * volumes[own]
            for group in met[:n_met]:
                gain, sums[group] = sums[group] * total - degrees[vertex] * volumes[group], 0
                if gain > most:
                    best, most = group, gain
            labels[vertex] = best
            volumes[best] += degrees[vertex]
            for other in targets[offsets[vertex] : offsets[vertex + (best != own)]]:
                is_due[other] |= labels[other] != best
