"""The cells of `recall=` on a card: against every pair that should meet, and against the CPU."""

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.runtime.cuda import DeviceError
from gpu_sfinch.search import approximate, device, tuning
from gpu_sfinch.search.cuda.gpu import open_gpu
from gpu_sfinch.search.cuda.visits import GpuVisits
from gpu_sfinch.search.dispatch import asking_space
from gpu_sfinch.search.space import NONE
from tests import oracle
from tests.samples import blobs, gaussian, sample, tied_fractions, topics


@pytest.mark.parametrize("k", [1, 6])
@pytest.mark.parametrize(("kind", "width"), [(tied_fractions, 9), (blobs, 40), (gaussian, 300)])
def test_each_node_gets_the_best_of_those_that_it_meets(kind, width, k, each_order, monkeypatch):
    """Cells are empty, tiny, or several tiles long, and some slots hold no node."""
    monkeypatch.setattr(tuning, "FIRST_STEPS", 8)
    rng, X = np.random.default_rng(0), sample(kind, 520, width)
    slots = np.sort(rng.choice(len(X), 500, replace=False))
    homes = rng.permutation(np.arange(6, dtype=np.uint16).repeat([300, 0, 1, 128, 68, 3]))
    routes = np.c_[homes, rng.integers(7, size=(len(slots), 3))].astype(np.uint16)
    counts = rng.integers(1, 5, len(slots), np.int32)
    space = asking_space(as_points(X, False), k, None, slots)
    by_cell = GpuVisits(each_order, space, slots, homes)
    by_cell.stay_home()
    by_cell.visit(routes, counts)

    is_made = np.arange(4) < counts[:, None]
    visits = ((routes[:, :, None] == homes) & is_made[:, :, None]).any(axis=1)
    distances = np.where(visits | visits.T, oracle.distances(X[slots]), np.inf)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :k]
    expected = np.take_along_axis(distances, nearest, axis=1)
    found, squared = (table[slots] for table in space.ranking())
    np.testing.assert_array_equal(found, np.where(expected < np.inf, slots[nearest], NONE))
    np.testing.assert_array_equal(squared, expected)


@pytest.fixture
def rows(small_cells, monkeypatch):
    monkeypatch.setattr(approximate, "FEWEST_NODES", 1000)
    monkeypatch.setattr(approximate, "_CHECKED", (150, 150))
    return topics(1300)


def assert_as_on_the_cpu(rows, k, metric, device):
    here, there = (gs.nearest_neighbors(rows, k, metric, on, recall=0.6) for on in ("cpu", device))
    assert there.approximate and there.recall == here.recall < 1
    np.testing.assert_array_equal(there.indices, here.indices)
    np.testing.assert_array_equal(there.distances, here.distances)


@pytest.mark.parametrize(("k", "metric"), [(1, "cosine"), (12, "euclidean")])
def test_recall_gives_the_cpus_neighbors(rows, k, metric, gpu):
    launches = gpu.traffic.launches
    assert_as_on_the_cpu(rows, k, metric, "cuda")
    assert gpu.traffic.launches > launches


def test_the_card_keeps_nothing(rows, emulated):
    gs.nearest_neighbors(rows, device="cuda", recall=0.6)
    assert "visit_cells" in emulated.kernels and emulated.used == [0, 0]


def test_rows_that_the_card_has_no_room_for_are_visited_on_the_cpu(rows, emulated):
    emulated.memory = rows.nbytes
    assert_as_on_the_cpu(rows, 1, "euclidean", "cuda")
    assert not emulated.kernels


def test_a_card_that_fails_midway_is_left_by_auto_alone(rows, emulated, monkeypatch):
    def fail(*_):
        raise DeviceError("it fell off the bus")

    monkeypatch.setattr(GpuVisits, "visit", fail)
    with pytest.raises(DeviceError, match="off the bus"):
        gs.nearest_neighbors(rows, device="cuda", recall=0.6)
    monkeypatch.setattr(device, "_is_worth_a_look", lambda _work: True)
    monkeypatch.setattr(device, "trusted_gpu", lambda: (open_gpu(0), 0))
    with pytest.warns(RuntimeWarning, match="off the bus"):
        assert_as_on_the_cpu(rows, 1, "euclidean", "auto")
