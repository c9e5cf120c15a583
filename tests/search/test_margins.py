"""Attacks on the filters: none may discard what the canonical distance would choose."""

import numpy as np
import pytest

from gpu_sfinch.core.validation import as_points
from gpu_sfinch.runtime.dots import BYTE_OFFSET, SUMS_IN_HALVES
from gpu_sfinch.search.cpu import CpuSearch
from gpu_sfinch.search.device import resolve_device
from gpu_sfinch.search.kd_order import kd_order
from gpu_sfinch.search.knn import Exact, nearest_neighbors
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.sketch import encode
from gpu_sfinch.search.sketch.basis import BYTE_RADIUS, RADIUS, Basis
from gpu_sfinch.search.sketch.index import SketchIndex
from gpu_sfinch.search.space import BOTH, NEAREST, RESTING, Space, ask_all
from tests import oracle
from tests.samples import KINDS, SEARCHES, sample


def space_of(X, role, k=1):
    space = Space(as_points(X, cosine=False), k)
    ask_all(space, np.arange(len(X)), role)
    return space


def scores_of(sketch, stage, at):
    """Every pair's score, from the stored words, as the processor's instructions give it."""
    n, work = sketch.size, sketch.workspace
    rows = np.empty((n, work.rows.shape[1]), np.int32)
    for position in range(n):  # entering a node leaves its row in the workspace
        encode.install(sketch, work, sketch.slots[position : position + 1])
        rows[position] = work.rows[0]
    lanes = np.concatenate(sketch.panels.swapaxes(1, 2))[:n]
    stored = lanes[:, stage["first"] : stage["last"]].copy()
    asked = rows[:, 2 * len(sketch.stages) :][:, stage["first"] : stage["last"]].copy()
    start, own, term = rows[:, [2 * at]], rows[:, [2 * at + 1]], lanes[:, [stage["term"]]]
    if not stage["are_bytes"]:
        return asked.view(np.int16).astype(int) @ stored.view(np.int16).T + start + term.T
    stored, asked = (
        stored.view(np.uint8 if BYTE_OFFSET else np.int8),
        asked.view(np.int8).astype(int),
    )
    products = asked @ stored.T + start
    if SUMS_IN_HALVES:
        is_low, starts = np.arange(asked.shape[1]) % 4 < 2, start.copy().view(np.int16)
        halves = [
            (asked * part) @ stored.T + starts[:, [i]] for i, part in enumerate([is_low, ~is_low])
        ]
        products = sum(half.astype(np.int16).astype(int) for half in halves)
    return products + own.copy().view(np.int16).astype(int) @ term.copy().view(np.int16).T


def assert_bounds_hold(X, basis):
    """Every pair passes every stage at its own distance. Returns the least slack of each."""
    slots = np.arange(len(X), dtype=np.int32)
    sketch = SketchIndex(space_of(X, RESTING), slots, basis, True, in_order=True)._sketch
    limits = np.array(
        [[encode.limit_for(sketch, squared) for squared in row] for row in oracle.distances(X, X)]
    )
    fine = sketch.fine[: len(X)].astype(np.int64)
    bounds = ((fine[:, None] - fine) ** 2).sum(axis=2)
    assert bounds.max() < 2**31
    slacks = [(np.sqrt(limits) - np.sqrt(bounds)).min()]
    for at, stage in enumerate(sketch.stages):
        floors = np.rint(limits.astype(np.float32) * stage["slope"] - np.float32(2))
        slacks.append((scores_of(sketch, stage, at) - floors - 1).min())
    assert min(slacks) >= 0
    return slacks


@pytest.mark.parametrize("width", [8, 24, 128, 512])
def test_rounding_that_pulls_every_byte_apart(width):
    """Sketches that are 1,001 units apart in each column are two whole bytes apart."""
    X = np.array([[500.0], [1501.0], [-499.0], [-1501.0]]) * np.ones(width)
    basis = Basis(np.zeros(width), 1 / 16, None, width, 0, width, 0.016, byte_reach=width**0.5)
    slacks = assert_bounds_hold(X, basis)
    assert slacks[-1] < 0.35 * 2 * width + 8  # of a score of -2 * width


@pytest.mark.parametrize("reach", [1, 200])
@pytest.mark.parametrize("width", [8, 16, 256, 512])
def test_bytes_at_the_edge_of_their_ball_do_not_overflow(width, reach):
    rng = np.random.default_rng(width)
    in_one_half = np.arange(width) % 4 < 2
    lengths = np.linspace(0.9, 1.3, 40)[:, None] * BYTE_RADIUS / in_one_half.sum() ** 0.5
    fewer = in_one_half & (np.arange(width) < np.linspace(0.5, 1, 50)[:, None] * width)
    corners = 300 * rng.choice([-1, 1], (20, width))
    X = np.r_[lengths * in_one_half, -lengths * ~in_one_half, 300 * fewer, corners]
    assert_bounds_hold(50 * X, Basis(np.zeros(width), 1.0, None, width, 0, width, 0.02, reach))


@pytest.mark.parametrize("width", [1, 2, 16, 400])
def test_rounding_that_pulls_every_column_apart(width):
    signs = np.array([[1], [-1]]) * np.ones(width)
    X = np.concatenate([signs * (step + 0.500001) for step in (0, 1, 7, 500)])
    slack = assert_bounds_hold(X, Basis(np.zeros(width), 1.0, None, width, width + width % 2))
    assert slack[0] < 2.01  # the margin is no wider than it must be


@pytest.mark.parametrize("scale", [1e-3, 1, 3e3, 1e9])
@pytest.mark.parametrize("kind", KINDS)
def test_any_axes_and_scale_give_lower_bounds(kind, scale):
    X = sample(kind, 80, 40)
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 31)))[0]
    inside = X @ axes @ axes.T  # the norm of the rest is then all cancellation
    assert_bounds_hold(np.r_[X, inside], Basis(X[0] / 2, scale, axes, 32, 24, 24, 0.01))


def test_opposite_points_far_outside_the_ball_do_not_overflow():
    X = np.array([[1e100] * 1000, [-1e100] * 1000, [RADIUS] + [0] * 999, [-RADIUS] + [0] * 999])
    assert_bounds_hold(X, Basis(np.zeros(1000), 1e140, None, 1000, 1000))


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("width", [3, 6, 50])
def test_neighbours_that_differ_in_the_last_bits(width, search, eager_indexes):
    rng = np.random.default_rng(width)
    offsets = rng.normal(size=width)
    shell = np.array([rng.permutation(offsets) * rng.choice([-1, 1], width) for _ in range(600)])
    center = rng.normal(size=(1, width))
    X, asker = center + shell, space_of(center, NEAREST)
    clusters = [np.arange(600) // 5, np.arange(600) // 50]
    CpuSearch(space_of(X, RESTING), Settings(search), lambda _: clusters).run(asker)
    assert asker.nodes["neighbor"][0] == oracle.distances(center, X).argmin()


@pytest.mark.parametrize("search", SEARCHES)
def test_a_few_lonely_nodes_among_close_pairs(search, eager_indexes):
    rng = np.random.default_rng(0)
    pairs = np.repeat(rng.normal(size=(600, 20)), 2, axis=0) + rng.normal(size=(1200, 20)) / 100
    X = np.r_[pairs, rng.normal(size=(8, 20))]
    space = space_of(X, BOTH)
    CpuSearch(space, Settings(search, once=True)).run(space)
    np.testing.assert_array_equal(space.nodes["neighbor"], oracle.distances(X).argmin(axis=1))


@pytest.mark.parametrize("n_queries", [1, 2, 3, 6, 300])
@pytest.mark.parametrize("kind", KINDS)
def test_neighbours_and_reverse_neighbours_through_brief_sketches(kind, n_queries):
    X, n_resting = sample(kind, 600 + n_queries, 40), 600
    table, space = oracle.distances(X), space_of(X, RESTING)
    among_resting = table[:n_resting, :n_resting]
    space.nodes["neighbor"][:n_resting] = among_resting.argmin(axis=1)
    space.nodes["distance"][:n_resting] = among_resting.min(axis=1)
    ask_all(space, np.arange(n_resting, len(X)), BOTH)
    center, radius = X.mean(axis=0), np.linalg.norm(X - X.mean(axis=0), axis=1).max()
    axes = np.linalg.svd(X - center, full_matrices=False)[2][:31].T
    basis = Basis(center, RADIUS / radius, axes, 32, 24, 16, 0.01)
    SketchIndex(space, space.present_slots(), basis, True).search(space)
    np.testing.assert_array_equal(space.nodes["neighbor"], table.argmin(axis=1))


@pytest.mark.parametrize("width", [2, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_k_neighbours_with_ties(kind, width, eager_indexes):
    X = sample(kind, 700, width)
    slots, distances = nearest_neighbors(as_points(X, False), 7, Exact(resolve_device("cpu")))
    table = oracle.distances(X)
    np.testing.assert_array_equal(slots, np.argsort(table, axis=1, kind="stable")[:, :7])
    np.testing.assert_array_equal(distances, np.sort(table, axis=1)[:, :7])


@pytest.mark.parametrize("n", [1, 16, 17, 1000, 20_000])
def test_kd_order_makes_cells_that_do_not_overlap(n):
    values = np.random.default_rng(n).integers(0, 1 + n // 3, (n, 1)).astype(float)
    order = kd_order(values, 16)
    assert sorted(order) == list(range(n))
    cells = np.split(values[order], range(16, n, 16))
    np.testing.assert_array_equal(
        np.concatenate([np.sort(cell, axis=0) for cell in cells]), np.sort(values, axis=0)
    )
