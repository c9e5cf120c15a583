"""finch-clust's call: replace ``from finch import FINCH`` by this package's."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpu_sfinch.compat.levels import linked_hierarchy
from gpu_sfinch.core.validation import check_integer

__all__ = ["FINCH"]


def FINCH(
    data: ArrayLike,
    req_clust: int | None = None,
    initial_rank: ArrayLike | None = None,
    distance: str | Callable[..., float] = "cosine",
    ensure_early_exit: bool = True,
    ann_threshold: int = 20_000,
    faiss_threshold: int = 5_000_000,
    faiss_use_gpu: bool = False,
    ram_size_in_gb: int | None = None,
    faiss_kwargs: dict[str, Any] | None = None,
    return_meta_labels: bool = False,
    verbose: bool = False,
    random_state: int | None = None,
    *,
    device: str = "auto",
    recall: float | None = None,
) -> tuple[Any, ...]:
    """FINCH with the arguments and results of finch-clust 0.2.3, exact at every size.

    Parameters
    ----------
    data : array-like of shape (rows, columns)
    req_clust : int, optional
        Also give labels with this many clusters. If level 0 has fewer, warn and give level 0.
    initial_rank : array-like of shape (rows,), optional
        Each row's first neighbour, in place of a search.
    distance : str or callable
        Cosine and Euclidean are the fast ones. Any other metric of scikit-learn's
        ``pairwise_distances`` measures every pair, on the CPU.
    ensure_early_exit : bool
        No effect, as in finch-clust 0.2.3. The rule that it once chose is
        ``cluster(prune_links=True)``.
    ann_threshold, faiss_threshold, faiss_use_gpu, ram_size_in_gb, faiss_kwargs, random_state
        No effect: they tune an approximate search.
    return_meta_labels : bool
        Add ``parents`` and ``centroids`` to the result.
    verbose : bool
        Print each level's number of clusters.
    device : {"auto", "cpu", "cuda", "cuda:N"}
    recall : float, optional
        As for `cluster`, under cosine and Euclidean distances. ``verbose`` prints the share found.

    Returns
    -------
    labels : int32 array of shape (rows, levels)
    n_clusters : list of int
    requested : int32 array of shape (rows,), or None without ``req_clust``
    parents : list of int32 arrays
        For each level, its clusters' clusters on the next. All zero for the top.
    centroids : array of shape (n_clusters[0], columns)

    Examples
    --------
    >>> from gpu_sfinch.compat import FINCH
    >>> labels, n_clusters, _ = FINCH([[9, 1], [8, 1], [1, 8], [1, 9]])
    >>> labels.ravel().tolist(), n_clusters
    ([0, 0, 1, 1], [2])
    """
    if req_clust is not None:
        req_clust = check_integer("req_clust", req_clust, 1, 2**63 - 1)
    hierarchy = linked_hierarchy(data, initial_rank, distance, device, recall)
    counts, requested = hierarchy.n_clusters, None
    if verbose:
        for level, count in enumerate(counts):
            print(f"Level {level}: {count} clusters")
        if hierarchy.approximate:
            print(f"Recall: {hierarchy.recall:.3f}")
    if req_clust is not None:
        if req_clust > counts[0]:
            warnings.warn(
                f"req_clust is {req_clust}, but the finest level has {counts[0]} clusters, so that "
                "level is returned. Hierarchy.cut can go finer.",
                stacklevel=2,
            )
        requested = hierarchy.cut(min(req_clust, counts[0])).astype(np.int32)
    result = hierarchy.labels.astype(np.int32), counts, requested
    if not return_meta_labels:
        return result
    parents = [hierarchy.parents(level).astype(np.int32) for level in range(len(counts))]
    return *result, parents, hierarchy.centroids(0)
