"""The keys and times of a stream's rows.

An insert first writes its entries here, and they count once the engine has given out their ids. So
a call that fails or is interrupted, wherever it is, leaves the two in step.
"""

import heapq
import math
from collections import Counter
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpu_sfinch.core.errors import RowError
from gpu_sfinch.core.validation import Vetted, as_seconds
from gpu_sfinch.live.slips import Seconds, slips
from gpu_sfinch.runtime.types import NONE
from gpu_sfinch.update.rows import Rows

Key = str | int
Entry = tuple[int, Key | None, float | None]  # a row's id, key and time


def as_keys(keys: Any) -> list[Key]:
    """One key, or a collection of them, as plain strings and integers."""
    listed = [keys] if isinstance(keys, str | bytes) or not np.iterable(keys) else list(keys)
    for key in listed:
        if isinstance(key, bool) or not isinstance(key, str | Integral):
            raise TypeError(f"a key must be a string or a whole number, not {key!r:.80}")
    return [str(key) if isinstance(key, str) else int(key) for key in listed]


def check_max_age(max_age: Any) -> float | None:
    """As a number; a time span as `Seconds`."""
    if max_age is None:
        return None
    age = max_age
    if isinstance(age, timedelta | np.timedelta64):
        age = Seconds(np.timedelta64(age, "us") / np.timedelta64(1, "s"))
    if isinstance(age, bool) or not isinstance(age, Real) or not 0 < float(age) < math.inf:
        raise ValueError(f"max_age must be a number or a timedelta above 0, not {max_age!r}")
    return age if isinstance(age, Seconds) else float(age)


class Ledger:
    """Rows that have neither a key nor a time have no entry."""

    def __init__(self, max_age: Any) -> None:
        self.max_age = check_max_age(max_age)
        self.clock = -math.inf  # the latest time of any row so far
        self._entries: dict[int, Entry] = {}  # some are of rows that have left
        self._id_of: dict[Key, int] = {}
        self._by_time: list[tuple[float, int]] = []  # a heap
        self._due: dict[int, float] = {}  # taken from the heap, and perhaps not yet removed
        self.pending: list[Entry] = []
        self.pending_clock = self.clock

    def catch_up(self, n_seen: int) -> None:
        """Enter what the last insert left pending, if it took effect. It can be run again."""
        if self.pending and self.pending[0][0] < n_seen:
            self.clock = self.pending_clock
            for entry in self.pending:
                row, key, time = self._entries[entry[0]] = entry
                if key is not None:
                    self._id_of[key] = row
                if time is not None and self.max_age:
                    heapq.heappush(self._by_time, (time, row))
        self.pending = []

    def are_late(self, times: np.ndarray) -> np.ndarray:
        """Which times of a block are past ``max_age``, once the block has set the clock."""
        return times < times.max(initial=self.clock) - (self.max_age or math.inf)

    def plan(self, rows: Rows, count: int, keys: Any, times: Any) -> tuple[np.ndarray, np.ndarray]:
        """Which rows of a block go in, and the slots of the rows that they push out."""
        if times is None and self.max_age:
            raise ValueError("this stream has a max_age, so every insert needs times=")
        own_keys: list[Any] = [None] * count if keys is None else as_keys(keys)
        if len(own_keys) != count:
            raise ValueError(
                f"keys needs one value for each of {count:,} rows, not {len(own_keys):,}"
            )
        own_times: list[Any] = [None] * count
        taken, clock = list(range(count)), self.clock
        if times is not None:
            seconds = times.seconds if isinstance(times, Vetted) else self._vet(rows, times, count)
            taken, own_times = np.flatnonzero(~self.are_late(seconds)).tolist(), seconds.tolist()
            clock = max(clock, float(seconds.max()))
        if keys is not None:
            taken = sorted({own_keys[row]: row for row in taken}.values())
        self._tidy(rows)
        replaced = self._ids_of([own_keys[row] for row in taken])
        slots = rows.find(
            np.union1d(replaced, self._older_than(clock - (self.max_age or math.inf)))
        )
        entries = [
            (rows.next_id + at, own_keys[row], own_times[row]) for at, row in enumerate(taken)
        ]
        self.pending_clock, self.pending = clock, entries
        return np.array(taken, np.int64), slots[slots != NONE]

    def live_ids(self, rows: Rows, keys: Any, missing_ok: bool) -> np.ndarray:
        """The ids of the live rows with these keys; with ``missing_ok``, `NONE` for the others."""
        keys = as_keys(keys)
        ids = self._ids_of(keys)
        ids[~rows.are_live(ids)] = NONE
        if not missing_ok:
            for at in np.flatnonzero(ids == NONE)[:1]:
                raise ValueError(f"no live row has the key {keys[at]!r}")
            for key, count in Counter(keys).most_common(1):
                if count > 1:
                    raise ValueError(f"key {key!r} is repeated")
        return ids

    def entries(self, rows: Rows) -> list[Entry]:
        """Those of the live rows."""
        ids = np.array(list(self._entries), np.int64)
        return [self._entries[row] for row in ids[rows.are_live(ids)].tolist()]

    def keys_of(self, ids: np.ndarray) -> np.ndarray:
        keys = [self._entries.get(row, (row, None))[1] for row in ids.tolist()]
        return np.array(keys, object)

    def _vet(self, rows: Rows, times: Any, count: int) -> np.ndarray:
        seconds, are_dates = as_seconds(times, count)
        if self.max_age:
            clock = self.clock if rows.level.n_live else -math.inf
            for row, cause in slips(seconds, are_dates, clock, self.max_age):
                raise RowError(row, cause)
        return seconds

    def _ids_of(self, keys: list[Key]) -> np.ndarray:
        """The latest row with each key, or `NONE`. It may have left."""
        return np.array([self._id_of.get(key, NONE) for key in keys], np.int64)

    def _older_than(self, oldest: float) -> np.ndarray:
        while self._by_time and self._by_time[0][0] < oldest:
            self._due[self._by_time[0][1]] = self._by_time[0][0]
            heapq.heappop(self._by_time)
        return np.array([row for row, time in self._due.items() if time < oldest], np.int64)

    def _tidy(self, rows: Rows) -> None:
        """Forget the rows that have left, once they are many."""
        if self._due:
            due = np.array(list(self._due))
            self._due = {row: self._due[row] for row in due[rows.are_live(due)].tolist()}
        if len(self._entries) > 2 * rows.level.n_live + 64:
            live = self.entries(rows)
            self._by_time = sorted(
                (time, row) for row, _, time in live if self.max_age and time is not None
            )
            self._id_of = {key: row for row, key, _ in live if key is not None}
            self._entries = {entry[0]: entry for entry in live}
