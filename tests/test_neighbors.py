import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import KNeighborsTransformer, NearestNeighbors, kneighbors_graph
from sklearn.utils.estimator_checks import check_estimator

import gpu_sfinch as gs
from gpu_sfinch.search import tuning
from tests import oracle
from tests.samples import KINDS, METRICS, blobs, gaussian, sample


def all_distances(X, metric):
    X = np.asarray(X, float)
    squared = oracle.distances(oracle.points_of(X, np.ones(len(X)), metric))
    np.fill_diagonal(squared, np.inf)
    return squared, squared / 2 if metric == "cosine" else np.sqrt(squared)


@pytest.fixture(params=["few", "indexed"])
def search(request, monkeypatch):
    if request.param == "indexed":
        request.getfixturevalue("eager_indexes")
        monkeypatch.setattr(tuning, "FEW_TO_JOIN", 8)
        monkeypatch.setattr(tuning, "SMALL_PART", 12)
        monkeypatch.setattr(tuning, "FEW_ASKERS", 12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [2, 41])
@pytest.mark.parametrize("kind", KINDS)
def test_neighbors_and_duplicates_are_the_oracles(kind, width, metric, search):
    X = sample(kind, 150, width)
    X[100:120], X[140:] = X[3], X[:10]
    squared, distances = all_distances(X, metric)
    order = np.argsort(squared, kind="stable")
    for k in (1, 6, 149):
        found = gs.nearest_neighbors(X, k, metric)
        np.testing.assert_array_equal(found.indices, order[:, :k])
        np.testing.assert_array_equal(
            found.distances, np.take_along_axis(distances, order, 1)[:, :k]
        )
    for within in (0, *np.quantile(distances, [0.03, 0.05, 0.1, 0.3], method="lower")):
        expected = connected_components(distances <= within)[1]
        np.testing.assert_array_equal(gs.duplicates(X, within, metric), expected)


@pytest.mark.parametrize("seed", range(8))
def test_crowds_of_near_copies_that_touch_at_one_pair_are_chained(seed, search):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 9, (40, 3)).repeat(rng.integers(1, 20, 40), axis=0)
    X = rng.permutation(X + rng.normal(0, 0.03, X.shape))
    for within in (0.2, 1, 1.6):
        expected = connected_components(all_distances(X, "euclidean")[1] <= within)[1]
        np.testing.assert_array_equal(gs.duplicates(X, within), expected)


def test_the_sparse_graph_is_laid_out_as_scikit_learns():
    X = sample(gaussian, 80, 5)
    ours, theirs = gs.nearest_neighbors(X, 4).to_sparse(), kneighbors_graph(X, 4, mode="distance")
    assert np.array_equal(ours.indices, theirs.indices) and np.allclose(ours.data, theirs.data)
    assert gs.nearest_neighbors([[1], [1], [3]]).to_sparse().data.tolist() == [0, 0, 2]


def test_another_tool_marks_the_result():
    X = sample(blobs, 300, 5)
    found = gs.nearest_neighbors(X, 3, neighbors=NearestNeighbors())
    assert found.approximate and np.array_equal(found.indices, gs.nearest_neighbors(X, 3).indices)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.nearest_neighbors([[0], [1]], 2), "below the number of rows"),
        (lambda: gs.nearest_neighbors([[0], [1]], 0), "k must be from 1"),
        (lambda: gs.duplicates([[0], [1]], np.nan), "distance of 0 or more"),
        (lambda: gs.cluster([[0, 1], [1, 0]], "precomputed"), "use geodesic.cluster"),
    ],
)
def test_a_bad_request_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("metric", METRICS)
def test_the_transformer_gives_scikit_learns_graph(metric):
    X, Y = np.split(sample(gaussian, 120, 6), [90])
    ours = gs.NeighborsTransformer(4, metric=metric)
    theirs = KNeighborsTransformer(n_neighbors=4, metric=metric)
    for one, other in [
        (ours.fit_transform(X), theirs.fit_transform(X)),
        (ours.transform(Y), theirs.transform(Y)),
    ]:
        assert np.array_equal(one.indices, other.indices) and np.allclose(
            one.data, other.data, atol=1e-7
        )


def test_the_transformer_with_copies_and_both_ways():
    model = gs.NeighborsTransformer(1, symmetric=True)
    graph = model.fit_transform([[0], [0], [1], [5]])
    assert np.split(graph.indices, graph.indptr[1:-1])[0].tolist() == [0, 1, 2]
    assert graph.nnz == 10 and np.array_equal(graph.toarray(), graph.toarray().T)
    assert model.transform([[-1]]).indices.tolist() == [0, 1]


def test_the_transformer_passes_scikit_learns_checks():
    check_estimator(gs.NeighborsTransformer(2), on_skip=None)
