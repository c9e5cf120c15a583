"""The graph of whatever a user brings: rows, a sparse graph, or a table of distances."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpu_sfinch.core.components import components
from gpu_sfinch.core.containers import SPARSE_ROWS
from gpu_sfinch.core.copies import first_of_each
from gpu_sfinch.core.metric import METRICS, Points
from gpu_sfinch.core.validation import MAX_ROWS, as_table, check_choice, check_integer
from gpu_sfinch.geodesic.complete import length_table
from gpu_sfinch.geodesic.skeleton import (
    DEFAULT_NEIGHBORS,
    EDGE_BYTES,
    Edges,
    Skeleton,
    check_n_neighbors,
    neighbor_skeleton,
)
from gpu_sfinch.scale.sources import searching
from gpu_sfinch.search.joining import Links, joining_edges
from gpu_sfinch.search.knn import Source

_CELLS_AT_ONCE = 1 << 22


class Given(NamedTuple):
    skeleton: Skeleton
    rows: Points | None = None
    table: np.ndarray | None = None  # of the lengths between vertices, if the graph is complete
    approximate: bool = False
    recall: float | None = 1.0


def is_graph(X: Any, metric: str) -> bool:
    """Whether the input has lengths in place of rows."""
    return check_choice("metric", metric, (*METRICS, "precomputed")) == "precomputed" or issparse(X)


@contextmanager
def graph_of(
    X: Any,
    n_neighbors: Any,
    metric: str,
    device: str,
    memory: Any,
    client: Any,
    neighbors: Any,
    recall: Any = None,
) -> Iterator[Given]:
    """The memory budget holds until the block ends."""
    k = None if n_neighbors is None else check_integer("n_neighbors", n_neighbors, 1, MAX_ROWS)
    if is_graph(X, metric):
        yield Given(sparse_skeleton(X) if issparse(X) else table_skeleton(X, k))
        return
    row_bytes = EDGE_BYTES * (k or np.shape(X)[0] if memory else 0)
    with searching(X, metric, device, memory, client, neighbors, recall, row_bytes) as (
        rows,
        source,
    ):
        yield graph_of_rows(rows, k, source)


def graph_of_rows(rows: Points, k: int | None, source: Source) -> Given:
    k = check_n_neighbors(k, rows)
    skeleton = neighbor_skeleton(rows, k or DEFAULT_NEIGHBORS, source)
    table = None if k else length_table(rows.take(skeleton.first_rows))
    return Given(skeleton, rows, table, not source.is_exact, source.recall)


def sparse_skeleton(matrix: Any) -> Skeleton:
    """The graph whose edge lengths are a SciPy sparse matrix's stored entries."""
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1] <= MAX_ROWS:
        raise ValueError(
            f"a sparse input is a square matrix of edge lengths, but its shape is {matrix.shape}. "
            f"{SPARSE_ROWS}"
        )
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"edge lengths must be real numbers, not {matrix.dtype}")
    entries = matrix.tocsr().tocoo()
    one, other, lengths = entries.row, entries.col, entries.data.astype(np.float64)
    for at in np.flatnonzero(~np.isfinite(lengths) | (lengths < 0))[:1]:
        raise _bad_length(one[at], other[at], lengths[at])
    vertex_of = components(matrix.shape[0], one[lengths == 0], other[lengths == 0])
    return Skeleton.of(vertex_of, Edges.collect(vertex_of[one], vertex_of[other], lengths))


def table_skeleton(distances: Any, k: int | None) -> Skeleton:
    """As `neighbor_skeleton`, from every distance. Of two directions, the shorter counts."""
    table = _checked_table(distances)
    vertex_of = np.arange(len(table), dtype=np.int32)
    for rows, lengths in _strips(table, vertex_of.copy()):
        one, other = np.nonzero(lengths == 0)
        vertex_of = components(int(vertex_of.max()) + 1, vertex_of[rows[one]], vertex_of[other])[
            vertex_of
        ]
    firsts, found = first_of_each(vertex_of), []
    k = min(k or len(firsts), len(firsts) - 1)
    for rows, lengths in _strips(table, firsts):
        furthest = np.partition(lengths, max(k - 1, 0), axis=1)[:, [max(k - 1, 0)]]
        is_nearer, is_tied = lengths < furthest, lengths == furthest
        is_tied &= is_tied.cumsum(axis=1) <= k - is_nearer.sum(axis=1, keepdims=True)
        one, other = np.nonzero(is_nearer | is_tied)
        found.append((rows[one], other, lengths[one, other]))
    one, other, lengths = map(np.concatenate, zip(*found, strict=True))

    def outgoing(parts: np.ndarray) -> Links:
        strips = (
            np.where(parts[rows, None] == parts, np.inf, one)
            for rows, one in _strips(table, firsts)
        )
        ends, gaps = zip(*((one.argmin(axis=1), one.min(axis=1)) for one in strips), strict=True)
        return np.arange(len(parts)), np.concatenate(ends), np.concatenate(gaps)

    starts, ends, gaps = joining_edges(components(len(firsts), one, other), outgoing)
    edges = Edges.collect(np.r_[one, starts], np.r_[other, ends], np.r_[lengths, gaps])
    return Skeleton.of(vertex_of, edges)


def _checked_table(distances: Any) -> np.ndarray:
    table = as_table(distances)
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"metric='precomputed' needs a square table, not one of {table.shape}")
    if not (table.min() >= 0 and table.max() < np.inf):
        one, other = np.argwhere(~((table >= 0) & (table < np.inf)))[0]
        raise _bad_length(one, other, table[one, other])
    if table.diagonal().max() > 1e-3 * table.max():
        raise ValueError(
            "metric='precomputed' needs distances, with zeros on the diagonal: for similarities, "
            "pass 1 - S"
        )
    return table


def _strips(table: np.ndarray, firsts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some vertices at a time, with their distances to all; infinite to themselves."""
    for rows in np.array_split(np.arange(len(firsts)), 1 + len(firsts) ** 2 // _CELLS_AT_ONCE):
        own = firsts[rows]
        lengths = np.minimum(table[np.ix_(own, firsts)], table[np.ix_(firsts, own)].T, dtype=float)
        lengths[np.arange(len(rows)), rows] = np.inf
        yield rows, lengths


def _bad_length(one: int, other: int, length: float) -> ValueError:
    return ValueError(
        f"the edge from row {one} to row {other} has length {length}: "
        "lengths must be finite, and neither negative nor NaN"
    )
