"""The processor's own dot products, against NumPy's."""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.dots import (
    BYTE_OFFSET,
    MOST_BYTE,
    SUMS_IN_HALVES,
    dot_pairs,
    dot_quads,
    pair_differences,
)
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.types import Int32Table

LANES = 64


@entry
def _apply(words: Int32Table, out: Int32Table) -> None:
    total, left, right = (
        simd.load(words, 0, LANES),
        simd.load(words[1], 0, LANES),
        simd.load(words[2], 0, LANES),
    )
    simd.store(out[0], 0, dot_pairs(total, left, right))
    simd.store(out[1], 0, dot_quads(total, left, right))
    simd.store(out[2], 0, pair_differences(left, right))


def applied(total, left, right):
    out = np.zeros((3, LANES), np.int32)
    _apply(np.stack([one.ravel().view(np.int32) for one in (total, left, right)]), out)
    return out


def test_pairs():
    rng = np.random.default_rng(0)
    left, right = rng.integers(-22_500, 22_500, (2, LANES, 2))
    total = rng.integers(-1000, 1000, LANES, np.int32)
    out = applied(total, left.astype(np.int16), right.astype(np.int16))
    np.testing.assert_array_equal(out[0], total + (left * right).sum(axis=1))
    np.testing.assert_array_equal(
        out[2].view(np.int16), (left - right).clip(-(2**15), 2**15 - 1).ravel()
    )


def test_quads_up_to_the_largest_bytes():
    stored, asked = np.random.default_rng(0).integers(-MOST_BYTE, MOST_BYTE + 1, (2, LANES, 4))
    stored[:2], asked[0], asked[1] = MOST_BYTE, MOST_BYTE, -MOST_BYTE
    stored += BYTE_OFFSET
    out = applied(np.full(LANES, 7, np.int32), stored.astype(np.int8), asked.astype(np.int8))[1]
    if SUMS_IN_HALVES:
        out = out.view(np.int16).reshape(LANES, 2).sum(axis=1)
    np.testing.assert_array_equal(out, 7 + (stored * asked).sum(axis=1))
