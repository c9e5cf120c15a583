"""Points as bytes, by arithmetic that rounds alike on every processor."""

from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.core.metric import CHUNK, Points, load_point
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.dots import MOST_BYTE
from gpu_sfinch.runtime.jit import allocating_entry
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import Floats, Int32Table, Slots
from gpu_sfinch.search.sketch.products import LOW_HALVES, byte_start

# A code is a row of int32 words: these two, and then the bytes.
START, TERM, BYTES = range(3)  # of a product, see `byte_start`; minus half the squared norm

_MOST_SQUARED, _RADIUS = 2**15 - 1, 178.0  # so that no product overflows an int16
_SAMPLE, _UNCLIPPED = 256, 0.9  # rows, and the share of them that is only rounded


def codes_of(points: Points, slots: np.ndarray, chosen: Any = slice(None)) -> np.ndarray:
    """Of the ``chosen`` slots: centred on the median of all, and scaled so that few are clipped."""
    sample = points.coordinates(slots[:: 1 + len(slots) // _SAMPLE])
    center = np.sort(sample, axis=0)[len(sample) // 2]
    gaps = np.abs(sample - center)
    norms = np.sqrt(np.square(gaps).cumsum(axis=1)[:, -1])  # `sum` promises no order
    steps = np.sort(np.maximum(norms / _RADIUS, gaps.max(axis=1) / MOST_BYTE))
    scale = 1 / max(steps[int(len(steps) * _UNCLIPPED)], 1e-140)
    return _codes(points, slots[chosen], center, scale)


def code_points(points: Points, slots: np.ndarray, chosen: np.ndarray) -> Points:
    """The same as rows of unsigned bytes, which are as far apart."""
    codes = codes_of(points, slots, chosen)
    codes[:, :BYTES] = 0
    table = codes.view(np.uint8)
    table ^= 0x80
    return Points(table, cosine=False)


def rounded(table: np.ndarray) -> np.ndarray:
    """The codes of rows that are in the bytes' units already."""
    return _codes(Points(table, cosine=False), np.arange(len(table)), np.zeros(table.shape[1]), 1.0)


def _codes(points: Points, slots: np.ndarray, center: np.ndarray, scale: float) -> np.ndarray:
    center = np.append(center, np.zeros(-len(center) % CHUNK))
    codes = zeros((len(slots), BYTES + len(center) // 4), np.int32)
    encode = partial(_encode, points, slots.astype(np.int32), center, scale, codes)
    run_chunks(encode, len(slots), 1 + (1 << 18) // len(center))
    return codes


@allocating_entry
def _encode(
    points: Points,
    slots: Slots,
    center: Floats,
    scale: float,
    codes: Int32Table,
    start: int,
    stop: int,
) -> None:
    clipped = np.empty(len(center))
    for row in range(start, stop):
        squares, out = simd.splat(0.0, CHUNK), codes[row, BYTES:].view(np.int8)
        for column in range(0, len(center), CHUNK):
            gaps = load_point(points, slots[row], column, CHUNK) - simd.load(center, column, CHUNK)
            values = simd.minimum(simd.maximum(gaps * scale, -MOST_BYTE), MOST_BYTE)
            simd.store(clipped, column, values)
            squares = squares + values * values
        factor, norm = min(1.0, _RADIUS / np.sqrt(simd.fold_sum(squares))), _MOST_SQUARED + 1
        while norm > _MOST_SQUARED:
            norms = sums = simd.splat(np.int32(0), CHUNK)
            for column in range(0, len(center), CHUNK):
                values = simd.load(clipped, column, CHUNK) * factor
                simd.store(out, column, simd.convert(values, np.int8))
                whole = simd.convert(values, np.int32)
                norms, sums = norms + whole * whole, sums + whole
            factor, norm = 0.95 * factor, simd.fold_sum(norms)
        low = simd.fold_sum(simd.select(LOW_HALVES, sums, 0))
        codes[row, START], codes[row, TERM] = (
            byte_start(low, simd.fold_sum(sums) - low, 0),
            -(norm // 2),
        )
