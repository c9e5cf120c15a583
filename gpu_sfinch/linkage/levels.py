"""Build a hierarchy a level at a time, by any linkage: what a fit that needs no updates does."""

from collections.abc import Callable

import numpy as np

from gpu_sfinch.core.components import linked_groups
from gpu_sfinch.core.exact_sum import sum_groups
from gpu_sfinch.core.metric import Points, centroid_points
from gpu_sfinch.hierarchy import Partition
from gpu_sfinch.search.knn import Source, first_neighbors

Regroup = Callable[[Partition], np.ndarray]  # for each of a level's clusters, its next cluster


def coarsen(below: Points | Partition, members: np.ndarray) -> Partition:
    """The level whose clusters have these members: rows, or clusters of the level below."""
    if isinstance(below, Points):
        return Partition(members, sum_groups(below, members), np.bincount(members))
    sums = sum_groups(Points(below.sums, cosine=False), members)
    return Partition(members, sums, np.bincount(members, below.counts).astype(np.int64))


def levels_from(
    finest: Partition,
    regroup: Regroup,
    coarsen: Callable[[Partition, np.ndarray], Partition] = coarsen,
) -> list[Partition]:
    """This level and those above it, short of one that has a single cluster or joins none."""
    levels = [finest]
    while (count := len(levels[-1].counts)) > 2:
        members = regroup(levels[-1])
        if not members.any() or members[-1] == count - 1:
            break
        levels.append(coarsen(levels[-1], members))
    return levels


def by_links(search: Callable[[Partition], np.ndarray]) -> Regroup:
    """FINCH's rule: each cluster joins the first neighbour that ``search`` gives it."""

    def regroup(level: Partition) -> np.ndarray:
        are_few = len(level.counts) <= 3  # they always join into one
        return np.zeros(len(level.counts), np.int32) if are_few else linked_groups(search(level))

    return regroup


def linked_levels(
    rows: Points, neighbors: np.ndarray, search: Callable[[Partition], np.ndarray]
) -> list[Partition]:
    """The levels from the rows' first neighbours up. ``search`` finds those of a level."""
    return levels_from(coarsen(rows, linked_groups(neighbors)), by_links(search))


def finch_levels(
    rows: Points, source: Source, neighbors: np.ndarray | None = None
) -> list[Partition]:
    """Plain FINCH, from the rows' own first neighbours or from those given."""

    def search(level: Partition) -> np.ndarray:
        centroids = centroid_points(level.sums, level.counts, bool(rows.cosine))
        return first_neighbors(centroids, source)[0]

    neighbors = first_neighbors(rows, source)[0] if neighbors is None else neighbors
    return linked_levels(rows, neighbors, search)
