"""Refuse bad parameters."""

import math
from numbers import Real
from typing import Any

import numpy as np

_LARGEST_ALPHA = 1e200  # logarithms of weights stay far inside the range of floats


def check_real(name: str, value: Any) -> float:
    """``value`` as a float, if it is a number and not NaN."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not NaN")
    return float(value)


def check_positive(name: str, value: Any) -> float:
    if check_real(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return float(value)


def check_alpha(alpha: Any) -> float:
    if abs(check_real("alpha", alpha)) > _LARGEST_ALPHA and alpha != -math.inf:
        raise ValueError(f"alpha must be -inf or within ±{_LARGEST_ALPHA:g}, not {alpha}")
    return float(alpha)


def check_rows(name: str, rows: Any, n_rows: int) -> np.ndarray:
    """One row number, or a flat list of them, as an array."""
    found = np.asarray(rows)
    if found.ndim > 1 or (found.size and found.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be row numbers, not {found.dtype} of shape {found.shape}")
    outside = found[(found < 0) | (found >= n_rows)]
    if outside.size:
        raise ValueError(f"{name} must be from 0 to {n_rows - 1}, not {outside[0]}")
    return found.astype(np.int64)
