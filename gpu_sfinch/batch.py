"""Cluster a whole table at once."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpu_sfinch.copies import fingerprint
from gpu_sfinch.hierarchy import Hierarchy
from gpu_sfinch.linkage import CentroidLinkage
from gpu_sfinch.partitions import finch_levels
from gpu_sfinch.pruned import pruned_levels
from gpu_sfinch.scale import budget
from gpu_sfinch.scale.approximate import approximate_levels
from gpu_sfinch.search.device import parse_device, resolve_device
from gpu_sfinch.validation import is_cosine


def cluster(
    X: ArrayLike,
    metric: str = "euclidean",
    device: str = "auto",
    *,
    prune_links: bool = False,
    memory: int | str | None = None,
    client: Any = None,
    neighbors: Any = None,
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
    memory : int or str, optional
        Bytes, or a size such as ``"8GB"``, that the fit may use. The rest spills to temporary
        files. By default, the machine's memory.
    client : dask.distributed.Client, optional
        Search and sum on its workers. ``X`` may then be a Dask array, and stays on them.
    neighbors : faiss index or neighbours estimator, optional
        Take candidate neighbours from this tool. The result is marked `Hierarchy.approximate`.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> gs.cluster([[0, 0], [0, 1], [5, 5], [5, 6]]).labels.ravel()
    array([0, 0, 1, 1])
    """
    cosine = is_cosine(metric)
    if bool(prune_links) + (client is not None) + (neighbors is not None) > 1:
        raise ValueError("only one of prune_links, client and neighbors can be used at a time")
    with budget.within(memory, X):
        if client is not None:
            from gpu_sfinch.scale import distributed

            levels = distributed.fit(X, cosine, parse_device(device), client)
            mark = None if hasattr(X, "dask") else fingerprint(budget.budgeted_points(X, cosine))
        else:
            chosen, rows = resolve_device(device), budget.budgeted_points(X, cosine)
            mark = fingerprint(rows)
            if prune_links:
                levels = pruned_levels(rows, chosen)
            elif neighbors is not None:
                levels = approximate_levels(rows, chosen, neighbors)
            else:
                levels = finch_levels(rows, chosen)
    ids, linkage = np.arange(len(levels[0].members)), CentroidLinkage(cosine, X, fingerprint=mark)
    return Hierarchy(ids, levels, linkage, approximate=neighbors is not None)
