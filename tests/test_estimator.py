import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import gpu_sfinch as gs
from tests import oracle
from tests.samples import METRICS, blobs, gaussian, sample, tied_fractions

REQUESTS = [
    {},
    {"level": "auto"},
    {"level": 0},
    {"level": -1},
    {"n_clusters": 4},
    {"n_clusters": 45},
]


def means(X, labels):
    return [X[labels == label].mean(axis=0) for label in range(labels.max() + 1)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("options", [{}, {"n_clusters": 2}])
def test_scikit_learns_own_checks(options):
    check_estimator(gs.SFINCH(**options))
    check_dataframe_column_names_consistency("SFINCH", gs.SFINCH(**options))


@pytest.mark.parametrize("metric", METRICS)
def test_fit_gives_the_level_or_the_groups(metric):
    X = sample(blobs, 80, 5)
    levels = oracle.finch(X, metric)
    for options, level, labels in [
        ({"level": 0}, 0, levels[0][0]),
        ({"level": -1}, len(levels) - 1, levels[-1][0]),
        ({"n_clusters": 4}, None, gs.groups(X, 4, metric).labels),
        ({"n_clusters": 70}, None, gs.groups(X, 70, metric).labels),
        ({}, None, gs.groups(X, metric=metric).labels),
    ]:
        model = gs.SFINCH(metric=metric, **options)
        np.testing.assert_array_equal(model.fit_predict(X), labels)
        np.testing.assert_allclose(model.cluster_centers_, means(X, labels))
        assert (model.level_, model.n_clusters_) == (level, labels.max() + 1)
        oracle.assert_is_finch(model.hierarchy_, X, metric)


@pytest.mark.parametrize("level", [None, "auto"])
@pytest.mark.parametrize("wild", [0, 99999])
def test_it_finds_distinct_groups_in_spite_of_a_wild_cell(level, wild):
    X, classes = make_blobs(1000, 10, centers=8, random_state=3)
    X[500, 2] += wild
    assert adjusted_rand_score(classes, gs.SFINCH(level=level).fit_predict(X)) > 0.95 - 0.1 * bool(
        wild
    )


@pytest.mark.parametrize("metric", METRICS)
def test_score_samples_tells_a_novel_row(metric):
    X, _ = make_blobs(1000, 10, centers=8, random_state=3)
    model = gs.SFINCH(metric=metric).fit(X[:900])
    noise = np.random.default_rng(0).normal(size=(100, 10)) * X.std()
    known, novel = model.score_samples(X[900:]), model.score_samples(noise)
    assert novel.max() < known.min() and abs(np.median(known) + 1) < 0.2
    assert np.median(model.outlier_scores_) == pytest.approx(1)
    assert np.array_equal(model.labels_[model.exemplars_[:, 0]], np.arange(8))


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize("kind", [blobs, tied_fractions])
@pytest.mark.parametrize("options", REQUESTS)
def test_after_each_partial_fit_every_attribute_is_that_of_one_fit(options, kind, start):
    X = sample(kind, 120, 4)
    model, seen = getattr(gs.SFINCH(**options), start)(X[:50]), 50
    for size in (1, 30, 1, 38):
        model.partial_fit(X[seen : seen + size])
        whole = gs.SFINCH(**options).fit(X[: (seen := seen + size)])
        for name in (
            "labels_",
            "cluster_centers_",
            "n_clusters_",
            "level_",
            "level_scores_",
            "confidence_",
            "outlier_scores_",
            "exemplars_",
        ):
            np.testing.assert_array_equal(getattr(model, name), getattr(whole, name))
        oracle.assert_is_finch(model.hierarchy_, X[:seen])


def test_partial_fit_leaves_the_work_on_all_rows_until_it_is_asked_for(monkeypatch):
    X = sample(gaussian, 60, 3)
    with monkeypatch.context() as patch:
        patch.delattr(gs.Stream, "hierarchy")
        patch.delattr("gpu_sfinch.estimator.clusterer.cluster")
        model = gs.SFINCH()
        for row in X:
            model.partial_fit([row])
    assert len(model.labels_) == 60


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("options", REQUESTS)
def test_predict_follows_the_nearest_row(options, metric):
    X, new = np.split(sample(tied_fractions, 130, 3), [90])
    points = [oracle.points_of(rows, np.ones(len(rows)), metric) for rows in (new, X)]
    nearest = oracle.distances(*points).argmin(axis=1)
    model = gs.SFINCH(metric=metric, **options).fit(X)
    np.testing.assert_array_equal(model.predict(new), model.labels_[nearest])
    assert len(model.labels_) == 90


def test_a_stream_may_start_with_too_few_rows_but_a_fit_may_not():
    X = sample(gaussian, 3, 2)
    assert gs.SFINCH(5).partial_fit(X).labels_.tolist() == [0, 1, 2]
    assert [gs.SFINCH(level=level).partial_fit(X).level_ for level in (2, -3)] == [0, 0]
    with pytest.raises(ValueError, match="n_clusters=5 is more than n_samples=3"):
        gs.SFINCH(5).fit(X)
    with pytest.raises(ValueError, match="level must be from -1 to 0"):
        gs.SFINCH(level=2).fit(X)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_in_a_pipeline(library):
    X = sample(blobs, 100, 3)
    frame = library.DataFrame(dict(zip("abc", X.T, strict=True)))
    scaler = StandardScaler().set_output(transform=library.__name__)
    pipeline = make_pipeline(scaler, gs.SFINCH(5))
    expected = gs.groups((X - X.mean(axis=0)) / X.std(axis=0), 5).labels
    np.testing.assert_array_equal(pipeline.fit_predict(frame), expected)
    np.testing.assert_array_equal(pipeline.predict(frame), expected)
    assert pipeline[-1].feature_names_in_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="same order"):
        pipeline[-1].partial_fit(frame[["b", "a", "c"]])


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_it_keeps_its_own_rows_and_carries_on_as_a_copy(start):
    X = sample(blobs, 100, 12)
    given = X[:60].copy()
    model = getattr(gs.SFINCH(50), start)(given)
    given[:] = 0
    np.testing.assert_array_equal(model.labels_, gs.groups(X[:60], 50).labels)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), model):
        np.testing.assert_array_equal(twin.partial_fit(X[60:]).labels_, gs.groups(X, 50).labels)


@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict"])
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([[1, 2], [3, np.nan]], "row 1 has NaN"),
        ([[1, np.nan, 3]], "NaN|3 features"),
        ([1, 2], "Reshape your data"),
        (sparse.csr_array(np.eye(2)), "TruncatedSVD"),
    ],
)
def test_bad_rows_change_nothing(method, rows, cause):
    X = sample(gaussian, 20, 2)
    model = gs.SFINCH().fit(X)
    with pytest.raises((ValueError, TypeError), match=cause):
        getattr(model, method)(rows)
    assert model.n_features_in_ == 2
    oracle.assert_is_finch(model.partial_fit(X[:1]).hierarchy_, np.r_[X, X[:1]])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_clusters": 2, "level": 0}, "not both"),
        ({"n_clusters": 0}, "n_clusters must be"),
        ({"level": 0.5}, "level must be"),
        ({"metric": "manhattan"}, "metric must be"),
    ],
)
def test_bad_parameters(method, options, cause):
    model = gs.SFINCH(**options)
    with pytest.raises((ValueError, TypeError), match=cause):
        getattr(model, method)(np.eye(3))
    with pytest.raises(NotFittedError):
        _ = model.labels_


def test_parameters_take_effect_at_the_next_call():
    X = sample(blobs, 60, 3)
    model = gs.SFINCH(3).fit(X[:50]).set_params(n_clusters=7)
    assert model.n_clusters_ == 3
    assert model.partial_fit(X[50:]).n_clusters_ == 7
    with pytest.raises(ValueError, match="metric='euclidean'"):
        model.set_params(metric="cosine").partial_fit(X)
