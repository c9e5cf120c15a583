"""Connected components."""

import numpy as np

from gpu_sfinch.runtime.jit import allocating_entry, inlined
from gpu_sfinch.runtime.types import Int32s, Int64s


def linked_groups(neighbors: np.ndarray) -> np.ndarray:
    """The `components` of the graph that links each node to its neighbour."""
    return components(len(neighbors), np.arange(len(neighbors)), neighbors)


def components(n_nodes: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each node's connected component. They are numbered in order of their first node."""
    return _unite(n_nodes, *(np.require(ends, np.int64, ["C", "W"]) for ends in (sources, targets)))


def members_of(labels: np.ndarray) -> list[np.ndarray]:
    """The nodes with each label from 0 up, in order."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


@inlined
def root_of(lower: Int32s, node: int) -> int:
    """The end of a chain of pointers, which is shortened on the way."""
    while lower[node] != node:
        lower[node] = lower[lower[node]]
        node = lower[node]
    return node


@allocating_entry
def _unite(n_nodes: int, sources: Int64s, targets: Int64s) -> np.ndarray:
    """Each node points to a lower one of its component, so one pass upwards numbers them all."""
    lower, n_found = np.arange(n_nodes).astype(np.int32), 0
    for link in range(len(sources)):
        if not (0 <= sources[link] < n_nodes and 0 <= targets[link] < n_nodes):
            raise ValueError("a link ends outside the graph")
        one, other = root_of(lower, sources[link]), root_of(lower, targets[link])
        lower[max(one, other)] = min(one, other)
    for node in range(n_nodes):
        is_first = lower[node] == node
        lower[node] = n_found if is_first else lower[lower[node]]
        n_found += is_first
    return lower
