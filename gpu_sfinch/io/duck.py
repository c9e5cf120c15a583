"""DuckDB, confined to the local files that it is given."""

import glob
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np

_STRIP, _STRIP_CELLS = 2048, 1 << 16  # columns are interleaved a strip at a time, in the cache


def connect() -> duckdb.DuckDBPyConnection:
    """A connection that fetches no extension, and so no URL, and that prints and spills nothing."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


@contextmanager
def plain_names(paths: Sequence[Path]) -> Iterator[list[str]]:
    """Other names for some files, in which DuckDB sees no pattern, partition or protocol."""
    with tempfile.TemporaryDirectory() as folder:
        aliases = [Path(folder, f"{at}-table") for at in range(len(paths))]
        for alias, path in zip(aliases, paths, strict=True):
            try:
                alias.symlink_to(path.resolve())
            except OSError:  # Windows allows few users to link
                shutil.copyfile(path, alias)
        yield [glob.escape(str(alias)) for alias in aliases]


def as_floats(column: np.ndarray) -> np.ndarray:
    """A fetched column, with NaN for NULL."""
    return np.ma.filled(column.astype(np.result_type(column, np.float32), copy=False), np.nan)


def as_texts(column: np.ndarray) -> np.ndarray:
    """A fetched VARCHAR column, with empty text for NULL."""
    return np.ma.filled(column, "")


def side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Fetched columns as one table, with NaN for NULL."""
    columns = [as_floats(np.asanyarray(column)) for column in columns]
    rows = np.empty(
        (len(columns[0]), len(columns)), np.result_type(*{one.dtype for one in columns})
    )
    step = max(_STRIP, _STRIP_CELLS // len(columns))
    for start in range(0, len(rows), step):
        strip = slice(start, start + step)
        np.stack([column[strip] for column in columns], axis=1, out=rows[strip])
    return rows
