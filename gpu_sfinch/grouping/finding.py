"""From neighbourhoods to groups."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpu_sfinch.core.copies import first_of_each
from gpu_sfinch.core.metric import METRICS, Points, centroid_points
from gpu_sfinch.core.validation import MAX_ROWS, check_integer
from gpu_sfinch.geodesic.graph import AlphaGraph
from gpu_sfinch.geodesic.inputs import is_graph, sparse_skeleton, table_skeleton
from gpu_sfinch.grouping import continuum, noise
from gpu_sfinch.grouping.borders import confidence_in, settled
from gpu_sfinch.grouping.neighborhoods import LISTED, Neighborhoods, RankGraph
from gpu_sfinch.grouping.result import Groups, mean_distances
from gpu_sfinch.grouping.tree import Tree, cluster_graph, finch_rounds
from gpu_sfinch.hierarchy import after_merges
from gpu_sfinch.linkage.closest_pairs import merge_closest
from gpu_sfinch.linkage.levels import coarsen
from gpu_sfinch.linkage.merging import with_unlinked
from gpu_sfinch.runtime.types import NONE
from gpu_sfinch.scale.sources import searching

# Powers of a node's cohesion. They were chosen on the sets of the `quality` benchmark.
_STRICT, _IN_NOISE, _LENIENT = 14, 5, 2.5
_FIRST_GUESS = 8 / 14  # of the power
_OVERSIZED = 1.5  # times the usual size. Beyond it, strictness grows with size to this power too
_ROW_BYTES = 80 * LISTED  # that cannot spill


def groups(
    X: Any,
    n_groups: int | None = None,
    metric: str = "euclidean",
    device: str = "auto",
    *,
    memory: int | str | None = None,
    client: Any = None,
    neighbors: Any = None,
    recall: float | None = None,
) -> Groups:
    """Put every row in a group, with nothing to tune.

    Parameters
    ----------
    X : array-like of shape (rows, columns), a square sparse matrix, or an `AlphaGraph`
        Rows; or the lengths of a graph's edges; or, with ``metric="precomputed"``, all distances.
    n_groups : int, optional
        Give exactly this many. By default the number is found.
    metric, device, memory, client, neighbors, recall
        As for `cluster`.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> gs.groups([[0, 0], [0, 1], [1, 0], [9, 9], [9, 8], [8, 9]]).labels
    array([0, 0, 0, 1, 1, 1])
    """
    if n_groups is not None:
        n_groups = check_integer("n_groups", n_groups, 1, MAX_ROWS)
    if isinstance(X, AlphaGraph) or is_graph(X, metric):
        if isinstance(X, AlphaGraph):
            skeleton = X.skeleton
        else:
            skeleton = sparse_skeleton(X) if hasattr(X, "tocsr") else table_skeleton(X, LISTED)
        _check_count(n_groups, skeleton.n_rows)
        return find_groups(Neighborhoods.of_graph(skeleton), n_groups, None)
    with searching(X, metric, device, memory, client, neighbors, recall, _ROW_BYTES) as (
        rows,
        source,
    ):
        _check_count(n_groups, len(rows.values))
        found = find_groups(Neighborhoods.of_rows(rows, source), n_groups, rows)
    return replace(found, approximate=not source.is_exact, recall=source.recall)


def _check_count(n_groups: int | None, n_rows: int) -> None:
    if (n_groups or 0) > n_rows:
        raise ValueError(f"cannot make {n_groups:,} groups of {n_rows:,} rows")


def find_groups(hoods: Neighborhoods, n_groups: int | None, rows: Points | None) -> Groups:
    """``rows``, if there are any, show what a graph cannot: the tips of curves, faint groups, and
    which groups with no edge between them are nearest.
    """
    hoods, graph = rank_graph(hoods)
    return described(hoods, graph, *partition(hoods, graph, n_groups, rows), rows, n_groups)


def rank_graph(hoods: Neighborhoods) -> tuple[Neighborhoods, RankGraph]:
    """The neighbourhoods less the edges of the vertices that stand alone, and their graph."""
    is_alone = hoods.stand_alone()
    if is_alone.any():
        hoods = hoods.without_edges(is_alone[:, None] | is_alone[hoods.near])
    return hoods, RankGraph(hoods.near[:, : hoods.k])


def partition(
    hoods: Neighborhoods, graph: RankGraph, n_groups: int | None, rows: Points | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each vertex's group, its confidence, and a finer label."""
    leaves, tree = _tree(graph, 2 * (n_groups or 0))
    labels = _numbered(settled(graph, _clearest(tree, _STRICT)[leaves])[0])
    labels, are_apart = continuum.joined(hoods, graph, labels, rows)
    is_redrawn = False
    if noise.is_noisy(graph) and labels.max() < noise.FEW_GROUPS:
        finer = _clearest(tree, _IN_NOISE)[leaves]
        if (faint := noise.faint_groups(hoods, graph, rows, labels, finer)) is not None:
            labels, are_apart = _numbered(faint), False
        elif (drawn := noise.redrawn(hoods, graph, rows, labels, finer, n_groups)) is not None:
            labels, are_apart, is_redrawn = _numbered(drawn), True, True
    if n_groups and n_groups != labels.max() + 1:
        if are_apart:
            labels = _apart_to_count(hoods, graph, labels, n_groups, rows)
        else:
            labels = _to_count(tree, leaves, n_groups, _LENIENT, hoods.vertex_of, rows)

    leading, share = settled(graph, labels)
    keeps = np.full(labels.max() + 1, is_redrawn)  # averaging would blur redrawn borders again
    while True:
        final = np.where(keeps[labels], labels, leading)
        is_lost = np.bincount(final, minlength=len(keeps)) == 0
        if not (n_groups and is_lost.any()):
            break
        keeps |= is_lost  # a group that was asked for keeps its rows
    finer = tree.best_cover(tree.worth(_LENIENT))[leaves]
    return final, confidence_in(final, leading, share), finer


def described(
    hoods: Neighborhoods,
    graph: RankGraph,
    labels: np.ndarray,
    confidence: np.ndarray,
    finer: np.ndarray,
    rows: Points | None,
    n_groups: int | None = None,
) -> Groups:
    """A `partition` of the vertices as the groups of the rows."""
    of_row, counts = hoods.vertex_of, np.bincount(hoods.vertex_of)
    row_labels = _split_copies(labels[of_row], of_row, n_groups or 0)
    typicality = np.full(len(of_row), -1.0)  # a copy is no new example
    typicality[hoods.first_rows] = graph.degrees * confidence**2
    lengths = hoods.lengths**2 / 2 if rows and rows.cosine else hoods.lengths
    spacing = float(np.median(mean_distances(lengths))) or 1.0
    return Groups(
        _numbered(row_labels),
        confidence[of_row],
        mean_distances(lengths, counts - 1)[of_row] / spacing,
        typicality,
        _numbered(row_labels.astype(np.int64) << 32 | finer[of_row]),
        spacing,
        METRICS[rows.cosine] if rows else "precomputed",
    )


def _tree(graph: RankGraph, fewest: int) -> tuple[np.ndarray, Tree]:
    leaves, clusters = finch_rounds(graph, fewest)
    return leaves, Tree.over(clusters, np.bincount(leaves, graph.degrees))


def _clearest(tree: Tree, strictness: float) -> np.ndarray:
    """Each leaf's group. One that is far larger than the usual has to be more cohesive."""
    guess = tree.best_cover(tree.worth(_FIRST_GUESS * strictness))
    shares = np.bincount(guess, tree.shares[: tree.n_leaves])
    usual = np.exp(np.sum(shares * np.log(shares)))
    excess = np.maximum(tree.shares / (_OVERSIZED * usual), 1)
    return tree.best_cover(tree.worth(strictness * excess**_OVERSIZED))


def _apart_to_count(
    hoods: Neighborhoods, graph: RankGraph, labels: np.ndarray, count: int, rows: Points | None
) -> np.ndarray:
    """Groups with clear gaps between them are split or merged, but never cut across."""
    if count > labels.max() + 1:
        inner = RankGraph(np.where(labels[graph.near] == labels[:, None], graph.near, NONE))
        leaves, tree = _tree(inner, 2 * count)
    else:
        volumes = np.bincount(labels, graph.degrees)
        leaves, tree = labels, Tree.over(cluster_graph(graph, labels), volumes)
    return _to_count(tree, leaves, count, 2 * _STRICT, hoods.vertex_of, rows)


def _to_count(
    tree: Tree,
    leaves: np.ndarray,
    count: int,
    strictness: float,
    vertex_of: np.ndarray,
    rows: Points | None,
) -> np.ndarray:
    labels = tree.best_cover_of(min(count, tree.n_leaves), tree.worth(strictness))[leaves]
    n_found = labels.max() + 1
    if n_found <= count:
        return labels
    if rows is None:
        pairs = with_unlinked(np.empty((0, 2), np.int64), n_found, n_found - count)
    else:
        parts = coarsen(rows, labels[vertex_of])
        centroids = centroid_points(parts.sums, parts.counts, bool(rows.cosine))
        pairs = merge_closest(centroids, n_found - count, is_ward=True)
    return after_merges(n_found, pairs)[labels]


def _split_copies(labels: np.ndarray, vertex_of: np.ndarray, count: int) -> np.ndarray:
    """If more groups are wanted than there are distinct rows, the last copies each become one."""
    if (n_lacking := count - labels.max() - 1) > 0:
        copies = np.delete(np.arange(len(labels)), first_of_each(vertex_of))
        labels[copies[-n_lacking:]] = np.arange(count - n_lacking, count)
    return labels


def _numbered(labels: np.ndarray) -> np.ndarray:
    """The same groups, numbered from 0 in order of their first member."""
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse]
