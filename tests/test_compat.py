"""finch-clust 0.2.3 is the oracle here, on data without ties."""

import inspect

import finch
import numpy as np
import pandas as pd
import pytest

from gpu_sfinch.compat import FINCH, pairwise
from tests import oracle
from tests.samples import blobs, gaussian, lattice, sample

DISTANCES = [
    *("cosine", "euclidean", "l2", "sqeuclidean", "minkowski", "nan_euclidean"),
    *("cityblock", "l1", "manhattan", "chebyshev", "correlation", "braycurtis", "canberra"),
    "seuclidean",
    lambda a, b: np.sqrt(np.abs(a - b)).sum(),
]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple | list):
        for our_part, their_part in zip(ours, theirs, strict=True):
            assert_same(our_part, their_part)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4, strict=True)
        assert ours.flags.writeable
    else:
        assert ours == theirs


def assert_agree(X, **options):
    assert_same(FINCH(X, **options), finch.FINCH(X, **options))


def test_the_arguments_and_defaults():
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (FINCH, finch.FINCH)
    )
    assert ours == [*theirs, ("device", "auto"), ("recall", None)]


@pytest.mark.parametrize("n", [1, 2, 3, 5, 9, 50, 700])
@pytest.mark.parametrize("options", [{}, {"distance": "l1"}, {"return_meta_labels": True}])
def test_the_results(n, options):
    assert_agree(sample(gaussian, n, 20).astype(np.float32), **options)


@pytest.mark.parametrize("distance", DISTANCES)
def test_every_metric(distance):
    X = sample(gaussian, 90, 6).astype(np.float32)
    for k in (1, 3, 9):
        assert_agree(X, distance=distance, req_clust=k, return_meta_labels=True)


def test_mahalanobis_while_there_are_more_clusters_than_columns():
    assert_agree(sample(gaussian, 150, 2, seed=2), distance="mahalanobis", req_clust=20)


def test_haversine():
    assert_agree(sample(gaussian, 150, 2) / 3, distance="haversine", req_clust=20)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("distance", ["hamming", "jaccard"])
def test_metrics_for_bits(distance):
    assert_agree(sample(gaussian, 120, 200) > 1.5, distance=distance)


def test_pairs_measured_in_several_chunks(monkeypatch):
    monkeypatch.setattr(pairwise, "_CHUNK_MEBIBYTES", 0.01)
    for distance in ("manhattan", "seuclidean"):
        assert_agree(sample(blobs, 300, 5), distance=distance, req_clust=30)


@pytest.mark.parametrize("distance", ["cosine", "euclidean", "manhattan"])
def test_every_requested_count(distance):
    X = sample(blobs, 70, 8)
    for k in range(1, FINCH(X, distance=distance)[1][0] + 1):
        assert_agree(X, distance=distance, req_clust=k)


def test_asking_for_more_clusters_than_level_0_has():
    X = sample(blobs, 60, 8)
    with pytest.warns(UserWarning, match="finest level has"):
        assert_agree(X, req_clust=1000)


@pytest.mark.parametrize("distance", ["cosine", "euclidean", "chebyshev"])
def test_initial_rank(distance):
    X = sample(blobs, 200, 8)
    nearest = oracle.distances(X[:, :2]).argmin(axis=1)
    for rank in (nearest, nearest.tolist(), nearest.astype(float), np.arange(200)):
        assert_agree(X, initial_rank=rank, distance=distance, req_clust=9, return_meta_labels=True)
    assert_same(FINCH(X, 9, nearest[:, None], distance), FINCH(X, 9, nearest, distance))


def test_the_true_initial_rank_changes_nothing_even_with_ties():
    X = sample(lattice, 300, 3)
    rank = oracle.distances(X).argmin(axis=1)
    assert_same(FINCH(X, 5, rank, "euclidean"), FINCH(X, 5, None, "euclidean"))


def test_lists_and_frames():
    X = sample(blobs, 60, 4)
    assert_agree(X.tolist())
    assert_agree(pd.DataFrame(X))


def test_arguments_with_no_effect():
    X = sample(blobs, 300, 4)
    assert_agree(X, ensure_early_exit=False)
    assert_same(FINCH(X, ann_threshold=10, faiss_threshold=20, random_state=1), finch.FINCH(X))


@pytest.mark.parametrize("verbose", [False, True])
def test_what_it_prints(verbose, capsys):
    printed = []
    for function in (FINCH, finch.FINCH):
        function(sample(blobs, 100, 4), verbose=verbose)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    assert bool(printed[0]) == verbose


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"req_clust": 0}, "req_clust must be"),
        ({"initial_rank": [1, 0]}, "each of the 3 rows"),
        ({"initial_rank": [1, -1, 0]}, r"initial_rank\[1\] is -1"),
        ({"initial_rank": [1, 0, 3]}, r"initial_rank\[2\] is 3"),
        ({"initial_rank": [0.5, 0, 0]}, r"initial_rank\[0\] is 0.5"),
        ({"distance": "taxi"}, "taxi"),
        ({"distance": "precomputed"}, "initial_rank"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ValueError, match=cause):
        FINCH(np.eye(3), **options)


def test_an_undefined_distance_is_an_error_and_not_the_nearest():
    X = np.random.default_rng(0).normal(size=(20, 4))
    X[13] = 1
    with pytest.raises(ValueError, match="NaN between points 0 and 13"):
        FINCH(X, distance="correlation", verbose=False)


@pytest.mark.parametrize("zeros", [[0], [0, 1], [5, 17, 18]])
def test_zero_rows_under_cosine(zeros):
    X = sample(gaussian, 90, 5)
    X[zeros] = 0
    assert_agree(X)
    assert_agree(np.array([[1, 0.1], [0, 0], [1, 0], [-1, 0.3], [0, 0], [1, 0.3]]))
