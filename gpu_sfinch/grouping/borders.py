"""Settle the borders: average each vertex's memberships over its edges, again and again."""

from functools import partial

import numpy as np

from gpu_sfinch.grouping.neighborhoods import RankGraph
from gpu_sfinch.runtime.intrinsics import prefetch
from gpu_sfinch.runtime.jit import allocating_entry
from gpu_sfinch.runtime.structs import aligned_zeros
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import Int32Table

_PASSES = 6
_KEPT = 4  # groups that a vertex keeps a share in
_WHOLE = 1 << 20  # shares are in these parts, so that their sums are exact
_NEGLIGIBLE = _WHOLE // 200
_AHEAD = 24  # arcs, whose far ends are fetched early


def settled(graph: RankGraph, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's group afterwards, and its share in it. A group may lose all its vertices."""
    held, spare = aligned_zeros((2, len(labels), 2 * _KEPT), np.int32)
    n_groups = int(labels.max()) + 1
    held[:, :_KEPT] = n_groups + np.arange(_KEPT)
    held[:, 0], held[:, _KEPT] = labels, _WHOLE
    for _ in range(_PASSES):
        run_chunks(partial(_average, graph, held, spare, n_groups), len(labels), 2048)
        held, spare = spare, held
    return held[:, 0].copy(), held[:, _KEPT] / _WHOLE


def confidence_in(labels: np.ndarray, leading: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Of vertices that keep ``labels``, whatever they were `settled` in."""
    return np.where(labels == leading, share, 1 - share)


@allocating_entry
def _average(
    graph: RankGraph, held: Int32Table, new: Int32Table, n_groups: int, start: int, stop: int
) -> None:
    """A vertex holds `_KEPT` groups, and then its shares in them. With no edge it keeps its group.

    An unused place has a share of 0 in a spare group of its own, so all places are added alike.
    """
    met, sums = np.empty(n_groups, np.uint32), np.zeros(n_groups + _KEPT, np.int64)
    sums[n_groups:] = 1
    targets, weights = graph.targets, graph.weights
    for vertex in range(start, stop):
        met[0], n_met, total = held[vertex, 0], 1, 1
        sums[met[0]] = _WHOLE  # far less than any edge gives
        for arc in range(np.uint64(graph.offsets[vertex]), np.uint64(graph.offsets[vertex + 1])):
            other, weight = held[np.uint32(targets[arc])], weights[arc]
            total += weight
            coming = min(arc + np.uint64(_AHEAD), np.uint64(len(targets) - 1))
            prefetch(held[np.uint32(targets[coming])], 0)
            for place in range(_KEPT):
                group = np.uint32(other[place])
                if sums[group] == 0:
                    met[n_met], n_met = group, n_met + 1
                sums[group] += np.int64(weight) * other[_KEPT + place]
        for place in range(_KEPT):
            top, share = met[0], 0
            if place < n_met:
                for group in met[1:n_met]:
                    top = group if (sums[group], top) > (sums[top], group) else top
                share, sums[top] = int(sums[top] / total + 0.5), 0
            is_kept = place == 0 or share > _NEGLIGIBLE
            new[vertex, place] = np.int64(top) if is_kept else n_groups + place
            new[vertex, _KEPT + place] = max(share, 1) if is_kept else 0
        for group in met[:n_met]:
            sums[group] = 0
