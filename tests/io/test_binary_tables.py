import gzip
import struct
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_sfinch.io import duck
from gpu_sfinch.io.sources import read_rows, read_table
from gpu_sfinch.io.table import Options

IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
ROWS = IMAGES.reshape(4, 6)


def test_an_npy_is_mapped_and_flattened(tmp_path):
    np.save(tmp_path / "x.npy", IMAGES)
    rows = read_rows(tmp_path / "x.npy")
    assert isinstance(rows, np.memmap) and rows.filename and rows.dtype == np.uint8
    assert np.array_equal(rows, ROWS)


def test_an_npz_gives_its_table_or_asks_which(tmp_path):
    path = str(tmp_path / "x.npz")
    for arrays in [{"X": IMAGES, "other": ROWS + 1}, {"pixels": IMAGES, "y": np.arange(4)}]:
        np.savez(path, **arrays)
        assert np.array_equal(read_rows(path), ROWS)
    assert read_table(path, Options(labels="y")).classes.tolist() == [0, 1, 2, 3]
    np.savez(path, train=ROWS + 1, test=IMAGES)
    assert np.array_equal(read_table(path, Options(array="test")).rows, ROWS)
    with pytest.raises(ValueError, match="--array: train, test"):
        read_rows(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("code", "dtype"), [(8, "u1"), (11, ">i2"), (13, ">f4")])
def test_idx(tmp_path, pack, code, dtype):
    data = struct.pack(">4B3I", 0, 0, code, 3, 4, 2, 3) + IMAGES.astype(dtype).tobytes()
    path = tmp_path / "images-idx3-ubyte"
    path.write_bytes(pack(data))
    assert np.array_equal(read_rows(path), ROWS)
    for length in (6, len(data) - 1):
        path.write_bytes(pack(data[:length]))
        with pytest.raises(ValueError, match="truncated"):
            read_rows(path)


def test_parquet_spreads_embeddings_and_takes_no_sql_or_pattern_from_names(tmp_path):
    path = tmp_path / "v=1" / "t[1]*.parquet"
    path.parent.mkdir()
    columns = {'a"; DROP TABLE x; --': [1, 2], "v": [[0.5, 1], [2, 3]], "text": ["p", None]}
    pq.write_table(pa.table(columns | {"__index_level_0__": [7, 9]}), path)
    pq.write_table(pa.table({"decoy": [0]}), path.with_name("t1.parquet"))
    assert read_rows(path).tolist() == [[0.5, 1], [2, 3]]
    assert read_table(str(path), Options(columns=("1-3",))).rows.tolist() == [
        [1, 0.5, 1],
        [2, 2, 3],
    ]
    table = read_table(str(path), Options(columns=("v",), labels="text"))
    assert (table.names, table.classes.tolist()) == (["v[0]", "v[1]"], ["p", ""])


def test_a_null_in_parquet_is_an_empty_cell(tmp_path):
    pq.write_table(pa.table({"a": [1, 2], "b": [3, None]}), tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=r"1 empty.*row 1, column 2 \(b\)"):
        read_rows(tmp_path / "t.parquet")


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.parquet"])
def test_a_truncated_file_is_named(tmp_path, name):
    np.save(tmp_path / "x.npy", ROWS)
    np.savez(tmp_path / "x.npz", ROWS)
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "x.parquet")
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match=rf"{name}: it (is truncated|cannot be read as Parquet)"):
        read_rows(path)


def test_pickles_and_spreadsheets_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}, {}]))
    np.savez(tmp_path / "x.npz", np.array([{}, {}]))
    with zipfile.ZipFile(tmp_path / "x.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    for name, message in [
        ("x.npy", "pickled.*np.stack"),
        ("x.npz", "pickled"),
        ("x.xlsx", "Excel.*as CSV"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_rows(tmp_path / name)


def test_duckdb_fetches_no_extension():
    with duck.connect() as connection:
        for name in ("autoinstall_known_extensions", "autoload_known_extensions"):
            assert connection.execute("SELECT current_setting(?)", [name]).fetchone() == (False,)
