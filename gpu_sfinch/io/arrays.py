"""Read the files that hold bare arrays: NumPy's, IDX, .fvecs, Matrix Market, MATLAB and HDF5."""

import io
import math
import struct
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpu_sfinch.core.validation import MAX_COLUMNS
from gpu_sfinch.io.columns import Choice
from gpu_sfinch.io.fields import Field
from gpu_sfinch.io.signatures import unread
from gpu_sfinch.io.table import Options, Table, listed, shown
from gpu_sfinch.runtime.memory import take, zeros

VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
MOST_SPARSE_CELLS = 2_000_000_000  # of a sparse matrix, once it is written out

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IN_A_ZIP = {"xl/workbook": "Excel", "content.xml": "OpenDocument", "data.pkl": "PyTorch"}
_PICKLED = (
    "it holds pickled Python objects, which are unsafe to open: "
    "save np.stack(X), or X.astype(float), instead"
)


def read_npy(path: Path, options: Options) -> Table:
    """The file is mapped, not loaded."""
    try:
        return as_table(np.lib.format.open_memmap(path, mode="r"), options)
    except ValueError as error:
        if "Python objects" in str(error):
            raise ValueError(_PICKLED) from None
        if "mmap" in str(error):
            raise ValueError("it is truncated: it is shorter than its header says") from None
        raise


def read_npz(path: Path, options: Options) -> Table:
    with zipfile.ZipFile(path) as members:
        names = members.namelist()
    if not all(name.endswith(".npy") for name in names):
        raise unread(next((kind for sign, kind in _IN_A_ZIP.items() if sign in str(names)), "zip"))
    try:
        with np.load(path) as archive:
            if not {"format", "shape", "data"} <= set(archive.files):
                return _pick(archive, options)
    except ValueError as error:
        raise ValueError(_PICKLED if "allow_pickle" in str(error) else error) from None
    from scipy.sparse import load_npz

    return as_table(load_npz(path), options)


def read_idx(file: IO[bytes], options: Options) -> Table:
    start = file.read(4)
    dtype, sizes = np.dtype(_IDX_TYPES[start[2]]), file.read(4 * start[3])
    shape = struct.unpack(f">{start[3]}I", sizes) if len(sizes) == 4 * start[3] else (1,)
    _check_width(math.prod(shape[1:]))
    data, size = bytearray(), math.prod(shape) * dtype.itemsize
    while len(data) <= size and (more := file.read(min(size + 1 - len(data), 1 << 24))):
        data += more
    if len(data) != size:
        raise ValueError("it is truncated or damaged: its length does not match its IDX header")
    return as_table(np.frombuffer(data, dtype).reshape(shape), options)


def read_vecs(path: Path, options: Options) -> Table:
    """Each row is its length, as an int32, and then its values. The file is mapped."""
    length = int(np.fromfile(path, "<i4", count=1).sum())
    if 0 < length <= MAX_COLUMNS:
        row = np.dtype([("length", "<i4"), ("values", VECS_TYPES[path.suffix.lower()], (length,))])
        if path.stat().st_size % row.itemsize == 0:
            rows = np.memmap(path, row, mode="r")
            if np.all(rows["length"] == length):
                return as_table(rows["values"], options)
    raise ValueError(f"it is truncated or damaged: its rows do not all have {length:,} values")


def read_matrix_market(file: io.BufferedReader, options: Options) -> Table:
    from scipy.io import mminfo, mmread

    text = file.read()
    _check_dense_size(*mminfo(io.BytesIO(text))[:2])
    return as_table(mmread(io.BytesIO(text), spmatrix=False), options)


def read_matlab(path: Path, options: Options) -> Table:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        arrays = loadmat(path, appendmat=False, spmatrix=False)
    except (MatReadError, OSError, TypeError, IndexError) as error:
        raise ValueError(f"it is truncated or damaged: {error}") from None
    return _pick({name: one for name, one in arrays.items() if name[:2] != "__"}, options)


def read_hdf5(path: Path, options: Options, is_matlab: bool = False) -> Table:
    """MATLAB stores its arrays transposed."""
    try:
        import h5py
    except ImportError:
        raise ImportError("HDF5 needs h5py: install gpu-sfinch with its hdf5 extra") from None

    arrays: dict[str, Any] = {}

    def note(name: str, item: Any) -> None:
        # A dataset may name other files on this machine as its storage.
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            arrays[name] = item

    try:
        with h5py.File(path, "r") as file:
            file.visititems(note)
            return _pick(arrays, options, is_transposed=is_matlab)
    except OSError as error:
        raise ValueError(f"it cannot be read as HDF5: {error}") from None


def _pick(arrays: Mapping[str, Any], options: Options, is_transposed: bool = False) -> Table:
    """The array that was asked for, or else ``X``, or else the only table."""
    others = [name for name in arrays if name not in (options.labels, options.times)]
    name = (options.array or "").lstrip("/") or (others[0] if len(others) == 1 else "X")
    if name not in arrays:
        tables = [] if options.array else [one for one in others if _is_table(arrays[one])]
        if len(tables) != 1:
            raise ValueError(f"pick one of its arrays with --array: {listed(others)}")
        name = tables[0]
    array = arrays[name] if hasattr(arrays[name], "toarray") else np.asarray(arrays[name])
    labels, times = (
        np.ravel(arrays[one]) if one and one in arrays else None
        for one in (options.labels, options.times)
    )
    options = replace(options, labels=None) if labels is not None else options
    options = replace(options, times=None) if times is not None else options
    table = as_table(array.T if is_transposed else array, options)
    table.classes = table.classes if labels is None else labels
    table.times = table.times if times is None else times
    if len(others) > 1 and name not in ("X", options.array):
        table.notes.append(f"the rows are the array {shown(name)}")
    return table


def _is_table(array: Any) -> bool:
    return sum(size > 1 for size in array.shape or ()) > 1 and array.dtype.kind in "biuf"


def _check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"its {n_columns:,} columns are past the limit of {MAX_COLUMNS:,}")


def _check_dense_size(n_rows: int, n_columns: int) -> None:
    _check_width(n_columns)
    if n_rows * n_columns > MOST_SPARSE_CELLS:
        raise ValueError(
            f"its {n_rows:,} x {n_columns:,} cells are past the limit of {MOST_SPARSE_CELLS:,} for "
            "a sparse matrix: reduce it first, as with scikit-learn's TruncatedSVD"
        )


def written_out(matrix: Any) -> np.ndarray:
    """A sparse matrix as a dense one."""
    _check_dense_size(*matrix.shape)
    matrix = matrix.tocsr()
    matrix.check_format(full_check=True)
    return matrix.toarray(out=zeros(matrix.shape, matrix.dtype))


def as_table(array: Any, options: Options) -> Table:
    """Images are flattened to rows, and a vector is one column."""
    array = written_out(array) if hasattr(array, "toarray") else array
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"it has no rows: its shape is {array.shape}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype} values, and only real numbers can be clustered")
    rows = array if array.ndim == 2 else array.reshape(len(array), -1)
    _check_width(rows.shape[1])
    is_as_earlier = options.earlier and len(options.earlier.names) != rows.shape[1]
    if not (options.columns or options.exclude or options.labels or options.times or is_as_earlier):
        return Table(rows)
    choice = Choice([Field("", at + 1) for at in range(rows.shape[1])], options)
    return choice.table(take(rows, np.array(choice.scalars), axis=1), lambda at: rows[:, at])
