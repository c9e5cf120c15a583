"""The trees: spheres follow the hierarchy's clusters, and every bound stays valid."""

import numpy as np
import pytest

import gpu_sfinch as gs
from gpu_sfinch.search.tree import packing, upkeep
from gpu_sfinch.search.tree.layout import COORDINATES, FAN_OUT, MAX_WIDTH, REACH
from tests import oracle
from tests.samples import KINDS, blobs, gaussian, line, sample


def tree_of(stream):
    tree = stream._engine.searches[0]._cpu._index._tree
    return tree if upkeep.sync(tree) else None


def branches_with_slots(tree, branch):
    """Each branch at or below this one, with the slots under it; this one last."""
    items = tree.items[branch, : tree.branches["count"][branch]].tolist()
    if tree.branches["is_leaf"][branch]:
        return [(branch, items)]
    below = [branches_with_slots(tree, item) for item in items]
    slots = [slot for found in below for slot in found[-1][1]]
    return [*(pair for found in below for pair in found), (branch, slots)]


def test_a_sphere_is_whole_clusters_or_lies_inside_one():
    stream = gs.Stream(device="cpu", search="spheres")
    stream.insert(sample(gaussian, 2000, 3))
    stream.predict([0, 0, 0], 0)
    tree = tree_of(stream)
    spheres = branches_with_slots(tree, tree.root)
    assert len(spheres) > 2000 / FAN_OUT
    for labels in stream.hierarchy().labels.T:
        sizes = np.bincount(labels)
        for _, slots in spheres:
            met = np.unique(labels[slots])
            assert len(met) == 1 or sizes[met].sum() == len(slots)


def assert_bound_holds(tree, branch, slots):
    up, lane = tree.branches["up"][branch], tree.branches["lane"][branch]
    reach, bound = tree.bounds[up, REACH, lane], tree.bounds[up, COORDINATES:, lane]
    points, squares = tree.space.points.values[slots], tree.space.nodes["distance"][slots]
    if tree.spherical:
        apart = np.linalg.norm(points - bound[:-1], axis=1)
        assert apart.max() <= bound[-1]
        assert (apart + np.sqrt(squares)).max() <= reach
    else:
        low, high = np.split(bound, 2)
        assert ((low <= points) & (points <= high)).all()
        assert squares.max() <= reach


@pytest.mark.parametrize("search", ["spheres", "auto"])
@pytest.mark.parametrize("kind", [gaussian, blobs, line])
def test_bounds_hold_what_is_below_them_after_every_update(kind, search):
    X, stream = sample(kind, 900, 3), gs.Stream(device="cpu", search=search, window=400)
    stream.insert(X[:300])
    n_checked = 0
    for row in X[300:]:
        stream.insert(row)
        if tree := tree_of(stream):
            found = branches_with_slots(tree, tree.root)
            assert sorted(found[-1][1]) == tree.space.present_slots().tolist()
            assert tree.branches["count"].max() <= FAN_OUT
            for branch, slots in found[:-1]:
                assert_bound_holds(tree, branch, slots)
            n_checked += 1
    assert n_checked > 550


@pytest.mark.parametrize("kind", KINDS)
def test_spheres_drawn_in_some_of_the_columns(kind):
    X, stream = sample(kind, 150, MAX_WIDTH + 20), gs.Stream(device="cpu", search="spheres")
    for row in X:
        stream.insert(row)
    oracle.assert_is_finch(stream.hierarchy(), X)


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_leaves_that_walk_together(kind, width, eager_indexes):
    X = sample(kind, 700, width)
    oracle.assert_is_finch(gs.cluster(X, device="cpu"), X)


def test_a_cluster_too_big_for_a_branch_shares_none():
    clusters = np.repeat([0, 1, 2, 3, 4], [3, 4, 40, 2, 15])
    order, seams = packing.by_cluster(np.arange(64), [clusters])
    assert order.tolist() == list(range(64))
    leaves, *_, top = packing.tiers(seams)
    assert leaves.tolist() == [0, 7, 23, 39, 47, 49, 64]
    assert len(top) == 2
