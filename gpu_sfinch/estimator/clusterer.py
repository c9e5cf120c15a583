"""FINCH as a scikit-learn estimator."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpu_sfinch.api import cluster
from gpu_sfinch.core.metric import Points, as_distances
from gpu_sfinch.core.validation import (
    MAX_ROWS,
    as_points,
    check_choice,
    check_integer,
    check_level,
    check_recall,
    is_cosine,
)
from gpu_sfinch.estimator.inputs import checked_table, note_columns, table_as_fitted
from gpu_sfinch.grouping.finding import groups
from gpu_sfinch.grouping.result import SCORED, Groups, mean_distances, top_rows
from gpu_sfinch.hierarchy import Hierarchy
from gpu_sfinch.level_choice import level_scores
from gpu_sfinch.linkage.levels import coarsen
from gpu_sfinch.search.device import resolve_device
from gpu_sfinch.search.knn import Ranking, nearest_among
from gpu_sfinch.stream import Stream


class SFINCH(ClusterMixin, BaseEstimator):
    """Groups, or a level of exact FINCH, with `fit` for a table and `partial_fit` for a stream.

    However the rows were split between calls, the attributes describe all of them, and are those
    of one `fit`. Each is computed when it is first read after a call.

    Parameters
    ----------
    n_clusters : int, optional
        Give exactly this many `groups`. By default their number is found.
    level : int or "auto", optional
        Give a level of FINCH in place of groups: 0 is the finest, -1 the coarsest, and "auto" the
        one with the highest of `level_scores_`.
    metric : {"euclidean", "cosine"}
    device : {"auto", "cpu", "cuda", "cuda:N"}
    recall : float, optional
        As for `cluster`. No stream is kept then: each call's rows are clustered afresh.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> model = gs.SFINCH().fit([[0, 0], [0, 1], [5, 5], [5, 6]])
    >>> model.partial_fit([[9, 0], [9, 1]]).labels_
    array([0, 0, 1, 1, 2, 2])
    >>> model.predict([[4, 4]])
    array([1])
    """

    _fit: _Fit
    recall: float | None = None  # for pickles from 0.1.0

    def __init__(
        self,
        n_clusters: int | None = None,
        level: int | str | None = None,
        *,
        metric: str = "euclidean",
        device: str = "auto",
        recall: float | None = None,
    ) -> None:
        self.n_clusters, self.level, self.metric, self.device = n_clusters, level, metric, device
        self.recall = recall

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Forget any earlier rows, and cluster a copy of these. ``y`` is ignored."""
        return self._learn(X, partial=False)

    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Add rows to those seen so far. ``y`` is ignored.

        While there are too few rows for ``n_clusters`` or ``level``, the nearest to it is given.
        """
        return self._learn(X, partial=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """For each row, the label of the nearest row seen."""
        fitted, table = self._fitted(), table_as_fitted(self, X)
        return fitted.labels[fitted.nearest(table, 1)[0][:, 0]]

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Minus each row's outlier score among the rows seen, so that lower is stranger."""
        fitted, table = self._fitted(), table_as_fitted(self, X)
        distances = as_distances(fitted.nearest(table, SCORED)[1], self._fit.metric == "cosine")
        return -mean_distances(distances) / fitted.groups.spacing

    @property
    def groups_(self) -> Groups:
        """The `groups` of the rows seen, whether or not `labels_` is a level."""
        return self._fitted().groups

    @property
    def confidence_(self) -> np.ndarray:
        """For each row seen, from 0 to 1, how firmly it belongs to its group."""
        return self.groups_.confidence

    @property
    def outlier_scores_(self) -> np.ndarray:
        """For each row seen. The median row has 1, and higher is stranger."""
        return self.groups_.outlier_scores

    @property
    def exemplars_(self) -> np.ndarray:
        """The five most typical rows of each cluster of `labels_`; -1 pads a small one."""
        return top_rows(self.labels_, self.groups_.typicality, 5)

    @property
    def hierarchy_(self) -> Hierarchy:
        """Every level."""
        return self._fitted().hierarchy

    @property
    def labels_(self) -> np.ndarray:
        """The cluster of every row seen, numbered in order of first row."""
        return self._fitted().labels

    @property
    def cluster_centers_(self) -> np.ndarray:
        """The mean of each cluster's rows."""
        return self._fitted().centers

    @property
    def n_clusters_(self) -> int:
        """The number of clusters in `labels_`."""
        return self._fitted().count

    @property
    def recall_(self) -> float | None:
        """The measured share of true neighbours behind `labels_`: 1 if they are exact."""
        fitted = self._fitted()
        return (fitted.groups if fitted.gives_groups else fitted.hierarchy).recall

    @property
    def level_(self) -> int | None:
        """The level that `labels_` is, counted from 0; None if it is groups."""
        return self._fitted().chosen_level

    @property
    def level_scores_(self) -> np.ndarray:
        """Each level's score: see `level_choice.level_scores`."""
        return self._fitted().scores

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def _fitted(self) -> _Fit:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fit

    def _learn(self, X: ArrayLike, partial: bool) -> Self:
        """Nothing is changed until the rows have been accepted."""
        wanted = self._wanted()
        rows: np.ndarray | _RowStream
        if partial and self.__sklearn_is_fitted__():
            table = table_as_fitted(self, X)
            if self.metric != self._fit.metric:
                raise ValueError(f"the earlier rows had metric={self._fit.metric!r}: call fit")
            if self.recall is None:
                rows = self._fit.stream()
                rows.insert(table)
            else:
                rows = np.concatenate(
                    [self._fit.table(), as_points(table, is_cosine(self.metric)).values]
                )
            self._fit = _Fit(rows, self.metric, self.device, *wanted)
        else:
            table = checked_table(X)
            if partial and self.recall is None:
                rows = _RowStream.of(table, self.metric, self.device)
            else:
                rows = (
                    as_points(table, is_cosine(self.metric)).values.copy()
                    if partial
                    else table.copy()
                )
            fit = _Fit(rows, self.metric, self.device, *wanted)
            if not partial:
                fit.check()
            note_columns(self, X, table)
            self._fit = fit
        return self

    def _wanted(self) -> tuple[int | None, int | None, bool, float | None]:
        """The last fields of a `_Fit`."""
        n_clusters, level = self.n_clusters, self.level
        check_recall(self.recall)
        if n_clusters is not None and level is not None:
            raise ValueError("give n_clusters or level, not both")
        if n_clusters is not None:
            n_clusters = check_integer("n_clusters", n_clusters, 1, MAX_ROWS)
        if isinstance(level, str):
            check_choice("level", level, ("auto",))
            return None, None, False, self.recall
        if level is not None:
            level = check_integer("level", level, -MAX_ROWS, MAX_ROWS)
        return n_clusters, level, level is None, self.recall


class _RowStream(Stream):
    """A stream that no row leaves, so an id is a row's place in ``labels_``."""

    @classmethod
    def of(cls, table: np.ndarray, metric: str, device: str) -> Self:
        stream = cls(metric, device)
        stream.insert(table)
        return stream

    def nearest_distinct(self, table: np.ndarray, k: int) -> Ranking:
        """Ids, and squared distances, which are infinite if there are too few rows."""
        with self._whole() as engine:
            slots, squared = engine.nearest_rows(as_points(table, self._cosine, engine.width), k)
            return engine.levels[0].nodes["key"][slots], squared

    def table(self) -> np.ndarray:
        with self._whole() as engine:
            return engine.levels[0].space.points.values[engine.rows.live()[1]]


@dataclass(eq=False)
class _Fit:
    """The rows seen, and what follows from them. Every call that adds rows makes a new one."""

    rows: np.ndarray | _RowStream  # a table until a stream is needed, which is slower to build
    metric: str
    device: str
    n_clusters: int | None
    level: int | None
    gives_groups: bool = False  # else a level, by default the best; or, in 0.1.0's pickles, a cut
    recall: float | None = None

    def table(self) -> np.ndarray:
        return self.rows.table() if isinstance(self.rows, _RowStream) else self.rows

    def stream(self) -> _RowStream:
        if not isinstance(rows := self.rows, _RowStream):
            rows = self.rows = _RowStream.of(rows, self.metric, self.device)
        return rows

    def nearest(self, table: np.ndarray, k: int) -> Ranking:
        """Among the distinct rows. A stream keeps its index, but takes an exact fit to build."""
        if self.recall is None:
            return self.stream().nearest_distinct(table, k)
        rows, queries = (as_points(one, is_cosine(self.metric)) for one in (self.table(), table))
        return nearest_among(rows, queries, k, resolve_device(self.device), with_copies=False)

    def check(self) -> None:
        """Cluster the rows, and refuse a request that they cannot meet."""
        n_rows = len(self.rows)
        if self.n_clusters is not None and self.n_clusters > n_rows:
            raise ValueError(f"n_clusters={self.n_clusters} is more than n_samples={n_rows}")
        if self.level is not None:
            check_level(self.level, len(self.hierarchy.n_clusters))
        _ = self.groups if self.gives_groups else self.hierarchy

    @cached_property
    def groups(self) -> Groups:
        n_groups = self.n_clusters and min(self.n_clusters, len(self.rows))
        return groups(self.table(), n_groups, self.metric, self.device, recall=self.recall)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        if isinstance(rows := self.rows, _RowStream):
            return rows.hierarchy()
        return cluster(rows, self.metric, self.device, recall=self.recall)

    @cached_property
    def scores(self) -> np.ndarray:
        return level_scores(self.hierarchy, self.metric)

    @cached_property
    def chosen_level(self) -> int | None:
        if self.level is not None:
            n_levels = len(self.hierarchy.n_clusters)
            return min(max(self.level, -n_levels), n_levels - 1) % n_levels
        return (
            int(self.scores.argmax()) if self.n_clusters is None and not self.gives_groups else None
        )

    @property
    def count(self) -> int:
        if self.gives_groups:
            return len(self.groups.sizes)
        if self.chosen_level is None:
            return min(self.n_clusters or 0, len(self.rows))
        return self.hierarchy.n_clusters[self.chosen_level]

    @cached_property
    def labels(self) -> np.ndarray:
        if self.gives_groups:
            return self.groups.labels
        if self.chosen_level is None:
            return self.hierarchy.cut(self.count, "centroid")
        return self.hierarchy.labels[:, self.chosen_level].copy()

    @cached_property
    def centers(self) -> np.ndarray:
        if self.chosen_level is not None:
            return self.hierarchy.centroids(self.chosen_level)
        return coarsen(Points(self.table(), cosine=False), self.labels).centroids()
