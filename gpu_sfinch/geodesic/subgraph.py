"""The geodesic subgraph: the edges that lie on some shortest path."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from gpu_sfinch.core.components import components
from gpu_sfinch.core.copies import first_of_each
from gpu_sfinch.geodesic.dijkstra import Arcs, Walk, horizon, restart, run_walks, settle
from gpu_sfinch.geodesic.skeleton import Edges
from gpu_sfinch.geodesic.weights import MAX, extend, undercut
from gpu_sfinch.runtime.jit import compiled, entry
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.types import Bytes, Floats, Int64s, Slots


class Forest(Struct):
    """A minimum spanning forest, whose trees hang from one extra vertex."""

    parents: Slots
    ranks: Slots  # a parent's is lower than its child's
    weights: Floats  # of the edge to the parent

    def __init__(self, arcs: Arcs) -> None:
        super().__init__()
        n, weighting = arcs.n_vertices, arcs.weighting
        edges = spanning_edges(n, arcs.edges, weighting.power)
        roots = first_of_each(components(n, edges.low, edges.high))
        ends = np.r_[edges.low, roots], np.r_[edges.high, np.full(len(roots), n)]
        tree = coo_array((np.ones(len(ends[0])), ends), shape=(n + 1, n + 1))
        order, self.parents = breadth_first_order(tree, n, directed=False)
        self.ranks, self.weights = np.argsort(order).astype(np.int32), np.zeros(n)
        children = np.where(self.parents[edges.low] == edges.high, edges.low, edges.high)
        self.weights[children] = weighting.weights(edges.values)


def spanning_edges(n_vertices: int, edges: Edges, power: float) -> Edges:
    """A spanning forest of least weight. Among equal edges, the lower ends win."""
    order = np.argsort(edges.values if power >= 0 else -edges.values, kind="stable")
    ends = edges.low[order], edges.high[order]
    ranked = coo_array((np.arange(1.0, len(edges) + 1), ends), shape=(n_vertices, n_vertices))
    return edges.select(np.sort(order[minimum_spanning_tree(ranked).data.astype(np.int64) - 1]))


def geodesic_subgraph(arcs: Arcs) -> Edges:
    """The edges that no path beats. With a steep power the forest's paths decide nearly all."""
    forest, kept = Forest(arcs), np.ones(len(arcs.edges), np.uint8)
    lightest = np.full(arcs.n_vertices, np.inf)
    np.minimum.at(lightest, arcs.targets, arcs.weights)
    run_walks(
        arcs,
        lambda walk, start, stop: _sift(walk, forest, lightest, arcs.edge_of, kept, start, stop),
        arcs.n_vertices,
        "edges",
    )
    return arcs.edges.select(kept.view(bool))


@compiled
def _forest_beats(arcs: Arcs, forest: Forest, one: int, other: int, limit: float) -> bool:
    total = arcs.zero
    while one != other and total < limit:
        if forest.ranks[one] < forest.ranks[other]:
            one, other = other, one
        total, one = extend(arcs.mode, total, forest.weights[one]), forest.parents[one]
    return total < limit


@entry
def _sift(
    walk: Walk,
    forest: Forest,
    lightest: Floats,
    edge_of: Int64s,
    kept: Bytes,
    start: int,
    stop: int,
) -> None:
    """An edge is judged from its more isolated end, where a search finds less to explore."""
    arcs = walk.arcs
    for vertex in range(start, stop):
        restart(walk, vertex)
        for arc in range(arcs.offsets[vertex], arcs.offsets[vertex + 1]):
            other, limit = arcs.targets[arc], undercut(arcs.mode, arcs.tie, arcs.weights[arc])
            if (lightest[vertex], vertex) < (lightest[other], other):
                continue
            if forest.parents[vertex] == other or forest.parents[other] == vertex:
                continue
            if walk.best[other] < limit or _forest_beats(arcs, forest, vertex, other, limit):
                kept[edge_of[arc]] = False
            elif arcs.mode != MAX:
                while horizon(walk) < limit <= walk.best[other]:
                    settle(walk)
                kept[edge_of[arc]] = limit <= walk.best[other]
