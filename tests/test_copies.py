import numpy as np
import pytest

from gpu_sfinch.core.copies import PointSet, _hash_all, first_copies
from gpu_sfinch.core.validation import as_points


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 8, 11])
def test_each_row_is_given_its_first_copy(width, dtype):
    X = np.random.default_rng(width).integers(2, size=(3000, width)).astype(dtype)
    _, firsts, groups = np.unique(X, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(first_copies(as_points(X, False)), firsts[groups])


def test_copies_are_those_of_the_metric():
    X = [[0.0, 1], [-0.0, 1], [0, 4], [1, 0]]
    assert first_copies(as_points(X, cosine=False)).tolist() == [0, 0, 2, 3]
    assert first_copies(as_points(X, cosine=True)).tolist() == [0, 0, 0, 3]


@pytest.mark.parametrize("kind", ["grid", "signs", "orders", "last bits"])
def test_regular_rows_collide_no_more_than_by_chance(kind):
    rng, n = np.random.default_rng(0), 40_000
    X = {
        "grid": np.indices((200, 200)).reshape(2, n).T,
        "signs": rng.choice([-1, 1], (n, 70)),
        "orders": rng.permuted(np.tile(np.arange(40), (n, 1)), axis=1),
        "last bits": 1 + rng.integers(4, size=(n, 24)) * 2.0**-52,
    }[kind]
    table = PointSet(as_points(X, cosine=False))
    _hash_all(table, 0, n)
    assert len(np.unique(table.hashes)) > n - 5
