"""Crowds that one scale cannot show, large seeded searches, and hubs: all stay exact and cheap."""

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.linkage import pruned
from gpu_sfinch.scale import budget
from gpu_sfinch.search import cpu, islands, knn, tuning
from gpu_sfinch.search.device import Device
from tests import oracle
from tests.samples import KINDS, sample


def crowded(trait, n=900, width=12):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, width))
    if trait == "sentinel":
        X[::7, 3] = -999_999
    elif trait == "near-copies":
        X[::4] = X[0] + 1e-7 * X[::4]
        X[1::40] = X[0] + 0.3 * X[1::40]  # their neighbours are in the crowd
    elif trait == "nested":
        X[::2] = 5 + 1e-3 * X[::2]
        X[::8] = 5 + 1e-6 * rng.normal(size=X[::8].shape)
    elif trait == "tied":
        X = rng.integers(0, 2, (n, width)) + 1e4 * (np.arange(n) % 3)[:, None]
        X[5] += 5000
    else:  # a tail, so that there are points just inside an island and just outside
        X *= np.exp(rng.uniform(-12, 0, (n, 1)))
    return X


@pytest.mark.parametrize(("k", "within"), [(1, None), (6, None), (3, 2.0)])
@pytest.mark.parametrize("trait", ["sentinel", "near-copies", "nested", "tied", "tail"])
def test_islands_are_found_and_change_nothing(trait, k, within, eager_indexes, monkeypatch):
    for name, value in (("FEWEST_NODES", 300), ("SMALLEST_ISLAND", 30), ("_NODES_A_SAMPLE", 3)):
        monkeypatch.setattr(islands, name, value)
    sizes, whole = [], knn.Exact.search_whole
    monkeypatch.setattr(
        knn.Exact, "search_whole", lambda *part: sizes.append(len(part[2])) or whole(*part)
    )
    X = crowded(trait)
    found, squared = knn.nearest_neighbors(as_points(X, False), k, knn.Exact(Device("cpu")), within)
    assert len(sizes) > 1
    table = oracle.distances(X)
    nearest, gaps = np.argsort(table, axis=1, kind="stable")[:, :k], np.sort(table, axis=1)[:, :k]
    np.testing.assert_array_equal(found, np.where(gaps <= (within or np.inf), nearest, -1))
    np.testing.assert_array_equal(squared, np.where(gaps <= (within or np.inf), gaps, np.inf))


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_bounds_from_cells_change_nothing(kind, k, eager_indexes, monkeypatch):
    for name in ("SEEDED_NODES", "SEEDED_WIDTH", "SEEDED_VALUES"):
        monkeypatch.setattr(tuning, name, 16)
    monkeypatch.setattr(cpu, "CELL_SIZE", 16)
    X = sample(kind, 700, 30)
    nearest = np.argsort(oracle.distances(X), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(gs.nearest_neighbors(X, k, device="cpu").indices, nearest)


def test_followers_do_not_search_again_when_a_copy_takes_over():
    spokes = np.eye(300) * np.linspace(1, 1.2, 300)
    stream = gs.Stream(device="cpu")
    stream.insert(np.r_[np.zeros((3, 300)), spokes])
    before = stream.stats[0]["bounds"]
    stream.remove(0)
    assert stream.stats[0]["bounds"] - before < 10 * len(spokes)
    assert stream.n_clusters == [1]


@pytest.mark.parametrize("is_reloaded", [False, True])
@pytest.mark.parametrize("rival_is_late", [False, True])
def test_a_follower_with_a_tie_turns_to_the_older_row(rival_is_late, is_reloaded, tmp_path):
    X = np.array(
        [[0.0], [2], [4], [4.5], [0], [0]] if rival_is_late else [[0], [4], [2], [4.5], [0], [0]]
    )
    stream = gs.Stream(device="cpu")
    for row in X:
        stream.insert(row)
    if is_reloaded:
        stream.save(tmp_path / "saved")
        stream = gs.Stream.load(tmp_path / "saved")
    stream.remove(0)
    np.testing.assert_array_equal(stream.hierarchy().labels[:, 0], [0, 0, 0, 1, 1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_the_widest_siblings_of_a_hub(is_tied, metric, monkeypatch):
    rng = np.random.default_rng(0)
    spokes = np.r_[np.eye(150), -np.eye(150)[:9]] if is_tied else rng.normal(size=(200, 150)) / 12
    X = np.r_[np.zeros((1, 150)), spokes] + 3
    rows = as_points(X, metric == "cosine")
    links = knn.first_neighbors(rows, knn.Exact(Device("cpu")))
    assert np.bincount(links[0]).max() > 100
    pair_by_pair = pruned._limit(rows, *links, Device("cpu"))
    monkeypatch.setattr(pruned, "_LARGE_FAMILY", 8)
    assert pruned._limit(rows, *links, Device("cpu")) == pair_by_pair


def test_floats_that_are_bytes_are_read_as_bytes_and_no_others(monkeypatch):
    monkeypatch.setattr(budget, "_CONVERTED_VALUES", 1000)
    X = np.random.default_rng(0).integers(0, 256, (200, 40)).astype(np.float32)
    narrowed = budget.budgeted_points(X, cosine=False).values
    assert narrowed.dtype == np.uint8 and (narrowed == X).all()
    X[-1, -1] = 0.5
    assert budget.budgeted_points(X, cosine=False).values is X
