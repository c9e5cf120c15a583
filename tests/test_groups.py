import itertools
import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

import gpu_sfinch as gs
from bench.shapes import SHAPES
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.grouping.communities import communities
from gpu_sfinch.grouping.neighborhoods import RankGraph
from gpu_sfinch.grouping.standing import standing
from gpu_sfinch.grouping.tree import Tree, cluster_graph
from tests import oracle
from tests.samples import KINDS, METRICS, sample

DIGITS, CLASSES = load_digits(return_X_y=True)


def blobs(sizes, width, seed=0):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    centers = np.column_stack([np.arange(len(sizes)) * 30, np.zeros((len(sizes), width - 1))])
    return np.random.default_rng(seed).normal(centers[classes]), classes


def assert_finds(X, classes, least=1.0):
    for n_groups in (None, classes.max() + 1):
        assert adjusted_rand_score(classes, gs.groups(X, n_groups).labels) >= least


def test_handwritten_digits():
    assert adjusted_rand_score(CLASSES, gs.groups(DIGITS).labels) > 0.85
    assert adjusted_rand_score(CLASSES, gs.groups(DIGITS, 10).labels) > 0.8


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_come_out_whole(shape):
    X, classes = SHAPES[shape](0)
    assert_finds(X, classes)
    assert_finds(X @ np.linalg.qr(np.random.default_rng(0).normal(size=(30, 2)))[0].T, classes)


@pytest.mark.parametrize("n", [600, 1000, 1500])
def test_a_hole_in_a_thin_arm_does_not_break_it(monkeypatch, n):
    monkeypatch.setattr("bench.shapes.ROWS", n)
    for X, classes in map(SHAPES["spirals"], range(103, 117)):
        assert adjusted_rand_score(classes, gs.groups(X).labels) == 1


def test_small_samples_of_shapes():
    assert_finds(*make_moons(200, noise=0.05, random_state=0))
    assert_finds(*make_circles(500, noise=0.05, factor=0.5, random_state=0))


@pytest.mark.parametrize("width", [2, 3, 5, 8, 40])
@pytest.mark.parametrize("sizes", [[300], [5000], [50] * 6, [8000, 50, 50, 500], [4, 4], [5] * 4])
def test_blobs_come_out_whole(sizes, width):
    assert_finds(*blobs(sizes, width))


@pytest.mark.parametrize(("n", "width"), [(50, 1), (30, 2), (50, 2), (70, 2)])
def test_a_small_gaussian_is_one_group(n, width):
    assert {len(gs.groups(blobs([n], width, seed)[0]).sizes) for seed in range(10)} == {1}


@pytest.mark.parametrize("width", [2, 10])
def test_wild_cells_and_copies(width):
    X, classes = blobs([300] * 6, width)
    assert_finds(X.repeat(25, axis=0), classes.repeat(25))
    X[:300], X[400:600] = X[0], X[400]
    assert_finds(X, classes)
    X[[700, 1000, 1500], [0, 1, 1]] = 99999
    assert_finds(X, classes, least=0.99)
    assert {*np.argsort(gs.groups(X).outlier_scores)[-3:]} == {700, 1000, 1500}


def test_thousands_of_groups():
    assert_finds(*blobs([25] * 2000, 8))


def test_tiny_tables():
    assert [gs.groups(np.eye(n)).sizes.tolist() for n in (1, 2, 3, 20)] == [[1], [2], [3], [20]]
    assert gs.groups(np.ones((50, 3))).sizes.tolist() == [50]
    assert gs.groups(np.eye(3).repeat(40, axis=0)).sizes.tolist() == [40] * 3


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_any_count_is_met_and_the_result_is_well_formed(kind, metric):
    for n, count in [(1, 1), (2, 2), (9, 4), (90, None), (90, 1), (90, 7), (90, 60), (90, 90)]:
        found = gs.groups(sample(kind, n, 5), count, metric)
        assert np.array_equal(found.labels, oracle.by_first_row(found.labels))
        assert len(found.group_ids) == (count or len(found.sizes)) and found.sizes.sum() == n
        assert np.all((found.confidence >= 0) & (found.confidence <= 1))
        assert np.isfinite(found.outlier_scores).all()
        for group, rows in enumerate(found.exemplars(3)):
            assert found.labels[rows[rows >= 0]].tolist() == [group] * min(3, found.sizes[group])


def test_scores_are_as_documented_and_mean_something():
    found, distances = gs.groups(DIGITS), np.sort(cdist(DIGITS, DIGITS))[:, 1:11].mean(axis=1)
    np.testing.assert_allclose(found.outlier_scores, distances / np.median(distances))
    usual = np.array(
        [np.bincount(CLASSES[found.labels == one]).argmax() for one in found.group_ids]
    )
    is_right = usual[found.labels] == CLASSES
    assert found.confidence[is_right].mean() > found.confidence[~is_right].mean() + 0.1
    assert is_right[found.exemplars(3)].mean() > 0.95


def test_threads_dtypes_graphs_and_tables_change_nothing(monkeypatch):
    X = np.random.default_rng(0).normal(DIGITS.repeat(4, axis=0)).astype("f4")
    expected = gs.groups(X)
    monkeypatch.setenv("SFINCH_THREADS", "1")
    for found in (gs.groups(X.astype(float)), gs.groups(gs.nearest_neighbors(X, 20).to_sparse())):
        assert np.array_equal(found.labels, expected.labels)
        assert np.array_equal(found.confidence, expected.confidence)
    table = gs.groups(cdist(DIGITS, DIGITS), metric="precomputed")
    assert np.array_equal(pickle.loads(pickle.dumps(table)).labels, gs.groups(DIGITS).labels)


def test_too_many_groups_are_refused():
    with pytest.raises(ValueError, match="4 groups of 3 rows"):
        gs.groups(np.eye(3), 4)


def test_the_tree_and_its_best_covers_against_trying_all():
    n, near = 9, gs.nearest_neighbors(np.random.default_rng(1).normal(size=(9, 3)), 4).indices
    weights = np.zeros((n, n))
    np.put_along_axis(weights, near, 65536 // np.arange(1, 5), axis=1)
    weights = (weights + weights.T) * np.where(weights * weights.T, 2, 1)
    graph = RankGraph(near.astype(np.int32))
    tree = Tree.over(cluster_graph(graph, np.arange(n)), graph.degrees)
    nodes, live = [[leaf] for leaf in range(n)], {leaf: [leaf] for leaf in range(n)}
    for low, high in tree.pairs:
        pairs = itertools.combinations(live, 2)
        assert (low, high) == max(pairs, key=lambda at: weights[np.ix_(*map(live.get, at))].mean())
        live[low] = live[low] + live.pop(high)
        nodes.append(live[low])
    cohesions = [weights[np.ix_(node, node)].sum() / weights[node].sum() for node in nodes]
    np.testing.assert_allclose(tree.cohesions, cohesions, atol=1e-12)

    worth = np.random.default_rng(2).random(len(nodes)) * tree.shares
    by_rows = {frozenset(node): value for node, value in zip(nodes, worth, strict=True)}
    best = {}
    for k in range(1, n + 1):
        covers = (
            c
            for c in itertools.combinations(by_rows, k)
            if sorted(itertools.chain(*c)) == [*range(n)]
        )
        best[k] = max(sum(map(by_rows.get, cover)) for cover in covers)
    for k, expected in [*best.items(), (None, max(best.values()))]:
        labels = tree.best_cover_of(k, worth) if k else tree.best_cover(worth)
        total = sum(by_rows[frozenset(np.flatnonzero(labels == one))] for one in set(labels))
        assert total == pytest.approx(expected)


def test_many_faint_groups_are_not_taken_for_one_body():
    """Nearly half of the edges are cut, but chance would cut nearly all."""
    rng, classes = np.random.default_rng(0), np.arange(4000) % 100
    X = 0.7 * rng.normal(size=(100, 64))[classes] + rng.normal(size=(4000, 64))
    for given in (X, gs.nearest_neighbors(X, 20).to_sparse()):
        assert adjusted_rand_score(classes, gs.groups(given).labels) > 0.6


@pytest.mark.parametrize("scale", [1, 1e90])
@pytest.mark.parametrize(("count", "least"), [(2, 0.9), (4, 0.85), (10, 0.7)])
def test_groups_under_noise_in_many_columns(count, least, scale):
    classes = np.arange(3000) % count
    X = np.random.default_rng(0).normal(3.7 * np.eye(128)[classes]) * scale
    assert_finds(X, classes, least)
    graph = gs.nearest_neighbors(X, 20).to_sparse()
    assert adjusted_rand_score(classes, gs.groups(graph, count).labels) > least - 0.1


def test_noisy_groups_in_a_row_and_a_small_one_beside_them():
    classes = np.r_[np.arange(3000) % 5, [5] * 40]
    centers = np.r_[5.0 * np.outer(range(5), np.eye(128)[0]), 30 * np.eye(128)[[1]]]
    labels = gs.groups(np.random.default_rng(0).normal(centers[classes])).labels
    assert adjusted_rand_score(classes, labels) > 0.9
    assert np.array_equal(labels == labels[-1], classes == 5)


def test_no_move_of_a_vertex_or_merge_makes_communities_much_more_modular():
    graph = RankGraph(gs.nearest_neighbors(DIGITS[:150], 8).indices.astype(np.int32))
    labels, arcs = communities(graph, np.arange(150))
    edges = np.zeros((150, 150))
    np.put_along_axis(edges, graph.near, 1, axis=1)
    edges = np.maximum(edges, edges.T)
    members = np.eye(labels.max() + 1)[labels]
    assert np.array_equal(arcs.toarray(), members.T @ edges @ members)
    excess = edges - np.outer(edges.sum(axis=0), edges.sum(axis=0)) / edges.sum()
    np.fill_diagonal(excess, 0)
    pulls = excess @ members
    assert (pulls.max(axis=1) - pulls[np.arange(150), labels]).sum() < 1
    assert np.triu(members.T @ pulls, 1).max() <= 0 < labels.max()


@pytest.mark.parametrize("width", [30, 200])
@pytest.mark.parametrize("n", [25, 40, 100, 3000])
def test_noise_alone_is_one_group(n, width):
    for seed in range(1 + 100 // n):
        assert len(gs.groups(blobs([n], width, seed)[0]).sizes) == 1


@pytest.mark.parametrize("width", [30, 200])
@pytest.mark.parametrize("n", [100, 3000])
def test_a_uniform_bar_is_one_group(n, width):
    X = np.random.default_rng(0).random((n, width)) * np.r_[5, np.ones(width - 1)]
    assert len(gs.groups(X).sizes) == 1


@pytest.mark.parametrize("count", [2, 5, 60])
def test_no_cut_of_a_gaussian_stands_out(count):
    """Not even the best: each row goes by its largest coordinate. Moved apart, the parts do."""
    X = np.random.default_rng(0).normal(size=(20_000, 300))
    labels, slots = X[:, :count].argmax(axis=1), np.arange(len(X))
    assert 0.5 < standing(as_points(X, False), slots, labels) < 1.02
    X[slots, labels] += 3
    assert standing(as_points(X, False), slots, labels) > 1.15
