"""An update that fails anywhere leaves the stream exactly as it was."""

import copy
import gc
import io
import itertools
import signal
import sys
import weakref

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.runtime import progress
from gpu_sfinch.store import container
from tests import oracle
from tests.samples import SEARCHES, blobs, sample, tied_fractions


def state_of(stream):
    """All that would be saved, whatever dtype the rows are stored in."""
    settings, arrays = container.read(io.BytesIO(stream.__reduce__()[1][0]))
    return settings, {name: array.tolist() for name, array in arrays.items()}


def failing_at(call_number, error, action):
    """Run `action`, raising `error` as its n-th call into the package begins. False if too few."""
    calls = itertools.count()

    def trace(frame, _event, _argument):
        if "gpu_sfinch" in frame.f_code.co_filename and next(calls) == call_number:
            raise error

    sys.settrace(trace)
    try:
        action()
    except error:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    ("kind", "width", "error"), [(tied_fractions, 3, MemoryError), (blobs, 12, KeyboardInterrupt)]
)
def test_a_failure_at_any_point(kind, width, error, search, eager_indexes):
    X = sample(kind, 420, width)
    X[:100] = X[:100].astype(np.float32)
    original = gs.Stream(device="cpu", search=search, window=350)
    original.insert(X[:100])
    original.remove(range(90, 100))
    finished = copy.deepcopy(original)
    finished.insert(X[100:400])
    states = [state_of(stream) for stream in (original, finished)]
    finished.insert(X[400:])

    for call_number in itertools.count(0, 37):
        stream = copy.deepcopy(original)
        failed = failing_at(call_number, error, lambda: stream.insert(X[100:400]))  # noqa: B023
        assert state_of(stream) == states[stream.n_seen == 400]
        if stream.n_seen == 100:
            stream.insert(X[100:400])
        stream.insert(X[400:])
        assert state_of(stream) == state_of(finished)
        if not failed:
            break
    assert call_number > 300
    oracle.assert_is_finch(stream.hierarchy(), X[stream.ids])


def test_a_recovery_that_fails_is_finished_by_the_next_call(monkeypatch):
    X, stream = sample(blobs, 3000, 4), gs.Stream(device="cpu")
    stream.insert(X[:300])
    before, engine = state_of(stream), stream._engine

    def refuse(*_):
        raise MemoryError

    for call_number in range(0, 200, 9):
        with monkeypatch.context() as patch:
            patch.setattr(engine.searches[0], "run", refuse)
            patch.setattr(engine, "recover", lambda: None)
            with pytest.raises(MemoryError):
                stream.insert(X[300:])
        failing_at(call_number, KeyboardInterrupt, lambda: stream.n_clusters)
        assert state_of(stream) == before


def test_ctrl_c_during_a_search_on_all_cores():
    X, stream = sample(blobs, 9000, 30), gs.Stream(device="cpu")
    stream.insert(X[:200])
    snapshot = stream.hierarchy()
    stream.remove(range(150, 200))
    interrupt = progress.listening(lambda *_: signal.raise_signal(signal.SIGINT))
    with interrupt, pytest.raises(KeyboardInterrupt):
        stream.insert(X[200:])
    assert (stream.n_seen, stream.ids.tolist()) == (200, list(range(150)))
    stream.insert(X[200:400])
    oracle.assert_is_finch(stream.hierarchy(), np.r_[X[:150], X[200:400]])
    np.testing.assert_array_equal(snapshot.cut(190), gs.cluster(X[:200]).cut(190))


def test_a_failed_insert_lets_go_of_the_block():
    stream, block = gs.Stream(device="cpu"), sample(blobs, 9000, 30)
    stream.insert(block[:200].copy())
    held = weakref.ref(block)
    interrupt = progress.listening(lambda *_: signal.raise_signal(signal.SIGINT))
    with interrupt, pytest.raises(KeyboardInterrupt):
        stream.insert(block)
    del block
    gc.collect()
    assert held() is None
