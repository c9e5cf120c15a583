"""The alpha graph: rows as vertices, and distances along its shortest paths."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpu_sfinch.core.components import components
from gpu_sfinch.core.validation import check_integer
from gpu_sfinch.geodesic.checks import check_alpha, check_rows
from gpu_sfinch.geodesic.complete import table_edges, unbeaten_edges
from gpu_sfinch.geodesic.dijkstra import Arcs
from gpu_sfinch.geodesic.inputs import graph_of
from gpu_sfinch.geodesic.many_sources import Consumer, from_sources, in_blocks
from gpu_sfinch.geodesic.route import shortest_route
from gpu_sfinch.geodesic.skeleton import (
    DEFAULT_NEIGHBORS,
    Edges,
)
from gpu_sfinch.geodesic.subgraph import geodesic_subgraph, spanning_edges
from gpu_sfinch.geodesic.weights import Weighting
from gpu_sfinch.runtime.memory import check_memory
from gpu_sfinch.search.device import resolve_device

_TREE_POWER = 1e9  # past this, logarithms lose count of equal edges, and a path could loop


class AlphaGraph:
    """A graph on the rows in which an edge of length ``d`` weighs ``d ** (1 - alpha)``.

    Identical rows are one vertex, which its first row stands for in paths and edges.

    Parameters
    ----------
    X : array-like of shape (rows, columns), or a square SciPy sparse matrix
        A sparse matrix is the graph itself: its stored entries are the lengths of undirected
        edges, and ``n_neighbors``, ``metric`` and ``neighbors`` play no part.
    alpha : float
        Any real number, or ``-inf``. The lower it is, the more paths keep to dense regions.
    n_neighbors : int or None
        Link each row to this many others, and join the parts by their shortest edges. None gives
        the complete graph.
    metric : {"euclidean", "cosine", "precomputed"}
        Under cosine, a length is the distance between the normalised rows. With "precomputed",
        ``X`` is a square table of distances.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where neighbours and shortest paths are searched.
    neighbors : neighbours estimator or faiss index, optional
        Proposes the neighbours in place of the exact search. It is copied, not changed.

    Examples
    --------
    >>> from gpu_sfinch import geodesic
    >>> g = geodesic.AlphaGraph([[0], [1], [3]], alpha=-1)
    >>> g.distances(0)
    array([0., 1., 5.])
    >>> g.path(0, 2)
    array([0, 1, 2])
    """

    _is_approximate = False  # for pickles from 0.1.0

    def __init__(
        self,
        X: Any,
        alpha: float = -1,
        n_neighbors: int | None = DEFAULT_NEIGHBORS,
        metric: str = "euclidean",
        device: str = "auto",
        neighbors: Any = None,
    ) -> None:
        self._alpha, self._device = check_alpha(alpha), resolve_device(device)
        with graph_of(X, n_neighbors, metric, device, None, None, neighbors) as given:
            self.skeleton, self._table = given.skeleton, given.table
        self._is_approximate = neighbors is not None
        lengths = self.skeleton.edges.values if self._table is None else self._table
        self.weighting = Weighting.fitted(self._alpha, lengths)
        # A power from 0 to 1 keeps the triangle inequality, so no detour beats an edge.
        self._is_direct = self._table is not None and 0 <= self._alpha <= 1

    def __repr__(self) -> str:
        return f"AlphaGraph(rows={self.n_rows}, alpha={self._alpha:g})"

    @property
    def alpha(self) -> float:
        return self._alpha

    @property
    def n_rows(self) -> int:
        return self.skeleton.n_rows

    def distances(self, sources: ArrayLike | None = None, form: str = "plain") -> np.ndarray:
        """Shortest-path distances, shaped (sources, rows); infinite where there is no path.

        Parameters
        ----------
        sources : int, list of int, or None for all rows
        form : {"plain", "log", "root"}
            The sums of weights, their natural logarithms, or their ``1 - alpha``-th roots, which
            are in the units of the rows. Sums that floats cannot hold raise `OverflowError`. At
            ``alpha=-inf`` only roots exist: the longest edge on the best path.
        """
        self.weighting.check_form(form)
        n_rows, vertex_of = self.n_rows, self.skeleton.vertex_of
        rows = np.arange(n_rows) if sources is None else check_rows("sources", sources, n_rows)
        check_memory(
            f"a table of {rows.size:,} by {n_rows:,} distances",
            8 * rows.size * n_rows,
            "pass sources= to get some of its rows at a time",
        )
        out = np.empty((rows.size, n_rows))
        columns = vertex_of if self.skeleton.n_vertices < n_rows else slice(None)

        def store(places: np.ndarray, held: np.ndarray) -> None:
            out[places] = self.weighting.distances(held, form)[:, columns]

        self.scan(vertex_of[rows.ravel()], np.inf, store)
        return out.reshape(*rows.shape, n_rows)

    def path(self, source: int, target: int) -> np.ndarray:
        """The rows along a shortest path, both ends included. At -inf, the spanning tree's."""
        source = check_integer("source", source, 0, self.n_rows - 1)
        target = check_integer("target", target, 0, self.n_rows - 1)
        ends = self.skeleton.vertex_of[[source, target]].tolist()
        route = ends if self._is_direct else shortest_route(*self._paths, *ends)
        if route is None:
            raise ValueError(f"no path leads from row {source} to row {target}")
        between = self.skeleton.first_rows[route[1:-1]]
        return np.r_[source, between, target] if source != target else np.array([source])

    def geodesic_edges(self) -> np.ndarray:
        """The edges that lie on a shortest path, shaped (edges, 2): each once, lower row first."""
        return self.skeleton.first_rows[np.column_stack([self.subgraph.low, self.subgraph.high])]

    def scan(self, vertices: np.ndarray, ceiling: float, consume: Consumer) -> None:
        """For this package: held distances between vertices, as `from_sources` hands them over."""
        table = self._table
        if table is None or not self._is_direct:
            from_sources(self._routes, vertices, ceiling, self._device, consume)
            return

        def weigh(places: np.ndarray, rows: slice) -> None:
            held = self.weighting.weights(table[vertices[rows]])
            held[np.arange(len(places)), vertices[rows]] = self.weighting.zero
            consume(places, held)

        in_blocks(len(vertices), len(table), weigh)

    @cached_property
    def subgraph(self) -> Edges:
        """For this package: the geodesic subgraph between vertices, with its lengths."""
        if self._table is None:
            return geodesic_subgraph(self._arcs(self.skeleton.edges))
        return table_edges(self._table) if self._is_direct else geodesic_subgraph(self._routes)

    @cached_property
    def _routes(self) -> Arcs:
        """Few edges that give the whole graph's distances."""
        table = self._table
        return self._arcs(self.subgraph if table is None else unbeaten_edges(table, self.weighting))

    @cached_property
    def _paths(self) -> tuple[Arcs, bool]:
        """The edges that paths take, and whether they leave no choice."""
        n_vertices, edges = self.skeleton.n_vertices, self.subgraph
        if abs(self.weighting.power) > _TREE_POWER:
            edges = spanning_edges(n_vertices, edges, self.weighting.power)
        n_parts = components(n_vertices, edges.low, edges.high).max() + 1
        return self._arcs(edges), len(edges) + n_parts == n_vertices

    def _arcs(self, edges: Edges) -> Arcs:
        return Arcs(self.skeleton.n_vertices, edges, self.weighting)
