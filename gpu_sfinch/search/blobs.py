"""Join large parts that lie far apart, where all pairs across a gap are too alike for a sketch.

Two points are at least as far apart as their shadows on the line between their parts' centres. That
rules out most pairs of parts, and in the others all but the sides that face each other.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpu_sfinch.core.components import members_of
from gpu_sfinch.core.metric import CHUNK, Points, prefetch_point, read_point, squared_distances
from gpu_sfinch.core.validation import MAX_ROWS
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.jit import allocating_entry, inlined
from gpu_sfinch.runtime.threads import run_chunks, single_threaded_blas
from gpu_sfinch.runtime.types import Floats, FloatTable, Int64s
from gpu_sfinch.search import tuning

_TILE = 256  # points
_CAST_VALUES = 1 << 20
_LANES, _AHEAD = 16, 4  # columns in a step; rows that are on their way from memory
_ROUNDING, _UNDERFLOW = 1e-9, 1e-150  # of the longest vector in a sum; and in any case

Link = tuple[float, int, int]  # its squared length, and its ends, the lower first


@dataclass
class _Blob:
    rows: np.ndarray
    center: np.ndarray

    def offsets(self, points: Points, rows: np.ndarray) -> np.ndarray:
        table = points.coordinates(rows)
        table -= self.center
        return table

    def shadows(self, points: Points, toward: np.ndarray) -> np.ndarray:
        """No less than each row's offset along some unit vectors."""
        shadows = np.empty((len(self.rows), len(toward)))
        cast = partial(_cast, points, self.rows, self.center, toward, shadows)
        run_chunks(cast, len(self.rows), 1 + _CAST_VALUES // toward.size)
        return shadows

    def lines_to(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors of length 1 or less, and no more than how far the centres are along them."""
        steps = centers - self.center
        toward = steps / (np.linalg.norm(steps, axis=1, keepdims=True) + _UNDERFLOW)
        return toward, np.einsum("ij,ij->i", toward, steps) * (1 - _ROUNDING)


@allocating_entry
def _cast(
    points: Points,
    rows: Int64s,
    center: Floats,
    toward: FloatTable,
    shadows: FloatTable,
    start: int,
    stop: int,
) -> None:
    width = points.width
    offset = np.empty(width + CHUNK)
    for at in range(start, stop):
        prefetch_point(points, rows[min(at + _AHEAD, stop - 1)])
        read_point(points, rows[at], offset)
        for column in range(width):
            offset[column] -= center[column]
        rounding = np.sqrt(_dot(offset[:width], offset)) * _ROUNDING + _UNDERFLOW
        for line in range(len(toward)):
            shadows[at, line] = _dot(toward[line], offset) + rounding


@inlined
def _dot(one: Floats, other: Floats) -> float:
    total, n_whole = simd.splat(0.0, _LANES), len(one) - len(one) % _LANES
    for at in range(0, n_whole, _LANES):
        total = simd.multiply_add(total, simd.load(one, at, _LANES), simd.load(other, at, _LANES))
    rest = 0.0
    for at in range(n_whole, len(one)):
        rest += one[at] * other[at]
    return simd.fold_sum(total) + rest


def spanning_links(points: Points, parts: np.ndarray) -> list[Link] | None:
    """Edges between the parts, with a minimum spanning tree's among them.

    None, unless most parts are well apart.
    """
    blobs = [
        _Blob(rows, points.coordinates(rows[:: 1 + len(rows) // _TILE]).mean(axis=0))
        for rows in members_of(parts)
    ]
    centers = np.array([blob.center for blob in blobs])
    spans, fronts = np.empty((2, len(blobs), len(blobs)))
    with single_threaded_blas():
        for at, blob in enumerate(blobs):
            toward, spans[at] = blob.lines_to(centers)
            fronts[at] = blob.shadows(points, toward).max(axis=0)
        gaps = spans - fronts - fronts.T
        is_crowded = (gaps < tuning.BLOB_GAP * spans)[np.triu_indices(len(blobs), 1)]
        if is_crowded.mean() > tuning.CROWDED_BLOBS:
            return None
        return _links(points, blobs, np.maximum(gaps, 0) ** 2)


def _links(points: Points, blobs: list[_Blob], floors: np.ndarray) -> list[Link]:
    """No edge is needed that is longer than every step of some other way between its blobs."""
    ceilings, links = np.full(floors.shape, np.inf), []
    np.fill_diagonal(ceilings, 0)
    pairs = np.triu_indices(len(blobs), 1)
    for one, other in np.transpose(pairs)[np.argsort(floors[pairs])].tolist():
        ceiling = ceilings[one, other]
        if floors[one, other] <= ceiling and (
            link := _shortest_link(points, blobs[one], blobs[other], ceiling)
        ):
            links.append(link)
            by_link = np.maximum(np.maximum(ceilings[:, [one]], link[0]), ceilings[other])
            np.minimum(ceilings, np.minimum(by_link, by_link.T), out=ceilings)
    return links


def _shortest_link(points: Points, one: _Blob, other: _Blob, ceiling: float) -> Link | None:
    (toward,), (span,) = one.lines_to(other.center[np.newaxis])
    near = one.shadows(points, toward[np.newaxis])[:, 0]
    far = other.shadows(points, -toward[np.newaxis])[:, 0]
    sides = []
    for blob, shadows, facing in ((one, near, far), (other, far, near)):
        kept = np.flatnonzero(np.maximum(span - shadows - facing.max(), 0) ** 2 <= ceiling)
        kept = kept[np.argsort(-shadows[kept])]
        sides.append((blob.rows[kept], shadows[kept]))
    (rows, fronts), (others, other_fronts) = sides
    links = [nothing := (ceiling, MAX_ROWS, MAX_ROWS)]

    def search(start: int, stop: int) -> None:
        own = None
        for first in range(0, len(others), _TILE):
            best = min(links)[0]
            gaps = np.maximum(span - fronts[start] - other_fronts[first : first + _TILE], 0)
            if not len(theirs := others[first : first + np.count_nonzero(gaps**2 <= best)]):
                break
            own = one.offsets(points, rows[start:stop]) if own is None else own
            here, there = _nearest_pairs(own, one.offsets(points, theirs), best)
            if len(here):
                lows, highs = np.sort([rows[start + here], theirs[there]], axis=0)
                squared = squared_distances(points, lows, highs)
                at = np.lexsort((highs, lows, squared))[0]
                links.append((float(squared[at]), int(lows[at]), int(highs[at])))

    run_chunks(search, len(rows), _TILE)
    return None if min(links) is nothing else min(links)


def _nearest_pairs(one: np.ndarray, other: np.ndarray, best: float) -> tuple[np.ndarray, ...]:
    """All that may be the nearest, and no farther than ``best``."""
    norms, other_norms = (np.einsum("ij,ij->i", table, table) for table in (one, other))
    squared = -2 * one @ other.T
    squared += other_norms
    rounding = 2 * _ROUNDING * (norms.max() + other_norms.max()) + _UNDERFLOW**2
    least = squared.min(axis=1) + norms
    limit = min(best, least.min() + rounding) + rounding
    rows = np.flatnonzero(least <= limit)
    here, there = np.nonzero(squared[rows] + norms[rows, np.newaxis] <= limit)
    return rows[here], there
