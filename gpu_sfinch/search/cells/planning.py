"""How many cells each node visits: as few as give a sample enough of its true neighbours."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpu_sfinch.core.validation import MAX_ROWS
from gpu_sfinch.search.cells.joins import MOST_JOINED
from gpu_sfinch.search.cells.routing import Cells

# These decide a result, so none may depend on the machine.
MOST_MET = 1 / 6  # of the others, by a node; beyond it the exact search is as cheap
FIRST_CELLS = 32  # listed before it is known how many are needed
_ERRORS = 3  # standard errors by which the sample has to pass
_NEEDS = 0.2, 3.0  # the least and the most, against the median node's
_EFFORT_STEP = 1.03
_FEWEST_JOINED = 5  # neighbours; a join of shorter lists finds little
_JOIN_GAIN = 0.14  # a join leaves, of a share m of misses, seldom over m ** 1.5 / (this * k ** 0.5)
_JOIN_VISITS, _JOIN_WIDTH = 1, 256  # its cost for each neighbour, which grows past so many columns


def needs_of(distances: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """A node needs more visits if its neighbours at home are far, or other cells nearly as near."""
    doubts = np.minimum(distances, 1e290) / (leads + 1)
    usual = np.median(doubts) + 1e-300
    return (np.clip(doubts, *np.multiply(_NEEDS, usual)) / usual).astype(np.float32)


class Plan(NamedTuple):
    """How many cells are visited by the median node, and at most."""

    effort: float
    most: int
    n_met: float = 0  # by a node, on average
    needs_joins: bool = False

    def counts(self, needs: np.ndarray) -> np.ndarray:
        return np.minimum(np.ceil(needs * self.effort), self.most).astype(np.int32)


def _plans(listed: int, most: int) -> Iterator[Iterator[Plan]]:
    """Those that keep to the cells already listed, and then the others. Each run's work rises."""
    yield (Plan(effort, min(listed, most)) for effort in _efforts(1, 2 * min(listed, most)))
    if listed < most:
        yield (Plan(effort, min(int(2 * effort), most)) for effort in _efforts(listed / 2, most))


def _efforts(effort: float, most: float) -> Iterator[float]:
    while effort <= most:
        yield effort
        effort *= _EFFORT_STEP


@dataclass
class Sample:
    """Some nodes, and their true neighbours."""

    codes: np.ndarray  # of those involved
    homes: np.ndarray
    needs: np.ndarray
    involved: np.ndarray
    places: np.ndarray  # in `involved`: a row for each node, and after it its neighbours
    _routed: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def plans(self, recall: float, cells: Cells, width: int) -> Iterator[Plan]:
        """One that leaves the last misses to joins, if that is cheaper; then one that does not."""
        k = self.places.shape[1] - 1
        share = round(1 - (_JOIN_GAIN * k**0.5 * (1 - recall)) ** (2 / 3), 4)  # alike by any `pow`
        if _FEWEST_JOINED <= k <= MOST_JOINED and share < recall:
            if not (first := self._widening(share, cells)):
                return
            n_visits = _JOIN_VISITS * k * max(1, width / _JOIN_WIDTH)
            joining = n_visits * len(self.homes) / len(cells.centers)
            cheaper = self._plan_for(recall, cells, first.n_met + joining)
            yield cheaper or first._replace(needs_joins=True)
        if plan := self._widening(recall, cells):
            yield plan

    def _widening(self, recall: float, cells: Cells) -> Plan | None:
        plan = self._plan_for(recall, cells)
        return self._plan_for(recall, cells) if plan is None and cells.widen() else plan

    def _plan_for(self, recall: float, cells: Cells, most_met: float = math.inf) -> Plan | None:
        """The first that gives that recall; None if all are too much work.

        A true neighbour is found if either node visits the other's home, so no search is needed.
        """
        own, others = np.broadcast_arrays(self.places[:, :1], self.places[:, 1:])
        ends, needs, n_met = np.stack([own, others]), self.needs[self.involved], np.empty((0, 0))
        for plans in _plans(FIRST_CELLS, cells.most_visited):
            for plan in plans:
                if plan.most > n_met.shape[1]:
                    key = 4 * plan.most if n_met.size else plan.most, cells.breadth
                    if key not in self._routed:
                        self._routed[key] = self._route(cells, ends, key[0])
                    ranks, n_met = self._routed[key]
                counts = plan.counts(needs)
                met = np.take_along_axis(n_met, counts[own[:, :1]] - 1, axis=1)
                if met.mean() > min(most_met, MOST_MET * len(self.homes)):
                    break
                if is_enough((ranks < counts[ends]).any(axis=0), recall):
                    return plan._replace(n_met=met.mean())
        return None

    def _route(self, cells: Cells, ends: np.ndarray, listed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rank, for each end, of the other's home; and how many a node meets, rank by rank."""
        homes = self.homes[self.involved][ends]
        routes = cells.nearest(self.codes, np.arange(len(self.involved)), listed)
        ranks = np.where(homes == homes[::-1], 0, MAX_ROWS)
        for rank in range(routes.shape[1]):
            np.minimum(ranks, rank, out=ranks, where=routes[ends, rank] == homes[::-1])
        sizes = np.bincount(self.homes, minlength=len(cells.centers))
        return ranks, sizes[routes[self.places[:, 0]]].cumsum(axis=1)


def is_enough(is_found: np.ndarray, recall: float) -> bool:
    """Whether a sample, with a row for each node's true neighbours, surely has that recall."""
    (n, k), hits = is_found.shape, is_found.sum(axis=1)
    total, squares = int(hits.sum()), int(hits @ hits)
    error = math.sqrt((n * squares - total * total) / n**3)
    return total / n - _ERRORS * error >= recall * k
