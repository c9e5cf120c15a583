import csv
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster
from sklearn.datasets import load_digits
from sklearn.preprocessing import RobustScaler, StandardScaler

import gpu_sfinch as gs
from gpu_sfinch import geodesic
from tests import oracle

X = np.random.default_rng(0).normal(size=(60, 4))
PAIRS = "name,x,y,kind\n=1+1,0,0,p\n-5,0,1,p\n@a,9,9,q\nb;=c,9,8,q\n"


def finch(rows, metric="euclidean"):
    return np.column_stack([labels for labels, *_ in oracle.finch(rows, metric)])


def levels_in(out):
    return [line.split() for line in out.partition("level  clusters")[2].splitlines()[1:]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_labels_are_the_oracles(sfinch, metric):
    np.save("x.npy", X.reshape(60, 2, 2))
    status, out, err = sfinch(f"fit x.npy -o labels.npy --metric {metric} --device cpu")
    expected = finch(X, metric)
    assert (status, err) == (0, "")
    assert np.array_equal(np.load("labels.npy"), expected)
    assert [int(count) for _, count in levels_in(out)] == list(expected.max(axis=0) + 1)


def test_an_npy_reaches_the_library_still_mapped(sfinch, monkeypatch):
    given, cluster = [], gs.cluster
    monkeypatch.setattr(gs, "cluster", lambda rows, **_: given.append(rows) or cluster(rows))
    np.save("x.npy", X.reshape(60, 2, 2).astype(np.float16))
    assert sfinch("fit x.npy").status == 0
    assert Path(given[0].filename).name == "x.npy" and given[0].dtype == np.float16


def test_every_output_format_holds_the_cut(sfinch):
    np.save("x.npy", X)
    for name in ("out.npy", "out.CSV", "out.tsv", "out.parquet"):
        assert sfinch(f"fit x.npy --clusters 7 -o {name}").status == 0
    cut = gs.cluster(X).cut(7)
    expected = np.column_stack([finch(X), cut])
    assert np.array_equal(np.load("out.npy"), cut)
    assert np.array_equal(np.loadtxt("out.CSV", delimiter=",", skiprows=1), expected)
    assert np.array_equal(np.loadtxt("out.tsv", skiprows=1), expected)
    assert np.array_equal(np.column_stack(pq.read_table("out.parquet").columns), expected)


def test_text_is_named_copied_and_never_a_formula(sfinch):
    Path("t.csv").write_text(PAIRS.replace("name", "=name").replace("kind", "level_0"))
    assert "left out of the features: =name, level_0" in sfinch("fit t.csv -o out.csv").out
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == [
        ["'=name", "input_level_0", "level_0"],
        ["'=1+1", "p", "0"],
        ["-5", "p", "0"],
        ["'@a", "q", "1"],
        ["b;=c", "q", "1"],
    ]
    assert '"b;=c"' in Path("out.csv").read_text()
    sfinch("fit t.csv -o out.parquet")
    assert pq.read_table("out.parquet")["=name"].to_pylist() == ["=1+1", "-5", "@a", "b;=c"]


def test_known_classes_are_scored_and_are_not_features(sfinch, refused):
    Path("t.csv").write_text(PAIRS.replace(",p", ",100").replace(",q", ",200"))
    out = sfinch("fit t.csv --labels kind").out
    assert "2 columns (x, y)" in out and levels_in(out) == [["0", "2", "1.000", "1.000"]]
    np.save("y.npy", [0, 1, 0, 1])
    assert levels_in(sfinch("fit t.csv --labels y.npy").out) == [["0", "2", "0.000", "-0.500"]]
    np.save("y.npy", [0, 1])
    assert "2 values for 4 rows" in refused("fit t.csv --labels y.npy")


def test_empty_cells_are_refused_dropped_or_filled(sfinch, refused):
    rows = X.copy()
    rows[3, 1] = rows[3, 2] = rows[8, 0] = np.nan
    Path("t.csv").write_text("\n".join(",".join(map(repr, row)) for row in rows.tolist()))
    Path("t.csv").write_text(Path("t.csv").read_text().replace("nan", ""))
    assert "3 empty or NaN cells in 2 rows" in refused("fit t.csv")

    sfinch("fit t.csv --missing drop -o out.npy")
    labels = np.load("out.npy")
    assert np.all(labels[[3, 8]] == -1)
    assert np.array_equal(np.delete(labels, [3, 8], 0), finch(np.delete(X, [3, 8], 0)))
    for fill, value in [
        ("mean", np.nanmean(rows, 0)),
        ("median", np.nanmedian(rows, 0)),
        ("zero", 0),
    ]:
        sfinch(f"fit t.csv --missing {fill} -o out.npy")
        assert np.array_equal(np.load("out.npy"), finch(np.where(rows == rows, rows, value)))


def test_a_row_that_cannot_be_clustered_is_named_by_its_line(refused, monkeypatch):
    monkeypatch.setattr("gpu_sfinch.io.sources.BULK_BYTES", 0)
    Path("t.csv").write_text("id,x,y\n\na,1,2\nb,0,0\nc,3,inf\n")
    assert "t.csv: line 4 is a zero vector" in refused("fit t.csv --metric cosine")
    assert "line 5 has infinity in column 3 (y)" in refused("fit t.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o out.xlsx", "must end in"),
        ("-o nowhere/out.npy", "no folder"),
        ("-o x.npy", "it is the input"),
        ("--plot out.txt", "must end in"),
        ("--clusters 61", "61 clusters of 60 rows"),
        ("--clusters 0", "above 0"),
        ("--metric manhattan", "invalid choice"),
        ("--alpha -2", "need --linkage conductance"),
        ("--linkage frechet --prune-links", "cannot be used with"),
        ("--duplicates -1", "0 or more"),
        ("--columns 9", "no column is called 9"),
    ],
)
def test_a_bad_request_is_refused_before_the_work(refused, monkeypatch, options, message):
    np.save("x.npy", X)
    monkeypatch.setattr(gs, "cluster", None)
    assert message in refused(f"fit x.npy {options}")
    assert [path.name for path in Path().iterdir()] == ["x.npy"]


def test_a_failed_write_keeps_the_old_output(refused, monkeypatch):
    def fail(file, _):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    np.save("x.npy", X)
    Path("out.npy").write_text("old")
    monkeypatch.setattr(np, "save", fail)
    assert "No space left" in refused("fit x.npy -o out.npy")
    assert Path("out.npy").read_text() == "old" and len(list(Path().iterdir())) == 2


def test_plot(sfinch):
    np.save("x.npy", X)
    assert sfinch("fit x.npy --plot picture.png").status == 0
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "cluster"),
    [
        ("--prune-links", partial(gs.cluster, prune_links=True)),
        ("--linkage conductance", geodesic.cluster),
        (
            "--linkage frechet --alpha -3 --neighbors 5",
            partial(geodesic.cluster, linkage="frechet", alpha=-3, n_neighbors=5),
        ),
    ],
)
def test_other_rules_reach_the_library(sfinch, options, cluster):
    rows = load_digits().data[:300]
    np.save("x.npy", rows)
    sfinch(f"fit x.npy {options} -o out.npy")
    assert np.array_equal(np.load("out.npy"), cluster(rows).labels)
    assert not np.array_equal(np.load("out.npy"), finch(rows))


def test_memory_and_scheduler_change_no_label(sfinch, refused):
    np.save("x.npy", X)
    assert "lots" in refused("fit x.npy --memory lots")
    sfinch("fit x.npy --memory 2GB -o budget.npy")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        sfinch(f"fit x.npy --scheduler {cluster.scheduler_address} -o workers.npy")
        assert cluster.scheduler.n_tasks > 0
    assert np.array_equal(np.load("budget.npy"), finch(X))
    assert np.array_equal(np.load("workers.npy"), finch(X))


@pytest.mark.parametrize("options", ["--memory lots", "--alpha 0", "--linkage frechet --times t"])
def test_a_mistake_in_the_options_is_found_before_the_file_is_read(sfinch, options):
    status, _, err = sfinch(f"fit absent.csv {options}")
    assert status == 2 and options.split()[0] in err


@pytest.mark.parametrize("content", ["low\nlow\nhigh\n", "1,0\n2,0\n3,1\n"])
def test_an_unusable_file_of_classes_is_explained(refused, content):
    np.save("X.npy", np.eye(3))
    Path("y.csv").write_text(content)
    assert "one number a row" in refused("fit X.npy --labels y.csv")


@pytest.mark.parametrize("options", ["--columns 2-500", "--missing mean", "--missing drop"])
def test_copies_of_a_mapped_file_stay_within_the_budget(sfinch, options):
    X = np.random.default_rng(0).normal(size=(100, 500)).repeat(100, axis=0)
    X[7, 0] = np.nan
    np.save("X.npy", X)
    sfinch(f"fit X.npy {options} -o free.npy")
    tracemalloc.start()
    try:
        assert sfinch(f"fit X.npy {options} --memory 30MB -o bound.npy").status == 0
        assert tracemalloc.get_traced_memory()[1] < 30e6 < X.nbytes
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(np.load("bound.npy"), np.load("free.npy"))


def test_a_row_of_separators_keeps_its_place_under_missing(sfinch):
    Path("t.csv").write_text("x,y\n1,1\n2,2\n,\n50,50\n51,51\n")
    sfinch("fit t.csv --missing drop -o out.npy")
    assert np.load("out.npy").ravel().tolist() == [0, 0, -1, 1, 1]


def test_text_that_is_not_utf8_is_passed_on_or_decoded(sfinch, refused):
    Path("t.csv").write_bytes("Städte;x\nZürich;1\nÅrhus;2\n".encode("cp1252"))
    sfinch("fit t.csv -o out.csv")
    assert Path("out.csv").read_text("cp1252") == '"Städte","level_0"\n"Zürich",0\n"Århus",0\n'
    assert "--encoding" in refused("fit t.csv -o out.parquet")
    sfinch("fit t.csv --encoding cp1252 -o out.parquet")
    assert pq.read_table("out.parquet")["Städte"].to_pylist() == ["Zürich", "Århus"]
    assert "not ascii text" in refused("fit t.csv --encoding ascii")


def test_whole_number_ids_keep_their_type_and_every_digit(sfinch):
    Path("t.jsonl").write_text(f'{{"id": {2**62 + 1}, "x": 1}}\n{{"id": 3, "x": 2}}\n')
    sfinch("fit t.jsonl -o a.parquet")
    sfinch("fit a.parquet a.parquet -o b.parquet")
    assert pq.read_table("b.parquet")["id"].to_pylist() == [2**62 + 1, 3] * 2


@pytest.mark.parametrize(
    ("method", "scaler"), [("standard", StandardScaler), ("robust", RobustScaler)]
)
def test_a_dominant_column_is_named_and_can_be_scaled(sfinch, method, scaler):
    rows = X * [1, 1000, 1, 0]
    np.savetxt("t.csv", rows, delimiter=",", header="a,b,c,d", comments="")
    assert "column 2 (b) holds 100% of the variance; --scale" in sfinch("fit t.csv").out
    assert "variance" not in sfinch(f"fit t.csv --scale {method} -o out.npy").out
    assert np.array_equal(np.load("out.npy"), finch(scaler().fit_transform(rows)))


@pytest.mark.parametrize("stamp", [str, lambda at: f"2024-01-01T00:{at:02}:00+01:00"])
def test_times_come_from_a_column(sfinch, refused, stamp):
    times = np.random.default_rng(1).permutation(60)
    lines = [
        f"{stamp(at)},{x!r},{y!r}\n" for at, (x, y) in zip(times, X[:, :2].tolist(), strict=True)
    ]
    Path("t.csv").write_text("".join(["when,x,y\n", *lines]))
    assert "2 columns (x, y)" in sfinch("fit t.csv --times when -o out.npy").out
    assert np.array_equal(np.load("out.npy"), gs.cluster(X[:, :2], times=times).labels)
    Path("t.csv").write_text("".join(["when,x,y\n", *lines, "noon,1,2\n"]))
    assert "line 62 has the time 'noon'" in refused("fit t.csv --times when")


def test_duplicates_are_labelled_and_counted(sfinch):
    Path("t.csv").write_text("x\n0\n9\n0.5\n9\n20\n")
    assert "2 rows within 0.5 of others can go" in sfinch("fit t.csv --duplicates 0.5 -o o.csv").out
    assert Path("o.csv").read_text().split() == [
        "duplicate_set,is_repeat",
        *["0,0", "1,0", "0,1", "1,1", "2,0"],
    ]


def test_groups_are_listed_written_and_drawn(sfinch):
    rows = [
        f"{side} {at},{at % 3 + 50 * (side == 'east')},{at // 3}"
        for side in ("west", "east")
        for at in range(9)
    ]
    Path("t.csv").write_text("\n".join(["name,x,y", *rows, "nowhere,,"]))
    out = sfinch("fit t.csv --groups --missing drop -o out.csv --report out.html").out
    assert "2 groups" in out and "    1        9  east " in out
    header, *written = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["name", "group", "confidence", "outlier_score"]
    assert [row[1] for row in written] == ["0"] * 9 + ["1"] * 9 + ["-1"]
    assert '"east 4"' in Path("out.html").read_text()
    sfinch("fit t.csv --groups --missing drop -k 3 -o out.npy")
    assert np.load("out.npy").max() == 2
