"""Pick the highest of some scores, in order. Ties go to the lowest place."""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import bit_count, lowest_bit, stack_array
from gpu_sfinch.runtime.jit import compiled, inlined
from gpu_sfinch.runtime.types import Int32s
from gpu_sfinch.search.sketch.basis import PANEL
from gpu_sfinch.search.sketch.layout import PanelInts

MOST_PLACES = 1 << 13
LEAST_KEY = -(2**31)  # for a place with nothing in it
STEP = 64  # keys come in multiples of this
_RANKED = 32  # keys at a time
_LANE_NUMBERS = np.arange(PANEL, dtype=np.int32)


@inlined
def keyed(scores: PanelInts, first_place: int) -> PanelInts:
    """Keys that all differ, for scores of less than 2**18 in magnitude."""
    return scores * MOST_PLACES + (
        MOST_PLACES - 1 - first_place - simd.load(_LANE_NUMBERS, 0, PANEL)
    )


@inlined
def place_of(key: int) -> int:
    return MOST_PLACES - 1 - key % MOST_PLACES


@inlined
def _count_from(keys: Int32s, least: int) -> int:
    count = 0
    for at in range(0, len(keys), STEP):
        count += bit_count(simd.at_most(least, simd.load(keys, at, STEP)))
    return count


@compiled
def highest(keys: Int32s, count: int, out: Int32s) -> int:
    """Write up to ``count`` keys, and count them. ``keys`` are lost, and ``out`` is as long."""
    n_tops = min(2 * count + -2 * count % STEP, len(keys))
    tops, high = out[:n_tops], LEAST_KEY  # the greatest of every so many keys
    for first in range(0, n_tops, STEP):
        greatest = simd.load(keys, first, STEP)
        for at in range(first + n_tops, len(keys), n_tops):
            greatest = simd.maximum(greatest, simd.load(keys, at, STEP))
        simd.store(tops, first, greatest)
        high = max(high, simd.fold_max(greatest))
    if count == 1:
        out[0] = high
        return int(high != LEAST_KEY)
    low = high
    for first in range(0, n_tops, STEP):
        low = max(min(low, simd.fold_min(simd.load(tops, first, STEP))), LEAST_KEY + 1)
    while low < high:  # for a floor that little more than `count` of those reach
        middle = (low + high + 1) // 2
        n_above = _count_from(tops, middle)
        low, high = (middle, high) if n_above >= count else (low, middle - 1)
        if count <= n_above <= count + count // 8 + 1:
            break
    n_found = 0
    for at in range(0, len(keys), STEP):
        lanes = simd.at_most(low, simd.load(keys, at, STEP))
        while lanes:
            keys[np.uint64(n_found)] = keys[np.uint64(at + lowest_bit(lanes))]
            lanes &= lanes - 1
            n_found += 1
    _sort(keys, n_found, out)
    return min(count, n_found)


@inlined
def _sort(room: Int32s, count: int, out: Int32s) -> None:
    """The first so many, highest first, by counting."""
    keys, ranks = room[:count], stack_array(_RANKED, np.int32)
    for first in range(0, len(keys), _RANKED):
        some, n_higher = simd.load(room, first, _RANKED), simd.splat(np.int32(0), _RANKED)
        for key in keys:
            n_higher = n_higher + (key > some)
        simd.store(ranks, 0, n_higher)
        for at, key in enumerate(keys[first : first + _RANKED]):
            out[np.uint32(ranks[at])] = key
