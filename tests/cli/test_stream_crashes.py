import itertools
import json
import os
import random
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.cli import state
from gpu_sfinch.store import journal
from tests import oracle

X = np.random.default_rng(1).integers(60, size=(1500, 2)) / 7
SAVING_OFTEN = "from gpu_sfinch.cli import state; state.JOURNAL_BYTES = 0"


def final(folder):
    stream = gs.Stream.load(Path(folder, state.SAVED))
    clusters = stream.clusters_of(stream.ids).tolist()
    return stream.ids.tolist(), clusters, stream.keys.tolist(), stream.groups().labels.tolist()


def write_events(n_rows):
    """Keys that repeat, times that are sometimes late, deletions, and a topic that begins."""
    lines = []
    for at, (x, y) in enumerate(X[:n_rows].tolist()):
        shift, time = 50 * (at > n_rows // 2 and at % 3 == 0), at - n_rows * (at % 29 == 28)
        lines.append(
            {"k": f"k{at % (n_rows // 3) if at % 5 == 0 else at}", "t": time, "v": [x + shift, y]}
        )
        lines += [{"delete": f"k{at - 3}"}] * (at % 7 == 6)
    Path("t.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return f"stream t.jsonl --groups --key k --time t --max-age {n_rows // 2} --scale standard"


def assert_as_if_uninterrupted(sfinch, line, printed):
    """Lines may repeat after a crash, but none is lost, and none is ever contradicted."""
    assert list(dict.fromkeys(printed)) == sfinch(f"{line} --state whole").out.splitlines()
    assert final("s") == final("whole")
    assert not list(Path("s").glob(".draft*"))


def killed_and_finished(sfinch, spawn, line, n_kills):
    rng, printed, n_killed = random.Random(0), [], 0
    for _ in range(n_kills):
        process = spawn(f"{line} --state s", SAVING_OFTEN)
        lines = [process.stdout.readline() for _ in range(rng.randrange(1, 150))]
        time.sleep(rng.random() / 200)
        process.kill()
        printed += ("".join(lines) + process.stdout.read()).splitlines()
        n_killed += process.wait() < 0
    assert n_killed
    return printed + sfinch(f"{line} --state s").out.splitlines()


def test_kills_at_random_moments_change_nothing(sfinch, spawn):
    np.savetxt("t.csv", X, delimiter=",")
    line = "stream t.csv --block 3 --window 400"
    assert_as_if_uninterrupted(sfinch, line, killed_and_finished(sfinch, spawn, line, 6))
    oracle.assert_is_finch(gs.Stream.load(Path("s", state.SAVED)).hierarchy(), X[-400:])


def test_kills_change_no_key_time_group_or_news(sfinch, spawn):
    line = f"{write_events(500)} --block 3"
    printed = killed_and_finished(sfinch, spawn, line, 4)
    assert_as_if_uninterrupted(sfinch, line, printed)
    assert {json.loads(line)["kind"] for line in printed} == {"row", "news", "deleted"}


@pytest.mark.parametrize("has_groups", [False, True])
def test_a_failure_at_each_step_on_disk_changes_nothing(sfinch, monkeypatch, has_groups):
    np.savetxt("t.csv", X[:12], delimiter=",")
    monkeypatch.setattr(state, "JOURNAL_BYTES", 0)
    line = f"{write_events(14)} --block 5" if has_groups else "stream t.csv --block 3"
    for step in itertools.count():
        calls = itertools.count()

        def flush(_, step=step, calls=calls):
            if next(calls) == step:
                raise OSError(28, "No space left on device")

        monkeypatch.setattr(os, "fsync", flush)
        status, out, _ = sfinch(f"{line} --state s")
        if status == 0:
            break
        out += sfinch(f"{line} --state s").out
        assert_as_if_uninterrupted(sfinch, line, out.splitlines())
        shutil.rmtree("s")
        shutil.rmtree("whole")
    assert step > 12


def test_a_full_disk_loses_no_answered_row(sfinch, spawn):
    np.savetxt("t.csv", X, delimiter=",")
    line = "stream t.csv --block 100"
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    process = spawn(f"{line} --state s", limit)
    out, err = process.communicate()
    assert process.returncode == 1 and "cannot write the state" in err
    assert 0 < len(out.splitlines()) < len(X)
    assert_as_if_uninterrupted(sfinch, line, (out + sfinch(f"{line} --state s").out).splitlines())


@pytest.mark.parametrize(("header", "form"), [("x;y\n", "{};{}\n\n"), ("", "[{}, {}]\n")])
def test_a_slow_pipe_is_answered_row_by_row(spawn, refused, header, form):
    process, stream = spawn("stream --state s"), gs.Stream()
    process.stdin.write(header)
    for row in (X[:8] * 7).round().astype(int).tolist():
        process.stdin.write(form.format(*row))
        process.stdin.flush()
        (at,) = stream.insert(row).tolist()
        expected = {"id": at, "clusters": stream.clusters_of(at).tolist()}
        assert json.loads(process.stdout.readline()) == expected
    assert "in use by another" in refused("stream --state s")
    process.kill()
    process.wait()

    again = spawn("stream --state s")
    out, _ = again.communicate(form.format(1, 1))
    assert again.returncode == 0 and json.loads(out.splitlines()[-1])["id"] == 8


def test_a_fast_pipe_is_taken_in_blocks(spawn, tmp_path):
    keep_journal = "from gpu_sfinch.cli import state; state.State.save = lambda self: None"
    out, _ = spawn("stream --state s", keep_journal).communicate(
        "".join(f"{x},{y}\n" for x, y in X)
    )
    assert [json.loads(line)["id"] for line in out.splitlines()] == list(range(len(X)))
    records = journal.recover(tmp_path / "s" / state.JOURNAL)
    assert max(len(arrays.get("rows", ())) for _, arrays in records) >= 100


def test_a_word_in_a_pipes_first_row_does_not_drop_its_column(spawn):
    process = spawn("stream --state s")
    process.stdin.write("1,oops,3\n")
    process.stdin.flush()
    process.stdout.readline()
    assert "line 2 has a number in column 2" in process.communicate("4,5,6\n")[1]


def test_a_closed_output_ends_it_quietly(spawn):
    process = spawn("stream --state s")
    process.stdout.close()
    process.stdin.write("1,2\n")
    process.stdin.flush()
    assert process.wait() == 141 and "Error" not in process.stderr.read()
