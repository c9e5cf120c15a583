import numpy as np
import pytest

from gpu_sfinch.core.validation import as_points
from gpu_sfinch.search import few
from gpu_sfinch.search.sketch.basis import RADIUS
from tests import oracle
from tests.samples import KINDS, METRICS, gaussian, sample


def is_exact(X, metric="euclidean"):
    table = oracle.distances(oracle.points_of(X, np.ones(len(X)), metric))
    neighbors, lengths = few.all_first_neighbors(as_points(X, metric == "cosine"))
    return (neighbors == table.argmin(axis=1)).all() and (lengths == table.min(axis=1)).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [1, 8, 9, 67])
@pytest.mark.parametrize("kind", KINDS)
def test_neighbours_and_distances(kind, width, metric):
    for n in (2, 5, 64, 131):
        assert is_exact(sample(kind, n, width, seed=n), metric)


@pytest.mark.parametrize("outlier", [1e3, 1e5, 1e99])
def test_an_outlier_that_rounds_the_rest_together(outlier):
    X = sample(gaussian, 100, 5)
    X[17] *= outlier
    assert is_exact(X)


def test_rounding_that_moves_the_neighbour_away_and_a_rival_closer(monkeypatch):
    """The far pair makes one step of the rounding 1, and the mirror image keeps the centre at 0."""
    near = np.array([[100.49], [105.51], [95.51]]) * np.ones(400)
    near[2, :20] -= 0.9
    X = np.r_[near, -near, np.eye(1, 400) * [[RADIUS], [-RADIUS]]]
    assert is_exact(X)
    honest = few.rounding_margin
    monkeypatch.setattr(few, "rounding_margin", lambda width: honest(width) / 4)
    assert not is_exact(X)
