"""Pick the highest of some scores, in order. Ties go to the lowest place."""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import bit_count, lowest_bit
from gpu_sfinch.runtime.jit import compiled, inlined
from gpu_sfinch.runtime.types import Int32s
from gpu_sfinch.search.sketch.basis import PANEL
from gpu_sfinch.search.sketch.layout import PanelInts

MOST_PLACES = 1 << 13
LEAST_KEY = -(2**31)  # for a place with nothing in it
STEP = 64  # keys come in multiples of this
_LANE_NUMBERS = np.arange(PANEL, dtype=np.int32)


@inlined
def keyed(scores: PanelInts, first_place: int) -> PanelInts:
    """Keys that all differ, for scores of less than 2**18 in magnitude."""
    return scores * MOST_PLACES + (
        MOST_PLACES - 1 - first_place - simd.load(_LANE_NUMBERS, 0, PANEL)
    )


@inlined
def _count_from(keys: Int32s, least: int) -> int:
    count = 0
    for at in range(0, len(keys), STEP):
        count += bit_count(simd.at_most(least, simd.load(keys, at, STEP)))
    return count


@compiled
def highest(keys: Int32s, count: int, places: Int32s) -> int:
    """Find up to ``count`` places, and count them. ``keys`` are lost, and ``places`` is as long."""
    tops = simd.splat(np.int32(LEAST_KEY), STEP)
    for at in range(0, len(keys), STEP):
        tops = simd.maximum(tops, simd.load(keys, at, STEP))
    high = int(simd.fold_max(tops))
    low = max(
        high if count == 1 else simd.fold_min(tops) if count <= STEP else LEAST_KEY, LEAST_KEY + 1
    )
    while low < high:  # at least `count` keys are `low` or more, if there are so many
        middle = (low + high + 1) // 2
        n_above = _count_from(keys, middle)
        low, high = (middle, high) if n_above >= count else (low, middle - 1)
        if count <= n_above <= count + count // 2 + 2:
            break
    n_found = 0
    for at in range(0, len(keys), STEP):
        lanes = simd.at_most(low, simd.load(keys, at, STEP))
        while lanes:
            keys[n_found], lanes = keys[at + lowest_bit(lanes)], lanes & lanes - 1
            n_found += 1
    found = keys[: n_found + -n_found % STEP]
    for at in range(n_found, len(found)):
        found[at] = LEAST_KEY
    for key in found[:n_found]:
        places[_count_from(found, key) - 1] = MOST_PLACES - 1 - key % MOST_PLACES
    return min(count, n_found)
