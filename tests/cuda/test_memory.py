"""What crosses to the card, and what happens when the card or a buffer is too small."""

import dataclasses
import gc

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.runtime.progress import listening
from gpu_sfinch.search import tuning
from gpu_sfinch.search.cuda.gpu import Traffic, open_gpu
from tests import oracle
from tests.cuda import stand_in
from tests.samples import blobs, gaussian, sample, tied_fractions


def traffic_of(gpu, work, *arguments):
    before = dataclasses.astuple(gpu.traffic)
    work(*arguments)
    return Traffic(*np.subtract(dataclasses.astuple(gpu.traffic), before))


@pytest.mark.parametrize(("search", "width"), [("auto", 2), ("spheres", 4), ("auto", 30)])
def test_an_update_sends_only_changes_in_one_round_trip_a_level(search, width, gpu):
    X = sample(gaussian, 730, width)
    stream = gs.Stream(device="cuda", search=search)
    for block in (X[:700], X[700], X[701]):  # the last two make room, and send every reach
        stream.insert(block)
    sent = []
    for row in X[702:]:
        used, levels = traffic_of(gpu, stream.insert, row), len(stream.n_clusters) + 1
        assert 1 <= used.round_trips <= levels
        assert used.launches <= 7 * used.round_trips
        assert used.bytes_fetched <= 4096 * used.round_trips
        sent.append(used.bytes_sent / used.round_trips)
    assert np.median(sent) <= 800 + 4 * X[0].nbytes


def test_growth_copies_on_the_card(gpu):
    X = sample(gaussian, 101, 200)
    stream = gs.Stream(device="cuda")
    stream.insert(X[:100])
    stream.predict(X[0])
    capacity = len(stream._engine.levels[0].space.nodes)
    stream._engine.levels[0].reserve(capacity)
    assert traffic_of(gpu, stream.predict, X[100]).bytes_sent < 4 * X[0].nbytes


def test_a_batch_sends_each_level_once_and_keeps_nothing(emulated):
    X, gpu = sample(blobs, 300, 100), open_gpu(0)
    n_nodes = [len(X), *gs.cluster(X, device="cpu").n_clusters]
    used = traffic_of(gpu, gs.cluster, X, "euclidean", "cuda")
    assert (used.round_trips, used.launches) == (len(n_nodes), 3 * len(n_nodes))
    assert used.bytes_sent < 1.15 * sum(n_nodes) * X[0].nbytes
    assert emulated.used == [0, 0]


def test_memory_goes_back_when_a_stream_is_dropped_or_a_graph_is_done(emulated):
    X, stream = sample(gaussian, 100, 10), gs.Stream(device="cuda")
    stream.insert(X)
    assert emulated.used[0] > 0
    del stream
    gc.collect()
    assert emulated.used == [0, 0]
    gs.geodesic.AlphaGraph(X, device="cuda").distances()
    assert "from_sources" in emulated.kernels and emulated.used == [0, 0]


def test_a_streams_neighbor_lists_are_kept_on_the_card(gpu):
    X, stream = sample(blobs, 130, 20), gs.Stream(device="cuda", window=120)
    for block in (X[:120], X[120:]):
        stream.insert(block)
        assert traffic_of(gpu, stream.groups, False).launches
    scores = gs.groups(X[10:], device="cpu").outlier_scores
    np.testing.assert_array_equal(stream.groups(False).outlier_scores, scores)


@pytest.mark.parametrize("card", [{"major": 7, "minor": 5}, {"multiprocessors": 132}])
def test_a_t4_and_a_card_that_splits_the_nodes_many_ways(card, emulated):
    vars(emulated).update(card)
    X = sample(blobs, 400, 40)
    oracle.assert_is_finch(gs.cluster(X, device="cuda"), X, "euclidean")
    here, there = (gs.nearest_neighbors(X, 5, device=device).indices for device in ("cpu", "cuda"))
    np.testing.assert_array_equal(there, here)


@pytest.mark.parametrize("search", ["spheres", "exhaustive"])
def test_offers_that_overflow_are_searched_for_again(search, each_order):
    """The origin is nearer to every corner than they are to each other."""
    X = np.r_[np.eye(170), np.zeros((1, 170))].astype(np.uint8)
    X[:170] *= np.arange(60, 230, dtype=np.uint8)[:, None]
    stream = gs.Stream(device="cuda", search=search)
    stream.insert(X[:170])
    assert traffic_of(each_order, stream.insert, X[170]).round_trips == 2
    assert (stream._engine.levels[0].space.nodes["neighbor"][:170] == 170).all()
    oracle.assert_is_finch(stream.hierarchy(), X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("search", ["spheres", "exhaustive"])
def test_data_larger_than_the_card(search, metric, emulated):
    X = np.tile(sample(tied_fractions, 900, 6), 10)
    emulated.memory = X.nbytes * 3 // 4
    stream = gs.Stream(metric, "cuda", search)
    for block in (X[:40], X[40:880], X[880:]):
        stream.insert(block)
    stream.remove(np.arange(130))
    oracle.assert_is_finch(stream.hierarchy(), X[130:], metric)
    assert stream.predict(X[130:140]).tolist() == stream.cluster_ids()[:10].tolist()


def test_long_work_reports_progress(gpu, monkeypatch):
    monkeypatch.setattr(tuning, "FIRST_STEPS", 0)
    monkeypatch.setattr(tuning, "LAUNCH_SECONDS", 0)
    X, heard = sample(gaussian, 600, 8), []
    with listening(lambda task, done, total: heard.append((done, total))):
        oracle.assert_is_finch(gs.cluster(X, device="cuda"), X)
    assert heard[:3] == [(200, 600), (400, 600), (600, 600)]


@pytest.mark.parametrize("width", [2, 12])
def test_running_out_of_memory_anywhere_leaves_the_stream_whole(width, emulated, monkeypatch):
    X, allocate, left = sample(gaussian, 70, width), stand_in.empty, [np.inf]

    def failing(*arguments):
        left[0] -= 1
        if left[0] <= 0:
            raise stand_in.OutOfMemoryError("Out of memory allocating 512 bytes")
        return allocate(*arguments)

    monkeypatch.setattr(stand_in, "empty", failing)
    stream = gs.Stream(device="cuda")
    stream.insert(X[:50])
    left[0] = 1000
    stream.insert(X[50:])
    assert len(stream.n_clusters) > 1 and left[0] < 990
    for allocations in range(1000 - left[0], 0, -3):
        stream = gs.Stream(device="cuda")
        stream.insert(X[:50])
        left[0] = allocations
        with pytest.raises(RuntimeError, match="out of memory: free some"):
            stream.insert(X[50:])
        oracle.assert_is_finch(stream.hierarchy(), X[:50])
        left[0] = np.inf
        stream.insert(X[50:])
        oracle.assert_is_finch(stream.hierarchy(), X)
