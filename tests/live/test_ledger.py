"""Keys and times, against a plain list."""

import copy
import itertools
import pickle
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

import gpu_sfinch as gs
from tests import oracle
from tests.update.test_recovery import failing_at, state_of


@pytest.mark.parametrize("window", [None, 12])
def test_any_mix_of_repeated_keys_late_rows_and_deletions(window):
    rng, stream = np.random.default_rng(0), gs.Stream(device="cpu", window=window, max_age=20)
    live, clock = [], -np.inf  # key, time, row
    for step in range(200):
        n = rng.integers(1, 6)
        keys = [key if key % 2 else f"key {key}" for key in rng.integers(40, size=n).tolist()]
        times, X = step + rng.integers(-25, 3, n), rng.integers(4, size=(n, 2))
        ids, clock = stream.insert(X, keys, times), max(clock, times.max())
        fresh = {key: at for at, key in enumerate(keys) if times[at] >= clock - 20}
        assert np.flatnonzero(ids >= 0).tolist() == sorted(fresh.values())
        live = [one for one in live if one[0] not in fresh and one[1] >= clock - 20]
        live = (live + [(keys[at], times[at], X[at]) for at in sorted(fresh.values())])[
            -(window or 99) :
        ]
        if step % 7 == 0:
            stream.remove(keys=[1, 3, "key 2", "never"], missing_ok=True)
            live = [one for one in live if one[0] not in (1, 3, "key 2")]
            stream = stream if step > 50 else copy.deepcopy(stream)
        assert stream.keys.tolist() == [key for key, _, _ in live]
        if step % 20 == 0 and live:
            oracle.assert_is_finch(stream.hierarchy(), np.array([row for *_, row in live]))
    assert len(stream._ledger._entries) < 150 < stream.n_seen


def test_keys_and_ids_find_each_other():
    stream = gs.Stream(window=3)
    stream.insert([[0], [1], [2], [9]], np.array(["a", "b", "c", "d"]))
    assert stream.keys_of(stream.nearest([[0], [8]], k=2).indices).tolist() == [
        ["b", "c"],
        ["d", "c"],
    ]
    assert stream.ids_of(["d", "a", 3]).tolist() == [3, -1, -1]
    with pytest.raises(ValueError, match="id 0 is unknown"):
        stream.keys_of([1, 0])


UNIX = 1_700_000_000


@pytest.mark.parametrize(
    ("start", "max_age", "slip", "pause"),
    [
        (UNIX, 60, UNIX * 1000, 10**7),  # milliseconds among seconds
        (UNIX, 86_400 * 365, 2**32 - 1, 4 * 10**7),
        (UNIX * 1000, 60_000, 3 * UNIX * 1000, 10**10),
        (46_000, 12, 460_000, 2000),  # a spreadsheet's days
        (50, 10, 99_999, 900),
    ],
)
def test_a_slip_is_refused_and_a_pause_is_not(start, max_age, slip, pause):
    stream = gs.Stream(max_age=max_age)
    with pytest.raises(ValueError, match=f"row 0 has the time {slip} after {start + 1}, so far"):
        stream.insert([[0], [1], [2]], times=[slip, start, start + 1])
    stream.insert([[0], [1]], times=[start, start + 1])
    with pytest.raises(ValueError, match=f"row 1 has the time {slip} after {start + 2}, so far"):
        stream.insert([[2], [3]], times=[start + 2, slip])
    assert stream.ids.tolist() == [0, 1]
    stream.insert([2], times=start + pause)
    assert stream.ids.tolist() == [2]
    stream.remove(stream.ids)
    assert stream.insert([3], times=slip).tolist() == [3]


def test_dates_and_spans():
    stream, noon = gs.Stream(max_age=timedelta(hours=1)), datetime(2027, 1, 4, 12, tzinfo=UTC)
    stream.insert([[0], [1]], ["a", "b"], [noon, noon + timedelta(minutes=30)])
    stream.insert([2], "c", datetime(2027, 1, 4, 15, tzinfo=timezone(timedelta(hours=2))))
    assert stream.keys.tolist() == ["a", "b", "c"] and stream.max_age == 3600
    stream.insert([[3], [4]], times=np.datetime64("2027-01-04T13:00:01"))
    assert stream.keys.tolist() == ["b", "c", None, None]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.insert([[1], [2]], ["x"], 9), "one value for each of 2 rows"),
        (lambda s: s.insert([1], [1.5], 99), "a string or a whole number"),
        (lambda s: s.insert([1], "a"), "needs times="),
        (lambda s: s.insert([1], "a", np.nan), "has the time nan"),
        (lambda s: s.insert([1], "a", datetime(7027, 1, 4)), "dated 7027-01-04, so far ahead"),
        (lambda s: s.insert([np.nan], "a", 99), "NaN"),
        (lambda s: s.remove(keys=["a", "z"]), "no live row has the key 'z'"),
        (lambda s: s.remove(keys=["a", "a"]), "key 'a' is repeated"),
        (lambda s: s.remove(), "either ids or keys"),
        (lambda s: gs.Stream(max_age=-1), "above 0"),
    ],
)
def test_a_bad_call_changes_nothing(call, message):
    stream = gs.Stream(max_age=5)
    stream.insert([[0], [1]], ["a", 7], [1, 2])
    before = state_of(stream)
    with pytest.raises((ValueError, TypeError), match=message):
        call(stream)
    assert state_of(stream) == before


def test_an_interrupt_at_any_point_leaves_keys_and_rows_in_step():
    X, original = np.random.default_rng(0).normal(size=(40, 2)), gs.Stream(device="cpu", max_age=25)
    original.insert(X[:30], range(30), range(30))
    original.groups()

    def insert(stream):
        stream.insert(X[30:], range(25, 35), range(30, 40))

    insert(finished := copy.deepcopy(original))
    states = [state_of(stream) for stream in (original, finished)]
    for call_number in itertools.count(0, 3):
        stream = copy.deepcopy(original)
        failed = failing_at(call_number, KeyboardInterrupt, lambda: (insert(stream), stream.keys))  # noqa: B023
        assert state_of(stream) == states[stream.n_seen > original.n_seen]
        if stream.n_seen == original.n_seen:
            insert(stream)
        assert state_of(stream) == states[1]
        if not failed:
            break


@pytest.mark.parametrize("is_pickled", [False, True])
def test_a_timedelta_is_refused_for_times_in_milliseconds(is_pickled):
    stream = gs.Stream(max_age=timedelta(days=30))
    stream = pickle.loads(pickle.dumps(stream)) if is_pickled else stream
    with pytest.raises(ValueError, match=r"(?s)Unix milliseconds.* 2592000000 if"):
        stream.insert([[0], [1]], times=[1.7e12, 1.7e12 + 3.6e6])
    stream.insert([[0], [1]], times=[1.7e9, 1.7e9 + 3600])
    assert stream.ids.tolist() == [0, 1]
