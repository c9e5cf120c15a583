"""Other libraries' containers as NumPy arrays: data frames, columns of vectors, tensors, dicts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpu_sfinch.core.errors import RowError
from gpu_sfinch.runtime.cuda import borrow, is_on_gpu

SPARSE_ROWS = (
    "For sparse rows such as TF-IDF, reduce them with scikit-learn's TruncatedSVD, or pass "
    "geodesic.cluster their graph: kneighbors_graph(X, 10, mode='distance', metric='cosine')"
)

_TEMPORAL = re.compile(
    r"date|time|duration|period", re.IGNORECASE
)  # how such a dtype's name starts


def column_names(data: Any) -> list[str] | None:
    """The names of a frame's columns, or of a row's. None unless all are text."""
    if isinstance(data, list | tuple):
        data = data[0] if data and isinstance(data[0], Mapping) else None
    if isinstance(data, Mapping):
        names = list(data)
    elif (
        hasattr(data, "iloc") and data.ndim == 1
    ):  # one row of a pandas frame, unless it is vectors
        names = [] if len(data) and np.ndim(data.iloc[0]) else list(data.index)
    else:
        names = _frame_columns(data)[0]
    return names if names and all(isinstance(name, str) for name in names) else None


def column_order(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Where each of the ``known`` columns is among ``names``."""
    if sorted(names) != sorted(known) or len(set(names)) < len(names):
        lacking, extra = (
            sorted({*one} - {*other})[:5] for one, other in [(known, names), (names, known)]
        )
        causes = [f"lacks {lacking}"] * bool(lacking) + [f"has {extra} too"] * bool(extra)
        raise ValueError(
            f"the columns are not those of the earlier rows: the input "
            f"{' and '.join(causes) or 'repeats a name'}"
        )
    places = {name: at for at, name in enumerate(names)}
    return [places[name] for name in known]


def on_host(data: Any) -> tuple[Any, Any]:
    """A GPU array's values, and a view of it for kernels. Anything else is passed on, with None."""
    data = data.detach() if getattr(data, "requires_grad", False) else data
    if is_on_gpu(data):
        try:
            return borrow(data)
        except BufferError:  # DLPack refuses its layout, or the way it is spread over cards
            pass
    return data, None


def as_array(data: Any) -> np.ndarray:
    """The values of any container, with a row for each of its rows. They may not be numbers."""
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return data
    if hasattr(data, "toarray") or getattr(data, "is_sparse", False):
        raise TypeError(f"sparse input is not supported here. {SPARSE_ROWS}")
    if hasattr(data, "geodesic_edges"):
        raise TypeError("a graph has no rows to take centroids of: pass it to geodesic.cluster")
    data = on_host(data)[0]
    if isinstance(data, Mapping):
        return _from_dicts([data])
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return _from_dicts(data)
    if hasattr(data, "is_floating_point"):  # PyTorch: NumPy has no bfloat16 or float8
        data = (data.float() if data.is_floating_point() and data.itemsize < 4 else data).cpu()
    names, dtypes = _frame_columns(data)
    for name, dtype in zip(names, dtypes, strict=True):
        if _TEMPORAL.match(str(dtype)):
            raise TypeError(f"column {name!r} holds times ({dtype}), not numbers: leave it out")
    if len(names) == 1:
        column = as_array(data[names[0]])
        return column if column.ndim > 1 else column[:, np.newaxis]
    try:
        table = np.asarray(data)
    except ValueError, TypeError, RuntimeError:
        if names:
            return np.column_stack([_scalars(name, data[name]) for name in names])
        if isinstance(data, list | tuple):
            return _stacked(data)
        raise
    if table.dtype.kind == "V" and not table.dtype.names:  # bfloat16 and its like
        return table.astype(np.float32)
    if table.dtype.kind in "US":  # one word turns every number into text, which would hide the row
        return np.asarray(data, dtype=object)
    if table.dtype.kind != "O" or not table.size:
        return table
    if table.ndim == 1:
        return _stacked(table) if any(map(_is_vector, table)) else table
    for name, cell in zip(names, table[0], strict=False):
        _check_cell(name, cell)
    return table


def _frame_columns(data: Any) -> tuple[list[Any], list[Any]]:
    """The names and dtypes of a pandas, polars or Arrow table. Empty for anything else."""
    if hasattr(data, "column_names") and hasattr(data, "schema"):
        return list(data.column_names), list(data.schema.types)
    if hasattr(data, "columns") and hasattr(data, "dtypes"):
        return list(data.columns), list(data.dtypes)
    return [], []


def _is_vector(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0


def _check_cell(name: Any, cell: Any) -> None:
    if hasattr(cell, "isoformat") or isinstance(cell, np.datetime64 | np.timedelta64):
        raise TypeError(f"column {name!r} holds times, not numbers: leave it out")
    if _is_vector(cell):
        raise TypeError(f"column {name!r} holds vectors: pass that column alone, as X[{name!r}]")


def _scalars(name: str, column: Any) -> np.ndarray:
    values = np.asarray(column)
    _check_cell(name, values[0] if len(values) else None)
    return values.astype(object)


def _from_dicts(rows: Sequence[Mapping[Any, Any]]) -> np.ndarray:
    names = list(rows[0])
    for name, cell in rows[0].items():
        _check_cell(name, cell)
    for at, row in enumerate(rows):
        if not isinstance(row, Mapping) or row.keys() != rows[0].keys():
            raise RowError(at, f"does not have the columns of row 0, {names[:10]}")
    return as_array([[row[name] for name in names] for row in rows])


def _stacked(vectors: Any) -> np.ndarray:
    """A column of vectors as a table."""
    for row, vector in enumerate(vectors):
        if not _is_vector(vector):
            raise RowError(row, f"is {vector!r:.40}, not a vector")
    rows = [as_array(vector) for vector in vectors]
    for row, vector in enumerate(rows):
        if vector.shape != rows[0].shape:
            raise RowError(row, f"has {vector.size} columns, but row 0 has {rows[0].size}")
    return np.array(rows)
