"""Which columns become features."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_sfinch.io import sources
from gpu_sfinch.io.table import Options

N = 12
rng = np.random.default_rng(0)
V = rng.integers(-999, 999, size=(N, 30)) / 64
XY = {"x": V[:, 0], "y": V[:, 1]}
SCATTERED = rng.permutation(9000)[:N] + 1000
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture(params=[*WRITERS, "csv in bulk"])
def read(request, tmp_path, monkeypatch):
    if request.param == "csv in bulk":
        monkeypatch.setattr(sources, "BULK_BYTES", 0)
        monkeypatch.setattr(sources, "_BLOCK", 2)

    def read(content, /, **options):
        WRITERS[request.param.split()[0]](pd.DataFrame(content), tmp_path / "t")
        return sources.read_table(str(tmp_path / "t"), Options(keep_text=True, **options))

    return read


def joined(row, separator):
    return separator.join(map(str, row.tolist()))


def spark_sparse(row):
    return f"({len(row)},[{joined(np.flatnonzero(row), ',')}],[{joined(row[row != 0], ',')}])"


@pytest.mark.parametrize(
    "cell",
    [
        np.ndarray.tolist,
        lambda row: str(row.tolist()),
        str,
        repr,
        lambda row: str(list(row)),
        lambda row: str(row.reshape(5, 6)),
        lambda row: row.reshape(5, 6).tolist(),
        lambda row: f"tensor({row.tolist()}, device='cuda:0')",
        lambda row: str(tuple(row.tolist())),
        lambda row: "{" + joined(row, ",") + "}",
        lambda row: joined(row, " "),
        lambda row: joined(row, ","),
        lambda row: joined(row, ";"),
        spark_sparse,
    ],
)
def test_a_vector_alone_is_the_default_however_it_was_saved(read, cell):
    table = read({"doc": SCATTERED, "v": list(map(cell, V)), "n_tokens": SCATTERED % 50})
    assert np.array_equal(table.rows, V)
    assert "vectors in v alone" in table.notes[0]
    assert [name for name, _ in table.texts] == ["doc", "n_tokens"]


@pytest.mark.parametrize("bad", [[], [1.5, 2.5], None])
@pytest.mark.parametrize("row", [0, 7])
def test_a_ragged_or_empty_vector_names_its_row_or_is_a_gap(read, bad, row):
    columns = {"n": SCATTERED, "v": [bad if at == row else V[at].tolist() for at in range(N)]}
    with pytest.raises(
        ValueError, match=rf"(row {row}|line {row + 1}|line {row + 2}), column 2 \(v"
    ):
        read(columns)
    rows = read(columns, keep_gaps=True).rows
    assert np.isnan(rows[row]).all() and np.array_equal(
        np.delete(rows, row, 0), np.delete(V, row, 0)
    )


def test_a_vector_that_numpy_shortened_is_refused(read):
    with pytest.raises(ValueError, match="save it in full"):
        read({**XY, "v": [str(np.resize(row, 2000)) for row in V]}, keep_gaps=True)


def test_two_vectors_need_a_choice_and_a_list_of_tokens_is_none(read):
    columns = {"a": V[:, :9].tolist(), "b": V[:, 9:].tolist(), "x": V[:, 0]}
    with pytest.raises(ValueError, match=r"(?s)several columns of vectors: a, b.*--columns"):
        read(columns)
    assert np.array_equal(read(columns, exclude=("b",)).rows, V[:, :9])
    tokens = [list(range(2 + at % 5)) for at in range(N)]
    assert np.array_equal(read({"tokens": tokens, "v": V.tolist()}).rows, V)


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_nested_values(tmp_path, ending):
    def read(rows, **options):
        path = tmp_path / "t"
        if ending == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return sources.read_table(str(path), Options(keep_text=True, **options))

    rows = [{"meta": {"by": "a"}, "at": {"unit": "m", "xy": {"x": x, "y": y}}} for x, y, *_ in V]
    table = read(rows)
    assert table.names == ["at.xy.x", "at.xy.y"] and np.array_equal(table.rows, V[:, :2])
    assert [name for name, _ in table.texts] == ["meta", "at.unit"]
    assert np.array_equal(read(rows, columns=("at",)).rows, V[:, :2])
    assert np.array_equal(read([{"n": 1.5, "a": {"b": row}} for row in V.tolist()]).rows, V)

    sparse = V * (V > 0)
    spark = [
        {"type": 1, "size": None, "indices": None, "values": row.tolist()}
        if at % 2
        else {
            "type": 0,
            "size": 30,
            "indices": row.nonzero()[0].tolist(),
            "values": row[row > 0].tolist(),
        }
        for at, row in enumerate(sparse)
    ]
    assert np.array_equal(read([{"label": 1.5, "features": one} for one in spark]).rows, sparse)


def test_true_and_false_are_features(read):
    table = read({**XY, "on": V[:, 2] > 0})
    assert np.array_equal(table.rows, np.c_[V[:, :2], V[:, 2] > 0])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", SCATTERED),
        ("userId", SCATTERED % 3),
        ("customerid", SCATTERED),
        ("Unnamed: 0", SCATTERED),
        ("index", SCATTERED),
        ("sample", np.arange(N)),
        ("n", np.arange(N) + 1),
        ("code", [f"{value:06}" for value in SCATTERED]),
        ("ts", 1_700_000_000 + SCATTERED),
        ("created_at", 1_700_000_000_000 + SCATTERED),
        ("date", 20240101 + SCATTERED % 28),
        ("Date", 45000 + SCATTERED),
        ("time (s)", np.arange(N) / 4),
    ],
)
def test_an_id_or_a_time_is_carried_along_unchanged(read, name, values):
    table = read({name: values, **XY})
    assert np.array_equal(table.rows, V[:, :2]) and name in table.notes[0]
    ((title, cells),) = table.texts
    assert (title, list(map(str, cells))) == (name, list(map(str, values)))
    assert read({name: values, **XY}, columns=("1-3",)).rows.shape == (N, 3)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("income", SCATTERED),
        ("price", np.sort(SCATTERED)),
        ("acid", SCATTERED),
        ("Id", V[:, 2]),
        ("uv_index", SCATTERED % 4),
        ("response_time", SCATTERED),
        ("time", np.abs(V[:, 2])),
        ("num_rooms", SCATTERED),
    ],
)
def test_a_measurement_is_a_feature(read, name, values):
    assert np.array_equal(read({name: values, **XY}).rows, np.c_[values, V[:, :2]])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("customer", 1001 + np.arange(N)),
        ("account_number", SCATTERED),
        ("when", 1_700_000_000 + SCATTERED),
        ("start_time", np.sort(SCATTERED)),
        ("embedding", ["AAAAAAAA8D8AAAAAAAAAQAAAAAAAAAhA" + "x" * at for at in range(N)]),
    ],
)
def test_what_could_be_either_is_asked_about(read, name, values):
    with pytest.raises(ValueError, match=rf"(?s)column 1 \({name}\).*--exclude.*--columns"):
        read({name: values, **XY})
    assert np.array_equal(read({name: values, **XY}, exclude=(name,)).rows, V[:, :2])


def test_a_grid_that_starts_like_a_row_count_is_asked_about(read):
    at = np.arange(1500)
    with pytest.raises(ValueError, match=r"counts the rows only up to (row|line) 120[012]"):
        read({"x": at % 1200, "y": at // 1200 + 0.5})
    assert read({"x": at}).rows.ravel().tolist() == at.tolist()


def test_digits_in_json_strings_are_ids_unless_all_numbers_are_strings(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text('{"who": "17", "x": 1}\n{"who": "40", "x": 5}\n')
    assert sources.read_rows(path).tolist() == [[1], [5]]
    path.write_text('{"age": "17", "x": "1.5"}\n{"age": "40", "x": "5"}\n')
    assert sources.read_rows(path).tolist() == [[17, 1.5], [40, 5]]


def test_a_named_pandas_index_in_parquet_is_left_out(tmp_path):
    pd.DataFrame(XY, pd.Index(SCATTERED, name="plot")).to_parquet(tmp_path / "t")
    assert np.array_equal(sources.read_rows(tmp_path / "t"), V[:, :2])


def test_numbers_that_are_all_padded_are_no_ids(tmp_path):
    (tmp_path / "t").write_text("001,020,300,007\n004,050,600,008\n")
    assert sources.read_rows(tmp_path / "t").tolist() == [[1, 20, 300, 7], [4, 50, 600, 8]]
