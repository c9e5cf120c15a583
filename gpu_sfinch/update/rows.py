"""The bottom of the hierarchy: store the rows that come, and drop those that go."""

from weakref import WeakSet

import numpy as np

from gpu_sfinch.core.copies import PointSet, hash_point
from gpu_sfinch.core.metric import NORM, STORAGE, WEIGHT, Points, narrowest_itemsize, value_at
from gpu_sfinch.core.validation import MAX_ROWS
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.runtime.types import Int64s, Slots
from gpu_sfinch.search.space import NONE
from gpu_sfinch.update import twins
from gpu_sfinch.update.level import FREE, Level, create, destroy, has_room, take_slot

NO_WINDOW = 2 * MAX_ROWS


class Rows(Struct):
    """The row level, the order in which its rows arrived, and the change to make next."""

    level: Level
    heads: PointSet
    window: int
    next_id: int
    arrival_ids: Int64s  # ascending from `oldest` to `n_arrivals`; some may have left
    arrival_slots: Slots
    oldest: int
    n_arrivals: int
    is_shared: bool  # a snapshot may be reading the stored rows, so none may be overwritten
    incoming: Points
    n_incoming: int
    itemsize_wanted: int
    leaving: Slots
    n_leaving: int

    def __init__(self, level: Level) -> None:
        super().__init__()
        self.level, self.heads, self.window = level, PointSet(level.space.points), NO_WINDOW
        self.arrival_ids, self.arrival_slots = np.empty(0, np.int64), np.empty(0, np.int32)
        self._readers: WeakSet[object] = WeakSet()

    def share_with(self, reader: object) -> None:
        """While ``reader`` lives, copy the stored rows before overwriting any."""
        self._readers.add(reader)
        self.is_shared = True

    def live(self, newest: int = NO_WINDOW) -> tuple[np.ndarray, np.ndarray]:
        """The ids and slots of the live rows, in order of arrival; or of those that came last."""
        span = slice(max(self.oldest, self.n_arrivals - newest), self.n_arrivals)
        ids, slots = self.arrival_ids[span], self.arrival_slots[span]
        if self.n_arrivals - self.oldest == self.level.n_live:
            return ids.copy(), slots.copy()
        is_live = (self.level.nodes["state"][slots] != FREE) & (
            self.level.nodes["key"][slots] == ids
        )
        return ids[is_live], slots[is_live]

    def slots_of(self, ids: np.ndarray) -> np.ndarray:
        """The slots of live rows."""
        slots = self.find(ids)
        if slots.min(initial=0) == NONE:
            unknown = ids[slots.argmin()]
            cause = "was removed" if 0 <= unknown < self.next_id else "was never given to a row"
            raise ValueError(f"id {unknown} is unknown: it {cause}")
        return slots

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The slots of rows; `NONE` for one that is not live."""
        slots = np.empty(len(ids), np.int32)
        _find_all(self, ids, slots)
        return slots

    def are_live(self, ids: np.ndarray) -> np.ndarray:
        return self.find(ids) != NONE

    def reserve(self) -> None:
        """Make whatever room `admit` lacks."""
        level, points = self.level, self.level.space.points
        n_new = min(self.n_incoming, self.window)
        if level.n_live + n_new > MAX_ROWS:
            raise ValueError(f"a stream holds at most {MAX_ROWS:,} rows: set a window")
        stored = points.values
        if self.itemsize_wanted > points.itemsize:
            points.hold(stored.astype(STORAGE[self.itemsize_wanted]))
        level.reserve(n_new)
        if self._readers and level.n_free and points.values is stored:
            points.hold(stored.copy())
        if points.values is not stored:
            self._readers.clear()
        self.is_shared = bool(self._readers)
        if len(self.heads.chains) != level.capacity:
            self._enter_heads()
        if self.n_arrivals + n_new > len(self.arrival_ids):
            self._list_arrivals(*self.live(), spare=n_new + level.n_live // 2 + 16)

    def adopt(self, ids: np.ndarray, slots: np.ndarray) -> None:
        """Start an update that gives an empty level the rows already stored in ``slots``."""
        level = self.level
        self._enter_heads()
        self._list_arrivals(ids, slots, spare=0)
        ids_by_slot = np.full(max(level.space.size, slots.max(initial=NONE) + 1), NONE)
        ids_by_slot[slots] = ids
        _enrol_all(self, ids_by_slot)

    def _enter_heads(self) -> None:
        self.heads.reset(self.level.space.size)
        twins.enter_heads(self.level, self.heads)

    def _list_arrivals(self, ids: np.ndarray, slots: np.ndarray, spare: int) -> None:
        self.arrival_ids = np.concatenate([ids, np.empty(spare, np.int64)])
        self.arrival_slots = np.concatenate([slots, np.empty(spare, np.int32)], dtype=np.int32)
        self.oldest, self.n_arrivals = 0, len(ids)


@inlined
def _is_live(rows: Rows, arrival: int) -> bool:
    node = rows.level.nodes[rows.arrival_slots[arrival]]
    return node.state != FREE and node.key == rows.arrival_ids[arrival]


@entry
def _find_all(rows: Rows, ids: Int64s, slots: Slots) -> None:
    for at in range(len(ids)):
        low, high = rows.oldest, rows.n_arrivals
        while low < high:
            middle = (low + high) // 2
            if rows.arrival_ids[middle] < ids[at]:
                low = middle + 1
            else:
                high = middle
        is_found = (
            low < rows.n_arrivals and rows.arrival_ids[low] == ids[at] and _is_live(rows, low)
        )
        slots[at] = rows.arrival_slots[low] if is_found else NONE


@inlined
def _create_row(level: Level, slot: int, row_id: int) -> None:
    node = create(level, slot)
    node.key, node.count = row_id, 1


@entry
def _enrol_all(rows: Rows, ids_by_slot: Int64s) -> None:
    level = rows.level
    level.n_free = 0
    for slot in range(len(ids_by_slot)):
        if ids_by_slot[slot] == NONE:
            level.free[level.n_free] = slot
            level.n_free += 1
        else:
            _create_row(level, slot, ids_by_slot[slot])
            hash_point(rows.heads, slot)
    for slot in rows.arrival_slots[: rows.n_arrivals]:
        twins.arrive(level, rows.heads, slot)


@compiled
def _store(source: Points, row: int, stored: Points, slot: int) -> None:
    if stored.itemsize == 8:
        for column in range(stored.width):
            stored.as_float64[slot, column] = value_at(source, row, column)
    elif stored.itemsize == 4:
        for column in range(stored.width):
            stored.as_float32[slot, column] = value_at(source, row, column)
    else:
        for column in range(stored.width):
            stored.as_uint8[slot, column] = np.int32(value_at(source, row, column))
    if stored.cosine:
        stored.divisors[slot, WEIGHT], stored.divisors[slot, NORM] = 1.0, source.divisors[row, NORM]


@compiled
def _drop(rows: Rows, slot: int) -> None:
    twins.leave(rows.level, rows.heads, slot)
    destroy(rows.level, slot)


@compiled
def admit(rows: Rows) -> bool:
    """Drop the leaving rows and those past the window, and add the incoming ones.

    False, with nothing changed, if `Rows.reserve` has to run first.
    """
    level, stored = rows.level, rows.level.space.points
    n_new = min(rows.n_incoming, rows.window)
    if n_new:
        rows.itemsize_wanted = narrowest_itemsize(
            rows.incoming, 0, rows.n_incoming, stored.itemsize
        )
        if (
            rows.itemsize_wanted > stored.itemsize
            or not has_room(level, n_new)
            or rows.n_arrivals + n_new > len(rows.arrival_ids)
            or (rows.is_shared and level.n_free > 0)
        ):
            return False
    for slot in rows.leaving[: rows.n_leaving]:
        _drop(rows, slot)
    while level.n_live + n_new > rows.window:
        if _is_live(rows, rows.oldest):
            _drop(rows, rows.arrival_slots[rows.oldest])
        rows.oldest += 1
    for row in range(rows.n_incoming - n_new, rows.n_incoming):
        slot, row_id = take_slot(level), rows.next_id + row
        _store(rows.incoming, row, stored, slot)
        _create_row(level, slot, row_id)
        hash_point(rows.heads, slot)
        twins.arrive(level, rows.heads, slot)
        rows.arrival_ids[rows.n_arrivals], rows.arrival_slots[rows.n_arrivals] = row_id, slot
        rows.n_arrivals += 1
    return True
