"""``sfinch stream`` with groups, keys, times and a scale; and ``sfinch report``."""

import json
from pathlib import Path

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.cli import state
from tests.cli.test_stream import answers, contents, saved, write
from tests.live.test_steady import topics

FIELDS = ["kind", "id", "key", "group", "outlier_score", "skipped", "replaces", "input"]


def write_json(name, lines):
    Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines))


def messages(X, first=0):
    return [
        {"ticket": f"T{at}", "text": f"<b>message {at}", "v": row}
        for at, row in enumerate(X.tolist(), first)
    ]


def of_kind(kind, out):
    return [line for line in answers(out) if line["kind"] == kind]


def test_large_blocks_are_answered_as_the_library_does(sfinch):
    X = np.r_[topics(range(4), 300)[0], topics([7], 30)[0]]
    write_json("t.jsonl", messages(X))
    out = sfinch("stream t.jsonl --state s --groups --key ticket --block 100").out
    stream, expected, news = gs.Stream(), [], []
    for block in np.split(X, [100, 200, 300]):
        ids, found = stream.insert(block), stream.groups()
        expected += zip(ids, found.labels[ids], found.outlier_scores[ids].round(4), strict=True)
        news += found.news
    rows, told = of_kind("row", out), of_kind("news", out)
    assert [(row["id"], row["group"], row["outlier_score"]) for row in rows] == expected
    assert [(one["news"], one["group"], one["other"], one["size"]) for one in told] == news
    assert answers(out)[-1] == told[-1] and told[-1]["size"] == 30
    assert told[-1]["keys"] == [f"T{row}" for row in found.exemplars(3)[-1]]


def test_a_files_blocks_grow_with_the_stream_and_keep_their_bad_lines(sfinch, monkeypatch):
    monkeypatch.setattr("gpu_sfinch.cli.stream.BLOCK", 10)
    X = topics(range(4), 300)[0]
    write("t.csv", [*X[:275], "oops", *X[276:]], header="")
    rows = of_kind("row", sfinch("stream t.csv --state s --groups --skip-bad").out)
    assert [row["id"] for row in rows] == [*range(275), None, *range(275, 299)]
    assert rows[275]["skipped"].startswith("line 277") and saved()._engine.lineage.step < 20
    assert np.array_equal(saved()._newest(300), np.delete(X, 275, axis=0))


def test_a_files_blocks_never_outgrow_the_window(sfinch, monkeypatch):
    monkeypatch.setattr("gpu_sfinch.cli.stream.BLOCK", 10)
    write("t.csv", topics(range(4), 300)[0], header="")
    rows = of_kind("row", sfinch("stream t.csv --state s --groups --window 45").out)
    assert [row["id"] for row in rows] == list(range(300))
    assert saved().groups().labels[-10:].tolist() == [row["group"] for row in rows[-10:]]


def test_single_rows_are_classified_and_a_review_follows(sfinch, monkeypatch):
    monkeypatch.setattr(state.State, "save", lambda self: None)  # so all is replayed
    X, later = topics(range(4), 400)[0], np.r_[topics(range(4), 5, 1)[0], topics([7], 30)[0]]
    write_json("a.jsonl", messages(X))
    write_json("b.jsonl", messages(later, 400))
    sfinch("stream a.jsonl --state s --groups --key ticket")
    groups, scores = gs.Stream.load("s").classify(later[0])
    out = sfinch("stream b.jsonl --state s --groups --block 1").out
    rows, (news,) = of_kind("row", out), of_kind("news", out)
    assert (rows[0]["group"], rows[0]["outlier_score"]) == (groups[0], scores[0].round(4))
    assert news["news"] == "new" and rows[-1]["group"] == news["group"] == 4
    assert gs.Stream.load("s").groups().sizes[4] == 30


def test_every_row_has_the_same_fields(sfinch):
    write(
        "t.csv",
        ["a,5,0,0", "b,6,0,oops", ",7,1,1", "c,then,1,1", "d,-90,2,2", "e,8,3,3"],
        "k,t,x,y",
    )
    out = sfinch("stream t.csv --state s --groups --key k --time t --max-age 1m --skip-bad").out
    rows = of_kind("row", out)
    assert [list(row) for row in rows] == [FIELDS] * 6
    assert [row["id"] for row in rows] == [0, None, None, None, None, 1]
    causes = ["not a number", "line 4 has no key", "line 5 has the time 'then'", "past --max-age"]
    assert all(cause in row["skipped"] for cause, row in zip(causes, rows[1:5], strict=True))


def test_a_mistyped_year_expires_nothing(sfinch):
    write("t.csv", ["a,2026-05-01,0,0", "b,7026-05-02,0,1", "c,2026-05-03,1,1"], "k,t,x,y")
    out = sfinch("stream t.csv --state s --key k --time t --max-age 30d --skip-bad").out
    assert "line 3 is dated 7026-05-02" in answers(out)[1]["skipped"]
    assert saved().keys.tolist() == ["a", "c"]


@pytest.mark.parametrize("block", [1, 4096])
def test_milliseconds_among_seconds_expire_nothing(sfinch, block):
    write("t.csv", ["a,1700000000,0,0", "b,1700000001000,0,1", "c,1700000002,1,1"], "k,t,x,y")
    line = f"stream t.csv --state s --key k --time t --max-age 30d --skip-bad --block {block}"
    assert "line 3 has the time 1700000001000 after" in answers(sfinch(line).out)[1]["skipped"]
    assert saved().keys.tolist() == ["a", "c"]


@pytest.mark.parametrize(
    ("first", "hour", "unit", "age"),
    [
        (1_700_000_000_000, 3_600_000, "Unix milliseconds", "2592000000"),
        (1_700_000_000 * 10**9, 3600 * 10**9, "Unix nanoseconds", "2592000000000000"),
        (45_000, 1 / 24, "a spreadsheet's days", "30"),
    ],
)
def test_an_age_in_days_is_refused_for_other_units(sfinch, refused, first, hour, unit, age):
    hours = {"a": 0, "b": 2, "c": 30 * 24 + 1}
    write("t.csv", [f"{key},{first + at * hour},0,{at}" for key, at in hours.items()], "k,t,x,y")
    line = "stream t.csv --state s --key k --time t --skip-bad --max-age"
    message = refused(f"{line} 30d")
    assert f"look like {unit}" in message and f"number: {age} if" in message
    assert sfinch(f"{line} {age}").status == 0 and saved().keys.tolist() == ["b", "c"]


@pytest.mark.parametrize("age", ["604800", "604800s", "10080m", "168h", "7d", "1w"])
def test_a_week_in_every_unit(sfinch, age):
    write("t.csv", ["a,0,0,0", "b,1,0,1", "c,604801,1,1"], "k,t,x,y")
    assert sfinch(f"stream t.csv --state s --key k --time t --max-age {age}").status == 0
    assert saved().keys.tolist() == ["b", "c"]


def test_dates_may_leap_from_1970(sfinch):
    write("t.csv", ["a,1970-01-02,0,0", "b,2026-05-02,0,1"], "k,t,x,y")
    assert sfinch("stream t.csv --state s --key k --time t --max-age 30d").status == 0
    assert saved().keys.tolist() == ["b"]


@pytest.mark.parametrize("block", [1, 7, 4096])
def test_keys_times_and_deletions_against_a_plain_dict(sfinch, block):
    rng, lines, live, clock, expected = np.random.default_rng(0), [], {}, 0, []
    for step in range(150):
        key, time = int(rng.integers(25)), step + int(rng.integers(-25, 3))
        if step < 2 or rng.random() < 0.15:
            lines.append({"delete": key if step % 2 else str(key)})
            expected.append(live.pop(key, None) is not None)
            continue
        moment = np.datetime64("2027-01-01T00:00") + np.timedelta64(time, "h")
        lines.append({"k": key, "at": f"{moment}Z", "v": rng.random(2).tolist()})
        clock = time if not live and step == 2 else max(clock, time)
        expected.append(time >= clock - 20)
        if expected[-1]:
            live = {k: t for k, t in live.items() if k != key and t >= clock - 20} | {key: time}
    line = f"stream t.jsonl --state s --block {block}"
    write_json("t.jsonl", lines[:90])
    out = sfinch(f"{line} --key k --time at --max-age 20h").out
    write_json("t.jsonl", lines)
    out += sfinch(line).out
    assert [answer["id"] is not None for answer in answers(out)] == expected
    assert [answer["key"] for answer in answers(out)] == [next(iter(one.values())) for one in lines]
    assert saved().keys.tolist() == list(live) and sfinch(line).out == ""


def test_a_slow_pipe_answers_rows_and_deletions_at_once(sfinch, spawn):
    write("t.csv", ["17,0,0", "18,0,1"], "k,x,y")
    sfinch("stream t.csv --state s --key k")
    process = spawn("stream --state s --groups")

    def ask(line):
        print(json.dumps(line), file=process.stdin, flush=True)
        while (answer := json.loads(process.stdout.readline()))["kind"] == "news":
            pass
        return answer["kind"], answer["id"], answer["key"]

    assert ask({"delete": 17}) == ("deleted", 0, 17)
    assert ask({"k": "a", "x": 1.5, "y": 2.5}) == ("row", 2, "a")
    assert ask({"delete": "a"}) == ("deleted", 2, "a")
    assert ask({"delete": "a"}) == ("deleted", None, "a")
    assert sfinch("report --state s -o page.html").out == "1 group of 1 row\n"


def test_a_cell_that_looks_like_a_deletion_stays_text(sfinch):
    Path("t.csv").write_text('k,note,x\n1,hello,0.5\n2,"so\n{""delete"": 1}\nthen",1.5\n')
    sfinch("stream t.csv --state s --key k")
    write_json("t.jsonl", [{"k": 3, "x": 2.5, "note": "a"}, {"delete": 1, "k": 4, "x": 3.5}])
    sfinch("stream t.jsonl --state s")
    assert saved().keys.tolist() == ["1", "2", 3, 4]


@pytest.mark.parametrize("block", [1, 4096])
def test_the_scale_is_kept_and_shows_a_spike_in_a_small_column(sfinch, block):
    X = np.random.default_rng(0).normal(size=(600, 3)) * [1000, 1, 0.01] + [5e4, 20, 0.3]
    X[550, 2] += 20 * 0.01
    write("a.csv", X[:500], "pressure,heat,flow")
    write("b.csv", X[500:], "pressure,heat,flow")
    assert "first 100 rows" in sfinch("stream a.csv --state s --scale standard --block 50").err
    rows = of_kind("row", sfinch(f"stream b.csv --state s --groups --block {block}").out)
    scores = np.array([row["outlier_score"] for row in rows])
    assert scores[50] > 20 and np.delete(scores, 50).max() < 5
    Path("alone.sfinch").write_bytes(Path("s", state.SAVED).read_bytes())
    stream = gs.Stream.load("alone.sfinch")
    np.testing.assert_allclose(stream._newest(600), (X - X[:100].mean(0)) / X[:100].std(0))
    assert stream.nearest(X[7]).indices.tolist() == [[7]]


def test_a_scale_that_comes_after_a_first_save_survives_a_crash(sfinch, monkeypatch):
    write_json("a.jsonl", [{"delete": "a"}])
    write("b.csv", [(f"k{at}", 100.5 + 3 * at) for at in range(11)], "k,x")
    sfinch("stream a.jsonl --state s --key k --scale standard")
    monkeypatch.setattr(state.State, "save", lambda self: None)
    sfinch("stream b.csv --state s")
    assert saved()._newest(11).std() == pytest.approx(1)


def test_gaps_are_filled_in_the_files_units_under_a_scale(sfinch):
    write("a.csv", [(100.5 + 3 * at, at % 3) for at in range(11)])
    write("b.csv", [",1"])
    sfinch("stream a.csv --state s --scale standard")
    sfinch("stream b.csv --state s --missing mean")
    assert saved().nearest([115.5, 1]).distances[0, 0] < 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--state s --key x", "made with --key k"),
        ("--state s --scale robust", "made with no --scale"),
        ("--state new --max-age 5", "--max-age needs --time"),
        ("--state new --max-age soon", "one like 30d"),
        ("--state new --key name", "no column is called name"),
        ("--state new --scale standard", "needs 10 whole rows"),
    ],
)
def test_options_that_cannot_work_change_nothing(sfinch, refused, options, message):
    write("t.csv", ["a,0,0", "b,0,1"], "k,x,y")
    sfinch("stream t.csv --state s --key k")
    before = contents()
    assert message in refused(f"stream t.csv {options}")
    assert contents() == before and not Path("new", state.JOURNAL).exists()


def test_the_report_shows_live_rows_under_their_lasting_ids(sfinch, refused):
    X, drawn = topics(range(3), 90)
    gone = [{"delete": f"T{at}"} for at in np.flatnonzero(drawn == drawn[0])]
    write_json("t.jsonl", messages(X) + gone)
    sfinch("stream t.jsonl --state s --groups --key ticket")
    before, n_live = contents(), 90 - len(gone)
    out = sfinch("report --state s -o page.html --texts t.jsonl").out
    assert out == f"2 groups of {n_live} rows, {n_live} with their text\n" and contents() == before
    page, typical = Path("page.html").read_text("utf-8"), saved().groups().exemplars(1)[0, 0]
    assert f'[{typical},"T{typical}: \\u003cb>message {typical}"' in page
    assert '"id":2,"size"' in page and '"id":0,"size"' not in page and '"T0:' not in page
    assert "not the --state folder" in refused("report --state absent -o page.html")
