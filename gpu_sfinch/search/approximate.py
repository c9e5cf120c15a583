"""Neighbours from the nearest cells only: as many as an exact check on a sample calls for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.core.validation import MAX_ROWS
from gpu_sfinch.search.cells.codes import codes_of
from gpu_sfinch.search.cells.routing import CELL_SIZE, Cells
from gpu_sfinch.search.cuda.gpu import Gpu
from gpu_sfinch.search.dispatch import asking_space, visits_on
from gpu_sfinch.search.islands import search_apart
from gpu_sfinch.search.knn import Ranking, Source
from gpu_sfinch.search.space import NONE, Space

# These decide a result, so none may depend on the machine. `large` times both sides of them.
FEWEST_NODES, FEWEST_COLUMNS = 30_000, 9  # below these, the exact search is as cheap
_MOST_MET = 1 / 6  # and so it is if a node would meet more than this share of the others
_CHECKED = 1000, 4000  # the fewest and the most nodes in the sample, for a usual recall
_MISSES = 30  # that the sample must have room for
_ERRORS = 3  # standard errors by which the sample has to pass
_FIRST_CELLS = 32, 64  # listed for one neighbour, or more, before it is known how many are needed
_NEEDS = 0.2, 3.0  # the least and the most, against the median node's
_EFFORT_STEP = 1.03

# Visits made elsewhere: they take a space, its slots, their homes, and what `Visits.visit` does.
Visit = Callable[[Space, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]


def with_recall(wanted: float, exact: Source, visit: Visit | None = None) -> Source:
    return exact if wanted == 1 else Approximate(wanted, exact, visit)


class Approximate:
    """Finds at least the share ``wanted`` of true neighbours, or leaves the work to ``exact``."""

    def __init__(self, wanted: float, exact: Source, visit: Visit | None) -> None:
        self._wanted, self._exact, self._visit = wanted, exact, visit
        self.device = exact.device
        self.is_exact = True
        self.recall: float | None = 1.0  # the least that any search has measured

    def search(self, points: Points, slots: np.ndarray, k: int, within: Any) -> Ranking:
        if within is not None or not self._n_checked(points, len(slots), k):
            return self._exact.search(points, slots, k, within)
        apart = search_apart(points, slots, k, None, self._search_part, self.device)
        return apart or self._search_part(points, slots, k, None)

    def _n_checked(self, points: Points, n: int, k: int) -> int:
        """The size of the sample; 0 if the exact search is as cheap."""
        count = max(int(np.clip(n // 512, *_CHECKED)), int(_MISSES / (1 - self._wanted)))
        is_large = n >= FEWEST_NODES and points.width >= FEWEST_COLUMNS
        return count if is_large and count + k < _MOST_MET * n else 0

    def _search_part(self, points: Points, slots: np.ndarray, k: int, _within: None) -> Ranking:
        ranking = None
        if n_checked := self._n_checked(points, len(slots), k):
            work = len(slots) * points.width * _FIRST_CELLS[k > 1] * CELL_SIZE
            search = partial(self._search_cells, points, slots, k, n_checked)
            ranking = self.device.run(work, search)
        return ranking or self._exact.search(points, slots, k, None)

    def _search_cells(
        self, points: Points, slots: np.ndarray, k: int, n_checked: int, gpu: Gpu | None
    ) -> Ranking | None:
        """None if that would be no cheaper."""
        codes = codes_of(points, slots)
        cells = Cells(codes, len(slots) // CELL_SIZE)
        routes, leads = cells.routes(codes, np.arange(len(slots)), _FIRST_CELLS[k > 1])
        homes = routes[:, 0].copy()
        del codes  # they are cheap to make again, and as large as a quarter of the index
        if np.square(np.bincount(homes)).sum() > _MOST_MET * len(slots) ** 2:
            return None
        space = asking_space(points, k, None, slots)
        by_cell = visits_on(gpu, space, slots, homes)
        by_cell.stay_home()

        checked = np.random.default_rng(0).choice(len(slots), n_checked, replace=False)
        truth = by_cell.true_neighbors(slots[checked])
        needs = _needs(space.nodes["distance"][slots], leads)
        ends = np.column_stack([checked, np.searchsorted(slots, truth)])
        involved, places = np.unique(ends, return_inverse=True)
        sample = _Sample(codes_of(points, slots, involved), homes, needs, involved, places)
        plan = sample.plan_for(self._wanted, cells)
        if plan is None and cells.widen():
            plan, routes = sample.plan_for(self._wanted, cells), routes[:, :0]
        if plan is None:
            return None
        counts = plan.counts(needs)
        del needs, leads, sample
        if (most := int(counts.max())) > routes.shape[1]:
            del routes
            routes = cells.nearest(codes_of(points, slots), np.arange(len(slots)), most)

        if self._visit:
            self._visit(space, slots, homes, routes, counts)
        else:
            by_cell.visit(routes, counts)
        if len(short := slots[space.nodes["neighbor"][slots] == NONE]):  # they met fewer than k
            by_cell.answer(short.astype(np.int32))
        found, squared = space.ranking()
        n_found = sum(
            len({*a} & {*b})
            for a, b in zip(truth.tolist(), found[slots[checked]].tolist(), strict=True)
        )
        self.is_exact, self.recall = False, min(self.recall or 0, n_found / truth.size)
        return found, squared


def _needs(distances: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """A node needs more visits if its neighbours at home are far, or other cells nearly as near."""
    doubts = np.minimum(distances, 1e290) / (leads + 1)
    usual = np.median(doubts) + 1e-300
    return (np.clip(doubts, *np.multiply(_NEEDS, usual)) / usual).astype(np.float32)


class _Plan(NamedTuple):
    """How many cells are visited by the median node, and at most."""

    effort: float
    most: int

    def counts(self, needs: np.ndarray) -> np.ndarray:
        return np.minimum(np.ceil(needs * self.effort), self.most).astype(np.int32)


def _plans(listed: int, most: int) -> Iterator[Iterator[_Plan]]:
    """Those that keep to the cells already listed, and then the others. Each run's work rises."""
    yield (_Plan(effort, min(listed, most)) for effort in _efforts(1, 2 * min(listed, most)))
    if listed < most:
        yield (_Plan(effort, min(int(2 * effort), most)) for effort in _efforts(listed / 2, most))


def _efforts(effort: float, most: float) -> Iterator[float]:
    while effort <= most:
        yield effort
        effort *= _EFFORT_STEP


@dataclass
class _Sample:
    """Some nodes, and their true neighbours."""

    codes: np.ndarray  # of those involved
    homes: np.ndarray
    needs: np.ndarray
    involved: np.ndarray
    places: np.ndarray  # in `involved`: a row for each node, and after it its neighbours

    def plan_for(self, recall: float, cells: Cells) -> _Plan | None:
        """The first that gives that recall; None if all are too much work.

        A true neighbour is found if either node visits the other's home, so no search is needed.
        """
        involved, places = self.involved, self.places
        own, others = np.broadcast_arrays(places[:, :1], places[:, 1:])
        homes, needs = self.homes[involved], self.needs[involved]
        sizes = np.bincount(self.homes, minlength=len(cells.centers))
        ends, wanted = np.stack([own, others]), np.stack([homes[others], homes[own]])
        routes = np.empty((0, 0))
        for plans in _plans(_FIRST_CELLS[own.shape[1] > 1], cells.most_visited):
            for plan in plans:
                if plan.most > routes.shape[1]:
                    listed = 4 * plan.most if routes.size else plan.most
                    routes = cells.nearest(self.codes, np.arange(len(involved)), listed)
                    ranks = np.where(wanted == homes[ends], 0, MAX_ROWS)  # of the other end's cell
                    for rank in range(routes.shape[1]):
                        np.minimum(ranks, rank, out=ranks, where=routes[ends, rank] == wanted)
                    n_met = sizes[routes[own[:, 0]]].cumsum(axis=1)
                counts = plan.counts(needs)
                met = np.take_along_axis(n_met, counts[own[:, :1]] - 1, axis=1)
                if met.mean() > _MOST_MET * len(self.homes):
                    break
                if _is_enough((ranks < counts[ends]).any(axis=0), recall):
                    return plan
        return None


def _is_enough(is_found: np.ndarray, recall: float) -> bool:
    (n, k), hits = is_found.shape, is_found.sum(axis=1)
    total, squares = int(hits.sum()), int(hits @ hits)
    error = math.sqrt((n * squares - total * total) / n**3)
    return total / n - _ERRORS * error >= recall * k
