"""What ``sfinch stream`` remembers of its input, and what its answers carry."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.cli import stream as command
from gpu_sfinch.io import lines
from tests.cli.test_stream import answers, contents, saved


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(lines, "_WRITER_PATIENCE", 0)


def stored(folder="s"):
    return saved(folder)._newest(10**6).tolist()


@pytest.mark.parametrize(("header", "option"), [("w,x,y\n", "--exclude w"), ("", "--columns 3,2")])
def test_columns_need_not_be_given_again(sfinch, header, option):
    Path("t.csv").write_text(f"{header}7,1,1\n9,2,2\n")
    sfinch(f"stream t.csv --state s {option}")
    Path("t.csv").write_text(f"{header}7,1,1\n9,2,2\n8,3,3\n")
    Path("u.csv").write_text("4,4\n")
    assert "2 columns" in sfinch("stream t.csv --state s").err
    assert sfinch("stream u.csv --state s").status == 0
    assert stored() == [[1, 1], [2, 2], [3, 3], [4, 4]]


def test_a_released_state_keeps_an_id_that_it_took_for_a_feature(sfinch):
    """It was made from the first two rows, when ids were features and True and False were not."""
    shutil.copytree(Path(__file__).with_name("state_v1_with_id"), "s")
    Path("rows.csv").write_text("id,x,ok\n1,5,True\n2,7,False\n3,9,True\n")
    assert [answer["input"] for answer in answers(sfinch("stream rows.csv --state s").out)] == [
        {"ok": "True"}
    ]
    assert stored() == [[1, 5], [2, 7], [3, 9]]


@pytest.mark.parametrize(
    ("start", "options"), [("3,3", ""), ("3,", "--skip-bad"), ("3,", "--missing zero")]
)
def test_a_last_line_that_is_completed_later_replaces_its_row(sfinch, start, options):
    line = f"stream t.csv --state s --window 3 {options}"
    Path("t.csv").write_text(f"1,1\n2,2\n{start}")
    first = answers(sfinch(line).out)[-1]["id"]
    Path("t.csv").write_text("1,1\n2,2\n3,30")
    assert [answer.get("replaces") for answer in answers(sfinch(line).out)] == [first]
    Path("t.csv").write_text("1,1\n2,2\n3,300\n4,4\n")
    assert sfinch(line).status == 0 and sfinch(line).out == ""
    assert stored() == [[2, 2], [3, 300], [4, 4]]


@pytest.mark.parametrize(("before", "after"), [("3,3", "4,30"), ("3,3\n", "3,30\n")])
def test_a_last_row_that_was_rewritten_is_refused(sfinch, refused, before, after):
    Path("t.csv").write_text(f"1,1\n{before}")
    sfinch("stream t.csv --state s")
    Path("t.csv").write_text(f"1,1\n{after}")
    assert "no longer begins" in refused("stream t.csv --state s")


def test_answers_carry_the_other_columns_even_when_printed_again(sfinch, monkeypatch):
    rows = [
        {"id": 2**60 + 1, "say %s": 'a "b"\n', "v": [1, 2]},
        {"id": 5, "say %s": None, "v": [3]},
    ]
    Path("t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with monkeypatch.context() as crashing:
        crashing.setattr(command.State, "mark_answered", None)
        printed = sfinch("stream t.jsonl --state s --skip-bad").out
    assert sfinch("stream t.jsonl --state s").out == printed
    taken, skipped = answers(printed)
    assert taken == {"id": 0, "clusters": [0], "input": {"id": 2**60 + 1, "say %s": 'a "b"\n'}}
    assert skipped["input"]["id"] == 5 and "line 2" in skipped["skipped"]


@pytest.mark.parametrize(
    ("missing", "filled"),
    [
        ("drop", []),
        ("zero", [[6, 0], [0, 0]]),
        ("mean", [[6, 4], [3, 4]]),
        ("median", [[6, 2], [2.5, 2]]),
    ],
)
def test_missing_carries_on_from_a_bad_line(sfinch, missing, filled):
    Path("t.csv").write_text("x,y\n1,1\n,\n2,2\n3,9\n6,\n,\n")
    assert sfinch("stream t.csv --state s").status == 1
    status, out, _ = sfinch(f"stream t.csv --state s --missing {missing}")
    assert status == 0 and len(answers(out)) == 2
    assert stored() == [[1, 1], [2, 2], [3, 9], *filled]
    assert sfinch(f"stream t.csv --state s --missing {missing}")[:2] == (0, "")


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_load_gives_every_answered_row_during_and_after_a_run(spawn, tmp_path, end):
    X = np.random.default_rng(0).integers(99, size=(30, 2))
    process = spawn(f"stream --state {tmp_path / 's'}")
    process.stdin.write("x,y\n" + "".join(f"{x},{y}\n" for x, y in X))
    process.stdin.flush()
    for _ in X:
        process.stdout.readline()
    assert stored(tmp_path / "s") == X.tolist()
    process.stdin.write("5,6\n")
    process.stdin.flush()
    last = json.loads(process.stdout.readline())
    process.send_signal(end)
    process.wait()
    with (tmp_path / "s" / "stream.journal").open("ab") as journal:
        journal.write(b"torn")
    before, stream = contents(tmp_path / "s"), gs.Stream.load(tmp_path / "s")
    assert stream.clusters_of(30).tolist() == last["clusters"]
    assert stream.predict({"y": 6, "x": 5}) == last["clusters"][0]
    assert contents(tmp_path / "s") == before and "Traceback" not in process.stderr.read()
