import numpy as np
import pytest

import gpu_sfinch as gs
from tests import oracle
from tests.samples import KINDS, METRICS, sample


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rule", ["ward", "centroid"])
def test_cuts_too_small_for_an_index(kind, metric, rule):
    X = sample(kind, 50, 5)
    hierarchy = gs.cluster(X, metric)
    for k, expected in oracle.cuts(X, metric, rule).items():
        np.testing.assert_array_equal(hierarchy.cut(k, rule), expected)
