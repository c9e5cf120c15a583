from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import block_diag, random_array
from scipy.spatial.distance import cdist

import gpu_sfinch as gs
from gpu_sfinch import geodesic
from gpu_sfinch.geodesic.cluster_graph import ClusterGraph
from tests.samples import blobs, gaussian, lattice, sample


@pytest.mark.parametrize("linkage", ["conductance", "frechet"])
@pytest.mark.parametrize("k", [2, 10, None])
@pytest.mark.parametrize("kind", [blobs, lattice])
def test_a_table_or_an_alpha_graph_gives_what_its_rows_give(kind, k, linkage):
    X = np.rint(sample(kind, 120, 3) * 64)
    X[100:] = X[:20]
    expected = geodesic.cluster(X, -2, linkage, k)
    for given in (
        geodesic.cluster(cdist(X, X), -2, linkage, k, metric="precomputed"),
        geodesic.cluster(geodesic.AlphaGraph(X, -2, k), linkage=linkage),
    ):
        np.testing.assert_array_equal(given.labels, expected.labels)
        np.testing.assert_array_equal(given.cut(7), expected.cut(7))
        with pytest.raises(ValueError, match="no centroids"):
            given.centroids(0)


@pytest.mark.parametrize("linkage", ["conductance", "frechet"])
def test_parts_of_a_sparse_graph_merge_last(linkage):
    X = sample(gaussian, 60, 2)
    graph = gs.nearest_neighbors(X, 10).to_sparse()
    np.testing.assert_array_equal(
        geodesic.cluster(graph, linkage=linkage).labels, geodesic.cluster(X, linkage=linkage).labels
    )
    apart = geodesic.cluster(block_diag([graph, graph, [[0]]]), linkage=linkage)
    assert apart.labels[:, -1].tolist() == [0] * 60 + [1] * 60 + [2]
    assert apart.cut(2).tolist() == [0] * 120 + [1] and not apart.cut(1).any()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.ones((2, 3)), "square"),
        (np.eye(3), "similarities"),
        ([[0, -1], [1, 0]], "row 0 to row 1"),
    ],
)
def test_a_bad_table_is_named(table, message):
    with pytest.raises(ValueError, match=message):
        geodesic.cluster(table, metric="precomputed")


@pytest.mark.parametrize("cluster", [gs.cluster, geodesic.cluster, gs.SFINCH().fit])
def test_sparse_rows_are_shown_the_routes_that_work(cluster):
    with pytest.raises((TypeError, ValueError), match=r"TruncatedSVD.*kneighbors_graph"):
        cluster(random_array((9, 5), density=0.5))


@pytest.mark.parametrize("spread", [4, 300])
def test_no_order_or_grouping_changes_a_sum(spread):
    rng, n = np.random.default_rng(0), 500
    fractions, exponents = rng.uniform(0.5, 1, n), rng.integers(-spread, spread, n)
    ends, sums = np.column_stack([np.zeros(n), np.arange(1, n + 1)]), set()
    for _ in range(5):
        order, parts = rng.permutation(n), np.r_[0, 1 + rng.permutation(n) % 9]
        graph = ClusterGraph.of_links(np.ones(n + 1), ends, fractions[order], exponents[order])
        graph = graph.contracted(parts)
        sums.add(graph.contracted(np.arange(10) > 0).strengths.item())
    ((place, *digits),) = sums
    total = sum(digit * Fraction(2) ** (32 * (int(place) - at)) for at, digit in enumerate(digits))
    exact = sum(
        Fraction(f) * Fraction(2) ** int(e) for f, e in zip(fractions, exponents, strict=True)
    )
    assert abs(total - exact) <= (exact / 2**55 if spread > 4 else 0)
