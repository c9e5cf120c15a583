import numpy as np
import pytest
from scipy import sparse

from gpu_sfinch import geodesic
from gpu_sfinch.geodesic import many_sources
from gpu_sfinch.runtime.cuda import DeviceError
from gpu_sfinch.search import device, tuning
from tests import samples

X = samples.sample(samples.gaussian, 300, 3)
SOURCES = [0, 299, 17, 17, 150]


def both(rows, *settings):
    return [geodesic.AlphaGraph(rows, *settings, device=name) for name in ("cuda", "cpu")]


@pytest.mark.parametrize(("alpha", "form"), [(-1, "plain"), (1, "plain"), (-np.inf, "root")])
@pytest.mark.parametrize("kind", [samples.gaussian, samples.tied_fractions])
def test_distances_are_the_cpus_bit_for_bit(each_order, kind, alpha, form):
    on_gpu, on_cpu = both(samples.sample(kind, 300, 4), alpha)
    np.testing.assert_array_equal(on_gpu.geodesic_edges(), on_cpu.geodesic_edges())
    launches = each_order.traffic.launches
    np.testing.assert_array_equal(on_gpu.distances(SOURCES, form), on_cpu.distances(SOURCES, form))
    assert each_order.traffic.launches == launches + 1


@pytest.mark.parametrize("alpha", [-400, -2000, 900])
def test_logarithms_agree_within_the_stated_tolerance(each_order, alpha):
    found, expected = (graph.distances(SOURCES, "log") for graph in both(X, alpha))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 * abs(1 - alpha))


def test_sources_are_split_over_launches(gpu, monkeypatch):
    monkeypatch.setattr(many_sources, "_PAIRS_A_LAUNCH", 40 * 7)
    on_gpu, on_cpu = both(X[:40], -2, None)
    launches = gpu.traffic.launches
    np.testing.assert_array_equal(on_gpu.distances(), on_cpu.distances())
    assert gpu.traffic.launches == launches + 6


def test_rounds_are_split_over_launches(each_order, monkeypatch):
    monkeypatch.setattr(many_sources, "_FIRST_ARCS", 0)
    monkeypatch.setattr(tuning, "LAUNCH_SECONDS", 0)
    on_gpu, on_cpu = both(X)
    launches = each_order.traffic.launches
    np.testing.assert_array_equal(on_gpu.distances(SOURCES), on_cpu.distances(SOURCES))
    assert each_order.traffic.launches > launches + 5


@pytest.mark.parametrize("lengths", [np.zeros((3, 3)), np.diag([2.0, 0, 3], 1)])
def test_unreachable_rows_are_infinitely_far(gpu, lengths):
    found, expected = (graph.distances() for graph in both(sparse.csr_array(lengths)))
    np.testing.assert_array_equal(found, expected)
    assert np.isinf(found[0, -1])


def test_frechet_clusters_are_the_cpus(gpu):
    found, expected = (geodesic.Frechet(graph) for graph in both(X[:60], -1, 4))
    np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_array_equal(found.labels, expected.labels)


def test_the_hierarchy_is_the_cpus(gpu, monkeypatch):
    monkeypatch.setattr(tuning, "FEW_TO_JOIN", 100)
    found, expected = (geodesic.cluster(X, n_neighbors=2, device=on) for on in ("cuda", "cpu"))
    np.testing.assert_array_equal(found.labels, expected.labels)


def test_a_failing_card_is_an_error_unless_the_device_is_auto(gpu, monkeypatch):
    def fail(*_arguments):
        raise DeviceError("the card fell off the bus")

    (on_gpu, on_cpu), automatic = both(X), geodesic.AlphaGraph(X)
    expected = on_cpu.distances(SOURCES)
    monkeypatch.setattr(gpu, "launch", fail)
    monkeypatch.setattr(device.Device, "gpu_for", lambda *_: gpu)
    with pytest.raises(DeviceError, match="fell off"):
        on_gpu.distances(SOURCES)
    with pytest.warns(RuntimeWarning, match="using the CPU"):
        np.testing.assert_array_equal(automatic.distances(SOURCES), expected)
