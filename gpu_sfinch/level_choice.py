"""Score a hierarchy's levels, for when the number of clusters is not known."""

import math

import numpy as np

from gpu_sfinch.core.validation import is_cosine
from gpu_sfinch.hierarchy import Hierarchy
from gpu_sfinch.runtime.jit import allocating_entry, entry
from gpu_sfinch.runtime.types import Floats, FloatTable, Int64s

_NEARLY_ALL = 0.95


def level_scores(hierarchy: Hierarchy, metric: str | None = None) -> np.ndarray:
    """For each level, the spread that it keeps times the description that it saves.

    The spread is the root mean square distance from the rows' centroids to their mean, as a share
    of level 0's. The saving is ``1 - entropy of the labels / log(rows)``. The first falls from
    level to level and the second rises, so the product peaks just before distinct groups merge.
    ``metric`` is the hierarchy's own by default. Under cosine, level 0's centroids are
    normalised, and the others are their means.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> from gpu_sfinch.level_choice import level_scores
    >>> level_scores(gs.cluster([[0], [1], [10], [11], [50], [52], [60], [61]])).round(2)
    array([0.33, 0.65])
    """
    means, cosine = hierarchy.centroids(0), is_cosine(metric or hierarchy.metric or "euclidean")
    counts = np.bincount(hierarchy.labels[:, 0]).astype(np.float64)
    if cosine:
        norms = np.sqrt(np.einsum("ij,ij->i", means, means))
        means /= np.where(norms > 0, norms, 1)[:, np.newaxis]
    _pull_in(means, counts)
    losses, savings = np.empty((2, len(hierarchy.n_clusters)))
    for level in range(len(losses)):
        savings[level] = _saving(counts)
        means, counts, losses[level] = _pool(means, counts, hierarchy.parents(level))
    squares = np.cumsum(losses[::-1])[::-1]  # a level has what all the merges above it lose
    return np.sqrt(squares / (squares[0] or 1)) * savings


@allocating_entry
def _pull_in(means: FloatTable, counts: Floats) -> None:
    """Move in the centroids far beyond nearly all rows, or one would be all the spread."""
    center, squares = np.empty(means.shape[1]), np.zeros(len(means))
    for column in range(len(center)):  # the median of three centroids will do
        one, two, three = means[0, column], means[len(means) // 2, column], means[-1, column]
        center[column] = max(min(one, two), min(max(one, two), three))
    for at in range(len(means)):
        for column in range(len(center)):
            squares[at] += (means[at, column] - center[column]) ** 2
    limit, total = squares.max(), counts.sum()
    while True:  # halve the radius for as long as nearly all the rows stay well inside
        n_inside = 0.0
        for at in range(len(means)):
            n_inside += counts[at] * (16 * squares[at] <= limit)
        if n_inside < _NEARLY_ALL * total or limit < 1e-300:
            break
        limit /= 4
    for at in range(len(means)):
        for column in range(len(center) if squares[at] > limit else 0):
            step = means[at, column] - center[column]
            means[at, column] = center[column] + step * math.sqrt(limit / squares[at])


@entry
def _saving(counts: Floats) -> float:
    n_rows = saved = 0.0
    for count in counts:
        n_rows += count
        saved += count * math.log(count)
    return saved / (n_rows * math.log(max(n_rows, 2.0)))


@allocating_entry
def _pool(
    means: FloatTable, counts: Floats, parents: Int64s
) -> tuple[np.ndarray, np.ndarray, float]:
    """The parents' means and counts, and the sum of squares that merging into them loses.

    By Welford's running mean, which stays accurate far from the origin.
    """
    n_parents, width = parents.max() + 1, means.shape[1]
    pooled, totals, lost = np.zeros((n_parents, width)), np.zeros(n_parents), np.zeros(width)
    for child, parent in enumerate(parents):
        before = totals[parent]
        totals[parent] += counts[child]
        share = counts[child] / totals[parent]
        for column in range(width):
            step = means[child, column] - pooled[parent, column]
            pooled[parent, column] += step * share
            lost[column] += step * step * share * before
    return pooled, totals, lost.sum()
