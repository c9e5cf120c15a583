"""The shortest link between two blobs, from the sides that face each other.

With offsets ``a`` and ``b`` from their centres, which are ``step`` apart, two points' squared
distance is ``|step - a|² + (|b|² + 2 step·b) - 2 a·b``. Only the last term needs every pair, and
it has no part of the gap in it, so short integers bound it closely.
"""

from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.core.components import members_of
from gpu_sfinch.core.metric import CHUNK, Points, distance, load_point, prefetch_point
from gpu_sfinch.core.validation import MAX_ROWS
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.dots import dot_pairs
from gpu_sfinch.runtime.intrinsics import lowest_bit
from gpu_sfinch.runtime.jit import allocating_entry, compiled, entry, generic, inlined
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import (
    Floats,
    FloatTable,
    Int16s,
    Int32Cube,
    Int32s,
    Int32Table,
    Int64s,
)
from gpu_sfinch.search.sketch.basis import PANEL
from gpu_sfinch.search.sketch.products import dot_four

_SAMPLE = 256  # points, whose mean is the centre
_CHUNK_WORDS, _CHUNK_PRODUCTS = 1 << 20, 1 << 28  # for a thread at a time
_TILE = 4 * PANEL  # points that are copied to panels together
_LANES, _AHEAD = 8, 4  # words in a step; rows that are on their way from memory
_ROUNDING, _UNDERFLOW = 1e-9, 1e-150  # of the longest vector in a sum; and in any case
_RADIUS, _MOST_TERM = 1 << 14, 1 << 30  # of a code; a product less a term fits an int32
_PLACE = (1 << 32) - 1  # of a point's *key*; the high half is minus its product with a line

Link = tuple[float, int, int]  # its squared length, and its ends, the lower first


class Blobs(Struct):
    """The points in order of their parts. A *code* is an offset from the centre, as pairs of int16,
    on a scale where the blob's radius is `_RADIUS`.
    """

    points: Points
    rows: Int64s
    parts: Int32s
    edges: Int64s  # where each blob begins
    centers: FloatTable
    radii: Floats
    squares: Floats  # of the offsets
    codes: Int32Table
    slack: float  # the most that rounding takes from a product of codes
    spans: FloatTable  # no more than the distance between two centres
    fronts: FloatTable  # no less than any shadow of one blob on the line to another

    def __init__(self, points: Points, parts: np.ndarray) -> None:
        super().__init__()
        members, n, width = members_of(parts), len(parts), points.width
        n_blobs, n_words = len(members), -(-width // (2 * _LANES)) * _LANES
        self.points, self.rows = points, np.concatenate(members)
        self.parts = parts[self.rows].astype(np.int32)
        self.edges = np.r_[0, np.bincount(parts).cumsum()]
        self.centers = np.zeros((n_blobs, 2 * n_words))
        for center, rows in zip(self.centers, members, strict=True):
            center[:width] = points.coordinates(rows[:: 1 + len(rows) // _SAMPLE]).mean(axis=0)
        self.squares, self.codes = zeros(n), zeros((n, n_words), np.int32)
        run_chunks(partial(_measure, self), n, chunk := 1 + _CHUNK_WORDS // (8 * n_words))
        self.radii = np.sqrt(np.maximum.reduceat(self.squares, self.edges[:-1])) + _UNDERFLOW
        run_chunks(partial(_encode, self), n, chunk)
        self.slack = _RADIUS * width**0.5 + width
        self.spans, self.fronts = zeros((2, n_blobs, n_blobs))
        chunk = 1 + _CHUNK_WORDS * n_blobs // self.codes.size
        run_chunks(partial(_find_fronts, self), n_blobs**2, chunk)

    def shortest_link(self, one: int, other: int, ceiling: float) -> Link | None:
        """None if its squared length is over ``ceiling``."""
        own, theirs = _facing(self, one, other, ceiling), _facing(self, other, one, ceiling)
        own.sort()
        theirs.sort()
        links = [nothing := (ceiling, MAX_ROWS, MAX_ROWS)]

        def search(start: int, stop: int) -> None:
            links.append(_search(self, one, other, own[start:stop], theirs, *links[-1]))

        chunk = _TILE + _CHUNK_PRODUCTS // (1 + len(theirs) * self.points.width)
        run_chunks(search, len(own), chunk)
        return None if min(links) is nothing else min(links)


@inlined
def _offset(blobs: Blobs, at: int, column: int) -> Any:
    center = simd.load(blobs.centers[blobs.parts[at]], column, CHUNK)
    return load_point(blobs.points, blobs.rows[at], column, CHUNK) - center


@entry
def _measure(blobs: Blobs, start: int, stop: int) -> None:
    for at in range(start, stop):
        prefetch_point(blobs.points, blobs.rows[min(at + _AHEAD, stop - 1)])
        squares = simd.splat(0.0, CHUNK)
        for column in range(0, blobs.points.width, CHUNK):
            offset = _offset(blobs, at, column)
            squares = simd.multiply_add(squares, offset, offset)
        blobs.squares[at] = simd.fold_sum(squares)


@allocating_entry
def _encode(blobs: Blobs, start: int, stop: int) -> None:
    for at in range(start, stop):
        prefetch_point(blobs.points, blobs.rows[min(at + _AHEAD, stop - 1)])
        code, scale = blobs.codes[at].view(np.int16), _RADIUS / blobs.radii[blobs.parts[at]]
        for column in range(0, blobs.points.width, CHUNK):
            simd.store(code, column, simd.convert(_offset(blobs, at, column) * scale, np.int16))


@compiled
def _aim(blobs: Blobs, one: int, other: int, line: Int16s) -> float:
    """Write the code of a unit vector from one centre to another, and return their span."""
    here, there, squares = blobs.centers[one], blobs.centers[other], simd.splat(0.0, CHUNK)
    for column in range(0, len(line), CHUNK):
        step = simd.load(there, column, CHUNK) - simd.load(here, column, CHUNK)
        squares = simd.multiply_add(squares, step, step)
    length = np.sqrt(simd.fold_sum(squares))
    for column in range(0, len(line), CHUNK):
        step = simd.load(there, column, CHUNK) - simd.load(here, column, CHUNK)
        simd.store(line, column, simd.convert(step * (_RADIUS / (length + _UNDERFLOW)), np.int16))
    return max(length * (1 - _ROUNDING) - 2 * _UNDERFLOW, 0.0)


@inlined
def _product(blobs: Blobs, at: int, line: Int32s) -> int:
    total = simd.splat(np.int32(0), _LANES)
    for word in range(0, len(line), _LANES):
        code = simd.load(blobs.codes, at * len(line) + word, _LANES)
        total = dot_pairs(total, code, simd.load(line, word, _LANES))
    return simd.fold_sum(total)


@inlined
def _shadow(blobs: Blobs, blob: int, product: int) -> float:
    """No less than the offset along the line."""
    return (product + blobs.slack) * blobs.radii[blob] / _RADIUS**2


@allocating_entry
def _find_fronts(blobs: Blobs, start: int, stop: int) -> None:
    line = np.empty(blobs.codes.shape[1], np.int32)
    for pair in range(start, stop):
        (one, other), most = divmod(pair, len(blobs.radii)), -_MOST_TERM
        blobs.spans[one, other] = _aim(blobs, one, other, line.view(np.int16))
        for at in range(blobs.edges[one], blobs.edges[one + 1]):
            most = max(most, _product(blobs, at, line))
        blobs.fronts[one, other] = _shadow(blobs, one, most)


@allocating_entry
def _facing(blobs: Blobs, one: int, other: int, ceiling: float) -> np.ndarray:
    """The keys of one blob's points that may be near enough to another."""
    line = np.empty(blobs.codes.shape[1], np.int32)
    first, last = blobs.edges[one], blobs.edges[one + 1]
    gap = _aim(blobs, one, other, line.view(np.int16)) - blobs.fronts[other, one]
    keys, n_keys = np.empty(last - first, np.int64), 0
    for at in range(first, last):
        product = _product(blobs, at, line)
        keys[n_keys] = -product << 32 | at
        n_keys += max(gap - _shadow(blobs, one, product), 0) ** 2 <= ceiling
    return keys[:n_keys]


@inlined
def _shadow_of(blobs: Blobs, blob: int, key: int) -> float:
    return _shadow(blobs, blob, -(key >> 32))


@inlined
def _term(blobs: Blobs, blob: int, span: float, key: int) -> float:
    """No more than what a point's own offset adds to the squared span."""
    return blobs.squares[key & _PLACE] - 2 * span * _shadow_of(blobs, blob, key)


@compiled
def _fill_tile(
    blobs: Blobs,
    blob: int,
    span: float,
    unit: float,
    keys: Int64s,
    panels: Int32Cube,
    terms: Int32s,
) -> float:
    """Copy codes to panels. Returns the least term; ``terms`` get the rest, in whole units."""
    least = np.inf
    for key in keys:
        least = min(least, _term(blobs, blob, span, key))
    for place in range(_TILE):
        key = keys[min(place, len(keys) - 1)]  # the last fills up the tile
        terms[place] = min((_term(blobs, blob, span, key) - least) / unit, _MOST_TERM)
        for word, pair in enumerate(blobs.codes[key & _PLACE]):
            panels[place // PANEL, word, place % PANEL] = pair
    return least


@generic
def _products(blobs: Blobs, panels: Int32Cube, at: int, keys: Any) -> Any:
    """Of four points' codes with the panel that begins at a place."""
    n_words, zero = blobs.codes.shape[1], simd.splat(np.int32(0), PANEL)
    a, b, c, d = keys[0] & _PLACE, keys[1] & _PLACE, keys[2] & _PLACE, keys[3] & _PLACE
    four, totals = (a * n_words, b * n_words, c * n_words, d * n_words), (zero, zero, zero, zero)
    return dot_four(panels, at * n_words, n_words, blobs.codes, four, totals, False)


@allocating_entry
def _search(
    blobs: Blobs,
    one: int,
    other: int,
    own: Int64s,
    theirs: Int64s,
    best: float,
    low: int,
    high: int,
) -> Link:
    """The shorter of a link and the shortest between some points, which come foremost first."""
    points, span, last = blobs.points, blobs.spans[one, other], len(own) - 1
    unit = 2 * blobs.radii[one] * blobs.radii[other] / _RADIUS**2  # of a product of codes
    longest = span + blobs.radii[one] + blobs.radii[other] + _UNDERFLOW / _ROUNDING
    common = span**2 - blobs.slack * unit - 16 * _ROUNDING * longest**2
    panels = np.empty((_TILE // PANEL, blobs.codes.shape[1], PANEL), np.int32)
    terms, base = np.empty(_TILE, np.int32), 0.0
    for first in range(0, len(theirs), _TILE):
        tile = theirs[first : first + _TILE]
        for top in range(0, len(own), 4):
            gap = span - _shadow_of(blobs, one, own[top]) - _shadow_of(blobs, other, tile[0])
            if max(gap, 0) ** 2 > best:
                break
            if top == 0:
                base = common + _fill_tile(blobs, other, span, unit, tile, panels, terms)
            keys = (
                own[top],
                own[min(top + 1, last)],
                own[min(top + 2, last)],
                own[min(top + 3, last)],
            )
            for at in range(0, len(tile), PANEL):
                products = _products(blobs, panels, at, keys)
                for which in range(4):
                    wanted = (base + _term(blobs, one, span, keys[which]) - best) / unit - 2
                    floor = np.int32(min(max(wanted, -1.5 * _MOST_TERM), _MOST_TERM))
                    lanes = simd.below(floor, products[which] - simd.load(terms, at, PANEL))
                    while lanes:
                        key = tile[min(at + lowest_bit(lanes), len(tile) - 1)]
                        row, end = blobs.rows[keys[which] & _PLACE], blobs.rows[key & _PLACE]
                        link = distance(points, row, points, end), min(row, end), max(row, end)
                        if link < (best, low, high):
                            best, low, high = link
                        lanes &= lanes - 1
    return best, low, high
