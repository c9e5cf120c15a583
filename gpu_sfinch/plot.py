"""Pictures of a hierarchy. They need matplotlib, but neither pyplot nor a display.

A cluster has one colour in all of them, and hands it on to its largest child.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.extmath import randomized_svd

from gpu_sfinch.core.validation import as_points, as_table, check_integer, check_level
from gpu_sfinch.hierarchy import Hierarchy

try:
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.colors import hsv_to_rgb
    from matplotlib.figure import Figure, FigureBase
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "plots need matplotlib, which the plot extra brings: pip install 'gpu-sfinch[plot]'",
        name="matplotlib",
    ) from error

MAX_LEAVES = 80
MAX_POINTS = 10_000

_COLUMNS = 4
_PANEL_INCHES = 3.0
_NEUTRAL = (0.45, 0.45, 0.45)


def overview(hierarchy: Hierarchy, X: ArrayLike, *, figure: Figure | None = None) -> Figure:
    """The `dendrogram` above the `levels`, in a new figure or in ``figure``.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> X = [[0, 0], [0, 1], [5, 5], [5, 6]]
    >>> figure = gs.plot.overview(gs.cluster(X), X)  # then figure.savefig("clusters.png")
    """
    n_down, n_across = _grid(hierarchy)
    figure = figure or _new_figure(max(n_across, 3), n_down + 1)
    upper, lower = figure.subfigures(2, squeeze=False, height_ratios=[1, n_down])[:, 0]
    _draw_levels(lower, hierarchy, X, MAX_POINTS)
    dendrogram(hierarchy, ax=upper.subplots())
    return figure


def levels(
    hierarchy: Hierarchy,
    X: ArrayLike,
    *,
    max_points: int = MAX_POINTS,
    figure: Figure | None = None,
) -> Figure:
    """A scatter plot of the rows for each level, coloured by cluster.

    Parameters
    ----------
    hierarchy : Hierarchy
    X : array-like of shape (rows, columns)
        The clustered rows, or any embedding of them. Two columns are drawn as they are, and more
        by their first two principal components.
    max_points : int
        Of more rows than this, a fixed random sample is drawn.
    figure : matplotlib.figure.Figure, optional
        An empty figure to draw in, such as ``pyplot.figure()``.
    """
    n_down, n_across = _grid(hierarchy)
    figure = figure or _new_figure(n_across, n_down)
    _draw_levels(figure, hierarchy, X, check_integer("max_points", max_points, 1, 2**62))
    return figure


def dendrogram(
    hierarchy: Hierarchy, *, max_leaves: int = MAX_LEAVES, ax: Axes | None = None
) -> Axes:
    """The tree of the top level, and of those below it that have at most ``max_leaves`` clusters.

    It is drawn in ``ax`` or in a new figure, which is ``ax.figure``.
    """
    counts, max_leaves = hierarchy.n_clusters, check_integer("max_leaves", max_leaves, 1, 2**62)
    top = check_level(-1, len(counts))
    shown = range(min(sum(count > max_leaves for count in counts), top), top + 1)
    ax = ax or _new_figure(3, 1).subplots()
    colors, lineage = [*_colors(hierarchy), np.array([_NEUTRAL])], [np.arange(counts[shown[0]])]
    for level in shown:
        lineage.append(hierarchy.parents(level)[lineage[-1]])
    leaves = np.lexsort(lineage)
    x = np.argsort(leaves).astype(float)
    for level in shown:
        parents = hierarchy.parents(level)
        above = np.bincount(parents, x) / np.bincount(parents)
        branches = [
            [(start, level), (start, level + 1), (end, level + 1)]
            for start, end in zip(x, above[parents], strict=True)
        ]
        ax.add_collection(LineCollection(branches, colors=colors[level + 1][parents]))
        ax.scatter(x, np.full(len(x), level), s=30, c=colors[level], zorder=3)
        x = above
    ax.set_yticks(shown, [_title(level, counts[level]) for level in shown])
    if len(leaves) <= max_leaves:
        sizes = np.bincount(hierarchy.labels[:, shown[0]])[leaves]
        ax.set_xticks(range(len(leaves)), [f"{size:,}" for size in sizes], rotation=90, fontsize=7)
        ax.set_xlabel("rows in each cluster")
    else:
        ax.set_xticks([])
    ax.set_xlim(-1, len(leaves))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _grid(hierarchy: Hierarchy) -> tuple[int, int]:
    """The number of panels down and across."""
    n_levels = check_level(-1, len(hierarchy.n_clusters)) + 1
    n_down = math.ceil(n_levels / _COLUMNS)
    return n_down, math.ceil(n_levels / n_down)


def _new_figure(n_across: int, n_down: int) -> Figure:
    return Figure((_PANEL_INCHES * n_across, _PANEL_INCHES * n_down), layout="constrained")


def _title(level: int, count: int) -> str:
    return f"level {level}: {count:,} cluster{'s' * (count > 1)}"


def _draw_levels(figure: FigureBase, hierarchy: Hierarchy, X: ArrayLike, max_points: int) -> None:
    table, n_rows = as_table(X), len(hierarchy.ids)
    if len(table) != n_rows:
        raise ValueError(f"X has {len(table):,} rows, but the hierarchy has {n_rows:,}")
    as_points(table, cosine=False)  # names any row that is not finite
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, max_points), replace=False)
    (x, y), caption = _flatten(table[rows].astype(np.float64), rows)
    size = np.clip(15_000 / len(rows), 2, 30)
    for level, colors in enumerate(_colors(hierarchy)):
        ax = figure.add_subplot(*_grid(hierarchy), level + 1, xticks=[], yticks=[])
        ax.scatter(x, y, size, colors[hierarchy.labels[rows, level]], linewidths=0, rasterized=True)
        ax.set_title(_title(level, len(colors)), fontsize="medium")
    if len(rows) < n_rows:
        caption += f", for {len(rows):,} of {n_rows:,} rows"
    figure.supxlabel(caption, fontsize="small")


def _flatten(sample: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, str]:
    """The x and y of some rows, and what they are."""
    if sample.shape[1] == 1:
        return np.array([sample[:, 0], rows]), "the column across and the row number up"
    if sample.shape[1] == 2 or len(sample) == 1:
        return sample.T[:2], "the first two columns"
    sample -= sample.mean(axis=0)
    scores, scales, _ = randomized_svd(sample, 2, n_iter=4, random_state=0)
    return (scores * scales).T, "the first two principal components"


def _colors(hierarchy: Hierarchy) -> list[np.ndarray]:
    """For each level, its clusters' RGB values."""
    counts = hierarchy.n_clusters
    steps = np.arange(counts[0])[:, np.newaxis] * [0.618034, 0.414214, 0.732051] % 1
    palette = hsv_to_rgb(steps * [1, 0.5, 0.35] + [0, 0.45, 0.6])
    palette[:10] = colormaps["tab10"](np.arange(10))[: len(palette), :3]
    inherited, found = np.zeros(1, np.int64), []
    for level in reversed(range(len(counts))):
        parents = hierarchy.parents(level)
        by_size = np.argsort(-np.bincount(hierarchy.labels[:, level]), kind="stable")
        heirs = np.unique(parents[by_size], return_index=True)[1]
        shades = inherited[parents]
        shades[np.delete(by_size, heirs)] = np.arange(len(inherited), len(parents))
        found.append(palette[inherited := shades])
    return found[::-1]
