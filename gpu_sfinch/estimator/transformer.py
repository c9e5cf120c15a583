"""Exact neighbours as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpu_sfinch.api import nearest_neighbors
from gpu_sfinch.core.metric import as_distances
from gpu_sfinch.core.neighbors import sparse_graph
from gpu_sfinch.core.validation import MAX_ROWS, as_points, check_integer, is_cosine
from gpu_sfinch.estimator.inputs import checked_table, note_columns, table_as_fitted
from gpu_sfinch.search.device import resolve_device
from gpu_sfinch.search.knn import nearest_among


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A sparse graph of distances, in place of scikit-learn's ``KNeighborsTransformer``.

    As there, each row has ``n_neighbors + 1`` entries, since a fitted row is its own nearest.

    Parameters
    ----------
    n_neighbors : int
    metric : {"euclidean", "cosine"}
    symmetric : bool
        Have `fit_transform` store each edge in both directions, as UMAP requires.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> gs.NeighborsTransformer(1).fit_transform([[0], [1], [3]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 2., 0.]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: str = "euclidean",
        symmetric: bool = False,
        device: str = "auto",
    ) -> None:
        self.n_neighbors, self.metric, self.symmetric = n_neighbors, metric, symmetric
        self.device = device

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Keep a copy of the rows. ``y`` is ignored."""
        rows = as_points(checked_table(X), is_cosine(self.metric)).values
        if check_integer("n_neighbors", self.n_neighbors, 1, MAX_ROWS) >= len(rows):
            raise ValueError(
                f"n_neighbors={self.n_neighbors} needs more than n_samples={len(rows)}"
            )
        note_columns(self, X, rows)
        self._rows = rows.copy()
        self.n_samples_fit_ = self._n_features_out = len(rows)
        return self

    def transform(self, X: ArrayLike) -> Any:
        """The distances from each of these rows to the nearest fitted ones."""
        check_is_fitted(self)
        cosine = is_cosine(self.metric)
        fitted, rows = (as_points(one, cosine) for one in (self._rows, table_as_fitted(self, X)))
        found, squared = nearest_among(
            fitted, rows, self.n_neighbors + 1, resolve_device(self.device)
        )
        return sparse_graph(found, as_distances(squared, cosine), self.n_samples_fit_)

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Any:
        """The graph of the rows among themselves. Each comes first in its own list."""
        found = nearest_neighbors(self.fit(X)._rows, self.n_neighbors, self.metric, self.device)
        own = np.arange(self.n_samples_fit_)[:, np.newaxis]
        graph = sparse_graph(np.c_[own, found.indices], np.c_[0 * own, found.distances], len(own))
        return _both_ways(graph) if self.symmetric else graph


def _both_ways(graph: Any) -> Any:
    """SciPy's own operations would drop the stored zeros, and the order by distance."""
    edges = graph.tocoo()
    rows, columns = np.r_[edges.row, edges.col], np.r_[edges.col, edges.row]
    lengths = np.r_[edges.data, edges.data]
    kept = np.unique(rows.astype(np.int64) << 32 | columns, return_index=True)[1]
    kept = kept[np.lexsort((columns[kept] != rows[kept], lengths[kept], rows[kept]))]
    starts = np.r_[0, np.bincount(rows[kept]).cumsum()]
    return type(graph)((lengths[kept], columns[kept], starts), graph.shape)
