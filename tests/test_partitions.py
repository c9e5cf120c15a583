import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpu_sfinch.core.components import components
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.hierarchy import Hierarchy
from gpu_sfinch.linkage.levels import finch_levels
from gpu_sfinch.search import tuning
from gpu_sfinch.search.device import resolve_device
from gpu_sfinch.search.knn import Exact
from tests import oracle
from tests.samples import KINDS, METRICS, sample


@pytest.mark.parametrize("few_work", [tuning.FEW_WORK, 0], ids=["all pairs", "searched"])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [2, 13, 41])
@pytest.mark.parametrize("kind", KINDS)
def test_a_level_at_a_time_is_finch(kind, width, metric, few_work, monkeypatch):
    monkeypatch.setattr(tuning, "FEW_WORK", few_work)
    for n in (1, 2, 6, 90):
        X = sample(kind, n, width, seed=n)
        levels = finch_levels(as_points(X, metric == "cosine"), Exact(resolve_device("cpu")))
        oracle.assert_is_finch(Hierarchy(np.arange(n), levels, None, metric), X, metric)


@pytest.mark.parametrize("n_links", [0, 50, 150, 600])
def test_components(n_links):
    sources, targets = np.random.default_rng(n_links).integers(200, size=(2, n_links))
    graph = coo_array((np.ones(n_links), (sources, targets)), shape=(200, 200))
    expected = oracle.by_first_row(connected_components(graph, directed=False)[1])
    np.testing.assert_array_equal(components(200, sources, targets), expected)


@pytest.mark.parametrize("target", [-1, 2])
def test_a_link_to_no_node(target):
    with pytest.raises(ValueError, match="outside the graph"):
        components(2, np.array([0]), np.array([target]))
