"""Each distinct row's nearest others, and the graph that weighs them by rank."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gpu_sfinch.core.copies import copy_groups, first_of_each
from gpu_sfinch.core.metric import Points
from gpu_sfinch.geodesic.skeleton import Skeleton
from gpu_sfinch.runtime.intrinsics import prefetch
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import NONE, ByteTable, Floats, Int32s, Int32Table, Int64s, Slots
from gpu_sfinch.search.knn import Source, nearest_neighbors

LISTED = 20  # neighbours of each vertex
NO_RANK = 255
_BY_RANK = (1 << 16) // np.arange(1, NO_RANK + 1)  # weights are whole, so their sums are exact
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
        radii = self.lengths[:, min(rank, self.lengths.shape[1]) - 1].copy()
        short = self.lengths[is_short := radii == np.inf]
        radii[is_short] = short.max(axis=1, initial=0, where=short < np.inf)
        return radii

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
    offsets: Int64s  # where each vertex's arcs begin. Every edge is two arcs
    targets: Slots
    weights: Int32s
    degrees: Floats  # the summed weight of each vertex's edges

    def __init__(self, near: np.ndarray) -> None:
        super().__init__()
        self.near, self.back = np.ascontiguousarray(near), zeros(near.shape, np.uint8)
        run_chunks(partial(_find_back_ranks, self), len(near), 4096)
        self.offsets, self.degrees = np.zeros(len(near) + 1, np.int64), np.zeros(len(near))
        _count_arcs(self)
        self.targets, self.weights = zeros((2, int(self.offsets[-1])), np.int32)
        _fill(self, self.offsets[:-1].copy())


@entry
def _find_back_ranks(graph: RankGraph, start: int, stop: int) -> None:
    near, k = graph.near, graph.near.shape[1]
    for vertex in range(start, stop):
        for rank, other in enumerate(near[vertex]):
            prefetch(near, max(near[min(vertex + 1, stop - 1), rank], 0) * k)
            found = NO_RANK
            for back in range(k if other != NONE else 0):
                found = min(found, back if near[np.uint32(other), back] == vertex else NO_RANK)
            graph.back[vertex, rank] = found


@entry
def _count_arcs(graph: RankGraph) -> None:
    counts = graph.offsets[1:]
    for vertex in range(len(counts)):
        for rank, other in enumerate(graph.near[vertex]):
            if other != NONE:
                counts[vertex] += 1
                counts[other] += graph.back[vertex, rank] == NO_RANK
    for vertex in range(1, len(counts)):
        counts[vertex] += counts[vertex - 1]


@entry
def _fill(graph: RankGraph, ends: Int64s) -> None:
    targets, weights, near, last = graph.targets, graph.weights, graph.near, len(ends) - 1
    for vertex in range(len(ends)):
        for rank, other in enumerate(near[vertex]):
            prefetch(ends, max(near[min(vertex + 2, last), rank], 0))
            coming = ends[max(near[min(vertex + 1, last), rank], 0)]
            prefetch(targets, coming)
            prefetch(weights, coming)
            if other == NONE:
                continue
            weight, back = _BY_RANK[rank], graph.back[vertex, rank]
            if back == NO_RANK:
                targets[ends[other]], weights[ends[other]] = vertex, weight
                ends[other] += 1
            else:
                weight = 2 * (weight + _BY_RANK[back])
            targets[ends[vertex]], weights[ends[vertex]] = other, weight
            ends[vertex] += 1
    for vertex in range(len(ends)):
        for weight in weights[graph.offsets[vertex] : ends[vertex]]:
            graph.degrees[vertex] += weight
