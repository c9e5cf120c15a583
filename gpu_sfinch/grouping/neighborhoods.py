"""Each distinct row's nearest others, and the graph that weighs them by rank."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gpu_sfinch.core.copies import copy_groups, first_of_each
from gpu_sfinch.core.metric import Points
from gpu_sfinch.geodesic.skeleton import Skeleton
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import NONE, ByteTable, Floats, Int32Table, Int64s, Slots
from gpu_sfinch.search.knn import Source, nearest_neighbors

LISTED = 20  # neighbours of each vertex
_NO_RANK = 255
_UNIT = 1 << 16  # the weight of a first neighbour. Weights are whole, so their sums are exact
_ISOLATED = 3  # times its nearest neighbour's own furthest


@dataclass(frozen=True)
class Neighborhoods:
    """Identical rows are one *vertex*. A short list ends in `NONE` and infinity."""

    vertex_of: np.ndarray
    near: np.ndarray  # (vertices, listed), nearest first
    lengths: np.ndarray  # Euclidean; under cosine, between the normalised rows
    most_dimensions: float = math.inf

    @classmethod
    def of_rows(cls, rows: Points, source: Source) -> Neighborhoods:
        vertex_of = copy_groups(rows)
        vertices = rows.take(first_of_each(vertex_of))
        k = max(1, min(LISTED, len(vertices.values) - 1))
        near, squared = nearest_neighbors(vertices, k, source, are_distinct=True)
        near = near.astype(np.int32, copy=False)
        return cls(vertex_of, near, np.sqrt(squared, out=squared), rows.width - rows.cosine)

    @classmethod
    def of_graph(cls, skeleton: Skeleton) -> Neighborhoods:
        edges, n = skeleton.edges, skeleton.n_vertices
        starts, ends = np.r_[edges.low, edges.high], np.r_[edges.high, edges.low]
        values = np.tile(edges.values, 2)
        order = np.lexsort((ends, values, starts))
        ranks = np.arange(len(order)) - np.searchsorted(starts[order], starts[order])
        order, ranks = order[ranks < LISTED], ranks[ranks < LISTED]
        near = np.full((n, ranks.max(initial=0) + 1), NONE, np.int32)
        lengths = np.full(near.shape, np.inf)
        near[starts[order], ranks] = ends[order]
        lengths[starts[order], ranks] = values[order]
        return cls(skeleton.vertex_of, near, lengths)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Each vertex's first row."""
        return first_of_each(self.vertex_of)

    @property
    def k(self) -> int:
        """How many neighbours make edges. In a small table, more would reach across groups."""
        return max(1, min(self.near.shape[1], math.isqrt(len(self.near)) - 1))

    def radii(self, rank: int) -> np.ndarray:
        """The distance to each vertex's neighbour of this rank, from 1; or to its last."""
        lengths = self.lengths[:, :rank]
        return lengths.max(axis=1, initial=0, where=lengths < np.inf)

    def without_edges(self, is_cut: np.ndarray) -> Neighborhoods:
        """With some neighbours struck out. Their distances stay, for the outlier scores."""
        return replace(self, near=np.where(is_cut, NONE, self.near))

    def stand_alone(self) -> np.ndarray:
        """Which vertices have so many copies, so far from all else, that they are a group."""
        counts = np.bincount(self.vertex_of)
        if len(counts) <= LISTED and counts.min() > 2:  # a few values, each of them repeated
            return np.ones(len(counts), bool)
        is_far = self.lengths[:, 0] > _ISOLATED * self.radii(self.k)[self.near[:, 0]]
        return is_far & (counts > LISTED // 2)


class RankGraph(Struct):
    """A vertex gives its r-th neighbour 1 / r. The directions add, and count double if both exist.

    No unit and no outlier can upset such weights.
    """

    near: Int32Table
    back: ByteTable  # a vertex's rank, from 0, in each of its neighbours' lists
    offsets: Int64s
    targets: Slots
    weights: Floats
    degrees: Floats  # the summed weight of each vertex's edges

    def __init__(self, near: np.ndarray) -> None:
        super().__init__()
        self.near, self.back = np.ascontiguousarray(near), zeros(near.shape, np.uint8)
        run_chunks(partial(_find_back_ranks, self), len(near), 4096)
        n_arcs = (near != NONE).sum(axis=1)
        n_arcs += np.bincount(near[(self.back == _NO_RANK) & (near != NONE)], minlength=len(near))
        self.offsets = np.r_[0, n_arcs.cumsum()]
        self.targets, self.weights = (zeros(int(self.offsets[-1]), t) for t in (np.int32, float))
        _fill(self, self.offsets[:-1].copy())
        self.degrees = np.bincount(self.sources(), self.weights, len(near)).astype(float)

    def sources(self) -> np.ndarray:
        """The vertex that each arc leaves. Every edge is two arcs."""
        return np.arange(len(self.near), dtype=np.int32).repeat(np.diff(self.offsets))

    def is_mutual(self) -> np.ndarray:
        return self.back != _NO_RANK


@entry
def _find_back_ranks(graph: RankGraph, start: int, stop: int) -> None:
    for vertex in range(start, stop):
        for rank, other in enumerate(graph.near[vertex]):
            found = _NO_RANK
            for back in range(graph.near.shape[1] if other != NONE else 0):
                found = back if graph.near[other, back] == vertex else found
            graph.back[vertex, rank] = found


@entry
def _fill(graph: RankGraph, ends: Int64s) -> None:
    for vertex in range(len(ends)):
        for rank, other in enumerate(graph.near[vertex]):
            if other == NONE:
                continue
            weight, back = _UNIT // (rank + 1), graph.back[vertex, rank]
            if back == _NO_RANK:
                graph.targets[ends[other]], graph.weights[ends[other]] = vertex, weight
                ends[other] += 1
            else:
                weight = 2 * (weight + _UNIT // (back + 1))
            graph.targets[ends[vertex]], graph.weights[ends[vertex]] = other, weight
            ends[vertex] += 1
