"""Decide which nodes share a leaf, and which branches a branch."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.types import Bytes, Int64s
from gpu_sfinch.search.tree.layout import FAN_OUT


def by_cluster(order: np.ndarray, ancestors: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Keep to ``order`` as far as every cluster's nodes can still follow each other.

    Returns the new order, and before each of its nodes the *seam*: the number of levels on which
    the node is in another cluster than the one before it.
    """
    places, keys = np.arange(len(order)), []
    for clusters in ancestors:
        labels = clusters[order] + 1  # nodes without a cluster count as one
        firsts = np.full(labels.max() + 1, len(order))
        np.minimum.at(firsts, labels, places)
        keys.append(firsts[labels])
    regrouped, seams = np.lexsort(keys), np.zeros(len(order), np.uint8)
    for key in keys:
        seams[1:] += np.diff(key[regrouped]) != 0
    return order[regrouped], seams


def tiers(seams: np.ndarray) -> Iterator[np.ndarray]:
    """For each height of the tree, the edges between the runs of items that share a branch."""
    while True:
        edges = np.empty(len(seams) + 1, np.int64)
        edges = edges[: _cut(seams, edges) + 1].copy()
        yield edges
        if len(edges) == 2:
            return
        seams = seams[edges[:-1]]


@entry
def _cut(seams: Bytes, edges: Int64s) -> int:
    """A run ends at the deepest seam in reach, and never leaves the cluster that it began inside.

    So it is a few whole clusters with one parent, or a part of one that is too big.
    """
    start = n_runs = edges[0] = 0
    while start < len(seams):
        end = start + 1
        for at in range(start + 1, start + FAN_OUT + 1):
            if at == len(seams) or seams[at] >= seams[end]:
                end = at
            if at == len(seams) or (start > 0 and seams[at] > seams[start]):
                break
        n_runs += 1
        start = edges[n_runs] = end
    return n_runs
