"""Neighbours proposed by another tool: a scikit-learn-style estimator, or a faiss index.

The tool only proposes. The canonical distance ranks what it found, and the user's object is copied,
never fitted or filled. A faiss GPU index cannot be copied, so it is used and then emptied.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_sfinch.core.metric import Points, squared_distances
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import Search, asking_space, resting_space
from gpu_sfinch.search.knn import Exact, Ranking
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import NONE, offer_all, settle_pairs

EXACT_UP_TO = 20_000  # clusters; so few are searched exactly sooner than an index is trained
_SPARE = 4  # candidates beyond k, because float32 misorders near ties
_CHUNK_VALUES = 1 << 20
_SAMPLE_ROWS = 1024
_FAR_OFFSET = 8  # in spreads; further out, float32 products cancel
_SAFE_EXPONENT = 20
_ENOUGH_TO_TRAIN = 1 << 16

Tool = Callable[[Any, np.ndarray, int], np.ndarray]


def check_neighbors(neighbors: Any, points: Points) -> Tool:
    """The function that queries ``neighbors``, if that can search these points."""
    faiss = sys.modules.get("faiss")
    if faiss and isinstance(neighbors, faiss.Index):
        if neighbors.d != points.width:
            raise ValueError(
                f"the faiss index is for {neighbors.d} columns, but the rows have {points.width}"
            )
        if neighbors.metric_type == faiss.METRIC_INNER_PRODUCT and not points.cosine:
            raise ValueError("an inner-product faiss index needs metric='cosine': use an L2 index")
        if "Cagra" in type(neighbors).__name__ and _is_on_gpu(neighbors):
            raise TypeError(
                "faiss cannot build a GpuIndexCagra twice, as the levels need: use another index, "
                'or the exact search with device="cuda"'
            )
        if _is_on_gpu(neighbors) and neighbors.ntotal:
            raise ValueError(
                f"the faiss GPU index holds {neighbors.ntotal:,} rows: pass an empty one, since a "
                "GPU index is used in place"
            )
        return _ask_faiss
    if not isinstance(neighbors, type) and all(
        hasattr(neighbors, method) for method in ("fit", "kneighbors")
    ):
        return _ask_estimator
    raise TypeError(
        "neighbors must be an estimator with fit and kneighbors, such as NearestNeighbors(), "
        f"or a faiss index, not {neighbors!r:.80}"
    )


def candidates(neighbors: Any, points: Points, k: int) -> np.ndarray:
    """At least ``k`` columns of other points near each point, `NONE` where the tool found none."""
    ask, n_points = check_neighbors(neighbors, points), len(points.values)
    wanted = k + 1 + _SPARE
    if n_points <= wanted:
        found = np.full((n_points, wanted), NONE)
        found[:, :n_points] = np.arange(n_points)
    else:
        found = np.asarray(ask(neighbors, _float32_table(points), wanted))
        if found.shape != (n_points, wanted) or found.max() >= n_points:
            raise ValueError(
                f"{type(neighbors).__name__} did not return {wanted} rows for each row"
            )
    is_other = (found >= 0) & (found != np.arange(n_points)[:, np.newaxis])
    return np.ascontiguousarray(np.where(is_other, found, NONE), np.int32)


class Proposed:
    """A source of neighbours that ranks what ``tool`` proposes. It is not exact."""

    is_exact = False
    recall: float | None = None

    def __init__(self, tool: Any, device: Device, points: Points) -> None:
        check_neighbors(tool, points)
        self._tool, self.device, self._exact = tool, device, Exact(device)

    def search(self, points: Points, slots: np.ndarray, k: int, within: Any) -> Ranking:
        if points.weighted and len(slots) <= EXACT_UP_TO:
            return self._exact.search(points, slots, k, within)
        found = _ranked(self._tool, points.take(slots), k, self.device)
        space = asking_space(points, k, within, slots)
        owners = slots.repeat(k).astype(np.int32)
        if k == 1:  # both ways, so that the only cycles of links are mutual pairs
            settle_pairs(space, owners, slots[found[0].ravel()].astype(np.int32))
        else:
            offer_all(space, owners, slots[found[0]].astype(np.int32).ravel(), found[1].ravel())
        return space.ranking()


def _ranked(tool: Any, points: Points, k: int, device: Device) -> Ranking:
    """The nearest of each point's candidates. One with fewer than ``k`` is searched exactly."""
    found = np.sort(candidates(tool, points, k), axis=1)
    found[:, 1:][found[:, 1:] == found[:, :-1]] = NONE
    owners = np.arange(len(found)).repeat(found.shape[1])
    squared = squared_distances(points, owners, found.ravel()).reshape(found.shape)
    best = np.argsort(squared, axis=1, kind="stable")[:, :k]
    found, squared = np.take_along_axis(found, best, 1), np.take_along_axis(squared, best, 1)
    short = np.flatnonzero(found[:, -1] == NONE)
    if len(short):
        search = Search(resting_space(points), Settings(once=True), device)
        near, apart = search.nearest(Points(points.coordinates(short), cosine=False), k + 1)
        others = np.argsort(near == short[:, np.newaxis], axis=1, kind="stable")[:, :k]
        found[short] = np.take_along_axis(near, others, 1)
        squared[short] = np.take_along_axis(apart, others, 1)
    return found, squared


def _float32_table(points: Points) -> np.ndarray:
    """The points, moved and scaled only if float32 needs it: an index may have been trained."""
    slots = np.arange(len(points.values))
    sample = points.coordinates(slots[:: 1 + len(slots) // _SAMPLE_ROWS])
    center = np.median(sample, axis=0)
    spread = np.median(np.abs(sample - center).max(axis=1))
    if points.cosine or np.abs(center).max() <= _FAR_OFFSET * spread:
        center[:] = 0
    exponent = np.frexp(spread)[1]
    scale = 1.0 if points.cosine or abs(exponent) <= _SAFE_EXPONENT else 2.0**-exponent
    table, limit = np.empty((len(slots), points.width), np.float32), 2.0 ** (2 * _SAFE_EXPONENT)

    def convert(start: int, stop: int) -> None:
        moved = (points.coordinates(slots[start:stop]) - center).clip(-limit / scale, limit / scale)
        table[start:stop] = moved * scale

    run_chunks(convert, len(slots), max(1, _CHUNK_VALUES // points.width))
    return table


def _ask_estimator(estimator: Any, table: np.ndarray, count: int) -> np.ndarray:
    from sklearn.base import clone

    fitted = clone(estimator, safe=False)
    fitted.fit(table)
    found = fitted.kneighbors(table, n_neighbors=count, return_distance=False)
    return found.get() if hasattr(found, "__cuda_array_interface__") else found


def _is_on_gpu(index: Any) -> bool:
    return hasattr(index, "getDevice")


def _ask_faiss(original: Any, table: np.ndarray, count: int) -> np.ndarray:
    faiss = sys.modules["faiss"]
    index = original if _is_on_gpu(original) else faiss.clone_index(original)
    index.reset()
    try:
        if not index.is_trained:
            index.train(table)
    except RuntimeError:  # fewer points than the index has centroids, as on a coarse level
        if len(table) >= _ENOUGH_TO_TRAIN:
            raise
        index = faiss.IndexFlatL2(table.shape[1])
    try:
        index.add(table)
        return index.search(table, count)[1]
    finally:
        index.reset()
