"""The graph before alpha weighs it: distinct rows, and the lengths of the edges between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_sfinch.copies import copy_groups, first_of_each
from gpu_sfinch.geodesic.checks import check_memory
from gpu_sfinch.geodesic.joining import joining_edges
from gpu_sfinch.metric import Points
from gpu_sfinch.partitions import components
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import nearest_neighbors
from gpu_sfinch.search.external import check_neighbors, external_neighbors
from gpu_sfinch.validation import MAX_ROWS, check_integer

DEFAULT_NEIGHBORS = 10
EDGE_BYTES = 96  # an edge's share of all the arrays that hold it while a graph is built
NOT_COMPLETE = "pass n_neighbors, such as 10, for a neighbour graph"

_PAIR_BYTES = 18  # in a complete graph: a length, a weight and two flags


@dataclass(frozen=True)
class Edges:
    """Undirected edges between vertices, each once, with ``low < high``, in sorted order."""

    low: np.ndarray
    high: np.ndarray
    values: np.ndarray  # lengths, unless their owner says otherwise

    @classmethod
    def collect(
        cls, one: np.ndarray, other: np.ndarray, values: np.ndarray, merge: np.ufunc = np.minimum
    ) -> "Edges":
        """From any pairs: loops are dropped, and ``merge`` unites the values of parallel edges."""
        is_edge = one != other
        one, other = one[is_edge].astype(np.int64), other[is_edge]
        keys = np.minimum(one, other) << 32 | np.maximum(one, other)
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        keys, values = keys[order[starts]], merge.reduceat(values[is_edge][order], starts)
        return cls((keys >> 32).astype(np.int32), keys.astype(np.int32), values)

    def __len__(self) -> int:
        return len(self.values)

    def select(self, chosen: np.ndarray) -> "Edges":
        return Edges(self.low[chosen], self.high[chosen], self.values[chosen])

    def least(self, n_vertices: int, to_high: np.ndarray, to_low: np.ndarray) -> np.ndarray:
        """Each vertex's cheapest neighbour, the lowest among equals; itself if it has none."""
        starts, ends = np.r_[self.low, self.high], np.r_[self.high, self.low]
        costs = np.r_[to_high, to_low]
        cheapest, chosen = np.full(n_vertices, np.inf), np.full(n_vertices, n_vertices, np.int32)
        np.minimum.at(cheapest, starts, costs)
        is_cheapest = costs == cheapest[starts]
        np.minimum.at(chosen, starts[is_cheapest], ends[is_cheapest])
        return np.where(chosen < n_vertices, chosen, np.arange(n_vertices))


class Skeleton:
    """Rows at distance 0 are one vertex. Vertices are numbered in order of their first row."""

    def __init__(self, vertex_of: np.ndarray, edges: Edges, first_neighbors: np.ndarray) -> None:
        self.vertex_of, self.edges, self.first_neighbors = vertex_of, edges, first_neighbors
        self.first_rows = first_of_each(vertex_of)
        self.counts = np.bincount(vertex_of)
        self.n_rows, self.n_vertices = len(vertex_of), len(self.counts)


def check_n_neighbors(n_neighbors: Any, points: Points) -> int | None:
    """The number of neighbours, or None if the graph is complete and its table fits in memory."""
    n_rows = len(points.values)
    k = n_rows if n_neighbors is None else check_integer("n_neighbors", n_neighbors, 1, MAX_ROWS)
    if k < n_rows - 1:
        return k
    n = int(copy_groups(points).max()) + 1
    check_memory(f"the complete graph of {n:,} rows", _PAIR_BYTES * n * n, NOT_COMPLETE)
    return None


def neighbor_skeleton(points: Points, k: int, device: Device, neighbors: Any) -> Skeleton:
    """Each vertex linked to its ``k`` nearest, and the parts joined by their shortest edges."""
    if neighbors is not None:
        check_neighbors(neighbors, points)
    vertex_of = copy_groups(points)
    while (n_vertices := int(vertex_of.max()) + 1) > 1:
        vertices, k = points.take(first_of_each(vertex_of)), min(k, n_vertices - 1)
        check_memory(
            f"{k:,} neighbours of {n_vertices:,} rows",
            EDGE_BYTES * k * n_vertices,
            "pass a smaller n_neighbors",
        )
        near, squared = (
            nearest_neighbors(vertices, k, device)
            if neighbors is None
            else external_neighbors(neighbors, vertices, k, device)
        )
        one, other, apart = np.repeat(np.arange(n_vertices), k), near.ravel(), squared.ravel()
        if apart.all():
            starts, ends, gaps = joining_edges(vertices, components(n_vertices, one, other), device)
            one, other, apart = np.r_[one, starts], np.r_[other, ends], np.r_[apart, gaps]
        if apart.all():
            return Skeleton(vertex_of, Edges.collect(one, other, np.sqrt(apart)), near[:, 0].copy())
        # Rows can differ by so little that their distance underflows.
        vertex_of = components(n_vertices, one[apart == 0], other[apart == 0])[vertex_of]
    nothing = np.empty(0, np.int32)
    return Skeleton(vertex_of, Edges(nothing, nothing, np.empty(0)), np.zeros(1, np.int32))


def sparse_skeleton(matrix: Any) -> Skeleton:
    """The graph whose edge lengths are a SciPy sparse matrix's stored entries."""
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1] <= MAX_ROWS:
        raise ValueError(
            f"a sparse input is a square matrix of edge lengths, but its shape is {matrix.shape}: "
            "for rows of features pass X.toarray()"
        )
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"edge lengths must be real numbers, not {matrix.dtype}")
    entries = matrix.tocsr().tocoo()
    one, other, lengths = entries.row, entries.col, entries.data.astype(np.float64)
    for at in np.flatnonzero(~np.isfinite(lengths) | (lengths < 0))[:1]:
        raise ValueError(
            f"the edge from row {one[at]} to row {other[at]} has length {lengths[at]}: "
            "lengths must be finite, and neither negative nor NaN"
        )
    vertex_of = components(matrix.shape[0], one[lengths == 0], other[lengths == 0])
    edges = Edges.collect(vertex_of[one], vertex_of[other], lengths)
    return Skeleton(vertex_of, edges, edges.least(vertex_of.max() + 1, edges.values, edges.values))
