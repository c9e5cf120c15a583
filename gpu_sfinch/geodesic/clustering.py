"""FINCH on a graph, so that clusters follow the data's shape."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from gpu_sfinch.core.components import linked_groups
from gpu_sfinch.core.metric import Points
from gpu_sfinch.core.validation import check_choice
from gpu_sfinch.geodesic.checks import check_alpha
from gpu_sfinch.geodesic.complete import table_edges
from gpu_sfinch.geodesic.conductance import Conductance
from gpu_sfinch.geodesic.dijkstra import Arcs
from gpu_sfinch.geodesic.graph import AlphaGraph
from gpu_sfinch.geodesic.inputs import Given, graph_of, graph_of_rows
from gpu_sfinch.geodesic.nearest_means import NearestMeans
from gpu_sfinch.geodesic.skeleton import DEFAULT_NEIGHBORS, Edges, Skeleton
from gpu_sfinch.geodesic.subgraph import geodesic_subgraph
from gpu_sfinch.geodesic.weights import Weighting
from gpu_sfinch.hierarchy import ROWS, Hierarchy, Partition
from gpu_sfinch.linkage.levels import coarsen, levels_from
from gpu_sfinch.linkage.merging import row_merges, with_unlinked
from gpu_sfinch.search.knn import Source

LINKAGES = ("conductance", "frechet")
_DEFAULT_ALPHA = -1.0


def cluster(
    X: Any,
    alpha: float | None = None,
    linkage: str = "conductance",
    n_neighbors: int | None = DEFAULT_NEIGHBORS,
    metric: str = "euclidean",
    device: str = "auto",
    neighbors: Any = None,
    *,
    memory: int | str | None = None,
    client: Any = None,
    recall: float | None = None,
) -> Hierarchy:
    """A FINCH hierarchy whose clusters link along a graph, not by their centroids.

    Parameters
    ----------
    X : array-like of shape (rows, columns), a square sparse matrix, or an `AlphaGraph`
        As for `AlphaGraph`. Only rows give a hierarchy with centroids.
    alpha : float, optional
        An edge of length ``d`` weighs ``d ** (1 - alpha)``. Lower values make gaps count for more.
        By default an `AlphaGraph`'s own, and otherwise -1.
    linkage : {"conductance", "frechet"}
        Link each cluster to the one with the greatest sum of 1 / weight over the two sizes, or to
        the one whose Fréchet mean is nearest. `Hierarchy.cut` merges by the same rule.
    n_neighbors, metric, device, neighbors
        As for `AlphaGraph`.
    memory, client, recall
        As for `gpu_sfinch.cluster`. The workers search, and the graph is built in this process.

    Examples
    --------
    >>> from gpu_sfinch import geodesic
    >>> two_lines = [[x, y] for y in (0, 3) for x in range(6)]
    >>> geodesic.cluster(two_lines, n_neighbors=2).cut(2)
    array([0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1])
    """
    check_choice("linkage", linkage, LINKAGES)
    if isinstance(X, AlphaGraph):
        given = Given(
            X.skeleton, None, X._table, X._is_approximate, None if X._is_approximate else 1.0
        )
        return _hierarchy(given, X.alpha if alpha is None else check_alpha(alpha), linkage)
    alpha = check_alpha(_DEFAULT_ALPHA if alpha is None else alpha)
    with graph_of(X, n_neighbors, metric, device, memory, client, neighbors, recall) as given:
        return _hierarchy(given, alpha, linkage)


def conductance_levels(rows: Points, source: Source, ids: np.ndarray) -> Hierarchy:
    """`cluster` with its defaults, for rows that have these ids."""
    return _hierarchy(
        graph_of_rows(rows, DEFAULT_NEIGHBORS, source), _DEFAULT_ALPHA, "conductance", ids
    )


def _hierarchy(
    given: Given, alpha: float, linkage: str, ids: np.ndarray | None = None
) -> Hierarchy:
    skeleton, rows = given.skeleton, given.rows
    edges = skeleton.edges if given.table is None else table_edges(given.table)
    weighting = Weighting.fitted(alpha, edges.values)
    if linkage == "frechet":
        edges = geodesic_subgraph(Arcs(skeleton.n_vertices, edges, weighting))
    rule = _rule(linkage, skeleton, edges, weighting)
    vertices = np.arange(skeleton.n_vertices)
    links = skeleton.first_neighbors if alpha < 1 else rule.clusters(vertices).best_links()
    # As in plain FINCH, a repeated row's first neighbour is its copy.
    labels = linked_groups(np.where(skeleton.counts > 1, vertices, links))
    nothing = Points(np.empty((skeleton.n_rows, 0)), cosine=False)
    finest = coarsen(rows or nothing, labels[skeleton.vertex_of])
    clusters: Any = None

    def regroup(level: Partition) -> np.ndarray:
        nonlocal clusters
        clusters = clusters.contracted(level.members) if clusters else rule.clusters(labels)
        return linked_groups(clusters.best_links())

    metric = "precomputed" if rows is None else "cosine" if rows.cosine else "euclidean"
    levels, merging = levels_from(finest, regroup), GraphLinkage(skeleton, rule)
    ids = np.arange(skeleton.n_rows) if ids is None else ids
    return Hierarchy(ids, levels, merging, metric, given.approximate, given.recall)


def _rule(
    linkage: str, skeleton: Skeleton, edges: Edges, weighting: Weighting
) -> Conductance | NearestMeans:
    if linkage == "conductance":
        return Conductance(skeleton.counts, edges, weighting)
    return NearestMeans(Arcs(skeleton.n_vertices, edges, weighting), skeleton.counts)


@dataclass(eq=False)
class GraphLinkage:
    """A rule over vertices, as a hierarchy's `Linkage`. It never reads the rows again."""

    skeleton: Skeleton
    rule: Conductance | NearestMeans
    default_rule = None

    def merges(
        self, levels: Sequence[Partition], level: int, count: int, rule: str | None
    ) -> np.ndarray:
        labels = self.skeleton.first_rows
        if level == ROWS:
            vertex_merges = partial(self._merges, np.arange(len(labels)))
            return row_merges(self.skeleton.vertex_of, count, vertex_merges)
        for partition in levels[: level + 1]:
            labels = partition.members[labels]
        return self._merges(labels, count)

    def _merges(self, labels: np.ndarray, count: int) -> np.ndarray:
        return with_unlinked(self.rule.clusters(labels).merges(count), labels.max() + 1, count)

    def state(self) -> dict[str, Any]:
        edges, weighting = self.rule.graph()
        return {
            "kind": "conductance" if isinstance(self.rule, Conductance) else "frechet",
            "vertex_of": self.skeleton.vertex_of,
            "edges": (edges.low, edges.high, edges.values),
            "weighting": asdict(weighting),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        edges = Edges(*state["edges"])
        skeleton = Skeleton.of(state["vertex_of"], edges)
        return cls(skeleton, _rule(state["kind"], skeleton, edges, Weighting(**state["weighting"])))
