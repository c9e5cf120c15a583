"""The functions that take a whole table.

Each pairs a source of neighbours (exact on a device, on Dask, approximate, or another tool's) with
what it makes of them.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpu_sfinch.core.copies import fingerprint
from gpu_sfinch.core.metric import as_distances
from gpu_sfinch.core.neighbors import Neighbors
from gpu_sfinch.core.validation import MAX_ROWS, as_times, check_integer, is_cosine
from gpu_sfinch.hierarchy import Hierarchy
from gpu_sfinch.linkage.centroid import CentroidLinkage
from gpu_sfinch.linkage.levels import finch_levels
from gpu_sfinch.linkage.pruned import pruned_levels
from gpu_sfinch.linkage.timed import TimedLinkage, timed_levels
from gpu_sfinch.runtime.memory import check_memory
from gpu_sfinch.scale import budget
from gpu_sfinch.scale.sources import searching
from gpu_sfinch.search import knn
from gpu_sfinch.search.device import parse_device
from gpu_sfinch.search.duplicates import chained_groups

_NEIGHBOR_BYTES = 16  # an index and a distance, in the result


def cluster(
    X: ArrayLike,
    metric: str = "euclidean",
    device: str = "auto",
    *,
    prune_links: bool = False,
    times: ArrayLike | None = None,
    memory: int | str | None = None,
    client: Any = None,
    neighbors: Any = None,
    recall: float | None = None,
) -> Hierarchy:
    """The exact FINCH hierarchy of the rows of ``X``.

    Parameters
    ----------
    X : array-like of shape (rows, columns)
        Real numbers; a memory map is read in place. It is never changed, and only a
        `Hierarchy.cut` finer than level 0 reads it again.
    metric : {"euclidean", "cosine"}
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where neighbours are searched. The labels are the same on all.
    prune_links : bool
        Use FINCH's older rule, which its published scores come from: above level 0, drop the links
        that are longer than any among the rows.
    times : array-like of shape (rows,), optional
        Numbers or dates. Use time-weighted FINCH, for video and sensor runs: the distance between
        two clusters is multiplied by the gap between their mean times.
    memory : int or str, optional
        Bytes, or a size such as ``"8GB"``, that the fit may use. The rest spills to temporary
        files. By default, the machine's memory.
    client : dask.distributed.Client, optional
        Search and sum on its workers. ``X`` may then be a Dask array, and stays on them.
    neighbors : faiss index or neighbours estimator, optional
        Take candidate neighbours from this tool. The result is marked `Hierarchy.approximate`.
    recall : float, optional
        Be content with this share of the true neighbours, such as 0.95, where that is faster.
        `Hierarchy.recall` gives the share that was measured.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> gs.cluster([[0, 0], [0, 1], [5, 5], [5, 6]]).labels.ravel()
    array([0, 0, 1, 1])
    """
    cosine = is_cosine(metric)
    if prune_links and times is not None:
        raise ValueError("only one of prune_links and times can be used at a time")
    if times is not None and recall is not None:
        raise ValueError("only one of times and recall can be used at a time")
    source: knn.Source
    if (
        client is not None
        and not prune_links
        and all(one is None for one in (times, neighbors, recall))
    ):
        from gpu_sfinch.scale.distributed import on_workers

        with budget.within(memory, X), on_workers(client, cosine, parse_device(device)) as workers:
            source, levels = workers, workers.finch_levels(X)
            mark = None if hasattr(X, "dask") else fingerprint(budget.budgeted_points(X, cosine))
        linkage = CentroidLinkage(cosine, X, fingerprint=mark, default_rule="ward")
    else:
        with searching(X, metric, device, memory, client, neighbors, recall) as (rows, source):
            if times is None:
                levels = (pruned_levels if prune_links else finch_levels)(rows, source)
                rule = "centroid" if prune_links else "ward"
                linkage = CentroidLinkage(cosine, X, None, fingerprint(rows), rule)
            else:
                times = as_times(times, len(rows.values))
                levels = timed_levels(rows, times, source)
                linkage = TimedLinkage(cosine, X, fingerprint=fingerprint(rows), times=times)
    return Hierarchy(
        np.arange(len(levels[0].members)),
        levels,
        linkage,
        metric,
        not source.is_exact,
        source.recall,
    )


def nearest_neighbors(
    X: ArrayLike,
    k: int = 1,
    metric: str = "euclidean",
    device: str = "auto",
    *,
    memory: int | str | None = None,
    client: Any = None,
    neighbors: Any = None,
    recall: float | None = None,
) -> Neighbors:
    """Each row's ``k`` nearest other rows, exactly. Ties go to the lowest row.

    A copy of a row is a neighbour at distance 0. The other arguments are those of `cluster`.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> nn = gs.nearest_neighbors([[0], [1], [3]])
    >>> nn.indices.ravel(), nn.distances.ravel()
    (array([1, 0, 1]), array([1., 1., 2.]))
    """
    k = check_integer("k", k, 1, MAX_ROWS)
    row_bytes = _NEIGHBOR_BYTES * k
    with searching(X, metric, device, memory, client, neighbors, recall, row_bytes) as (
        rows,
        source,
    ):
        if k >= (n_rows := len(rows.values)):
            raise ValueError(f"k must be below the number of rows, {n_rows:,}, not {k}")
        check_memory(f"{k:,} neighbours of {n_rows:,} rows", row_bytes * n_rows, "pass a smaller k")
        found, squared = knn.nearest_neighbors(rows, k, source)
        return Neighbors(
            found.astype(np.int64),
            as_distances(squared, rows.cosine),
            not source.is_exact,
            source.recall,
        )


def duplicates(
    X: ArrayLike,
    within: float,
    metric: str = "euclidean",
    device: str = "auto",
    *,
    memory: int | str | None = None,
    client: Any = None,
    neighbors: Any = None,
) -> np.ndarray:
    """A label for each row. Rows that steps of at most ``within`` chain together share one.

    Labels count from 0 in order of first row. ``within`` is a distance as `nearest_neighbors` gives
    them, and the other arguments are those of `cluster`.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> gs.duplicates([[0], [9], [1], [2], [9]], within=1)
    array([0, 1, 0, 0, 1])
    """
    if isinstance(within, bool) or not isinstance(within, Real) or not float(within) >= 0:
        raise ValueError(f"within must be a distance of 0 or more, not {within!r}")
    with searching(X, metric, device, memory, client, neighbors) as (rows, source):
        return chained_groups(rows, _largest_square(min(float(within), 1e150), rows.cosine), source)


def _largest_square(distance: float, cosine: bool) -> float:
    """The largest canonical distance that is reported as this one or less."""
    squared = 2 * distance if cosine else distance * distance
    while as_distances(squared, cosine) > distance:
        squared = math.nextafter(squared, 0)
    while as_distances(above := math.nextafter(squared, math.inf), cosine) <= distance:
        squared = above
    return squared
