"""`recall=`: the share that it promises, and the same result however it is run."""

import hashlib
import pickle

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

import gpu_sfinch as gs
from gpu_sfinch import geodesic
from gpu_sfinch.cli import main
from gpu_sfinch.compat import FINCH
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.search.cells import joins, planning, routing
from gpu_sfinch.search.cells.codes import BYTES, TERM, codes_of
from gpu_sfinch.search.cells.visits import CpuVisits
from tests.samples import KINDS, sample, topics

pytestmark = pytest.mark.usefixtures("small_cells")


@pytest.fixture(scope="module")
def rows():
    return topics(8000)


@pytest.mark.parametrize(("k", "recall"), [(1, 0.7), (1, 0.95), (10, 0.9), (70, 0.8)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_it_finds_the_share_that_it_reports(rows, metric, k, recall):
    found = gs.nearest_neighbors(rows, k, metric, recall=recall)
    true = NearestNeighbors(n_neighbors=k, metric=metric).fit(rows).kneighbors()[1]
    share = (found.indices[:, :, None] == true[:, None]).any(axis=1).mean()
    assert found.approximate
    assert recall <= share < 1
    assert found.recall >= recall and found.recall == pytest.approx(share, abs=0.04)
    points = rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows
    gaps = np.linalg.norm(points[:50, None] - points[found.indices[:50]], axis=2)
    np.testing.assert_allclose(found.distances[:50], gaps**2 / 2 if metric == "cosine" else gaps)
    assert (np.diff(found.distances) >= 0).all() and (np.diff(np.sort(found.indices)) > 0).all()


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize(("k", "digest"), [(3, "45a850802f2e"), (12, "95bfbedfe560")])
def test_it_is_the_same_on_every_processor_and_thread_count(rows, k, digest, threads, monkeypatch):
    """The digest was the same with AVX2 and SSE2. It changes only with the method."""
    monkeypatch.setenv("SFINCH_THREADS", threads)
    monkeypatch.setattr(routing, "_NARROWEST", 32)
    found = gs.nearest_neighbors(rows.astype(np.float32), k, recall=0.9)
    assert hashlib.sha256(found.indices.tobytes()).hexdigest()[:12] == digest


@pytest.mark.parametrize(("gain", "n_visits", "n_joins"), [(0.14, 1, 1), (5, 2, 2)])
def test_joins_replace_visits_and_too_weak_ones_are_made_up_for(
    gain, n_visits, n_joins, monkeypatch
):
    rng, calls = np.random.default_rng(0), []
    X = np.tanh(rng.normal(size=(8000, 12)) @ rng.normal(size=(12, 48)))
    visit, follow = CpuVisits.visit, joins._list_followers
    monkeypatch.setattr(CpuVisits, "visit", lambda *given: (calls.append("visit"), visit(*given)))
    monkeypatch.setattr(joins, "_list_followers", lambda join: (calls.append("join"), follow(join)))
    monkeypatch.setattr(planning, "_JOIN_GAIN", gain)
    found = gs.nearest_neighbors(X, 6, recall=0.95)
    assert (calls.count("visit"), calls.count("join")) == (n_visits, n_joins)
    true = NearestNeighbors(n_neighbors=6).fit(X).kneighbors()[1]
    assert 0.95 <= (found.indices[:, :, None] == true[:, None]).any(axis=1).mean() < 1
    monkeypatch.setenv("SFINCH_THREADS", "5")
    np.testing.assert_array_equal(gs.nearest_neighbors(X, 6, recall=0.95).indices, found.indices)


def test_a_choice_of_cells_that_is_too_narrow_is_widened(rows, monkeypatch):
    monkeypatch.setattr(routing, "_NARROWEST", 8)
    monkeypatch.setattr(routing, "_AGREEMENT", 0.01)
    found = gs.nearest_neighbors(rows, recall=0.95)
    assert found.approximate and (found.indices == gs.nearest_neighbors(rows).indices).mean() > 0.95


@pytest.mark.parametrize("width", [9, 40, 700])
@pytest.mark.parametrize("kind", KINDS)
def test_each_code_is_routed_to_its_home_and_then_its_nearest_cells(kind, width):
    codes = codes_of(as_points(sample(kind, 500, width), False), np.arange(500))
    cells = routing.Cells(codes, 70)
    own, centers = (
        one[:, BYTES:].copy().view(np.int8).astype(int) for one in (codes, cells.centers)
    )
    np.testing.assert_array_equal(-cells.centers[:, TERM], (centers**2).sum(axis=1) // 2)
    products, terms = own @ centers.T, cells.centers[:, TERM]
    own_norms, norms = (np.rint(np.sqrt(-2.0 * one)) for one in (codes[:, TERM], terms))
    scores, each = products + terms, np.arange(500)
    first = scores.argmax(axis=1)
    lacking = np.clip(
        own_norms - products[each, first] // np.maximum(norms[first], 1), 0, own_norms
    )
    scores[each, (scores + np.outer(lacking, norms)).argmax(axis=1)] = 2**20
    nearest = np.argsort(-scores, axis=1, kind="stable")
    for count in (1, 5, 70):
        np.testing.assert_array_equal(
            cells.nearest(codes, np.arange(500), count), nearest[:, :count]
        )


def test_short_rows_do_not_draw_all_others_into_their_cells():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 200)) + rng.normal(0, 0.4, (300, 200)).repeat(20, axis=0)
    X *= rng.uniform(0.5, 1, (len(X), 1))
    codes = codes_of(as_points(X, False), each := np.arange(len(X)))
    assert np.bincount(routing.Cells(codes, 100).nearest(codes, each, 1)[:, 0]).max() < 300


def test_rows_with_no_structure_and_small_tables_are_searched_exactly(rows):
    noise = np.random.default_rng(0).normal(size=(4000, 64))
    for X, recall in (
        (noise, 0.9),
        (rows[:500], 0.5),
        (rows[:, :4], 0.5),
        (rows, 1),
        (rows, 0.9999),
    ):
        found = gs.nearest_neighbors(X, recall=recall)
        assert (found.approximate, found.recall) == (False, 1)
        np.testing.assert_array_equal(found.indices, gs.nearest_neighbors(X).indices)


def test_copies_find_each_other(rows):
    found = gs.nearest_neighbors(np.r_[rows, rows[:100]], recall=0.7)
    np.testing.assert_array_equal(found.indices[:100, 0], len(rows) + np.arange(100))


def test_every_interface_takes_it(rows, tmp_path, capsys):
    links = gs.nearest_neighbors(rows, recall=0.8)
    h = gs.cluster(rows, recall=0.8)
    assert (h.approximate, h.recall) == (True, links.recall)
    assert pickle.loads(pickle.dumps(h)).recall == h.recall
    np.testing.assert_array_equal(h.labels[:, 0], h.labels[links.indices[:, 0], 0])
    assert h.n_clusters != gs.cluster(rows).n_clusters
    np.testing.assert_array_equal(FINCH(rows, distance="euclidean", recall=0.8)[0], h.labels)
    assert gs.cluster(rows, prune_links=True, recall=0.8).n_clusters[0] == h.n_clusters[0]
    assert 0.8 <= geodesic.cluster(rows, recall=0.8).recall < 1

    g = gs.groups(rows, recall=0.8)
    model = gs.SFINCH(recall=0.8).partial_fit(rows[:100]).partial_fit(rows[100:])
    assert g.approximate and 0.8 <= model.recall_ == g.recall < 1
    np.testing.assert_array_equal(model.labels_, g.labels)
    np.testing.assert_array_equal(model.predict(rows[:20] + 0.001), g.labels[:20])
    assert model.score_samples(rows[:1] + 1000) < model.score_samples(rows[:1]) - 5

    np.save(tmp_path / "rows.npy", rows)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    np.testing.assert_array_equal(gs.cluster(mapped, memory="19MB", recall=0.8).labels, h.labels)
    main(["fit", str(tmp_path / "rows.npy"), "--recall", "0.8", "-o", str(tmp_path / "out.npy")])
    assert f"approximate: {h.recall:.1%} of true neighbours" in capsys.readouterr().out
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), h.labels)


@pytest.mark.parametrize("recall", [0, -1, 95, np.nan, "0.9", True])
def test_a_bad_recall_is_refused(recall):
    for call in (gs.cluster, gs.groups, FINCH, lambda X, **given: gs.SFINCH(**given).fit(X)):
        with pytest.raises((ValueError, TypeError), match=r"recall must be .* such as 0\.95"):
            call([[1, 2], [3, 4]], recall=recall)


def test_it_does_not_combine_with_times_or_another_tool():
    for other in ({"times": [0, 1]}, {"neighbors": NearestNeighbors()}):
        with pytest.raises(ValueError, match="only one of"):
            gs.cluster([[1], [2]], recall=0.9, **other)
