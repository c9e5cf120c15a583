"""Read NumPy's .npy and .npz, and MNIST's IDX."""

import math
import struct
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from gpu_sfinch.io.columns import choose
from gpu_sfinch.io.table import Options, Table, listed
from gpu_sfinch.runtime.memory import take

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_npy(path: Path, options: Options) -> Table:
    """The file is mapped, not loaded."""
    try:
        return _as_table(np.lib.format.open_memmap(path, mode="r"), options)
    except ValueError as error:
        if "mmap" in str(error):
            raise ValueError("it is truncated: it is shorter than its header says") from None
        raise


def read_npz(path: Path, options: Options) -> Table:
    with zipfile.ZipFile(path) as members:
        if not all(name.endswith(".npy") for name in members.namelist()):
            raise ValueError("it is a spreadsheet or a zip, not an .npz: save the table as CSV")
    with np.load(path) as archive:
        if {"format", "shape", "data"} <= set(archive.files):
            raise ValueError("it holds a sparse matrix: save X.toarray() instead")
        others = [name for name in archive.files if name != options.labels]
        name = options.array or (others[0] if len(others) == 1 else "X")
        if name not in archive.files:
            tables = [] if options.array else [one for one in others if archive[one].ndim > 1]
            if len(tables) != 1:
                raise ValueError(f"pick one of its arrays with --array: {listed(others)}")
            name = tables[0]
        if options.labels not in archive.files:
            return _as_table(archive[name], options)
        table = _as_table(archive[name], replace(options, labels=None))
        table.classes = archive[options.labels]
        return table


def read_idx(file: IO[bytes], options: Options) -> Table:
    data = file.read()
    dtype, start = np.dtype(IDX_TYPES[data[2]]), 4 + 4 * data[3]
    shape = struct.unpack(f">{data[3]}I", data[4:start]) if len(data) >= start else ()
    if len(data) != start + math.prod(shape) * dtype.itemsize:
        raise ValueError("it is truncated or damaged: its length does not match its IDX header")
    return _as_table(np.frombuffer(data, dtype, offset=start).reshape(shape), options)


def _as_table(array: np.ndarray, options: Options) -> Table:
    """Images are flattened to rows, and a vector is one column."""
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"it has no rows: its shape is {array.shape}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype} values, and only real numbers can be clustered")
    rows = array if array.ndim == 2 else array.reshape(len(array), -1)
    if not (options.columns or options.exclude or options.labels):
        return Table(rows)
    choice = choose([""] * rows.shape[1], [True] * rows.shape[1], options)
    return Table(
        take(rows, np.array(choice.features), axis=1),
        numbers=choice.numbers,
        texts=[(name, rows[:, at]) for at, name in choice.copied],
        classes=None if choice.label is None else rows[:, choice.label],
    )
