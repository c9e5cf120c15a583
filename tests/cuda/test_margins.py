"""Pairs built to use up each term of the filters' margins. docs/gpu.md names the terms."""

import numpy as np
import pytest

from gpu_sfinch.core.validation import as_points
from gpu_sfinch.search.cuda import sketches
from gpu_sfinch.search.cuda.gpu import open_gpu
from gpu_sfinch.search.cuda.table import Table
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import Search, resting_space
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.sketch.basis import RADIUS, Basis
from gpu_sfinch.search.space import BOTH, NEAREST, RESTING, Space, ask_all
from tests import oracle
from tests.cuda import stand_in
from tests.cuda.test_exactness import assert_first_neighbors
from tests.samples import gaussian, sample

NUDGE = 1e-9
# Above 16384, float16 values are 16 apart, so 16392 and 17400 are where rounding turns.
PAIRS = {
    "both ends round apart": (16392 - NUDGE, 17400 + NUDGE, 1),
    "the far end rounds away": (0, 16392 + NUDGE, 1),
    "one end is flushed to zero": (0.99 * 2**-14, 1.01 * 2**-14, 1),
    "a long sum loses all it may": (16384, 16384 + NUDGE, 1024),
    "a short sum loses all it may": (16384, 16384 + NUDGE, 1),
    "far outside the ball": (1e90, -1e90, 1),
}


def assert_found_at_the_limit(X, method, direction, others_present=True):
    """The first row asks. The last is just within its limit, or has it just within reach."""
    space = Space(as_points(X, False))
    ask_all(space, np.arange(len(X)), RESTING)
    seeker, sought = (0, len(X) - 1) if direction == "forward" else (len(X) - 1, 0)
    space.nodes["distance"], space.nodes["role"][0] = 0, NEAREST if seeker == 0 else BOTH
    space.nodes["distance"][seeker] = np.nextafter(oracle.distances(X)[0, -1], np.inf)
    space.nodes["neighbor"], space.queries[0], space.n_queries = -1, 0, 1
    space.nodes["present"][1:-1] = others_present
    Search(space, Settings(method), Device("cuda")).run()
    assert space.nodes["neighbor"][seeker] == sought


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("emulated_major", [7, 9])
def test_a_pair_on_the_bound_passes_the_tensor_cores(
    emulated_major, pair, direction, gpu, monkeypatch
):
    vars(stand_in.machine).update(
        major=emulated_major, minor=5
    )  # which instruction the emulator compiles
    open_gpu.cache_clear()
    *ends, width = PAIRS[pair]
    unmoved = Basis(np.zeros(width), 1.0, None, width, width)
    monkeypatch.setattr(sketches, "_choose_basis", lambda *_: unmoved)
    X = np.zeros((sketches.TILE + 1, width))  # in two tiles, so that no other pair lets it in
    X[[0, -1], 0] = ends
    for rows in (X, X[::-1].copy()):
        assert_found_at_the_limit(rows, "exhaustive", direction, others_present=False)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize("size", [1, 1e-161])
def test_a_pair_on_the_bound_passes_the_spheres(size, direction, gpu):
    """On a line the triangle inequality is an equality, and at 1e-161 squares lose their digits."""
    rng = np.random.default_rng(0)
    for _ in range(25):
        gaps = rng.uniform(1, 2, (64, 1))
        gaps[32] /= 2  # between two spheres
        X = gaps.cumsum(axis=0)[np.r_[31, :31, 33:64, 32]]
        X = np.column_stack([X * rng.normal(size=3) * size, np.ones(64)])
        assert_found_at_the_limit(X, "spheres", direction)


def test_sketches_are_what_the_proof_assumes(each_order, monkeypatch):
    X, axes = sample(gaussian, 13, 300), np.linalg.qr(sample(gaussian, 300, 40, seed=1))[0]
    basis = Basis(X[0], 900.0, axes, 41, 41)
    monkeypatch.setattr(sketches, "_choose_basis", lambda *_: basis)
    with each_order.active():
        table = Table(each_order, resting_space(as_points(X, False)), 0, len(X), len(X))
        bits, norms, _ = map(
            each_order.download, sketches.SketchFilter(table, Settings())._sketches
        )
    matrices = bits.view(np.float16).reshape(2, 16, 4, 8, 8).astype(float)
    found = matrices.transpose(1, 3, 0, 2, 4).reshape(128, 64)

    scaled = (X - basis.center) * basis.scale
    pulled = scaled / np.maximum(1, np.linalg.norm(scaled, axis=1, keepdims=True) / RADIUS)
    assert 1 < np.count_nonzero((pulled != scaled).any(axis=1)) < len(X) - 1
    expected = np.zeros((128, 64))
    expected[:13, :40] = pulled @ axes
    expected[:13, 40] = np.linalg.norm(pulled - pulled @ axes @ axes.T, axis=1)
    np.testing.assert_allclose(found, expected, rtol=2**-11)
    np.testing.assert_allclose(norms, np.square(found).sum(axis=1), rtol=2**-24)


@pytest.mark.parametrize("error", [-1, 1])
@pytest.mark.parametrize("search", ["exhaustive", "projected"])
def test_neighbors_that_float16_cannot_tell_apart(search, error, gpu, eager_indexes):
    stand_in.machine.dot_error = error
    centers = np.repeat(sample(gaussian, 4, 64), 25, axis=0)
    for spread in (1e-2, 1e-3, 1e-5):
        assert_first_neighbors(centers + spread * sample(gaussian, 100, 64, seed=1), search)
