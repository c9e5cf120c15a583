import faiss
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import gpu_sfinch as gs
from gpu_sfinch.search import external
from tests import oracle
from tests.samples import METRICS, blobs, sample


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "tool", [NearestNeighbors, lambda: faiss.IndexFlatL2(12)], ids=["sklearn", "faiss"]
)
def test_an_exact_tool_gives_the_exact_result_on_every_level(tool, metric, monkeypatch):
    monkeypatch.setattr(external, "EXACT_UP_TO", 0)
    X = sample(blobs, 600, 12)
    X[100:130] = X[0]
    hierarchy = gs.cluster(X, metric, neighbors=tool())
    oracle.assert_is_finch(hierarchy, X, metric)
    assert hierarchy.approximate
    assert not gs.cluster(X, metric).approximate


def test_a_lossy_index_is_really_used():
    X = sample(blobs, 3000, 12)
    found = gs.cluster(X, neighbors=faiss.index_factory(12, "IVF64,Flat"))
    assert 0.5 < adjusted_rand_score(found.labels[:, 0], gs.cluster(X).labels[:, 0]) < 1


def test_rows_that_get_no_candidate_are_searched_exactly(monkeypatch):
    monkeypatch.setattr(
        external, "candidates", lambda _, points, k: np.full((len(points.values), k), -1, "i4")
    )
    X = sample(blobs, 300, 12)
    oracle.assert_is_finch(gs.cluster(X, neighbors=NearestNeighbors()), X)


@pytest.mark.parametrize("n", [1, 2, 5000])
def test_identical_rows_are_one_cluster(n):
    assert gs.cluster(np.ones((n, 3)), neighbors=NearestNeighbors()).n_clusters == [1]


class GpuIndexFlat(faiss.IndexFlatL2):
    """Has the method by which faiss's GPU indexes are known."""

    searches = 0

    def getDevice(self):
        return 0

    def search(self, *arguments):
        type(self).searches += 1
        return super().search(*arguments)


class GpuIndexCagra(GpuIndexFlat):
    pass


def test_a_gpu_index_is_used_in_place_and_left_empty():
    X, index = sample(blobs, 300, 12).astype(np.float32), GpuIndexFlat(12)
    oracle.assert_is_finch(gs.cluster(X, neighbors=index), X)
    assert GpuIndexFlat.searches and not index.ntotal
    index.add(X)
    with pytest.raises(ValueError, match="holds 300 rows"):
        gs.cluster(X, neighbors=index)
    assert index.ntotal == 300
    with pytest.raises(TypeError, match="GpuIndexCagra twice"):
        gs.cluster(X, neighbors=GpuIndexCagra(12))
