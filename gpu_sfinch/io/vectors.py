"""A vector in one cell: a list, or text as JSON, NumPy, PyTorch, Postgres or Spark print it."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_sfinch.core.validation import MAX_COLUMNS
from gpu_sfinch.io.cells import as_number, is_missing, looks_numeric
from gpu_sfinch.io.table import counted, shown

SHORTENED = -1  # the length of a vector that was printed with "..." for most of its numbers

_BRACKETED = re.compile(r"(?:[\w.]+\()?\[(.*)\](?:,[^][]*\)|\))?|[({](.*)[)}]", re.DOTALL)
_SPARK_SPARSE = re.compile(r"\((\d+), ?(\[[\d, ]*\]), ?(\[[^][]*\])\)")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_INNER_MARKS = str.maketrans("[]\n", "   ")
_BARE_START = re.compile(r"[-+.\d]")
# With no brackets, fewer numbers may be an id and a value, a date or a telephone number.
_FEWEST_BARE_DECIMALS, _FEWEST_BARE_INTEGERS = 3, 8


def vector_length(cell: Any) -> int | None:
    """How many numbers a cell holds, or None if it is not a vector."""
    if isinstance(cell, str) and not _may_be_vector(cell):
        return None
    try:
        length = len(_parse(cell))
    except _Shortened:
        return SHORTENED
    except ValueError:
        return None
    return None if length == 1 and isinstance(cell, str) else length


def _may_be_vector(cell: str) -> bool:
    if _BRACKETED.fullmatch(cell):
        return True
    if not _BARE_START.match(cell) or "  " in cell or "\t" in cell or looks_numeric(cell):
        return False  # such as columns that are lined up with spaces, or 1,234.5
    fewest = _FEWEST_BARE_DECIMALS if "." in cell else _FEWEST_BARE_INTEGERS
    return max(map(cell.count, ",;| ")) + 1 >= fewest


def read_vectors(
    cells: Sequence[Any], length: int, keep_gaps: bool
) -> tuple[np.ndarray, dict[int, str]]:
    """The cells as rows, NaN where one is not a vector of this length, and what is wrong with each.

    With ``keep_gaps``, a vector that is absent or of another length is no fault.
    """
    if (table := _parse_all(cells)) is not None and table.shape[1] == length:
        return table, {}
    table, faults = np.full((len(cells), length), np.nan), {}
    for row, cell in enumerate(cells):
        try:
            vector = _parse(cell)
        except ValueError as error:
            faults[row] = str(error)
            continue
        if len(vector) == length:
            table[row] = vector
        elif not keep_gaps:
            faults[row] = wrong_length(len(vector), length)
    return table, faults


def wrong_length(found: int, length: int) -> str:
    state = f"has {counted(found, 'number')}" if found else "is empty"
    return f"the vector {state}, where the others have {length:,}; --missing drop leaves it out"


def from_sparse(size: Any, indices: Any, values: Any) -> np.ndarray:
    """Spark's sparse vector, written out."""
    try:
        if (
            not 0 <= size <= MAX_COLUMNS
            or len(indices) != len(values)
            or min(indices, default=0) < 0
        ):
            raise IndexError
        vector = np.zeros(size)
        vector[np.array(indices, np.intp)] = values
    except IndexError, TypeError, OverflowError:
        raise ValueError("the sparse vector's indices do not fit its size and values") from None
    return vector


class _Shortened(ValueError):
    pass


def _parse(cell: Any) -> np.ndarray:
    """A missing cell is an empty vector."""
    if cell is None or (isinstance(cell, str) and is_missing(cell)) or cell != cell:
        return np.empty(0)
    if isinstance(cell, dict) and "values" in cell:
        if cell.get("indices") is not None:
            return from_sparse(cell.get("size"), cell["indices"], cell["values"])
        cell = cell["values"]
    if isinstance(cell, str) and (sparse := _SPARK_SPARSE.fullmatch(cell.strip())):
        return from_sparse(*map(json.loads, sparse.groups()))
    try:
        if isinstance(cell, list):
            return np.array(cell, float).ravel()
        body = _body(cell)
        numbers = body.split(_separator(body)) if body.strip() else []
        if (
            len(numbers) > 2
            and "..." in map(str.strip, numbers)
            and looks_numeric(numbers[0].strip())
        ):
            raise _Shortened('the vector was printed with "..." for its middle: save it in full')
        return np.array([as_number(number, ".") for number in numbers])
    except _Shortened:
        raise
    except ValueError, TypeError, AttributeError, OverflowError:
        raise ValueError(f"{shown(repr(cell))} is not a vector of numbers") from None


def _parse_all(cells: Sequence[Any]) -> np.ndarray | None:
    """All the cells in one call, if they are alike and none is faulty."""
    try:
        if isinstance(cells[0], list):
            return np.array(cells, float).reshape(len(cells), -1)
        bodies = list(map(_body, cells))
        if not all(map(str.strip, bodies)) or any(map(_SPARK_SPARSE.match, cells)):
            return None
        return np.loadtxt(bodies, comments=None, delimiter=_separator(bodies[0]), ndmin=2)
    except ValueError, TypeError, AttributeError, OverflowError:
        return None


def _body(cell: str) -> str:
    """A vector's numbers and what separates them, on one line."""
    cell = cell.strip()
    body = found[found.lastindex or 0] if (found := _BRACKETED.fullmatch(cell)) else cell
    if "[" in body or "\n" in body:
        body = body.translate(_INNER_MARKS)
    return _NUMPY_SCALAR.sub(r"\1", body) if "(" in body else body


def _separator(body: str) -> str | None:
    return next((mark for mark in ",;|" if mark in body), None)
