"""Write labels as .npy, CSV or Parquet."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpu_sfinch.io.cells import NUMBER
from gpu_sfinch.store.atomic import replacing

ENDINGS = (".npy", ".csv", ".tsv", ".parquet")

Columns = Sequence[tuple[str, np.ndarray]]

_FORMULA_STARTS = ("=", "+", "-", "@")
_CHUNK = 1 << 16


def write_labels(path: Path, labels: np.ndarray, cut: np.ndarray | None, texts: Columns) -> None:
    """An .npy gets the cut if there is one, or else every level. A table gets all it is given."""
    ending = path.suffix.lower()
    columns = [(f"level_{level}", column) for level, column in enumerate(labels.T)]
    if cut is not None:
        columns.append(("cluster", cut))
    taken = {name for name, _ in columns}
    columns[:0] = [("input_" * (name.lower() in taken) + name, text) for name, text in texts]
    with replacing(path) as draft:
        if ending == ".npy":
            with draft.open("wb") as file:
                np.save(file, labels if cut is None else cut)
        elif ending == ".parquet":
            from gpu_sfinch.io.parquet import write_parquet

            write_parquet(draft, columns)
        else:
            _write_csv(draft, columns, "\t" if ending == ".tsv" else ",")


def _write_csv(path: Path, columns: Columns, delimiter: str) -> None:
    # A spreadsheet may split at another delimiter than ours, so all text is quoted.
    has_text = any(values.dtype == object for _, values in columns)
    quoting: Any = csv.QUOTE_NONNUMERIC if has_text else csv.QUOTE_MINIMAL
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=quoting)
        writer.writerow(_as_text(name) for name, _ in columns)
        for start in range(0, len(columns[0][1]), _CHUNK):
            chunks = [values[start : start + _CHUNK] for _, values in columns]
            cells = [map(_as_text, one) if one.dtype == object else one.tolist() for one in chunks]
            writer.writerows(zip(*cells, strict=True))


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    runs = cell.lstrip().startswith(_FORMULA_STARTS) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell
