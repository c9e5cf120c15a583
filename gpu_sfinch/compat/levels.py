"""FINCH a level at a time, for given first neighbours or a metric that the engine lacks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpu_sfinch.core.errors import RowError
from gpu_sfinch.core.metric import Points, centroid_points
from gpu_sfinch.core.validation import as_points, check_recall
from gpu_sfinch.hierarchy import Hierarchy, Partition
from gpu_sfinch.linkage.centroid import CentroidLinkage
from gpu_sfinch.linkage.levels import finch_levels, linked_levels
from gpu_sfinch.runtime.progress import showing_progress
from gpu_sfinch.scale import budget
from gpu_sfinch.scale.sources import RECALL_HINT
from gpu_sfinch.search.approximate import with_recall
from gpu_sfinch.search.device import resolve_device
from gpu_sfinch.search.knn import Exact, Source, first_neighbors

# Without missing values, and with their default parameters, these order pairs as Euclid does.
_EUCLIDEAN = ("euclidean", "l2", "sqeuclidean", "minkowski", "nan_euclidean")
NATIVE_METRICS: dict[Any, str] = {"cosine": "cosine"} | dict.fromkeys(_EUCLIDEAN, "euclidean")


def linked_hierarchy(
    data: ArrayLike, initial_rank: ArrayLike | None, metric: Any, device: str, recall: Any = None
) -> Hierarchy:
    """The hierarchy under any metric, from ``initial_rank`` if it is given."""
    cosine, chosen = metric == "cosine", resolve_device(device)
    source = with_recall(check_recall(recall), Exact(chosen))
    with budget.within(None, data), showing_progress(RECALL_HINT if recall is None else ""):
        try:
            rows = budget.budgeted_points(data, cosine)
        except RowError:  # any fault but a zero vector is raised again
            rows = budget.budgeted_points(data, cosine=False)
        ids = np.arange(len(rows.values))
        neighbors = None if initial_rank is None else _as_neighbors(initial_rank, len(ids))
        if metric in NATIVE_METRICS:
            build = finch_levels if rows.cosine == cosine else _levels_with_zeros
            levels = build(rows, source, neighbors)
            return Hierarchy(
                ids,
                levels,
                CentroidLinkage(cosine, data),
                NATIVE_METRICS[metric],
                not source.is_exact,
                source.recall,
            )
    from gpu_sfinch.compat.pairwise import PairwiseLinkage  # scikit-learn is slow to import

    linkage = PairwiseLinkage(metric)
    if neighbors is None:
        neighbors = linkage.first_neighbors(Partition(ids, rows.values, np.ones(len(ids))))
    return Hierarchy(ids, linked_levels(rows, neighbors, linkage.first_neighbors), linkage, None)


def _levels_with_zeros(
    rows: Points, source: Source, neighbors: np.ndarray | None
) -> list[Partition]:
    """Under cosine, scikit-learn puts a zero vector at distance 1 from everything."""

    def search(values: np.ndarray, weigh: Callable[[np.ndarray], Points]) -> np.ndarray:
        is_zero = ~values.any(axis=1)
        others, found = np.flatnonzero(~is_zero), (np.arange(len(values)) == 0) * (len(values) > 1)
        found = found.astype(np.int64)  # all tie for a zero vector, so the lowest other wins
        if len(others) > 1:
            near, squared = first_neighbors(weigh(others), source)
            zero = is_zero.argmax()
            is_nearer = (squared < 2) | ((squared == 2) & (others[near] < zero)) | ~is_zero.any()
            found[others] = np.where(is_nearer, others[near], zero)
        return found

    def search_level(level: Partition) -> np.ndarray:
        sums, counts = level.sums, level.counts
        return search(sums, lambda some: centroid_points(sums[some], counts[some], True))

    if neighbors is None:
        neighbors = search(rows.values, lambda some: as_points(rows.values[some], True))
    return linked_levels(rows, neighbors, search_level)


def _as_neighbors(initial_rank: ArrayLike, n_rows: int) -> np.ndarray:
    given = np.asarray(initial_rank)
    if given.shape not in ((n_rows,), (n_rows, 1)) or given.dtype.kind not in "iuf":
        raise ValueError(
            f"initial_rank must hold one row number for each of the {n_rows} rows, "
            f"not {given.dtype} of shape {given.shape}"
        )
    given = given.reshape(-1)
    is_row = (given >= 0) & (given < n_rows) & (given == np.floor(given))
    if not is_row.all():
        at = is_row.argmin()
        raise ValueError(f"initial_rank[{at}] is {given[at]}, not a row from 0 to {n_rows - 1}")
    return given.astype(np.int64)
