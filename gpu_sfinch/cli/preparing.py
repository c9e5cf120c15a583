"""Get a table ready to be clustered: fill its gaps, and weigh its columns."""

from datetime import datetime
from typing import Any

import numpy as np

from gpu_sfinch.core.errors import RowError
from gpu_sfinch.io import sources
from gpu_sfinch.io.cells import NUMBER, as_number
from gpu_sfinch.io.table import Table, counted, shown
from gpu_sfinch.runtime.memory import zeros

FILLS: dict[str, Any] = {"mean": np.mean, "median": np.median, "zero": lambda known: 0}

_CELLS_AT_ONCE = 1 << 20
_DOMINANT = 10  # times the others' mean variance


def resolve_gaps(table: Table, missing: str | None, is_large: bool) -> np.ndarray | None:
    """Fill or refuse empty cells. Returns the rows to keep, or None for all."""
    if missing is None:
        if not (is_large and isinstance(table.rows, np.memmap)):  # spare it a pass over the disk
            sources.refuse_gaps(table)
        return None
    gaps = sources.gaps(table)
    if len(gaps) == 0:
        return None
    if missing == "drop":
        if len(gaps) == len(table.rows):
            raise ValueError("every row has an empty cell: use --exclude, or --missing mean")
        table.notes.append(f"dropped {counted(len(gaps), 'row')} with empty cells, labelled -1")
        return np.delete(np.arange(len(table.rows)), gaps)
    filled, n_filled = zeros(table.rows.shape), 0
    filled[...] = table.rows
    for at in np.flatnonzero(np.isnan(filled.min(axis=0))).tolist():
        if (empty := np.isnan(filled[:, at])).all():
            raise ValueError(f"{table.column(at)} is empty: leave it out with --exclude")
        filled[empty, at] = fill_value(filled[:, at], missing)
        n_filled += int(empty.sum())
    table.rows = filled
    filling = "zero" if missing == "zero" else f"the column's {missing}"
    table.notes.append(f"filled {counted(n_filled, 'empty cell')} with {filling}")
    return None


def fill_value(column: np.ndarray, missing: str) -> float:
    """What stands in for a column's empty cells. NaN if nothing in it can."""
    known = column[np.isfinite(column)]
    return FILLS[missing](known) if len(known) or missing == "zero" else np.nan


def parse_times(cells: np.ndarray) -> np.ndarray:
    """A column's cells as numbers or, if the first is none, as ISO 8601 dates."""
    if cells.dtype != object:
        return cells
    texts, times = [str(cell) for cell in cells], list[Any]()
    are_numbers, decimal = NUMBER.fullmatch(texts[0]), "," if "," in "".join(texts) else "."
    for row, text in enumerate(texts):
        try:
            if are_numbers:
                times.append(int(text) if text.isdecimal() else as_number(text, decimal))
            else:
                times.append(datetime.fromisoformat(text))
        except ValueError:
            wanted = "write numbers, or dates like 2024-01-31T12:00:00"
            raise RowError(row, f"has the time {shown(repr(text))}: {wanted}") from None
    return np.array(times)


def scale_of(columns: np.ndarray, method: str) -> np.ndarray:
    """Each column's centre and spread: its mean and deviation, or its median and quartiles' range.

    A column whose quartiles are equal, such as a rare flag, has its deviation; a constant, 1.
    """
    center, spread = columns.mean(axis=0), columns.std(axis=0)
    if method == "robust":
        low, center, high = np.percentile(columns, [25, 50, 75], axis=0)
        spread = np.where(high > low, high - low, spread)
    return np.array([center, np.where(columns.min(axis=0) == columns.max(axis=0), 1, spread)])


def scaled(X: np.ndarray, method: str) -> np.ndarray:
    result, step = zeros(X.shape), 1 + _CELLS_AT_ONCE // len(X)
    for start in range(0, X.shape[1], step):
        columns = np.array(X[:, start : start + step], float)
        if not np.isfinite(columns).all():
            return X  # the fit names the row
        center, spread = scale_of(columns, method)
        result[:, start : start + step] = (columns - center) / spread
    return result


def dominant_column(X: np.ndarray) -> tuple[int, float] | None:
    """The column that outweighs all the others, and its share of the variance, in a sample."""
    variances = X[:: 1 + X.size // _CELLS_AT_ONCE].var(axis=0, dtype=float)
    at, total = int(variances.argmax()), variances.sum()
    others = (total - variances[at]) * max(1, _DOMINANT / max(1, len(variances) - 1))
    return (at, variances[at] / total) if len(variances) > 1 and variances[at] > others else None
