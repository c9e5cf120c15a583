"""On a real cluster of processes, on loopback."""

import itertools
import os
import signal
import socket

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

import gpu_sfinch as gs
from gpu_sfinch.runtime import progress
from gpu_sfinch.scale import connect, distributed
from tests import oracle
from tests.samples import (
    blobs,
    copies,
    gaussian,
    sample,
    tied_fractions,
    topics,
    underflowing,
    wide_range,
)


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(distributed, "SET_UP_ROWS", 60)


@pytest.mark.parametrize("q", [2, 3, 5, 11])
def test_every_pair_of_blocks_meets_once(q):
    pairs = [pair for line in distributed.lines(q) for pair in itertools.combinations(line, 2)]
    assert sorted(pairs) == list(itertools.combinations(range(q * q), 2))


@pytest.mark.parametrize(
    ("kind", "width", "metric"),
    [
        (tied_fractions, 4, "euclidean"),
        (tied_fractions, 12, "cosine"),
        (copies, 2, "euclidean"),
        (underflowing, 5, "euclidean"),
        (wide_range, 3, "euclidean"),
    ],
)
def test_uneven_chunks_give_the_one_process_result(kind, width, metric, client):
    X = sample(kind, 700, width)
    lazy = da.from_array(X, chunks=((1, 333, 6, 360), (1, width - 1)))
    oracle.assert_is_finch(gs.cluster(lazy, metric, client=client), X, metric)


@pytest.mark.parametrize("n", [1, 2, 300])
def test_a_numpy_array(n, client):
    X = sample(blobs, n, 20).astype("f4")
    hierarchy = gs.cluster(X, client=client)
    oracle.assert_is_finch(hierarchy, X)
    np.testing.assert_array_equal(hierarchy.cut(n - n // 9), gs.cluster(X).cut(n - n // 9))


def test_identical_rows_and_chunks_of_unknown_size(client):
    lazy = da.full((500, 2), 0.1, chunks=70)
    oracle.assert_is_finch(gs.cluster(lazy[lazy[:, 0] > 0], client=client), np.full((500, 2), 0.1))


def test_a_dask_array_is_never_gathered(client, monkeypatch):
    def made_on_a_worker(block):
        get_worker()
        return block

    X = sample(gaussian, 400, 3)
    lazy = da.from_array(X, chunks=90).map_blocks(made_on_a_worker, meta=X[:0])
    monkeypatch.setattr(da.Array, "__array__", None)
    oracle.assert_is_finch(gs.cluster(lazy, client=client), X)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_worker_killed_part_way(is_lazy, client):
    client.wait_for_workers(2)
    X, victims = sample(tied_fractions, 1500, 9), list(client.run(os.getpid).values())[:1]

    def kill_one(_task, done, _total):
        if done == 3 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with progress.listening(kill_one):
        hierarchy = gs.cluster(da.from_array(X, chunks=200) if is_lazy else X, client=client)
    assert not victims
    oracle.assert_is_finch(hierarchy, X)


def test_the_first_bad_row_is_named(client):
    X = sample(gaussian, 600, 3)
    X[[421, 590], 1] = np.nan
    with pytest.raises(gs.RowError, match="row 421 has NaN in column 1"):
        gs.cluster(da.from_array(X, chunks=100), client=client)
    with pytest.raises(ValueError, match="expected rows and columns"):
        gs.cluster(da.ones(10), client=client)


def test_options_that_do_not_go_together(client):
    with pytest.raises(ValueError, match="only one of"):
        gs.cluster([[1.0]], client=client, neighbors=object())
    with pytest.raises(TypeError, match="client must be"):
        gs.cluster([[1.0]], client="a scheduler")


def test_an_unreachable_scheduler():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # never listens
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with (
            pytest.raises(ConnectionError, match=f"cannot reach a Dask scheduler at {address}"),
            connect(address, 0.5),
        ):
            pass


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, **options: gs.cluster(X, "cosine", prune_links=True, **options).labels,
        lambda X, **options: gs.cluster(X, times=np.arange(len(X)), **options).labels,
        lambda X, **options: gs.geodesic.cluster(X, **options).labels,
        lambda X, **options: gs.nearest_neighbors(X, 80, **options).indices,
        lambda X, **options: gs.duplicates(X, 0.2, **options),
        lambda X, **options: gs.groups(X, **options).confidence,
    ],
    ids=["pruned", "timed", "geodesic", "neighbors", "duplicates", "groups"],
)
def test_every_linkage_takes_a_client_and_a_budget(client, fit):
    X = sample(tied_fractions, 600, 4)
    X[500:] = X[:100]
    n_tasks = client.cluster.scheduler.n_tasks
    np.testing.assert_array_equal(fit(X, client=client, memory="20MB"), fit(X))
    assert client.cluster.scheduler.n_tasks > n_tasks


@pytest.mark.usefixtures("small_cells")
@pytest.mark.parametrize(("k", "recall"), [(3, 0.8), (12, 0.9)])
def test_recall_gives_the_one_process_result(client, k, recall):
    X = topics(5000)
    here, there = (
        gs.nearest_neighbors(X, k, "cosine", recall=recall, client=one) for one in (None, client)
    )
    assert there.approximate and there.recall == here.recall
    np.testing.assert_array_equal(there.indices, here.indices)
    lazy = gs.cluster(da.from_array(X, chunks=(999, -1)), recall=0.8, client=client)
    np.testing.assert_array_equal(lazy.labels, gs.cluster(X, recall=0.8).labels)
