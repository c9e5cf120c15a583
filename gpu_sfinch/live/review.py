"""What steady groups take from a fresh partition: new topics, and the changes that have held up.

Each review's fresh partition is a *proposal*. A *cell* is the rows that share a steady group, a
group of this proposal and one of the last. Cells move whole, towards groups in which both
proposals put nearly every pair together.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from gpu_sfinch.core.components import members_of
from gpu_sfinch.live import bursts
from gpu_sfinch.runtime.types import NONE

# Chosen on CLINC150, as in the `live` benchmark.
_TOGETHER = 0.8  # share of a group's pairs that the proposals should put together
_CLEAR = 0.7  # pairs that a row must put right by moving, over the size of its fresh group
_FOUNDING = 0.2  # of its fresh group, for a cell to begin a group
_INSIDE, _PATIENCE = 0.9, 0.5  # see `Review.merge`


def most_common(labels: np.ndarray, others: np.ndarray) -> dict[int, tuple[int, int]]:
    """For each label, the other that its members have most, and how many have that."""
    pairs, counts = np.unique(labels.astype(np.int64) << 32 | others, return_counts=True)
    order = np.lexsort((-pairs, counts))
    return {
        pair >> 32: (pair & 0xFFFFFFFF, count)
        for pair, count in zip(pairs[order].tolist(), counts[order].tolist(), strict=True)
    }


def _crossed(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A number, from 0, for each pair of labels."""
    return np.unique(labels.astype(np.int64) << 32 | others, return_inverse=True)[1]


class Review:
    """Changes the ``labels`` of rows, given in order of arrival. Moving an old one takes credit."""

    def __init__(self, labels: np.ndarray, is_old: np.ndarray, next_id: int, credit: int) -> None:
        self.labels, self._is_old, self.next_id, self.credit = (
            labels.copy(),
            is_old,
            next_id,
            credit,
        )
        self.new_topics = set[int]()
        self._young = set[int]()  # groups that their ages set apart, whatever is proposed

    def find_topics(self, fresh: np.ndarray, finer: np.ndarray, near: np.ndarray) -> None:
        """These do not wait for credit. ``near`` has each row's neighbours."""
        strangers = np.flatnonzero(self.labels == NONE)  # no path leads to an old row
        names, places = np.unique(fresh[strangers], return_inverse=True)
        self.labels[strangers] = self.next_id + places
        self.new_topics.update(range(self.next_id, self.next_id + len(names)))
        self.next_id += len(names)
        if len(strangers) < len(fresh):
            self._find_bursts(fresh, finer, near)
        young = bursts.young_clusters(self.labels)
        self._young = self.new_topics | {int(self.labels[members[0]]) for members, _ in young}

    def _find_bursts(self, fresh: np.ndarray, finer: np.ndarray, near: np.ndarray) -> None:
        topics: dict[int, int] = {}  # by fresh group: its young subgroups are one topic
        for clusters in (fresh, _crossed(fresh, finer)):
            for members, n_recent in bursts.young_clusters(clusters):
                if bursts.stands_out(members, n_recent, self.labels, near):
                    home = fresh[members[0]]
                    topics[home] = self._move(members[-n_recent:], topics.get(home, NONE))
        self.new_topics.update(topics.values())

    def merge(self, fresh: np.ndarray, doubts: dict[int, float], change: float) -> dict[int, float]:
        """Merge the groups that have lain inside a larger one's fresh group for long enough.

        ``doubts`` has how long each did before, as the share of the rows that changed meanwhile.
        Returns the same for the next review.
        """
        sizes, later = np.bincount(self.labels), {}
        leaders, homes = most_common(fresh, self.labels), most_common(self.labels, fresh)
        for group, (home, count) in homes.items():
            leader = leaders[home][0]
            is_inside = count >= _INSIDE * sizes[group] and homes[leader][0] == home
            if not is_inside or leader == group or {group, leader} & self.new_topics:
                continue
            later[group] = doubts[group] + change if group in doubts else 0.0
            patience = _PATIENCE * (1 + 2 * (group in self._young))
            if later[group] >= patience and self.credit > 0:
                self._move(np.flatnonzero(self.labels == group), leader)
                del later[group]
        return later

    def move_cells(self, fresh: np.ndarray, earlier: np.ndarray) -> None:
        """The moves that put most pairs right for each row go first."""
        cell_of = _crossed(_crossed(self.labels, fresh), earlier)
        _, firsts, sizes = np.unique(cell_of, return_index=True, return_counts=True)
        columns = (self.labels[firsts], fresh[firsts], earlier[firsts], sizes)
        cells = list(map(_Cell._make, np.column_stack(columns).tolist()))
        members, tally = members_of(cell_of), _Tally(cells, self._young)
        gains = np.array([tally.best_move(cell)[0] for cell in cells])
        for at in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]:
            gain, target = tally.best_move(cells[at])  # earlier moves may have changed it
            if gain and (self.credit > 0 or not self._is_old[members[at]].any()):
                tally.move(cells[at], self._move(members[at], target))

    def _move(self, members: np.ndarray, group: int) -> int:
        """To a group, or with `NONE` to a new one, which is returned. It may run up a debt."""
        if group == NONE:
            group, self.next_id = self.next_id, self.next_id + 1
        self.labels[members] = group
        self.credit -= int(self._is_old[members].sum())
        return group


class _Cell(NamedTuple):
    group: int
    fresh: int
    earlier: int
    size: int


class _Tally:
    """How many rows each steady group shares with each proposed one."""

    def __init__(self, cells: list[_Cell], young: set[int]) -> None:
        self._young, self._sizes = young, Counter[int]()
        self._in_fresh = defaultdict[int, Counter[int]](Counter)
        self._in_earlier = defaultdict[int, Counter[int]](Counter)
        for cell in cells:
            self._add(cell, cell.group, cell.size)

    def move(self, cell: _Cell, group: int) -> None:
        self._add(cell, cell.group, -cell.size)
        self._add(cell, group, cell.size)

    def best_move(self, cell: _Cell) -> tuple[float, int]:
        """The pairs that each row would put right, or 0 if they are too few; and where it goes."""
        in_fresh, in_earlier = self._in_fresh[cell.fresh], self._in_earlier[cell.earlier]

        def pull(group: int) -> float:
            return (in_fresh[group] + in_earlier[group]) / 2 - _TOGETHER * self._sizes[group]

        proposed = min(in_fresh.total(), in_earlier.total())
        best, target = max([(0.0, NONE), *((pull(g), g) for g in +in_fresh if g != cell.group)])
        if target == NONE and cell.size < max(bursts.SMALLEST, _FOUNDING * proposed):
            return 0.0, NONE
        is_split = target == NONE and 2 * cell.size < self._sizes[cell.group]
        if cell.group in self._young and not is_split:
            return 0.0, NONE
        gain = best - pull(cell.group) + (1 - _TOGETHER) * cell.size
        return gain * (gain > _CLEAR * proposed), target

    def _add(self, cell: _Cell, group: int, count: int) -> None:
        self._sizes[group] += count
        self._in_fresh[cell.fresh][group] += count
        self._in_earlier[cell.earlier][group] += count
