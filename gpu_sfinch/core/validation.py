"""The one door for input: anything array-like in, checked `Points` out."""

import operator
from collections.abc import Collection, Iterator, Set
from datetime import UTC, date
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.core.containers import as_array, on_host
from gpu_sfinch.core.errors import RowError
from gpu_sfinch.core.metric import CHUNK, METRICS, Points, load_values, weigh
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.cuda import ORIGINALS
from gpu_sfinch.runtime.jit import compiled, entry, unchecked
from gpu_sfinch.runtime.threads import run_chunks

# Between these, no squared distance overflows and rows that differ do not all look alike.
LARGEST, SMALLEST = 1e100, 1e-100
MAX_COLUMNS = 1_000_000
MAX_ROWS = 2**30

_CHUNK_VALUES = 1 << 21
_EXACT = "dfeBbHhIi?"  # dtypes whose every value is a float64


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """``value``, if it is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def is_cosine(metric: Any) -> bool:
    """Whether a metric's name, which must be known, is cosine's."""
    if isinstance(metric, str) and metric == "precomputed":
        raise ValueError(
            "this needs the rows themselves: for metric='precomputed', use geodesic.cluster"
        )
    return check_choice("metric", metric, METRICS) == "cosine"


def check_integer(name: str, value: Any, low: int, high: int) -> int:
    """``value`` as an int, if it is a whole number from ``low`` to ``high``."""
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")
    return operator.index(value)


def check_recall(recall: Any) -> float:
    """The share of true neighbours that is asked for. None is all of them."""
    if recall is None:
        return 1.0
    if isinstance(recall, bool) or not isinstance(recall, Real):
        raise TypeError(f"recall must be a number such as 0.95, not {recall!r}")
    if not 0 < float(recall) <= 1:
        raise ValueError(f"recall must be above 0 and at most 1, such as 0.95, not {recall}")
    return float(recall)


def check_level(level: Any, n_levels: int) -> int:
    """A level's number. Negative ones count down from the coarsest."""
    if n_levels == 0:
        raise ValueError("there are no rows yet, so there are no levels")
    return check_integer("level", level, -n_levels, n_levels - 1) % n_levels


def as_ids(ids: Any) -> np.ndarray:
    """One row id, or a collection of them, as a new int64 vector."""
    found = np.asarray(list(ids) if isinstance(ids, Set | Iterator) else ids)
    if found.ndim > 1 or (found.size and found.dtype.kind not in "iu"):
        raise TypeError(
            f"ids must be whole numbers in a flat list, not {found.dtype} of shape {found.shape}"
        )
    return found.astype(np.int64).reshape(-1)


class Vetted(NamedTuple):
    """A block's times in seconds, which have been checked for slips already."""

    seconds: np.ndarray


def as_times(times: Any, n_rows: int) -> np.ndarray:
    """One finite float64 for each row. Dates and whole numbers count from the earliest."""
    found = _moments(times, n_rows)
    if found.dtype.kind != "f":
        found = found.astype(np.int64) if found.dtype.kind in "mM" else found
        found = (found - found.min()).view(f"u{found.itemsize}")
    return _finite_times(found.astype(float))


def as_seconds(times: Any, n_rows: int) -> tuple[np.ndarray, bool]:
    """Numbers, or dates in seconds since 1970, and whether they are dates. One may serve all."""
    found = _moments(times if np.ndim(times) else [times] * n_rows, n_rows)
    if found.dtype.kind not in "mM":
        return _finite_times(found.astype(float)), False
    return found.astype(f"{found.dtype.kind}8[us]").astype(np.int64) / 1e6, found.dtype.kind == "M"


def _moments(times: Any, n_rows: int) -> np.ndarray:
    is_zoned = getattr(getattr(times, "dtype", None), "tz", None)
    found = np.asarray(times, "M8[ns]") if is_zoned else as_array(times)
    if found.shape != (n_rows,):
        raise ValueError(f"times needs one value for each of {n_rows:,} rows, not {found.shape}")
    if found.dtype == object and isinstance(found[0], date):
        found = np.array([_without_zone(moment) for moment in found], "M8[us]")
    if found.dtype.kind not in "mMiuf":
        raise TypeError(f"times must be numbers or dates, not {found.dtype}")
    if found.dtype.kind in "mM" and np.isnat(found).any():
        raise RowError(int(np.isnat(found).argmax()), "has no time")
    return found


def _finite_times(found: np.ndarray) -> np.ndarray:
    if not (is_fine := np.abs(found) <= LARGEST).all():
        raise RowError(int(is_fine.argmin()), f"has the time {found[is_fine.argmin()]}")
    return found


def _without_zone(moment: Any) -> Any:
    return (
        moment.astimezone(UTC).replace(tzinfo=None) if getattr(moment, "tzinfo", None) else moment
    )


def as_points(data: Any, cosine: bool, width: int | None = None, row_ok: bool = False) -> Points:
    """Check rows and wrap them, without a copy if they are C-ordered uint8, float32 or float64."""
    data, original = on_host(data)
    points = Points(as_table(data, width, row_ok), cosine)
    if original is not None:
        ORIGINALS[points] = original
    n_rows = len(points.values)
    faulty: list[int] = []
    run_chunks(
        lambda start, stop: faulty.append(first_fault(points, start, stop)),
        n_rows,
        max(1, _CHUNK_VALUES // points.width),
    )
    if max(faulty) >= 0:
        row = min(row for row in faulty if row >= 0)
        raise RowError(row, _describe_fault(points.values[row]))
    return points


class Intake:
    """`as_points` for a stream's rows, with a short cut for one row in a plain array."""

    def __init__(self, cosine: bool, width: int) -> None:
        self._cosine, self._width, self._shapes = cosine, width, ((width,), (1, width))
        self._row = np.empty((1, width))
        self._single = Points(self._row, cosine)

    def __call__(self, data: Any) -> tuple[Points, int]:
        """The points, which the next call may overwrite, and how many there are."""
        if type(data) is np.ndarray and data.shape in self._shapes and data.dtype.char in _EXACT:
            self._row[...] = data
            if unchecked(first_fault)(self._single, 0, 1) < 0:
                return self._single, 1
        points = as_points(data, self._cosine, self._width, row_ok=True)
        return points, len(points.values)


def as_table(data: Any, width: int | None = None, row_ok: bool = False) -> np.ndarray:
    """``data`` as a C-ordered table of uint8, float32 or float64, with no value rounded."""
    table = as_array(data)
    if table.size == 0:
        raise ValueError(f"the input is empty: its shape is {table.shape}")
    if table.ndim == 1 and row_ok:
        table = table[np.newaxis]
    if table.ndim != 2:
        hint = "X.reshape(len(X), -1)" if table.ndim else "a table"
        raise ValueError(f"expected rows and columns, got shape {table.shape}: pass {hint}")
    if width is not None and table.shape[1] != width:
        raise RowError(0, f"has {table.shape[1]} columns, but the earlier rows have {width}")
    if table.shape[0] > MAX_ROWS or table.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"shape {table.shape} is past the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns"
        )
    if np.ma.is_masked(data):
        raise RowError(
            _first_row(np.ma.getmaskarray(data).reshape(table.shape)), "has a masked value"
        )
    return _exactly_stored(table if table.dtype.kind in "biuf" else _from_objects(table))


def _first_row(flags: np.ndarray) -> int:
    return int(flags.any(axis=1).argmax())


def _from_objects(table: np.ndarray) -> np.ndarray:
    if table.dtype.kind == "c":
        raise RowError(
            _first_row(table.imag != 0), "is complex: only real numbers can be clustered"
        )
    if table.dtype.kind != "O":
        raise RowError(0, f"holds {table.dtype} values, not numbers")
    numbers = np.empty(table.shape)
    for (row, column), value in np.ndenumerate(table):
        if isinstance(value, str | bytes):
            raise RowError(row, f"has text in column {column}: {value[:40]!r}")
        if isinstance(value, complex | np.complexfloating) or not hasattr(value, "__float__"):
            raise RowError(row, f"has {value!r} in column {column}, which is not a real number")
        if isinstance(value, int | np.integer) and (
            abs(int(value)) > LARGEST or float(value) != int(value)
        ):
            raise RowError(row, _inexact(value, column))
        numbers[row, column] = value
    return numbers


def _inexact(value: Any, column: int) -> str:
    return (
        f"has {value} in column {column}, which float64 cannot hold exactly: "
        "subtract an offset, or convert to float64 to accept the rounding"
    )


def _exactly_stored(table: np.ndarray) -> np.ndarray:
    dtype = next((t for t in (np.uint8, np.float32) if np.can_cast(table.dtype, t)), np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        stored = np.require(table, dtype, ["C", "A", "E"])
        if table.itemsize > 8 or (table.dtype.kind in "iu" and table.itemsize == 8):
            rounded = (stored.astype(table.dtype) != table) & (table == table)
            if table.dtype.kind in "iu":
                rounded |= stored == float(np.iinfo(table.dtype).max)  # a cast may saturate
            if rounded.any():
                row, column = (int(at) for at in np.argwhere(rounded)[0])
                raise RowError(row, _inexact(table[row, column], column))
    return stored


def _describe_fault(row: np.ndarray) -> str:
    sizes = np.abs(row.astype(np.float64))
    column = int(sizes.argmax())  # the first NaN, if there is one
    if np.isnan(sizes[column]):
        return f"has NaN in column {column}"
    if np.isinf(sizes[column]):
        return f"has infinity in column {column}"
    if sizes[column] > LARGEST:
        return f"has {row[column]:g} in column {column}, past the magnitude limit of {LARGEST:g}"
    if sizes[column] > 0:
        return f"has no magnitude above {sizes[column]:g}, under the limit of {SMALLEST:g}: rescale"
    return "is a zero vector, which has no direction under the cosine metric"


@compiled
def _is_faulty(points: Points, row: int) -> bool:
    largest = simd.splat(0.0, CHUNK)
    within = (1 << CHUNK) - 1
    for column in range(0, points.width, CHUNK):
        chunk = load_values(points, row, column, CHUNK)
        sizes = simd.maximum(chunk, 0.0 - chunk)
        within &= simd.at_most(sizes, LARGEST)  # false for NaN too
        largest = simd.maximum(largest, sizes)
    size = simd.fold_max(largest)
    return within != (1 << CHUNK) - 1 or (size < SMALLEST and (size > 0 or points.cosine))


@entry
def first_fault(points: Points, start: int, stop: int) -> int:
    """The first row that cannot be clustered, or -1. Sets the norms of the rows before it."""
    for row in range(start, stop):
        if _is_faulty(points, row):
            return row
        if points.cosine:
            weigh(points, row, 1.0)
    return -1
