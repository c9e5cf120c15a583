"""Write labels as .npy, CSV or Parquet."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpu_sfinch.io.cells import NUMBER
from gpu_sfinch.io.json_records import as_text
from gpu_sfinch.io.table import shown
from gpu_sfinch.store.atomic import replacing

ENDINGS = (".npy", ".csv", ".tsv", ".parquet")

Columns = Sequence[tuple[str, np.ndarray]]

_FORMULA_STARTS = ("=", "+", "-", "@")
_SURROGATE = re.compile("[\ud800-\udfff]")
_HALF_A_PAIR = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # only JSON's escapes give these
_CHUNK = 1 << 16


def as_output(texts: Columns, path: Path) -> Columns:
    """An input's columns as they will be written: whole numbers, or else text."""
    columns = [(name, _as_column(values)) for name, values in texts]
    if path.suffix.lower() == ".parquet":
        for name, values in columns:
            cells = [name, *values] if values.dtype == object else [name]
            if bad := next(filter(_SURROGATE.search, cells), None):
                raise ValueError(f"{shown(bad)} is not UTF-8, as Parquet must be: pass --encoding")
    return columns


def _as_column(values: np.ndarray) -> np.ndarray:
    kinds = {*map(type, values)} if values.dtype == object else {str}
    if kinds == {int} and -(2**63) <= values.min() <= values.max() < 2**63:
        return values.astype(np.int64)
    if kinds == {str}:
        return values
    return np.array(["" if value is None else as_text(value) for value in values], object)


def write_labels(path: Path, array: np.ndarray, results: Columns, texts: Columns) -> None:
    """An .npy gets the array. A table gets the input's columns, and then the results."""
    ending, columns = path.suffix.lower(), list(results)
    taken = {name for name, _ in columns}
    columns[:0] = [("input_" * (name.lower() in taken) + name, text) for name, text in texts]
    with replacing(path) as draft:
        if ending == ".npy":
            with draft.open("wb") as file:
                np.save(file, array)
        elif ending == ".parquet":
            from gpu_sfinch.io.parquet import write_parquet

            write_parquet(draft, columns)
        else:
            _write_csv(draft, columns, "\t" if ending == ".tsv" else ",")


def _write_csv(path: Path, columns: Columns, delimiter: str) -> None:
    # A spreadsheet may split at another delimiter than ours, so all text is quoted.
    has_text = any(values.dtype == object for _, values in columns)
    quoting: Any = csv.QUOTE_NONNUMERIC if has_text else csv.QUOTE_MINIMAL
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=quoting)
        writer.writerow(_for_spreadsheet(name) for name, _ in columns)
        for start in range(0, len(columns[0][1]), _CHUNK):
            chunks = [values[start : start + _CHUNK] for _, values in columns]
            cells = [
                map(_for_spreadsheet, one) if one.dtype == object else one.tolist()
                for one in chunks
            ]
            writer.writerows(zip(*cells, strict=True))


def _for_spreadsheet(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    cell = cell if cell.isascii() else _HALF_A_PAIR.sub("\ufffd", cell)
    runs = cell.lstrip().startswith(_FORMULA_STARTS) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell
