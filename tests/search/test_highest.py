import numpy as np
import pytest

from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.types import Int32s
from gpu_sfinch.search.sketch.highest import LEAST_KEY, STEP, highest


@entry
def _highest(keys: Int32s, count: int, out: Int32s) -> int:
    return highest(keys, count, out)


@pytest.mark.parametrize("size", [0, 1, 63, 64, 200, 4000])
@pytest.mark.parametrize("count", [1, 2, 32, 33, 64, 300])
@pytest.mark.parametrize("order", ["shuffled", "sorted", "in one lane"])
def test_against_sorting(size, count, order):
    keys = np.random.default_rng(size).choice(2**32 - 1, size, replace=False) + LEAST_KEY + 1
    padded = np.r_[keys, np.full(STEP - size % STEP, LEAST_KEY)].astype(np.int32)
    if order != "shuffled":
        padded.sort()
    if order == "in one lane":
        padded = padded.reshape(STEP, -1).T.ravel()
    out = np.empty_like(padded)
    assert out[: _highest(padded, count, out)].tolist() == sorted(keys.tolist())[::-1][:count]
