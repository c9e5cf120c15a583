"""The nearest neighbours of every point of a table that will not change."""

from functools import partial
from typing import Any, Protocol

import numpy as np

from gpu_sfinch.core.copies import first_copies
from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import NONE, FloatTable, Int32Table, Slots
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import Search, asking_space
from gpu_sfinch.search.few import all_first_neighbors, are_few
from gpu_sfinch.search.islands import search_apart
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import RESTING, Ranking, Space, ask_all


class Source(Protocol):
    """Where neighbours come from."""

    is_exact: bool  # so far
    recall: float | None  # the measured share of true neighbours, if there is one
    device: Device  # for what is searched in this process

    def search(self, points: Points, slots: np.ndarray, k: int, within: Any) -> Ranking:
        """The `Space.ranking` of ``slots`` among themselves. There are more than ``k``."""


class Exact:
    """The exact search on one device. The tables that it is asked about share principal axes."""

    is_exact = True
    recall: float | None = 1.0

    def __init__(self, device: Device) -> None:
        self.device, self._settings = device, Settings(once=True)

    def search(self, points: Points, slots: np.ndarray, k: int, within: Any) -> Ranking:
        def search_part(*part: Any) -> Ranking:
            return Exact(self.device).search_whole(*part)  # with axes of its own

        apart = search_apart(points, slots, k, within, search_part, self.device)
        return apart or self.search_whole(points, slots, k, within)

    def search_whole(self, points: Points, slots: np.ndarray, k: int, within: Any) -> Ranking:
        space = asking_space(points, k, within, slots)
        Search(space, self._settings, self.device).run()
        return space.ranking()


def nearest_neighbors(
    points: Points, k: int, source: Source, within: Any = None, are_distinct: bool = False
) -> Ranking:
    """Each point's ``k`` nearest others. Ties go to the lowest, and a copy is at distance 0.

    Places that are left over, or would be beyond the squared distance ``within`` (one, or one for
    each point), hold `NONE` and infinity. Only the first of identical rows is searched, since many
    would cost their number squared; ``are_distinct`` saves looking for them.
    """
    n = len(points.values)
    if k == 1 and n > 1 and isinstance(source, Exact) and are_few(points, source.device):
        found, squared = (column[:, np.newaxis] for column in all_first_neighbors(points))
    else:
        firsts = (
            np.arange(n, dtype=np.int32)
            if are_distinct or points.weighted
            else first_copies(points)
        )
        slots = np.flatnonzero(firsts == np.arange(n))
        found, squared = np.empty((n, 0), np.int32), np.empty((n, 0))
        if len(slots) > 1:
            reach = within if np.ndim(within) == 0 else _furthest_of_copies(within, firsts)
            found, squared = source.search(points, slots, min(k, len(slots) - 1), reach)
        if len(slots) < n or k >= n:
            found, squared = _with_copies(firsts, (found, squared), k, are_own=True)
    if within is not None:
        is_beyond = (squared > np.reshape(within, (-1, 1))) | (found == NONE)
        found[is_beyond], squared[is_beyond] = NONE, np.inf
    return found, squared


def first_neighbors(points: Points, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """`nearest_neighbors` for ``k`` = 1, as vectors. A point that is alone is its own neighbour."""
    if len(points.values) == 1:
        return np.zeros(1, np.int64), np.zeros(1)
    found, squared = nearest_neighbors(points, 1, source)
    return found.ravel(), squared.ravel()


def nearest_among(
    points: Points, queries: Points, k: int, device: Device, with_copies: bool = True
) -> Ranking:
    """As `nearest_neighbors`, for points from outside."""
    firsts, space = first_copies(points), Space(points)
    slots = np.flatnonzero(firsts == np.arange(len(firsts)))
    ask_all(space, slots, RESTING)
    ranking = Search(space, Settings(once=True), device).nearest(queries, min(k, len(slots)))
    if with_copies and len(slots) < len(firsts):
        return _with_copies(firsts, ranking, k, are_own=False)
    return ranking


def _furthest_of_copies(within: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    furthest = within.copy()
    np.maximum.at(furthest, firsts, within)
    return furthest


def _with_copies(firsts: np.ndarray, ranking: Ranking, k: int, are_own: bool) -> Ranking:
    """A ranking among distinct points as one among all."""
    n = len(ranking[0])
    found, squared, later = zeros((n, k), np.int32), zeros((n, k)), np.empty_like(firsts)
    _chain(firsts, later)
    owners = firsts if are_own else firsts[:0]
    run_chunks(partial(_rank_copies, owners, later, *ranking, found, squared), n, 1 + 2**17 // k)
    return found, squared


@entry
def _chain(firsts: Slots, later: Slots) -> None:
    """Point each row to its next copy."""
    for row in range(len(later)):
        later[row] = NONE
    for row in range(len(later) - 1, -1, -1):
        if firsts[row] != row:
            later[row], later[firsts[row]] = later[firsts[row]], row


@entry
def _rank_copies(
    firsts: Slots,
    later: Slots,
    near: Int32Table,
    apart: FloatTable,
    found: Int32Table,
    squared: FloatTable,
    start: int,
    stop: int,
) -> None:
    """``firsts`` is empty if the rows are from outside, and so have no copies of their own."""
    last, are_own = found.shape[1] - 1, len(firsts) > 0
    for row in range(start, stop):
        slots, lengths, head = found[row], squared[row], firsts[row] if are_own else row
        n_ranked = 0
        for rank in range(-1 if are_own else 0, near.shape[1]):
            other, length = (
                (head, 0.0) if rank < 0 else (np.int64(near[head, rank]), apart[head, rank])
            )
            while other != NONE and (
                n_ranked <= last or (length, other) < (lengths[last], slots[last])
            ):
                if other != row or not are_own:
                    at, n_ranked = min(n_ranked, last), n_ranked + 1
                    while at and (length, other) < (lengths[at - 1], slots[at - 1]):
                        slots[at], lengths[at], at = slots[at - 1], lengths[at - 1], at - 1
                    slots[at], lengths[at] = other, length
                other = later[other]
        for at in range(n_ranked, last + 1):
            slots[at], lengths[at] = NONE, np.inf
