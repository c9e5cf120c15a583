"""FINCH's older rule, which drops long links above level 0. Its published scores come from it.

A link weighs 2 between mutual first neighbours, and 1 from a node to its neighbour or between
siblings: nodes with the same neighbour. The limit is the largest weight x distance on level 0.
All lengths here are canonical, so squared: that is twice the cosine distance, and the square of
the Euclidean one.
"""

import numpy as np

from gpu_sfinch.core.components import components, linked_groups
from gpu_sfinch.core.metric import Points, centroid_points, squared_distances
from gpu_sfinch.hierarchy import Partition
from gpu_sfinch.linkage.levels import coarsen, levels_from
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.knn import Source, first_neighbors, nearest_among

_MARGIN = 1 + 1e-9  # more than the rounding of a distance over the most columns allowed
_LARGE_FAMILY, _STRIPS = 256, 6


def pruned_levels(rows: Points, source: Source) -> list[Partition]:
    """The levels, up to the first that has at most one cluster fewer than the one below."""
    neighbors, lengths = first_neighbors(rows, source)
    limit, finest = (
        _limit(rows, neighbors, lengths, source.device),
        coarsen(rows, linked_groups(neighbors)),
    )

    def regroup(level: Partition) -> np.ndarray:
        count = len(level.counts)
        if level is not finest and count == len(level.members) - 1:
            return np.arange(count)
        centroids = centroid_points(level.sums, level.counts, bool(rows.cosine))
        return components(count, *_kept_links(centroids, limit, source))

    return levels_from(finest, regroup)


def _weighted(points: Points, neighbors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The length of each node's link to its neighbour, with the weight of a mutual pair."""
    is_mutual = neighbors[neighbors] == np.arange(len(neighbors))
    return np.where(is_mutual, 2 if points.cosine else 4, 1) * lengths


def _limit(rows: Points, neighbors: np.ndarray, lengths: np.ndarray, device: Device) -> float:
    """Two siblings are measured only if the way through their neighbour is above the limit."""
    limit = _weighted(rows, neighbors, lengths).max()
    order = np.lexsort((-lengths, neighbors))
    families, radii = np.r_[neighbors[order], -1], np.sqrt(np.r_[lengths[order], 0])
    is_large = np.bincount(neighbors) > _LARGE_FAMILY
    for hub in np.flatnonzero(is_large).tolist():
        first, last = np.searchsorted(families[:-1], [hub, hub + 1])
        may_pass = (radii[first:last] + radii[first]) ** 2 * _MARGIN > limit
        limit = _widest(rows, hub, order[first:last][may_pass], limit, device)
    elder, gap = np.flatnonzero(~is_large[families[:-1]]), 1
    while len(elder):
        elder = elder[families[elder] == families[elder + gap]]
        elder = elder[(radii[elder] + radii[elder + gap]) ** 2 * _MARGIN > limit]
        limit = squared_distances(rows, order[elder], order[elder + gap]).max(initial=limit)
        gap += 1
    return limit


def _widest(rows: Points, hub: int, family: np.ndarray, limit: float, device: Device) -> float:
    """The greatest distance between two of a hub's many siblings, if it is above ``limit``.

    About the hub, the furthest b from a is the one for which (b, lift) is nearest to (-a, 0).
    """
    if len(family) < 2:
        return limit
    offsets = rows.coordinates(family) - rows.coordinates(np.array([hub]))
    squares = np.einsum("ij,ij->i", offsets, offsets)
    lifted, furthest = np.column_stack([offsets, np.sqrt(2 * (squares.max() - squares))]), []
    for some in np.array_split(
        np.arange(len(family)), min(_STRIPS, len(family))
    ):  # most pairs once
        opposite = Points(np.column_stack([-offsets[some], np.zeros(len(some))]), cosine=False)
        furthest.append(
            nearest_among(Points(lifted[: some[-1] + 1], False), opposite, 1, device)[0]
        )
    widths = squared_distances(rows, family, family[np.concatenate(furthest).ravel()])
    for row in family[widths + (_MARGIN - 1) * 8 * squares.max() >= max(limit, widths.max())]:
        limit = squared_distances(rows, np.full(len(family), row), family).max(initial=limit)
    return limit


def _kept_links(centroids: Points, limit: float, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Enough of the links within the limit to give the same components as all of them.

    No link of a node is shorter than that to its neighbour. So a sibling link adds something only
    at a node that lost its neighbour by weight alone: one of a mutual pair.
    """
    neighbors, lengths = first_neighbors(centroids, source)
    nodes = np.arange(len(neighbors))
    is_kept = _weighted(centroids, neighbors, lengths) <= limit
    partners = neighbors[neighbors]
    siblings = nodes[is_kept & ~is_kept[partners] & (neighbors[partners] == neighbors)]
    siblings = siblings[squared_distances(centroids, siblings, partners[siblings]) <= limit]
    return np.r_[nodes[is_kept], siblings], np.r_[neighbors[is_kept], partners[siblings]]
