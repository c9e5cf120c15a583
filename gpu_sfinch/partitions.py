"""Build a hierarchy a level at a time, from any links: what a fit that needs no updates does."""

from collections.abc import Callable

import numpy as np

from gpu_sfinch.hierarchy import Partition
from gpu_sfinch.metric import Points, centroid_points
from gpu_sfinch.runtime.jit import allocating_entry, inlined
from gpu_sfinch.runtime.types import Int32s, Int64s
from gpu_sfinch.search.cpu import Settings
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.first_neighbors import first_neighbors
from gpu_sfinch.update.exact_sum import sum_groups


def finch_levels(
    rows: Points, device: Device, neighbors: np.ndarray | None = None
) -> list[Partition]:
    """Plain FINCH, from the rows' own first neighbours or from those given."""
    cosine, settings = bool(rows.cosine), Settings(once=True)

    def search(level: Partition) -> np.ndarray:
        centroids = centroid_points(level.sums, level.counts, cosine)
        return first_neighbors(centroids, device, settings)[0]

    if neighbors is None:
        neighbors = first_neighbors(rows, device, settings)[0]
    return linked_levels(rows, neighbors, search)


def linked_levels(
    rows: Points, neighbors: np.ndarray, search: Callable[[Partition], np.ndarray]
) -> list[Partition]:
    """The levels from the rows' first neighbours up. ``search`` finds those of a level."""
    return levels_from(coarsen(rows, linked_groups(neighbors)), search)


def coarsen(below: Points | Partition, members: np.ndarray) -> Partition:
    """The level whose clusters have these members: rows, or clusters of the level below."""
    if isinstance(below, Points):
        return Partition(members, sum_groups(below, members), np.bincount(members))
    sums = sum_groups(Points(below.sums, cosine=False), members)
    return Partition(members, sums, np.bincount(members, below.counts).astype(np.int64))


def levels_from(
    finest: Partition,
    search: Callable[[Partition], np.ndarray],
    coarsen: Callable[[Partition, np.ndarray], Partition] = coarsen,
) -> list[Partition]:
    """This level and those above it, short of one that has a single cluster."""
    levels = [finest]
    while len(levels[-1].counts) > 3:  # three or fewer always join into one
        members = linked_groups(search(levels[-1]))
        if not members.any():
            break
        levels.append(coarsen(levels[-1], members))
    return levels


def linked_groups(neighbors: np.ndarray) -> np.ndarray:
    """The `components` of the graph that links each node to its neighbour."""
    return components(len(neighbors), np.arange(len(neighbors)), neighbors)


def components(n_nodes: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each node's connected component. They are numbered in order of their first node."""
    return _unite(n_nodes, *(np.require(ends, np.int64, ["C", "W"]) for ends in (sources, targets)))


@inlined
def _root(lower: Int32s, node: int) -> int:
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
        one, other = _root(lower, sources[link]), _root(lower, targets[link])
        lower[max(one, other)] = min(one, other)
    for node in range(n_nodes):
        is_first = lower[node] == node
        lower[node] = n_found if is_first else lower[lower[node]]
        n_found += is_first
    return lower
