"""FINCH on a graph, so that clusters follow the data's shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpu_sfinch.geodesic.checks import check_alpha
from gpu_sfinch.geodesic.complete import length_table, table_edges
from gpu_sfinch.geodesic.conductance import Conductance
from gpu_sfinch.geodesic.dijkstra import Arcs
from gpu_sfinch.geodesic.nearest_means import NearestMeans
from gpu_sfinch.geodesic.skeleton import (
    DEFAULT_NEIGHBORS,
    Edges,
    Skeleton,
    check_n_neighbors,
    neighbor_skeleton,
)
from gpu_sfinch.geodesic.subgraph import geodesic_subgraph
from gpu_sfinch.geodesic.weights import Weighting
from gpu_sfinch.hierarchy import ROWS, Hierarchy, Partition
from gpu_sfinch.linkage import row_merges
from gpu_sfinch.partitions import coarsen, levels_from, linked_groups
from gpu_sfinch.search.device import resolve_device
from gpu_sfinch.validation import as_points, check_choice, is_cosine

LINKAGES = ("conductance", "frechet")


def cluster(
    X: ArrayLike,
    alpha: float = -1,
    linkage: str = "conductance",
    n_neighbors: int | None = DEFAULT_NEIGHBORS,
    metric: str = "euclidean",
    device: str = "auto",
    neighbors: Any = None,
) -> Hierarchy:
    """A FINCH hierarchy whose clusters link along a graph, not by their centroids.

    Parameters
    ----------
    X : array-like of shape (rows, columns)
    alpha : float
        An edge of length ``d`` weighs ``d ** (1 - alpha)``. Lower values make gaps count for more.
    linkage : {"conductance", "frechet"}
        Link each cluster to the one with the greatest sum of 1 / weight over the two sizes, or to
        the one whose Fréchet mean is nearest. `Hierarchy.cut` merges by the same rule.
    n_neighbors, metric, device, neighbors
        As for `AlphaGraph`.

    Examples
    --------
    >>> from gpu_sfinch import geodesic
    >>> two_lines = [[x, y] for y in (0, 3) for x in range(6)]
    >>> geodesic.cluster(two_lines, n_neighbors=2).cut(2)
    array([0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1])
    """
    alpha, chosen = check_alpha(alpha), resolve_device(device)
    check_choice("linkage", linkage, LINKAGES)
    points = as_points(X, is_cosine(metric))
    k = check_n_neighbors(n_neighbors, points)
    skeleton = neighbor_skeleton(points, k or DEFAULT_NEIGHBORS, chosen, neighbors)
    edges = skeleton.edges if k else table_edges(length_table(points.take(skeleton.first_rows)))
    weighting = Weighting.fitted(alpha, edges.values)
    rule = _rule(linkage, skeleton, edges, weighting)

    labels = np.arange(skeleton.n_vertices)
    links = skeleton.first_neighbors if alpha < 1 else rule.links(labels)
    # As in plain FINCH, a repeated row's first neighbour is its copy.
    labels = linked_groups(np.where(skeleton.counts > 1, labels, links))
    finest, labels = coarsen(points, labels[skeleton.vertex_of]), skeleton.first_rows

    def search(level: Partition) -> np.ndarray:
        nonlocal labels
        labels = level.members[labels]
        return rule.links(labels)

    levels = levels_from(finest, search)
    ids, merging = np.arange(skeleton.n_rows), GraphLinkage(skeleton, rule)
    return Hierarchy(ids, levels, merging, approximate=neighbors is not None)


def _rule(
    linkage: str, skeleton: Skeleton, edges: Edges, weighting: Weighting
) -> Conductance | NearestMeans:
    if linkage == "conductance":
        return Conductance(skeleton, edges, weighting)
    routes = geodesic_subgraph(Arcs(skeleton.n_vertices, edges, weighting))
    return NearestMeans(Arcs(skeleton.n_vertices, routes, weighting), skeleton.counts)


@dataclass(eq=False)
class GraphLinkage:
    """A rule over vertices, as a hierarchy's `Linkage`. It never reads the rows again."""

    skeleton: Skeleton
    rule: Conductance | NearestMeans

    def merges(self, levels: Sequence[Partition], level: int, count: int) -> np.ndarray:
        labels = self.skeleton.first_rows
        if level == ROWS:
            vertex_merges = partial(self.rule.merges, np.arange(len(labels)))
            return row_merges(self.skeleton.vertex_of, count, vertex_merges)
        for partition in levels[: level + 1]:
            labels = partition.members[labels]
        return self.rule.merges(labels, count)
