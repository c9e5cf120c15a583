import faiss
import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from gpu_sfinch.core.metric import centroid_points
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.search.device import resolve_device
from gpu_sfinch.search.external import Proposed, candidates
from gpu_sfinch.search.knn import Exact, nearest_neighbors

CPU = resolve_device("cpu")
X = np.random.default_rng(0).normal(size=(700, 20))
EXACT_TOOLS = [NearestNeighbors(), faiss.IndexFlatL2(20)]


def assert_exact(tool, points, k=3):
    found, expected = (
        nearest_neighbors(points, k, one) for one in (Proposed(tool, CPU, points), Exact(CPU))
    )
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_array_equal(found[1], expected[1])


@pytest.mark.parametrize("tool", EXACT_TOOLS)
@pytest.mark.parametrize("rows", [X, X + 1e9, X * 1e80, X * 1e-80, X[:4], X[:9]])
def test_an_exact_tool_gives_the_engines_neighbors(tool, rows):
    assert_exact(tool, as_points(rows, cosine=False))


@pytest.mark.parametrize("tool", [NearestNeighbors(metric="cosine"), faiss.IndexFlatIP(20)])
def test_cosine_tools_search_centroids(tool, monkeypatch):
    monkeypatch.setattr("gpu_sfinch.search.external.EXACT_UP_TO", 0)
    assert_exact(tool, centroid_points(X + 1, np.arange(1, len(X) + 1), cosine=True))


def test_the_users_object_is_unchanged():
    estimator, index = NearestNeighbors(), faiss.index_factory(20, "IVF4,Flat")
    filled = faiss.IndexFlatL2(20)
    filled.add(X[:5].astype(np.float32))
    for tool in (estimator, index, filled):
        found = candidates(tool, as_points(X, cosine=False), 3)
        assert found.dtype == np.int32 and ((found >= 0).sum(axis=1) >= 3).all()
        assert not (found == np.arange(len(X))[:, None]).any()
    assert not hasattr(estimator, "n_samples_fit_")
    assert (index.is_trained, index.ntotal, filled.ntotal) == (False, 0, 5)


def test_an_index_too_big_to_train_still_answers():
    assert_exact(faiss.index_factory(20, "IVF256,Flat"), as_points(X[:40], cosine=False))


@pytest.mark.parametrize("cosine", [False, True])
def test_points_left_short_are_searched_exactly(cosine):
    class Forgetful(NearestNeighbors):
        def kneighbors(self, *args, **options):
            found = super().kneighbors(*args, **options)
            found[::3] = -1
            found[1::3] = found[1::3, 1:2]
            return found

    assert_exact(Forgetful(), as_points(X, cosine))


@pytest.mark.parametrize(
    ("tool", "error", "cause"),
    [
        ("faiss", TypeError, "must be an estimator"),
        (NearestNeighbors, TypeError, "must be an estimator"),
        (faiss.IndexFlatL2(3), ValueError, "for 3 columns"),
        (faiss.IndexFlatIP(20), ValueError, "inner-product"),
    ],
)
def test_other_objects_are_refused_even_for_two_rows(tool, error, cause):
    with pytest.raises(error, match=cause):
        candidates(tool, as_points(X[:2], cosine=False), 1)
