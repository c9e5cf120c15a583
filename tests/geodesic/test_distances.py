import math
import pickle
from itertools import combinations, pairwise

import faiss
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from gpu_sfinch.geodesic import AlphaGraph, sweeps
from gpu_sfinch.search import tuning
from tests import samples
from tests.geodesic import oracle

X = samples.sample(samples.gaussian, 70, 2)
WHOLE = np.unique(np.random.default_rng(1).integers(40, size=(26, 2)), axis=0)
GRID = np.argwhere(np.ones((5, 6)))
logs = np.vectorize(lambda whole: math.log(whole) if whole else -math.inf)


@pytest.mark.parametrize("k", [1, 3, 10, None])
@pytest.mark.parametrize("alpha", [3, 1, 0.5, 0, -0.2, -1, -7.5, -50])
@pytest.mark.parametrize("rows", [X, GRID], ids=["gaussian", "grid"])
def test_distances_and_subgraph_follow_the_definition(rows, alpha, k):
    weights = oracle.weighed(oracle.graph_lengths(rows, k), alpha)
    expected, graph = oracle.shortest(weights), AlphaGraph(rows, alpha, k)
    np.testing.assert_allclose(graph.distances(), expected, rtol=1e-12)
    np.testing.assert_array_equal(
        graph.geodesic_edges(), oracle.edge_list(weights <= expected * (1 + 1e-12))
    )
    for source, target in [(0, 29), (17, 4), (5, 5)]:
        path = graph.path(source, target)
        assert (path[0], path[-1]) == (source, target)
        assert weights[path[:-1], path[1:]].sum() == pytest.approx(expected[source, target], 1e-12)


@pytest.mark.parametrize("alpha", [0, -1, -4, 2])
@pytest.mark.parametrize("k", [2, 10], ids=["in parts", "connected"])
def test_distances_equal_scipys_on_a_sparse_graph(alpha, k):
    lengths = kneighbors_graph(samples.sample(samples.gaussian, 400, 3), k, mode="distance")
    weights = lengths.copy()
    weights.data **= 1 - alpha
    expected = dijkstra(weights, directed=False)
    np.testing.assert_allclose(AlphaGraph(lengths, alpha).distances(), expected, rtol=1e-9)


def test_a_stored_zero_makes_two_rows_one_vertex():
    graph = AlphaGraph(sparse.coo_array(([0, 2, 3], ([0, 1, 2], [1, 2, 1])), shape=(4, 4)), 2)
    assert graph.distances(0).tolist() == [0, 0, 0.5, np.inf]
    assert graph.geodesic_edges().tolist() == [[0, 2]]
    with pytest.raises(ValueError, match="no path"):
        graph.path(0, 3)


@pytest.mark.parametrize(
    ("rows", "alpha"),
    [(np.unique(WHOLE[:, :1] ** 2, axis=0), -50), (WHOLE, -51), (WHOLE, -301), (WHOLE, -2001)],
)
def test_steep_powers_agree_with_big_integers(rows, alpha):
    weights = oracle.integer_weights(rows, alpha)
    exact, graph = oracle.shortest(weights), AlphaGraph(rows, alpha, None)
    np.testing.assert_allclose(graph.distances(form="log"), logs(exact), rtol=1e-13, atol=1e-12)
    np.testing.assert_allclose(graph.distances(form="root"), np.exp(logs(exact) / (1 - alpha)))
    np.testing.assert_array_equal(graph.geodesic_edges(), oracle.edge_list(weights == exact))


def test_a_graph_of_whole_lengths_agrees_with_big_integers_at_minus_50():
    lengths = np.triu(np.random.default_rng(0).integers(1, 1000, (30, 30)), 1)
    weights = (lengths + lengths.T).astype(object) ** 51
    exact, graph = oracle.shortest(weights), AlphaGraph(sparse.csr_array(lengths), -50)
    np.testing.assert_allclose(graph.distances(), exact.astype(float), rtol=1e-14)
    np.testing.assert_array_equal(graph.geodesic_edges(), oracle.edge_list(weights == exact))


@pytest.mark.parametrize("alpha", [-21, -201])
def test_a_path_is_shortest_even_where_a_long_edge_hides_the_short_ones(alpha):
    rows = np.r_[WHOLE, WHOLE + 1000]
    weights = oracle.integer_weights(rows, alpha)
    exact, graph = oracle.shortest(weights), AlphaGraph(rows, alpha, None)
    for target in range(len(WHOLE), len(rows)):
        path = graph.path(0, target)
        assert weights[path[:-1], path[1:]].sum() == exact[0, target]


@pytest.mark.parametrize("alpha", [-1e200, -1e8, -2000, 2000, 1e200])
def test_paths_among_equal_edges_never_loop(alpha):
    graph = AlphaGraph(WHOLE // 3, alpha, 5)
    edges = set(map(tuple, graph.geodesic_edges()))
    for source, target in combinations(np.unique(WHOLE // 3, axis=0, return_index=True)[1], 2):
        path = graph.path(source, target)
        assert len(set(path)) == len(path)
        assert {(min(step), max(step)) for step in pairwise(path)} <= edges


def test_subgraphs_nest_and_end_in_the_minimum_spanning_tree():
    alphas = [0.5, 0, -0.5, -1, -3, -10, -2000, -1e200, -np.inf]
    edges = [set(map(tuple, AlphaGraph(X, alpha, None).geodesic_edges())) for alpha in alphas]
    assert all(thinner <= thicker for thicker, thinner in pairwise(edges))
    assert len(edges[1]) > len(edges[3]) > len(edges[4]) > len(edges[-1])
    tree = minimum_spanning_tree(np.triu(oracle.graph_lengths(X), 1)).toarray()
    assert edges[-3] == edges[-1] == set(map(tuple, oracle.edge_list(tree + tree.T)))


@pytest.mark.parametrize("k", [4, None])
@pytest.mark.parametrize("rows", [X, GRID, WHOLE])
def test_the_limit_is_the_longest_edge_and_the_union_of_spanning_trees(rows, k):
    lengths, graph = oracle.graph_lengths(rows, k), AlphaGraph(rows, -np.inf, k)
    expected = oracle.shortest(lengths, np.maximum)
    np.testing.assert_allclose(graph.distances(form="root"), expected, rtol=1e-15)
    np.testing.assert_array_equal(graph.geodesic_edges(), oracle.edge_list(lengths == expected))
    path = graph.path(0, len(rows) - 1)
    assert lengths[path[:-1], path[1:]].max() == expected[0, -1] and len(set(path)) == len(path)


@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize(("alpha", "form"), [(2, "plain"), (1, "plain"), (-2000, "root")])
def test_identical_rows_are_one_vertex(alpha, form, k):
    picks = np.r_[0:20, 3, 3, 19, [7] * 30]
    graph, distinct = AlphaGraph(X[picks], alpha, k), AlphaGraph(X[:20], alpha, k)
    expected = distinct.distances(form=form)[np.ix_(picks, picks)]
    np.testing.assert_array_equal(graph.distances(form=form), expected)
    np.testing.assert_array_equal(graph.geodesic_edges(), distinct.geodesic_edges())
    assert graph.path(21, 3).tolist() == [21, 3]


@pytest.mark.parametrize("k", [2, None])
@pytest.mark.parametrize("kind", samples.KINDS)
def test_awkward_rows_give_a_metric(kind, k):
    table = AlphaGraph(samples.sample(kind, 40, 3), -9, k).distances(form="root")
    assert np.isfinite(table).all() and not table.diagonal().any()
    np.testing.assert_allclose(table, oracle.shortest(table).T, rtol=1e-12)


@pytest.mark.parametrize("alpha", [2, 0, -1, -np.inf])
@pytest.mark.parametrize("n_rows", [1, 3])
def test_one_vertex(n_rows, alpha):
    graph = AlphaGraph(np.ones((n_rows, 2)), alpha)
    assert not graph.distances(form="root" if alpha < 1 else "plain").any()
    assert graph.geodesic_edges().shape == (0, 2) and graph.path(0, 0).tolist() == [0]


def test_cosine_measures_the_normalised_rows():
    rows = samples.sample(samples.gaussian, 50, 4)
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    expected = oracle.shortest(oracle.weighed(oracle.graph_lengths(unit, 1), -1))
    np.testing.assert_allclose(AlphaGraph(rows, -1, 1, "cosine").distances(), expected)


@pytest.mark.parametrize("few", [8, 512])
@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("kind", [samples.blobs, samples.lattice])
def test_parts_are_joined_by_their_shortest_edges(monkeypatch, kind, width, few):
    monkeypatch.setattr(tuning, "FEW_TO_JOIN", few)
    monkeypatch.setattr(tuning, "SMALL_PART", few)
    monkeypatch.setattr(tuning, "FEW_ASKERS", few)
    rows = np.random.default_rng(0).permutation(np.unique(samples.sample(kind, 150, width), axis=0))
    expected = oracle.edge_list(np.isfinite(oracle.graph_lengths(rows, 1)))
    np.testing.assert_array_equal(AlphaGraph(rows, 1, 1).geodesic_edges(), expected)


def test_a_row_is_the_same_whatever_sources_come_with_it():
    graph = AlphaGraph(samples.sample(samples.gaussian, 600, 2), -2)
    table = graph.distances()
    for sources in (7, [], [9, 2, 9], np.arange(599, 0, -7)):
        np.testing.assert_array_equal(graph.distances(sources), table[sources])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(graph)).distances(), table)


def test_sources_with_no_order_in_common_still_get_their_distances():
    # From the hub, the rim comes in random order; from the rim, the way is round the rim.
    n, rng = 3000, np.random.default_rng(0)
    rim = np.arange(1, n)
    ends = np.r_[np.zeros(n - 1, int), rim[:-1]], np.r_[rim, rim[1:]]
    wheel = sparse.coo_array((np.r_[1e4 + rng.random(n - 1), np.ones(n - 2)], ends), shape=(n, n))
    sources = np.arange(sweeps.LANES)
    expected = dijkstra(wheel, directed=False, indices=sources)
    np.testing.assert_array_equal(AlphaGraph(wheel, 0).distances(sources), expected)


@pytest.mark.parametrize("tool", [NearestNeighbors(), faiss.IndexFlatL2(2)])
def test_another_tool_can_find_the_neighbors(tool):
    expected = AlphaGraph(X, n_neighbors=3).distances()
    np.testing.assert_array_equal(AlphaGraph(X, -1, 3, neighbors=tool).distances(), expected)


def test_what_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("gpu_sfinch.runtime.memory.memory_limit", lambda: 1e9)
    rows = samples.sample(samples.gaussian, 20_000, 2)
    graph = AlphaGraph(rows)
    with pytest.raises(MemoryError, match=r"3\.2 GB.*sources="):
        graph.distances()
    assert graph.distances([0]).shape == (1, 20_000)
    with pytest.raises(MemoryError, match=r"complete graph.*GB.*n_neighbors"):
        AlphaGraph(rows, n_neighbors=None)
    with pytest.raises(MemoryError, match="smaller n_neighbors"):
        AlphaGraph(rows, n_neighbors=5000)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: AlphaGraph(X, np.nan), ValueError, "alpha.*NaN"),
        (lambda: AlphaGraph(X, np.inf), ValueError, "alpha must be -inf or"),
        (lambda: AlphaGraph(X, "-1"), TypeError, "alpha must be a number"),
        (lambda: AlphaGraph([[0], [np.nan]]), ValueError, "row 1 has NaN"),
        (lambda: AlphaGraph(X, n_neighbors=0), ValueError, "n_neighbors"),
        (lambda: AlphaGraph(X[:1], neighbors="kd"), TypeError, "must be an estimator"),
        (lambda: AlphaGraph(sparse.csr_array(X)), ValueError, "square"),
        (lambda: AlphaGraph(sparse.csr_array([[0, -1], [0, 0]])), ValueError, "length -1"),
        (lambda: AlphaGraph(sparse.csr_array([[0, np.nan], [0, 0]])), ValueError, "length nan"),
        (lambda: AlphaGraph(X).distances([70]), ValueError, "from 0 to 69"),
        (lambda: AlphaGraph(X).distances([0.5]), TypeError, "row numbers"),
        (lambda: AlphaGraph(X).path(0, -1), ValueError, "target"),
        (lambda: AlphaGraph(X, -2000).distances(), OverflowError, "form='root'"),
        (lambda: AlphaGraph(X, -np.inf).distances(), ValueError, "form='root'"),
        (lambda: AlphaGraph(X, 1).distances(form="root"), ValueError, "alpha below 1"),
    ],
)
def test_bad_input_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
