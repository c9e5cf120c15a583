"""The graph before alpha weighs it: distinct rows, and the lengths of the edges between them."""

from dataclasses import dataclass

import numpy as np

from gpu_sfinch.core.components import components
from gpu_sfinch.core.copies import copy_groups, first_of_each
from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime.memory import check_memory
from gpu_sfinch.search.joining import spanning_edges
from gpu_sfinch.search.knn import Source, nearest_neighbors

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
    def collect(cls, one: np.ndarray, other: np.ndarray, values: np.ndarray) -> Edges:
        """From any pairs: loops are dropped, and of parallel edges the shortest is kept."""
        is_edge = one != other
        one, other = one[is_edge].astype(np.int64), other[is_edge]
        keys = np.minimum(one, other) << 32 | np.maximum(one, other)
        order = np.argsort(keys)
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        keys, values = keys[order[starts]], np.minimum.reduceat(values[is_edge][order], starts)
        return cls((keys >> 32).astype(np.int32), keys.astype(np.int32), values)

    def __len__(self) -> int:
        return len(self.values)

    def select(self, chosen: np.ndarray) -> Edges:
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

    @classmethod
    def of(cls, vertex_of: np.ndarray, edges: Edges) -> Skeleton:
        """The skeleton in which each vertex's first neighbour is along its shortest edge."""
        return cls(vertex_of, edges, edges.least(vertex_of.max() + 1, edges.values, edges.values))


def check_n_neighbors(n_neighbors: int | None, points: Points) -> int | None:
    """The number of neighbours, or None if the graph is complete and its table fits in memory."""
    n_rows = len(points.values)
    k = n_neighbors or n_rows
    if k < n_rows - 1:
        return k
    n = int(copy_groups(points).max()) + 1
    check_memory(f"the complete graph of {n:,} rows", _PAIR_BYTES * n * n, NOT_COMPLETE)
    return None


def neighbor_skeleton(points: Points, k: int, source: Source) -> Skeleton:
    """Each vertex linked to its ``k`` nearest, and the parts joined by their shortest edges."""
    vertex_of = copy_groups(points)
    while (n_vertices := int(vertex_of.max()) + 1) > 1:
        vertices, k = points.take(first_of_each(vertex_of)), min(k, n_vertices - 1)
        check_memory(
            f"{k:,} neighbours of {n_vertices:,} rows",
            EDGE_BYTES * k * n_vertices,
            "pass a smaller n_neighbors",
        )
        near, squared = nearest_neighbors(vertices, k, source, are_distinct=True)
        one, other, apart = np.repeat(np.arange(n_vertices), k), near.ravel(), squared.ravel()
        if apart.all():
            parts = components(n_vertices, one, other)
            starts, ends, gaps = spanning_edges(vertices, parts, source.device)
            one, other, apart = np.r_[one, starts], np.r_[other, ends], np.r_[apart, gaps]
        if apart.all():
            return Skeleton(vertex_of, Edges.collect(one, other, np.sqrt(apart)), near[:, 0].copy())
        # Rows can differ by so little that their distance underflows.
        vertex_of = components(n_vertices, one[apart == 0], other[apart == 0])[vertex_of]
    nothing = np.empty(0, np.int32)
    return Skeleton(vertex_of, Edges(nothing, nothing, np.empty(0)), np.zeros(1, np.int32))
