import bz2
import gzip
import pickle
import struct
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from gpu_sfinch.io import lines
from gpu_sfinch.io.sources import read_rows, read_table
from gpu_sfinch.io.table import Options

X = np.array([[1, 0, 3], [0, 5, 0], [7, 0, 9], [2, 4, 6]], float)
Y = np.array([1, 2, 1, 2])


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["data/train"], file["y"] = X, Y


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["A"] = X.T
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def arff(path):
    head = "% a remark\n" * 500 + "@RELATION r\n" + "".join(f"@attribute {c} real\n" for c in "abc")
    rows = "".join(f"{at + 17},{a},{b},{c},p\n" for at, (a, b, c) in enumerate(X))
    head = head.replace("@attribute a", "@attribute id numeric\n@attribute a")
    path.write_text(f"{head}@attribute y {{p,q}}\n@data\n{rows}")


def vecs(dtype):
    return lambda path: path.write_bytes(
        b"".join(b"\3\0\0\0" + row.astype(dtype).tobytes() for row in X)
    )


WRITERS = {
    "x.h5": hdf5,
    "new.mat": matlab_73,
    "x.mat": lambda path: scipy.io.savemat(path, {"fea": X, "y": Y, "note": "text"}),
    "sparse.mat": lambda path: scipy.io.savemat(path, {"A": scipy.sparse.csc_array(X)}),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_array(X)),
    "sparse.mtx": lambda path: scipy.io.mmwrite(path, scipy.sparse.coo_array(X)),
    "dense.mtx": lambda path: scipy.io.mmwrite(path, X),
    "x.svm": lambda path: dump_svmlight_file(X, Y, str(path), zero_based=False, comment="ours"),
    "x.arff": arff,
    "x.fvecs": vecs("<f4"),
    "x.bvecs": vecs("u1"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_rows(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    assert np.array_equal(read_rows(path), X)
    if path.suffix in (".mtx", ".svm", ".arff"):
        path.write_bytes(gzip.compress(path.read_bytes()))
        assert np.array_equal(read_rows(path), X)


@pytest.mark.parametrize(("name", "labels"), [("x.h5", "y"), ("x.mat", "y"), ("x.svm", "label")])
def test_classes_come_with_the_rows(tmp_path, name, labels):
    WRITERS[name](tmp_path / name)
    table = read_table(str(tmp_path / name), Options(labels=labels))
    assert np.array_equal(table.rows, X) and np.array_equal(table.classes.astype(int), Y)


@pytest.mark.parametrize("name", ["x.h5", "x.mat", "sparse.mtx", "x.fvecs"])
def test_a_truncated_file_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=name):
        read_rows(path)


def test_hdf5_does_not_reach_into_other_files(tmp_path):
    (tmp_path / "secret").write_bytes(X.tobytes())
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", X.shape, float, external=[(str(tmp_path / "secret"), 0, X.nbytes)])
    with pytest.raises(ValueError, match="pick one"):
        read_rows(tmp_path / "x.h5")


def test_shards_are_read_in_order_and_matched_by_name(tmp_path):
    frame = pd.DataFrame(X + np.array([[0], [0], [0.5], [0.5]]), columns=list("abc"))
    frame[:2].astype(int).to_parquet(tmp_path / "part-2.parquet")
    frame[2:][list("cab")].to_parquet(tmp_path / "part-10.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert np.array_equal(read_rows(tmp_path), frame)
    assert np.array_equal(read_rows([tmp_path / "part-2.parquet"] * 2), X[[0, 1, 0, 1]])
    with pytest.raises(ValueError, match="_SUCCESS is not Parquet"):
        read_rows([tmp_path / "part-2.parquet", tmp_path / "_SUCCESS"])


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (pickle.dumps(X), "pickled"),
        (bz2.compress(b"1,2\n"), "bzip2"),
        (b"ARROW1\0\0", "Feather"),
        (b"<?xml version='1.0'?>\n<a>\n1 2\n3 4\n</a>", "XML"),
        (b"4 3\nthe " + X.astype("f4").tobytes(), "binary word2vec"),
        (gzip.compress(b"RDX3\nX\n"), "R binary"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, content, name):
    (tmp_path / "x").write_bytes(content)
    with pytest.raises(ValueError, match=name):
        read_rows(tmp_path / "x")


def endless(start, filler):
    """A gigabyte, in a gzip of a megabyte."""
    return gzip.compress(start) + gzip.compress(filler * (10**7 // len(filler))) * 100


@pytest.mark.parametrize(
    ("start", "filler", "message"),
    [
        (b"", b"1,", "line 1 is past the limit"),
        (b"x,y\n1,2\n", b"1", "line 3 is past the limit"),
        (b'{"v": [', b"1,", "line 1 is past the limit"),
        (b"[[1,2],[", b"1.2345,", "row 1 .* past the limit"),
        (b"1," * 1_000_001 + b"\n", b"\n", "more columns than the limit"),
        (struct.pack(">4B2I", 0, 0, 8, 2, 4, 3), b"\0", "does not match its IDX header"),
    ],
    ids=range(6),
)
def test_input_past_a_limit_is_refused_without_being_read(tmp_path, start, filler, message):
    (tmp_path / "x").write_bytes(endless(start, filler))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            read_rows(tmp_path / "x")
        assert tracemalloc.get_traced_memory()[1] < 10 * lines.LONGEST_LINE
    finally:
        tracemalloc.stop()


def test_a_json_array_may_be_longer_than_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", 50)
    (tmp_path / "x").write_text(str(np.tile(X, (50, 1)).tolist()))
    assert np.array_equal(read_rows(tmp_path / "x"), np.tile(X, (50, 1)))


def test_a_sparse_matrix_too_large_to_write_out_is_refused(tmp_path):
    (tmp_path / "x").write_text("%%MatrixMarket matrix coordinate real general\n9000000 9000 0\n")
    with pytest.raises(ValueError, match="past the limit"):
        read_rows(tmp_path / "x")
