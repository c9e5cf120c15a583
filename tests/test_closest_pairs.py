import numpy as np
import pytest

import gpu_sfinch as gs
from tests import oracle
from tests.samples import KINDS, METRICS, sample


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_cuts_too_small_for_an_index(kind, metric):
    X = sample(kind, 50, 5)
    hierarchy = gs.cluster(X, metric)
    for k, expected in oracle.cuts(X, metric).items():
        np.testing.assert_array_equal(hierarchy.cut(k), expected)
