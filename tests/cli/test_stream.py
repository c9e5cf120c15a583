import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.cli import state
from tests import oracle

X = np.random.default_rng(0).integers(1, 30, size=(50, 2)) / 7
FIXTURE = Path(__file__).with_name("state_v1")


def write(name, rows, header="x,y"):
    lines = [row if isinstance(row, str) else ",".join(map(str, row)) for row in rows]
    Path(name).write_text("\n".join([header, *lines]) + "\n")


def answers(out):
    return [json.loads(line) for line in out.splitlines()]


def library_answers(blocks, **options):
    stream = gs.Stream(**options)
    return [
        {"id": row, "clusters": stream.clusters_of(row).tolist()}
        for block in blocks
        for row in stream.insert(block).tolist()
    ]


def saved(folder="s"):
    return gs.Stream.load(Path(folder, state.SAVED))


def contents(folder="s"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.npy"])
def test_answers_are_the_librarys_on_the_same_blocks(sfinch, name):
    write("t.csv", X)
    np.save("t.npy", X)
    Path("t.jsonl").write_text("".join(json.dumps({"v": row}) + "\n" for row in X.tolist()))
    status, out, _ = sfinch(f"stream {name} --state s --block 10 --metric cosine")
    assert status == 0 and answers(out) == library_answers(np.split(X, 5), metric="cosine")
    oracle.assert_is_finch(saved().hierarchy(), X, "cosine")


def test_a_window_smaller_than_the_block_still_answers_every_row(sfinch):
    write("t.csv", X)
    out = sfinch("stream t.csv --state s --window 10").out
    assert answers(out) == library_answers(np.split(X, 5), window=10)


def test_a_file_is_taken_once_however_it_grows_or_moves(sfinch, refused):
    write("t.csv", X[:23])
    out = sfinch("stream t.csv --state s --block 10").out
    assert sfinch("stream t.csv --state s").out == ""
    write("t.csv", X[:40])
    out += sfinch("stream ./t.csv --state s --block 10").out
    Path("moved").mkdir()
    shutil.copy("t.csv", "moved")
    assert sfinch("stream moved/t.csv --state s").out == ""
    write("moved/t.csv", X[40:, ::-1], header="Y,X")
    out += sfinch("stream moved/t.csv --state s").out
    assert answers(out) == library_answers(np.split(X, [10, 20, 23, 30, 40]))

    before = contents()
    for rows in (X[:39], X[1:]):
        write("t.csv", rows)
        assert "no longer begins with the 40 rows" in refused("stream t.csv --state s")
    assert contents() == before


BAD = {
    "1,oops": "line 14, column 2 (y): 'oops' is not a number",
    "1,": "line 14, column 2 (y): the cell is empty",
    "1,2,3": "line 14 has 3 cells",
    "1,1e999": "line 14 has infinity in column 2 (y)",
    "0,0": "line 14 is a zero vector",
}


@pytest.mark.parametrize("line", BAD)
def test_a_bad_line_stops_it_until_it_is_corrected(sfinch, line):
    write("t.csv", [*X[:12], line, *X[13:]])
    status, out, err = sfinch("stream t.csv --state s --metric cosine")
    assert status == 1 and BAD[line] in err and len(err.splitlines()) == 3
    assert len(answers(out)) == len(saved()) == 12
    write("t.csv", X)
    out += sfinch("stream t.csv --state s").out
    assert answers(out) == library_answers([X[:12], X[12:]], metric="cosine")


def test_bad_lines_can_be_skipped(sfinch):
    write("t.csv", [*X[:10], *BAD, *BAD, *X[10:]])
    status, out, err = sfinch("stream t.csv --state s --metric cosine --skip-bad --block 10")
    taken, skipped = answers(out)[:10] + answers(out)[20:], answers(out)[10:20]
    assert status == 0 and taken == library_answers(np.split(X, 5), metric="cosine")
    for number, answer in enumerate(skipped, start=12):
        assert answer["id"] is None and answer["skipped"].startswith(f"line {number}")
    assert all(f"skipped: line {number}" in err for number in range(12, 22))
    assert sfinch("stream t.csv --state s")[:2] == (0, "")


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("x,y", "--metric cosine", "made with --metric euclidean"),
        ("x,y", "--window 5", "made with no --window"),
        ("x,y", "--columns x --skip-bad", "has 1 column of numbers"),
        ("x,z", "", "but the state has x, y"),
    ],
)
def test_what_does_not_fit_the_state_is_refused(sfinch, refused, header, options, message):
    write("a.csv", X)
    write("b.csv", X, header)
    sfinch("stream a.csv --state s")
    before = contents()
    assert message in refused(f"stream b.csv --state s {options}")
    assert contents() == before


@pytest.mark.parametrize("name", [state.SAVED, state.JOURNAL])
@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1])]
)
def test_a_damaged_state_is_refused(sfinch, refused, name, harm):
    write("t.csv", X)
    sfinch("stream t.csv --state s")
    harm(Path("s", name))
    assert "cannot use the state in s" in refused("stream t.csv --state s")


def test_a_newer_state_is_refused(sfinch, refused, monkeypatch):
    write("t.csv", X)
    with monkeypatch.context() as future:
        future.setattr(state, "VERSION", state.VERSION + 1)
        sfinch("stream t.csv --state s")
    assert "upgrade gpu-sfinch" in refused("stream t.csv --state s")


def test_a_version_1_state_carries_on(sfinch):
    """It has 20 rows saved, and two blocks of 10 in its journal, the last of them unanswered."""
    rows = [[(7 * at) % 31, (at * at) % 17] for at in range(50)]
    shutil.copytree(FIXTURE, "s")
    write("rows.csv", rows)
    out = sfinch("stream rows.csv --state s --block 10").out
    assert answers(out) == library_answers(np.split(np.array(rows), 5))[30:]
    oracle.assert_is_finch(saved().hierarchy(), np.array(rows, float))


def test_a_version_2_state_carries_on_and_can_take_up_groups(sfinch):
    """It was made as the version 1 state was, from rows that have names."""
    rows = np.array([[(7 * at) % 31, (at * at) % 17] for at in range(50)])
    shutil.copytree(FIXTURE.with_name("state_v2"), "s")
    write("rows.csv", [(f"n{at}", *row) for at, row in enumerate(rows)], "name,x,y")
    lines = answers(sfinch("stream rows.csv --state s --block 10").out)
    assert [line.pop("input") for line in lines] == [{"name": f"n{at}"} for at in range(30, 50)]
    assert lines == library_answers(np.split(rows, 5))[30:]
    news = answers(sfinch("stream rows.csv --state s --groups").out)
    assert [line["size"] for line in news] == gs.groups(rows).sizes.tolist()
