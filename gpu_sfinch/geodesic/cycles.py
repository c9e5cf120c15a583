"""Curvature of the geodesic subgraph, which in a graph is a matter of its short cycles."""

import math
from dataclasses import dataclass

import numpy as np

from gpu_sfinch.core.components import components
from gpu_sfinch.geodesic.checks import check_alpha
from gpu_sfinch.geodesic.dijkstra import Arcs, Walk, horizon, restart, run_walks, settle
from gpu_sfinch.geodesic.graph import AlphaGraph
from gpu_sfinch.geodesic.weights import SUM, Weighting
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.types import Bytes, Floats, Int64s


@dataclass(frozen=True, eq=False)
class Curvature:
    """``radii`` holds, for each row, the radius of the largest ball around it without a cycle."""

    radii: np.ndarray

    @property
    def girth(self) -> float:
        """The length of the shortest cycle; infinite in a tree."""
        return float(2 * self.radii.min())

    @property
    def cat_bound(self) -> float:
        """The least k ≥ 0 for which the subgraph is CAT(k): ``(2π / girth) ** 2``."""
        root = 2 * math.pi / self.girth
        return root * root


def curvature(graph: AlphaGraph, alpha: float = 0) -> Curvature:
    """The girth, CAT(k) bound and cycle-free radii of a graph's geodesic subgraph.

    Cycles are measured with edges of ``length ** (1 - alpha)``. The default is the original
    lengths, which compare across graphs; ``alpha=graph.alpha`` gives the graph's own metric.

    Examples
    --------
    >>> from gpu_sfinch import geodesic
    >>> square = geodesic.AlphaGraph([[0, 0], [0, 1], [1, 1], [1, 0]], alpha=-2)
    >>> geodesic.curvature(square).girth
    4.0
    """
    if not isinstance(graph, AlphaGraph):
        raise TypeError(f"graph must be an AlphaGraph, not {type(graph).__name__}")
    alpha, edges, n_vertices = check_alpha(alpha), graph.subgraph, graph.skeleton.n_vertices
    weighting = Weighting.fitted(alpha, edges.values)
    if weighting.mode != SUM:
        raise OverflowError(f"at alpha = {alpha:g} floats cannot hold the lengths of these cycles")
    parts = components(n_vertices, edges.low, edges.high)
    has_cycle = np.bincount(parts[edges.low], minlength=parts.max() + 1) >= np.bincount(parts)
    vertices, radii = np.flatnonzero(has_cycle[parts]), np.full(n_vertices, np.inf)

    def measure(walk: Walk, start: int, stop: int) -> None:
        _measure(walk, vertices[start:stop], np.zeros(n_vertices, np.uint8), radii)

    run_walks(Arcs(n_vertices, edges, weighting), measure, len(vertices), "cycles")
    return Curvature(radii[graph.skeleton.vertex_of])


@entry
def _measure(walk: Walk, sources: Int64s, is_settled: Bytes, radii: Floats) -> None:
    """A ball first holds a cycle when its two fronts meet on an edge that no path takes."""
    arcs, best = walk.arcs, walk.best
    for source in sources:
        restart(walk, source)
        while horizon(walk) < radii[source]:
            vertex = settle(walk)
            is_settled[vertex] = True
            for arc in range(arcs.offsets[vertex], arcs.offsets[vertex + 1]):
                other = arcs.targets[arc]
                if is_settled[other] and other != walk.previous[vertex]:
                    meeting = (best[vertex] + arcs.weights[arc] + best[other]) / 2
                    radii[source] = min(radii[source], meeting)
        for vertex in walk.reached[: walk.n_reached]:
            is_settled[vertex] = False
