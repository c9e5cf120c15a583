"""Points, and the one canonical distance that decides every comparison."""

from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.dots import byte_differences, dot_pairs
from gpu_sfinch.runtime.intrinsics import prefetch
from gpu_sfinch.runtime.jit import compiled, entry, generic, inlined
from gpu_sfinch.runtime.memory import take, zeros
from gpu_sfinch.runtime.structs import Struct, grown
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import (
    NONE,
    Bytes,
    ByteTable,
    Float32Table,
    Floats,
    FloatTable,
    Int32s,
    Int64s,
    Slots,
)

METRICS = ("euclidean", "cosine")
STORAGE = {1: np.uint8, 4: np.float32, 8: np.float64}
_FIELDS = {itemsize: f"as_{dtype.__name__}" for itemsize, dtype in STORAGE.items()}
WARP = 32  # column j is summed into partial sum j % WARP
CHUNK = 8  # columns in one SIMD step
WEIGHT, NORM = 0, 1

_CHUNK_VALUES = 1 << 20  # for one thread
_PREFETCHED_LINES, _AHEAD = 8, 6  # of a row; rows
_PAIRS = 8  # of bytes, in one SIMD step
_MOST_BYTES = 2**31 // 255**2  # whose squares add up in an int32


class Points(Struct):
    """Rows or cluster sums, one a slot. The point of a slot is ``value / weight / norm``.

    ``weight`` is the number of rows in the sum. ``norm`` is 1 unless the metric is cosine.
    ``values`` has the narrowest dtype that holds them exactly, and compiled code reads it through
    the ``as_`` field that ``itemsize`` names.
    """

    as_uint8: ByteTable
    as_float32: Float32Table
    as_float64: FloatTable
    itemsize: int
    width: int
    cosine: bool
    weighted: bool
    divisors: FloatTable  # (slots, 2): WEIGHT and NORM; not read if all are 1

    def __init__(self, values: np.ndarray, cosine: bool, weighted: bool = False) -> None:
        super().__init__()
        self.width, self.cosine, self.weighted = values.shape[1], cosine, weighted
        self.divisors = zeros((len(values) if cosine or weighted else 0, 2))
        self.hold(values)

    @property
    def values(self) -> np.ndarray:
        return getattr(self, _FIELDS[self.itemsize])

    def hold(self, values: np.ndarray) -> None:
        """Use ``values``, without a copy, in place of the present ones."""
        setattr(self, _FIELDS[values.itemsize], values)
        self.itemsize = values.itemsize
        for itemsize, unused in _FIELDS.items():
            if itemsize != values.itemsize:
                self.__dict__.pop(unused, None)

    def grow(self, capacity: int, used: int) -> None:
        """Make room for ``capacity`` slots."""
        if self.cosine or self.weighted:
            self.divisors = grown(self.divisors, capacity, used)
        self.hold(grown(self.values, capacity, used))

    def take(self, slots: np.ndarray) -> Points:
        """Some of the points, in slots 0, 1, ... They are not copied if they are all, in order."""
        if np.array_equal(slots, np.arange(len(self.values))):
            return self
        some = Points(take(self.values, slots), bool(self.cosine), bool(self.weighted))
        if len(self.divisors):
            some.divisors = take(self.divisors, slots)
        return some

    def distance_cycles(self) -> int:
        """Roughly what a distance to a point that is not in the cache costs the processor."""
        return 400 + self.width * (4 + self.itemsize + 4 * (self.weighted + self.cosine)) // 4

    def coordinates(self, slots: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """The points of some slots, or some columns of them, as a float64 table."""
        n_whole = self.width // CHUNK * CHUNK if columns is None else 0
        columns = np.arange(self.width) if columns is None else columns
        table = zeros((len(slots), len(columns)))
        _gather(
            self, np.ascontiguousarray(slots, np.int32), columns.astype(np.int32), n_whole, table
        )
        return table


def centroid_points(sums: np.ndarray, counts: np.ndarray, cosine: bool) -> Points:
    """The points of clusters with these float64 sums, which are not copied, and row counts."""
    points = Points(sums, cosine, weighted=True)
    chunk = 1 + _CHUNK_VALUES // (1 + cosine * points.width)
    run_chunks(partial(_weigh_all, points, counts.astype(np.float64)), len(counts), chunk)
    return points


@generic
def load_values(points: Points, slot: int, column: int, lanes: int) -> Any:
    """A vector of stored values from ``column`` on, zero past the last column."""
    offset, count = slot * points.width + column, points.width - column
    if points.itemsize == 8:
        return simd.load_floats(points.as_float64, offset, count, lanes)
    if points.itemsize == 4:
        return simd.load_floats(points.as_float32, offset, count, lanes)
    return simd.load_floats(points.as_uint8, offset, count, lanes)


@generic
def load_point(points: Points, slot: int, column: int, lanes: int) -> Any:
    """A vector of a point's coordinates from ``column`` on, zero past the last column."""
    values = load_values(points, slot, column, lanes)
    if points.weighted:
        values = values / points.divisors[slot, WEIGHT]
    return values / points.divisors[slot, NORM] if points.cosine else values


@generic
def _prefetch_row(values: np.ndarray, line: int) -> None:
    for at in range(0, min(len(values), _PREFETCHED_LINES * line), line):
        prefetch(values, at)


@inlined
def prefetch_point(points: Points, slot: int) -> None:
    """Start loading a point. The processor follows on by itself after the first lines."""
    if points.itemsize == 8:
        _prefetch_row(points.as_float64[slot], 8)
    elif points.itemsize == 4:
        _prefetch_row(points.as_float32[slot], 16)
    else:
        _prefetch_row(points.as_uint8[slot], 64)


@compiled
def read_point(points: Points, slot: int, out: Floats) -> None:
    """Write a point to ``out``, which must have room for a whole last chunk."""
    for column in range(0, points.width, CHUNK):
        simd.store(out, column, load_point(points, slot, column, CHUNK))


@generic
def _sum_of_squares(points: Points, slot: int, others: Points, other: int, lanes: int) -> float:
    total = simd.splat(0.0, lanes)
    for column in range(0, points.width, lanes):
        difference = load_point(points, slot, column, lanes)
        if other >= 0:
            difference = difference - load_point(others, other, column, lanes)
        total = total + difference * difference
    return simd.fold_sum(total)


@inlined
def _byte_distance(one: Bytes, other: Bytes) -> float:
    n_whole, squares = len(one) - len(one) % (2 * _PAIRS), simd.splat(np.int32(0), _PAIRS)
    for column in range(0, n_whole, 2 * _PAIRS):
        pairs = byte_differences(one, other, column, _PAIRS)
        squares = dot_pairs(squares, pairs, pairs)
    total = np.int32(simd.fold_sum(squares))
    for column in range(n_whole, len(one)):
        difference = np.int32(one[column]) - np.int32(other[column])
        total = np.int32(total + difference * difference)
    return np.float64(total)


@entry
def distance(points: Points, slot: int, others: Points, other: int) -> float:
    """The canonical squared distance between two points; to the origin if ``other`` is -1.

    Squares are added in column order into 32 partial sums, and those are folded by halves.
    """
    if points.width <= CHUNK:  # the other partial sums would be zero
        return _sum_of_squares(points, slot, others, other, CHUNK)
    are_bytes = points.itemsize == others.itemsize == 1 and not points.cosine and other >= 0
    if are_bytes and points.width <= _MOST_BYTES:  # no sum rounds, so any order gives the same
        return _byte_distance(points.as_uint8[slot], others.as_uint8[other])
    return _sum_of_squares(points, slot, others, other, WARP)


def squared_distances(points: Points, slots: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The canonical distance from each of ``slots`` to the same place of ``others``."""
    out, slots, others = np.empty(len(slots)), slots.astype(np.int64), others.astype(np.int64)
    chunk = 1 + _CHUNK_VALUES // (points.width + 32)
    run_chunks(partial(_measure, points, slots, others, out), len(out), chunk)
    return out


def as_distances(squared: Any, cosine: bool) -> Any:
    """Canonical distances in the metric's own terms: Euclidean ones, or 1 - cosine."""
    return squared / 2 if cosine else np.sqrt(squared)


@entry
def _measure(
    points: Points, slots: Int64s, others: Int64s, out: Floats, start: int, stop: int
) -> None:
    for at in range(start, stop):
        out[at] = np.inf if others[at] == NONE else distance(points, slots[at], points, others[at])


@compiled
def weigh(points: Points, slot: int, weight: float) -> None:
    """Set a slot's divisors after its values changed. A zero point stays zero."""
    points.divisors[slot, WEIGHT] = weight
    points.divisors[slot, NORM] = 1.0
    if points.cosine:
        norm = np.sqrt(distance(points, slot, points, -1))
        if norm > 0:
            points.divisors[slot, NORM] = norm


@entry
def merge_points(points: Points, kept: int, other: int) -> None:
    """Add one cluster's sum and weight to another's."""
    for column in range(points.width):
        points.as_float64[kept, column] += points.as_float64[other, column]
    weigh(points, kept, points.divisors[kept, WEIGHT] + points.divisors[other, WEIGHT])


@entry
def _weigh_all(points: Points, weights: Floats, start: int, stop: int) -> None:
    for slot in range(start, stop):
        weigh(points, slot, weights[slot])


@inlined
def value_at(points: Points, slot: int, column: int) -> float:
    """One stored value."""
    if points.itemsize == 8:
        return points.as_float64[slot, column]
    if points.itemsize == 4:
        return np.float64(points.as_float32[slot, column])
    return np.float64(points.as_uint8[slot, column])


@entry
def narrowest_itemsize(points: Points, start: int, stop: int, at_least: int) -> int:
    """The size of the narrowest storage, no narrower than ``at_least``, that rounds no value."""
    itemsize = at_least
    for row in range(start, stop):
        if itemsize >= points.itemsize:
            break
        fits_byte = fits_single = True
        for column in range(points.width):
            value = value_at(points, row, column)
            fits_byte &= value == np.floor(min(max(value, 0.0), 255.0))
            fits_single &= value == np.float32(value)
        itemsize = max(itemsize, 1 if fits_byte else 4 if fits_single else 8)
    return itemsize


@inlined
def coordinate(points: Points, slot: int, column: int) -> float:
    """One coordinate of a point."""
    value = value_at(points, slot, column)
    if points.weighted or points.cosine:
        return value / points.divisors[slot, WEIGHT] / points.divisors[slot, NORM]
    return value


@entry
def _gather(points: Points, slots: Slots, columns: Int32s, n_whole: int, table: FloatTable) -> None:
    """The first ``n_whole`` columns are the points' own first, and are read by chunks."""
    for row in range(len(slots)):
        prefetch_point(points, slots[min(row + _AHEAD, len(slots) - 1)])
        for at in range(0, n_whole, CHUNK):
            simd.store(table[row], at, load_point(points, slots[row], at, CHUNK))
        for at in range(n_whole, len(columns)):
            table[row, at] = coordinate(points, slots[row], columns[at])
