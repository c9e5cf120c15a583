"""Merge the clusters of a graph pair by pair, those that conduct best first."""

import numpy as np

from gpu_sfinch.core.components import root_of
from gpu_sfinch.geodesic.strengths import STRENGTH, Strengths, add_link, as_float, conductance
from gpu_sfinch.runtime.jit import compiled, entry
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.types import NONE, Floats, Int32Table, Int64s, Slots


class Agglomeration(Struct):
    """A link is an *arc* at each of its ends. Parallel arcs are added up when they are met.

    Each of the first clusters has a run of arcs, and a merged cluster chains its parts' runs.
    """

    is_single: bool
    sizes: Floats
    targets: Slots
    strengths: Strengths
    starts: Int64s  # of the runs
    stops: Int64s  # of what is in use
    nexts: Slots  # runs. A cluster's chain begins with its own
    lasts: Slots
    owners: Slots  # point, in a chain, to the cluster that each is now part of
    ages: Int64s  # the order in which the clusters last changed
    met: Int64s  # the arc to each cluster, during one look
    clock: int
    leaving: float  # as `ClusterGraph.leaving`, of the cluster that looked last

    def __init__(
        self, ends: np.ndarray, strengths: np.ndarray, sizes: np.ndarray, is_single: bool
    ) -> None:
        super().__init__()
        n = self.clock = len(sizes)
        self.is_single, self.sizes = is_single, sizes.copy()
        self.targets, self.strengths = (zeros(ends.size, t) for t in (np.int32, STRENGTH))
        self.starts = np.r_[0, np.bincount(ends.ravel(), minlength=n).cumsum()]
        self.stops, self.nexts = self.starts[:-1].copy(), np.full(n, NONE, np.int32)
        self.lasts, self.owners = np.tile(np.arange(n, dtype=np.int32), (2, 1))
        self.ages, self.met = np.arange(n), np.full(n, NONE)
        _list_arcs(self, ends, strengths)

    def nearest(self, one: int) -> tuple[tuple[float, float], int]:
        exponent, fraction, other = _nearest(self, one)
        return (-exponent, -fraction), other

    def unite(self, low: int, high: int) -> None:
        _unite(self, low, high)


@entry
def _list_arcs(state: Agglomeration, ends: Int32Table, strengths: Strengths) -> None:
    for link in range(len(ends)):
        for side in range(2):
            one = ends[link, side]
            arc, state.stops[one] = state.stops[one], state.stops[one] + 1
            state.targets[arc], state.strengths[arc] = ends[link, 1 - side], strengths[link]


@entry
def _unite(state: Agglomeration, low: int, high: int) -> None:
    state.nexts[state.lasts[low]], state.lasts[low] = high, state.lasts[high]
    state.sizes[low] += state.sizes[high]
    state.owners[high], state.ages[low] = low, state.clock
    state.clock += 1


@compiled
def _tidy(state: Agglomeration, one: int) -> None:
    """Move a cluster's arcs to the front of its chain, less the inner and the parallel ones."""
    targets, strengths, met = state.targets, state.strengths, state.met
    run, filled, end = one, one, state.starts[one]
    while run != NONE:
        for arc in range(np.uint64(state.starts[run]), np.uint64(state.stops[run])):
            other = np.uint32(root_of(state.owners, targets[arc]))
            if other == one:
                continue
            if met[other] != NONE:
                add_link(state.is_single, strengths, met[other], strengths, int(arc))
                continue
            while end == state.starts[filled + 1]:
                state.stops[filled], filled = end, int(state.nexts[filled])
                end = state.starts[filled]
            targets[np.uint64(end)], strengths[np.uint64(end)] = other, strengths[arc]
            met[other], end = end, end + 1
        run = int(state.nexts[run])
    state.stops[filled], state.nexts[filled], state.lasts[one] = end, NONE, filled


@entry
def _nearest(state: Agglomeration, one: int) -> tuple[float, float, int]:
    """Newer clusters are passed over, or all round a growing hub would look after each merge."""
    _tidy(state, one)
    best, run, leaving = (-np.inf, 0.0, -one), one, 0.0
    while run != NONE:
        for arc in range(state.starts[run], state.stops[run]):
            other = state.targets[arc]
            state.met[other], n_pairs = NONE, state.sizes[one] * state.sizes[other]
            leaving += as_float(state.strengths, arc)
            exponent, fraction = conductance(state.is_single, state.strengths, arc, n_pairs)
            if (exponent, fraction, -other) > best and state.ages[other] < state.ages[one]:
                best = exponent, fraction, -other
        run = int(state.nexts[run])
    state.leaving = leaving
    return best[0], best[1], -best[2]
