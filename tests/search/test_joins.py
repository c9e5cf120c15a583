"""The local join, against one written with sets."""

import itertools

import numpy as np
import pytest

from gpu_sfinch.core.validation import as_points
from gpu_sfinch.search.cells.codes import BYTES, codes_of
from gpu_sfinch.search.cells.joins import joined
from gpu_sfinch.search.cells.visits import CpuVisits
from gpu_sfinch.search.dispatch import asking_space
from gpu_sfinch.search.sketch.basis import SharedAxes
from gpu_sfinch.search.space import NONE
from tests import oracle
from tests.samples import blobs, gaussian, sample, tied_fractions


def after_a_join(lists, distances, rough, homes, k):
    followers = [[] for _ in lists]
    for rank, node in itertools.product(range(k), np.argsort(homes, kind="stable")):
        if rank < len(lists[node]):
            followers[lists[node][rank]].append(node)
    limits = [
        rough(node, own[-1], True) if len(own) == k else np.inf for node, own in enumerate(lists)
    ]
    met = [set(own) for own in lists]
    for own, others in zip(lists, followers, strict=True):
        for a, b in itertools.permutations({*own, *others[:k]}, 2):
            if rough(a, b) <= max(limits[a], limits[b]):
                met[a].add(b)
    return [sorted(own, key=lambda b: (distances[a, b], b))[:k] for a, own in enumerate(met)]


@pytest.mark.parametrize(
    ("kind", "width", "k"), [(gaussian, 9, 5), (tied_fractions, 9, 8), (blobs, 70, 32)]
)
def test_it_offers_the_likely_pairs_of_every_circle(kind, width, k):
    """Some slots hold no node, and some lists are short."""
    rng, X = np.random.default_rng(0), sample(kind, 330, width)
    slots, points = np.sort(rng.choice(len(X), 300, replace=False)), as_points(X, False)
    routes = rng.integers(40, size=(len(slots), 3)).astype(np.uint16)
    homes, counts = routes[:, 0].copy(), rng.integers(1, 4, len(slots), np.int32)
    space = asking_space(points, k, None, slots)
    by_cell = CpuVisits(space, slots, homes, SharedAxes(once=True))
    by_cell.stay_home()
    by_cell.visit(routes, counts)

    codes = codes_of(points, slots)[:, BYTES:].copy().view(np.int8)
    squares = oracle.distances(codes.astype(float))

    def rough(a, b, is_limit=False):
        apart = squares[a, b]
        return np.float32(apart + is_limit * 2 * np.sqrt(apart + codes.shape[1] + 4 * BYTES))

    def as_lists(table):
        return [np.searchsorted(slots, row[row != NONE]).tolist() for row in table[slots]]

    before = as_lists(space.ranked_slots)
    for table in itertools.islice(joined(space, slots, homes, routes, counts), 2):
        expected = after_a_join(before, oracle.distances(X[slots]), rough, homes, k)
        assert as_lists(table) == expected != before
        before = expected
