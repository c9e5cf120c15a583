"""Keep a batch fit inside a memory budget."""

import re
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpu_sfinch.core.errors import rows_counted_from
from gpu_sfinch.core.metric import Points, narrowest_itemsize
from gpu_sfinch.core.validation import MAX_COLUMNS, MAX_ROWS, as_points, as_table
from gpu_sfinch.runtime.memory import memory_limit, spilling_past, zeros
from gpu_sfinch.runtime.threads import run_chunks

# What cannot spill: NumPy's temporaries, a few for each row, and the fit of the axes.
_BYTES_A_ROW, _BYTES_A_COLUMN, _BYTES_FIXED = 96, 12_000, 16 << 20
_CONVERTED_VALUES = 1 << 19
_NARROWED_WIDTH = 32

_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: Any) -> int:
    """Bytes, from a number or from text such as ``"500MB"`` or ``"2 GiB"``."""
    match = _SIZE.fullmatch(str(size))
    if not match:
        raise ValueError(f'memory must be a number of bytes or a size such as "2GB", not {size!r}')
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def within(memory: int | str | None, data: Any, row_bytes: int = 0) -> AbstractContextManager[None]:
    """Spill what a fit of ``data`` cannot keep in ``memory``; by default, in the machine's."""
    shape: Any = getattr(data, "shape", ())
    n_rows, width = shape if len(shape) == 2 and np.isfinite(shape).all() else (0, 0)
    least = _BYTES_FIXED + (_BYTES_A_ROW + row_bytes) * n_rows + _BYTES_A_COLUMN * width
    budget = memory_limit() if memory is None else parse_size(memory)
    if memory is not None and budget < least:
        raise ValueError(
            f"a memory budget of {budget / 1e6:,.0f} MB is too small for {n_rows:,} rows of "
            f"{width:,} columns: they need {-(-least // 10**6):,} MB"
        )
    return spilling_past((budget - least) // 2)


def budgeted_points(data: Any, cosine: bool) -> Points:
    """`as_points`, but a large array is converted, if it must be, in pieces, and may spill."""
    is_table = isinstance(data, np.ndarray) and data.ndim == 2
    if (
        not is_table
        or data.size <= _CONVERTED_VALUES
        or len(data) > MAX_ROWS
        or data.shape[1] > MAX_COLUMNS
    ):
        return as_points(data, cosine)
    dtype = as_table(data[:1]).dtype
    if dtype == data.dtype and data.flags.c_contiguous:
        return _narrowed(as_points(data, cosine), data)
    stored, step = zeros(data.shape, dtype), 1 + _CONVERTED_VALUES // data.shape[1]
    for start in range(0, len(data), step):
        with rows_counted_from(start):
            stored[start : start + step] = as_table(data[start : start + step])
    return as_points(stored, cosine)


def _narrowed(points: Points, data: np.ndarray) -> Points:
    """Wide rows of floats that are all bytes, as pixels often are, are quicker to read as bytes."""
    n, step, sizes = len(data), 1 + _CONVERTED_VALUES // points.width, [1]
    is_worthwhile = points.width >= _NARROWED_WIDTH and not isinstance(data, np.memmap)
    if points.itemsize == 1 or not is_worthwhile or narrowest_itemsize(points, 0, min(n, 8), 1) > 1:
        return points
    stored = zeros(data.shape, np.uint8)

    def narrow(start: int, stop: int) -> None:
        if max(sizes) == 1 and (size := narrowest_itemsize(points, start, stop, 1)) > 1:
            sizes.append(size)
        if max(sizes) == 1:
            stored[start:stop] = data[start:stop]

    run_chunks(narrow, n, step)
    if max(sizes) == 1:
        points.hold(stored)
    return points
