import numpy as np
import pytest

from gpu_sfinch.core.metric import centroid_points, distance
from gpu_sfinch.core.validation import as_points
from tests import oracle
from tests.samples import METRICS


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "centroids"])
@pytest.mark.parametrize("width", [1, 3, 8, 9, 31, 32, 33, 100, 784])
def test_the_canonical_distance_bit_for_bit(width, dtype, metric):
    X, counts = np.random.default_rng(width).uniform(1, 255, (12, width)), np.ones(12)
    if dtype == "centroids":
        counts = np.arange(1, 13)
        points = centroid_points(X, counts, metric == "cosine")
    else:
        X = X.astype(dtype)
        points = as_points(X, metric == "cosine")
    expected = oracle.points_of(X, counts, metric)
    assert points.coordinates(np.arange(12)).tobytes() == expected.tobytes()
    found = [[distance(points, i, points, j) for j in range(12)] for i in range(12)]
    assert found == oracle.distances(expected, expected).tolist()


@pytest.mark.parametrize("width", [9, 784, 33_025, 33_026])
def test_bytes_have_the_canonical_distance(width):
    X = np.random.default_rng(width).integers(256, size=(4, width), dtype=np.uint8)
    X[0], X[1] = 0, 255
    points = as_points(X, cosine=False)
    found = [[distance(points, one, points, other) for other in range(4)] for one in range(4)]
    np.testing.assert_array_equal(found, oracle.distances(X.astype(float), X.astype(float)))
