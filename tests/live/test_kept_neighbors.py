"""A stream's graph is the batch fit's, and is kept with little searching."""

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.live import neighbors
from gpu_sfinch.search.dispatch import Search
from tests import oracle
from tests.samples import KINDS, blobs, sample


def assert_lists_are_exact(stream, X):
    found = stream.groups(steady=False)
    lists = stream._graph._neighbors._lists
    table = oracle.distances(X[lists.ids])
    np.testing.assert_array_equal(
        lists.near[:, :20], np.argsort(table, axis=1, kind="stable")[:, :20]
    )
    np.testing.assert_array_equal(lists.squared[:, :20], np.sort(table, axis=1)[:, :20])
    return found


@pytest.mark.parametrize("width", [3, 14])
@pytest.mark.parametrize("kind", KINDS)
def test_lists_through_inserts_removals_and_a_window(kind, width, eager_indexes, monkeypatch):
    monkeypatch.setattr(neighbors, "_MOST_SEARCHED", 0.99)
    X, rng, stream = (
        sample(kind, 600, width),
        np.random.default_rng(0),
        gs.Stream(device="cpu", window=300),
    )
    stream.insert(X[:280])
    if len(np.unique(X[:280], axis=0)) < 60:
        pytest.skip("too few distinct rows to have lists")
    for block in np.split(X[280:], [1, 9, 40, 41, 70, 100, 130, 170, 200, 260]):
        stream.insert(block)
        stream.remove(rng.choice(stream.ids, len(block) // 3, replace=False))
        found = assert_lists_are_exact(stream, X)
    batch = gs.groups(X[stream.ids], device="cpu")
    for name in ("labels", "confidence", "outlier_scores"):
        np.testing.assert_array_equal(getattr(found, name), getattr(batch, name))
    rows = batch.exemplars(2)
    np.testing.assert_array_equal(found.exemplars(2), np.where(rows < 0, -1, stream.ids[rows]))


def test_only_newcomers_and_short_lists_search(monkeypatch):
    X, stream, asked = sample(blobs, 2040, 10), gs.Stream(device="cpu", window=2000), []
    stream.insert(X[:2000])
    assert "_graph" not in vars(stream)
    stream.groups(steady=False)
    stream.insert(X[2000:])
    run = Search.run
    monkeypatch.setattr(Search, "run", lambda self: asked.append(self.space.n_queries) or run(self))
    assert_lists_are_exact(stream, X)
    stream.groups(steady=False)
    assert len(asked) == 1 and 40 <= asked[0] < 50


def test_nearest_has_copies_and_breaks_ties_by_id():
    stream = gs.Stream()
    stream.insert([[9], [1], [-1], [1], [-1], [3], [1]])
    stream.remove(1)
    near = stream.nearest([[0], [3]], k=4)
    assert near.indices.tolist() == [[2, 3, 4, 6], [5, 3, 6, 2]]
    assert near.distances.tolist() == [[1, 1, 1, 1], [0, 2, 2, 4]]
    assert near.to_sparse().shape == (2, 7)
    assert stream.nearest([0], k=6).indices.tolist() == [[2, 3, 4, 6, 5, 0]]
    with pytest.raises(ValueError, match="has 6 live rows"):
        stream.nearest([0], k=7)
