"""Take rows as the other entry points do, with scikit-learn's errors and its record of columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from gpu_sfinch.core.containers import as_array, column_names, column_order
from gpu_sfinch.core.validation import as_table


def checked_table(X: Any) -> np.ndarray:
    """All but a plain table of numbers passes scikit-learn's check first."""
    table = as_array(X)
    if not (table.ndim == 2 and table.size and table.dtype.kind in "biuf"):
        table = check_array(table, ensure_all_finite=False, input_name="X")
    return as_table(X if np.ma.is_masked(X) else table)


def note_columns(model: Any, X: Any, table: np.ndarray, reset: bool = True) -> None:
    """Record the number of columns, and their names; or compare them with the record."""
    is_frame = hasattr(X, "columns") and X.shape == table.shape
    validate_data(model, X if is_frame else table, reset=reset, skip_check_array=True)
    if reset and (names := _keys(X)):
        model.feature_names_in_ = np.array(names, object)


def table_as_fitted(model: Any, X: Any) -> np.ndarray:
    """Rows with the columns of the fitted ones. A dict's keys may come in any order."""
    table = checked_table(X)
    if (names := _keys(X)) and hasattr(model, "feature_names_in_"):
        return table.take(column_order(names, list(model.feature_names_in_)), axis=1)
    note_columns(model, X, table, reset=False)
    return table


def _keys(X: Any) -> list[str] | None:
    return column_names(X) if isinstance(X, Mapping | list | tuple) else None
