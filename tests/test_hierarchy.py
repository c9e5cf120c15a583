import pickle

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

import gpu_sfinch as gs
from tests import oracle
from tests.samples import KINDS, METRICS, blobs, gaussian, sample


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rule", ["ward", "centroid"])
def test_every_cut(kind, width, metric, rule, eager_indexes):
    X = sample(kind, 70, width)
    hierarchy = gs.cluster(X, metric)
    for k, expected in oracle.cuts(X, metric, rule).items():
        labels = hierarchy.cut(k, rule)
        np.testing.assert_array_equal(labels, expected)
        assert len(set(labels)) == k


def test_a_cut_of_many_identical_rows():
    labels = gs.cluster(np.full((100_000, 3), 0.1)).cut(10)
    assert labels.tolist() == [0] * 99_991 + list(range(1, 10))


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_few_rows_are_one_cluster(n):
    hierarchy = gs.cluster(sample(gaussian, n, 4))
    assert hierarchy.n_clusters == [1]
    assert hierarchy.labels.tolist() == [[0]] * n
    assert hierarchy.parents(0).tolist() == [0]
    assert hierarchy.cut(n).tolist() == list(range(n))


def test_parents_and_centroids_describe_the_labels():
    X = sample(blobs, 400, 6)
    hierarchy = gs.cluster(X, "cosine")
    above = np.column_stack([hierarchy.labels[:, 1:], np.zeros(len(X), int)])
    for level, labels in enumerate(hierarchy.labels.T):
        np.testing.assert_array_equal(hierarchy.parents(level)[labels], above[:, level])
        np.testing.assert_allclose(hierarchy.centroids(level)[1], X[labels == 1].mean(axis=0))
    np.testing.assert_array_equal(
        hierarchy.centroids(-1), hierarchy.centroids(len(hierarchy.n_clusters) - 1)
    )


def test_it_is_immutable_also_after_pickling():
    original = gs.cluster(sample(blobs, 100, 3))
    for hierarchy in (original, pickle.loads(pickle.dumps(original))):
        for array in (hierarchy.labels, hierarchy.ids):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 5
        for scratch in (
            hierarchy.n_clusters,
            hierarchy.centroids(0),
            hierarchy.parents(0),
            hierarchy.cut(90),
        ):
            scratch[0] = 99
        oracle.assert_is_finch(hierarchy, sample(blobs, 100, 3))
        np.testing.assert_array_equal(hierarchy.cut(90), original.cut(90))


def test_a_fine_cut_refuses_rows_that_have_changed():
    X = sample(blobs, 100, 3)
    hierarchy = gs.cluster(X)
    coarse = hierarchy.cut(3)
    X[7] += 1
    np.testing.assert_array_equal(hierarchy.cut(3), coarse)
    with pytest.raises(ValueError, match="have changed"):
        hierarchy.cut(95)


@pytest.mark.parametrize(
    ("k", "error"), [(0, ValueError), (11, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_a_bad_k(k, error):
    with pytest.raises(error, match="k must be"):
        gs.cluster(sample(gaussian, 10, 2)).cut(k)


def test_a_level_that_is_not_there():
    with pytest.raises(ValueError, match="level must be from -1 to 0"):
        gs.cluster([[0], [1]]).centroids(1)


def test_a_fine_cut_notices_rows_that_were_swapped_within_a_cluster():
    X = np.array([[0.0], [1], [3], [50], [52], [55]])
    hierarchy = gs.cluster(X)
    X[[0, 2]] = X[[2, 0]]
    with pytest.raises(ValueError, match="have changed"):
        hierarchy.cut(5)


def test_wards_rule_is_scipys_and_minds_sizes():
    X = sample(gaussian, 200, 4)
    hierarchy = gs.cluster(X)
    for k in (hierarchy.n_clusters[0] + 1, 150):
        expected = oracle.by_first_row(fcluster(linkage(X, "ward"), k, "maxclust"))
        np.testing.assert_array_equal(hierarchy.cut(k), expected)
    with pytest.raises(ValueError, match="takes no rule"):
        gs.geodesic.cluster(X).cut(3, "ward")
