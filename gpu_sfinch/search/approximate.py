"""Neighbours from the nearest cells only: as many as an exact check on a sample calls for."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.search.cells.codes import codes_of
from gpu_sfinch.search.cells.joins import joined
from gpu_sfinch.search.cells.planning import FIRST_CELLS, MOST_MET, Sample, is_enough, needs_of
from gpu_sfinch.search.cells.routing import CELL_SIZE, Cells
from gpu_sfinch.search.cuda.gpu import Gpu
from gpu_sfinch.search.dispatch import asking_space, visits_on
from gpu_sfinch.search.islands import search_apart
from gpu_sfinch.search.knn import Ranking, Source
from gpu_sfinch.search.space import NONE, Space

# These decide a result, so none may depend on the machine. `large` times both sides of them.
FEWEST_NODES, FEWEST_COLUMNS = 30_000, 9  # below these, the exact search is as cheap
_CHECKED = 1000, 4000  # the fewest and the most nodes in the sample, for a usual recall
_MISSES = 30  # that the sample must have room for
_MOST_JOINS = 2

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
        return count if is_large and count + k < MOST_MET * n else 0

    def _search_part(self, points: Points, slots: np.ndarray, k: int, _within: None) -> Ranking:
        ranking = None
        if n_checked := self._n_checked(points, len(slots), k):
            work = len(slots) * points.width * FIRST_CELLS * CELL_SIZE
            search = partial(self._search_cells, points, slots, k, n_checked)
            ranking = self.device.run(work, search)
        return ranking or self._exact.search(points, slots, k, None)

    def _search_cells(
        self, points: Points, slots: np.ndarray, k: int, n_checked: int, gpu: Gpu | None
    ) -> Ranking | None:
        """None if that would be no cheaper."""
        codes = codes_of(points, slots)
        cells = Cells(codes, len(slots) // CELL_SIZE)
        routes, leads = cells.routes(codes, np.arange(len(slots)), FIRST_CELLS)
        homes = routes[:, 0].copy()
        del codes  # they are cheap to make again, and as large as a quarter of the index
        if np.square(np.bincount(homes)).sum() > MOST_MET * len(slots) ** 2:
            return None
        space = asking_space(points, k, None, slots)
        by_cell = visits_on(gpu, space, slots, homes)
        by_cell.stay_home()

        checked = np.random.default_rng(0).choice(len(slots), n_checked, replace=False)
        truth = by_cell.true_neighbors(sampled := slots[checked])
        needs = needs_of(space.nodes["distance"][slots], leads)
        ends = np.column_stack([checked, np.searchsorted(slots, truth)])
        involved, places = np.unique(ends, return_inverse=True)
        sample = Sample(codes_of(points, slots, involved), homes, needs, involved, places)
        del leads
        breadth = cells.breadth
        for plan in sample.plans(self._wanted, cells, points.width):
            counts = plan.counts(needs)
            if (most := int(counts.max())) > routes.shape[1] or cells.breadth > breadth:
                del routes
                routes = cells.nearest(codes_of(points, slots), np.arange(len(slots)), most)
            visit = partial(self._visit, space, slots, homes) if self._visit else by_cell.visit
            visit(routes, counts)
            if not plan.needs_joins or any(
                is_enough(_are_among(truth, lists[sampled]), self._wanted)
                for lists in islice(joined(space, slots, homes, routes, counts), _MOST_JOINS)
            ):
                break
        else:
            return None

        if len(short := slots[space.nodes["neighbor"][slots] == NONE]):  # they met fewer than k
            by_cell.answer(short.astype(np.int32))
        del by_cell, visit, routes
        found, squared = space.ranking()
        recall = float(_are_among(truth, found[sampled]).mean())
        self.is_exact, self.recall = False, min(self.recall or 0, recall)
        return found, squared


def _are_among(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    rows = np.arange(len(truth))[:, np.newaxis] << 32
    return np.isin(rows + truth, rows + found)
