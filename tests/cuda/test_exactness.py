"""The CUDA search against the oracle, and against the CPU bit for bit."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

import gpu_sfinch as gs
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.search.cuda.sketches import TILE
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import Search
from gpu_sfinch.search.knn import Exact, nearest_neighbors
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import NEAREST, RESTING, Space, ask_all
from tests import oracle
from tests.samples import KINDS, METRICS, SEARCHES, blobs, gaussian, sample, tied_fractions
from tests.test_exactness import assert_same
from tests.test_stream_model import StreamModel

CUDA = Device("cuda")


def searched(X, method, k=1, metric="euclidean", role=NEAREST):
    space = Space(as_points(X, metric == "cosine"), k)
    ask_all(space, np.arange(len(X)), role)
    search = Search(space, Settings(method), CUDA)
    search.run()
    return search


def assert_ranked(slots, found, distances):
    expected = np.argsort(distances, axis=1, kind="stable")[:, : slots.shape[1]]
    np.testing.assert_array_equal(slots, expected)
    assert found.tobytes() == np.take_along_axis(distances, expected, axis=1).tobytes()


def assert_first_neighbors(X, method, metric="euclidean"):
    space = searched(X, method, metric=metric).space
    distances = oracle.distances(oracle.points_of(X.astype(float), np.ones(len(X)), metric))
    assert_ranked(space.nodes["neighbor"][:, None], space.nodes["distance"][:, None], distances)
    return space


@pytest.mark.parametrize("search", SEARCHES)
def test_any_mix_of_calls(search, gpu, eager_indexes):
    run_state_machine_as_test(
        lambda: StreamModel(search, "cuda"),
        settings=settings(max_examples=15, stateful_step_count=25),
    )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("search", "width"), [("spheres", 3), ("auto", 9), ("projected", 70)])
def test_neighbors_and_distances(search, width, kind, metric, gpu, eager_indexes):
    assert_first_neighbors(sample(kind, 140, width), search, metric)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("search", ["spheres", "projected", "exhaustive"])
def test_wide_rows_in_each_storage(search, dtype, each_order, eager_indexes):
    X = sample(blobs, 70, 300).clip(-25, 25) * 5 + 128
    assert_first_neighbors(X.astype(dtype), search)


@pytest.mark.parametrize("search", ["spheres", "exhaustive"])
def test_float32_subnormals_are_not_zero(search, gpu):
    assert_first_neighbors((sample(gaussian, 40, 3) * 1e-41).astype(np.float32), search)


@pytest.mark.parametrize("kind", [gaussian, tied_fractions])
@pytest.mark.parametrize("width", [2, 20])
def test_k_neighbors(kind, width, gpu):
    X = sample(kind, 200, width)
    assert_ranked(*nearest_neighbors(as_points(X, False), 7, Exact(CUDA)), oracle.distances(X))


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("search", ["spheres", "exhaustive"])
def test_outside_queries_split_among_warps(search, k, each_order):
    X, queries = np.split(sample(tied_fractions, 2503, 3), [2500])
    found = searched(X, search, role=RESTING).nearest(as_points(queries, False), k)
    assert_ranked(*found, oracle.distances(queries, X))


def test_more_outer_spheres_than_lanes(gpu):
    X, queries = np.split(sample(gaussian, 40_060, 2), [40_000])
    found = searched(X, "spheres", role=RESTING).nearest(as_points(queries, False), 40)
    assert_ranked(*found, oracle.distances(queries, X))


@pytest.mark.parametrize("kind", [blobs, tied_fractions])
@pytest.mark.parametrize(
    ("search", "width", "n"), [("auto", 4, 1500), ("spheres", 4, 1500), ("projected", 40, 500)]
)
def test_blocks_and_removals_over_many_tiles(search, width, n, kind, gpu, eager_indexes):
    rng, X = np.random.default_rng(1), sample(kind, n, width)
    stream = gs.Stream(device="cuda", search=search)
    live = stream.insert(X[: n * 2 // 3])
    while (seen := stream.n_seen) < n:
        block = np.arange(seen, min(n, seen + rng.choice([1, 1, 3, 90])))
        leaving = rng.permutation(live)[: rng.choice([0, 1, 30])]
        live = np.r_[np.setdiff1d(live, leaving), block]
        stream.remove(leaving)
        stream.insert(X[block])
        assert_same(stream.hierarchy(), gs.cluster(X[live], device="cpu"))
    oracle.assert_is_finch(gs.cluster(X[live], device="cuda"), X[live])


@pytest.mark.parametrize("width", [3, 9])
def test_storage_widens_on_the_card_too(width, each_order):
    rng = np.random.default_rng(4)
    blocks = [rng.integers(0, 3, (9, width), np.uint8), rng.normal(size=(9, width)).astype("f4")]
    X = np.concatenate([*blocks, blocks[1] + rng.normal(size=(9, width)) * 1e-12])
    stream = gs.Stream(device="cuda")
    for n, row in enumerate(X, 1):
        stream.insert(row)
        oracle.assert_is_finch(stream.hierarchy(), X[:n])


@pytest.mark.parametrize(
    ("search", "kind", "width", "n"),
    [
        ("spheres", gaussian, 2, 2200),
        ("exhaustive", gaussian, 40, 400),
        ("projected", blobs, 90, 400),
    ],
)
def test_filters_leave_few_pairs_to_settle(search, kind, width, n, gpu, eager_indexes):
    counts = assert_first_neighbors(sample(kind, n, width), search).counts
    assert n <= counts[0] < 30 * n
    assert n < counts[-1] <= (400 * n if search == "spheres" else n * n)


@pytest.mark.parametrize("width", [3, 40])
def test_searches_within_a_distance(width, gpu):
    X = np.random.default_rng(0).normal(size=(30, width)).repeat(7, axis=0)
    X += np.random.default_rng(1).normal(0, 0.1, X.shape)
    for fit in (
        lambda device: gs.duplicates(X, 0.14 * width**0.5, device=device),
        lambda device: gs.groups(X, device=device).confidence,
        lambda device: gs.cluster(X, device=device, times=np.arange(len(X)) * 11 % 210).labels,
    ):
        launches = gpu.traffic.launches
        np.testing.assert_array_equal(fit("cuda"), fit("cpu"))
        assert gpu.traffic.launches > launches


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize(
    ("kind", "width", "k", "n_tiles"),
    [(gaussian, 20, 1, 4), (tied_fractions, 8, 9, 5), (blobs, 130, 3, 3), (gaussian, 300, 1, 2)],
)
def test_every_pair_of_tiles_meets(kind, width, k, n_tiles, order, gpu):
    """A card gets enough rows for all its warps to contend for the same rankings."""
    n_tiles += 300 * (gpu.multiprocessors > 1)
    X = sample(kind, n_tiles * TILE - 70, width)
    X = X[np.argsort(X[:, 0])] if order == "sorted" else X
    X[5::40] = X[3]  # copies leave gaps among the nodes
    here, there = (gs.nearest_neighbors(X, k, device=device) for device in ("cpu", "cuda"))
    np.testing.assert_array_equal(there.indices, here.indices)
    np.testing.assert_array_equal(there.distances, here.distances)
