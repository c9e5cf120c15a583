"""Steady groups as an online cluster model, such as BERTopic's ``partial_fit`` takes."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpu_sfinch.stream import Stream


class OnlineGroups(ClusterMixin, BaseEstimator):
    """``labels_`` has the lasting group ids of the last block only, and ``news_`` what it changed.

    Parameters
    ----------
    metric, device, window
        As for `Stream`, which is ``stream_``. The window must hold a whole block.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> model = gs.OnlineGroups().partial_fit([[0, 0], [0, 1], [1, 0], [9, 9], [9, 8], [8, 9]])
    >>> model.partial_fit([[8, 8]]).labels_
    array([1])
    """

    def __init__(
        self, *, metric: str = "euclidean", device: str = "auto", window: int | None = None
    ) -> None:
        self.metric, self.device, self.window = metric, device, window

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Forget any earlier rows. ``y`` is ignored."""
        return self._learn(Stream(self.metric, self.device, window=self.window), X)

    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Add a block of rows. ``y`` is ignored."""
        return self._learn(self.stream_, X) if hasattr(self, "stream_") else self.fit(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Each row's group, by its nearest rows' vote."""
        check_is_fitted(self)
        return self.stream_.classify(X)[0]

    def _learn(self, stream: Stream, X: Any) -> Self:
        if stream.window and np.ndim(X) == 2 and len(X) > stream.window:
            raise ValueError(f"a block of {len(X):,} rows does not fit window={stream.window}")
        count = len(stream.insert(X))
        found = stream.groups()
        self.stream_, self.labels_, self.news_ = stream, found.labels[-count:], found.news
        return self
