"""Find the points that are identical, by hash."""

from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.core.metric import CHUNK, Points, load_point, load_values
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import prefetch
from gpu_sfinch.runtime.jit import compiled, entry, generic, inlined
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct, grown
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import Int32s, Slots

ABSENT = -1

_ODD = 0x632BE59BD9B4E019
_SALTS = np.random.default_rng(0).integers(1 << 62, size=CHUNK)
_HASHED_VALUES = 1 << 19  # a thread's chunk
_AHEAD = 16  # slots, whose buckets are on their way from memory


class PointSet(Struct):
    """A hash table of distinct points, chained through their slots."""

    points: Points
    hashes: Int32s  # of every slot that `hash_point` has seen, entered or not
    chains: Slots
    buckets: Slots

    def __init__(self, points: Points) -> None:
        super().__init__()
        self.points, self.hashes = points, np.empty(0, np.int32)
        self.reset(0)

    def reset(self, used: int) -> None:
        """Empty the table, and size it for all slots. The first ``used`` keep their hashes."""
        capacity = len(self.points.values)
        self.hashes, self.chains = grown(self.hashes, capacity, used), zeros(capacity, np.int32)
        self.buckets = np.full(2 << capacity.bit_length(), ABSENT, np.int32)


def first_copies(points: Points) -> np.ndarray:
    """For each point, the first one that is identical to it."""
    table, firsts = PointSet(points), zeros(len(points.values), np.int32)
    run_chunks(partial(_hash_all, table), len(firsts), 1 + _HASHED_VALUES // (points.width + 8))
    _enter_all(table, firsts)
    return firsts


def copy_groups(points: Points) -> np.ndarray:
    """A number that identical points share, and no others, in order of first point."""
    firsts = first_copies(points)
    return (np.cumsum(firsts == np.arange(len(firsts))) - 1)[firsts]


def fingerprint(points: Points) -> int:
    """A hash of the stored values, and of their order."""
    parts: list[int] = []
    run_chunks(
        lambda start, stop: parts.append(_hash_rows(points, start, stop)),
        len(points.values),
        1 + _HASHED_VALUES // (points.width + 8),
    )
    return sum(parts) % 2**63


def first_of_each(groups: np.ndarray) -> np.ndarray:
    """Where each group begins, for groups that are numbered in order of their first member."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))


@entry
def _hash_all(table: PointSet, start: int, stop: int) -> None:
    for slot in range(start, stop):
        hash_point(table, slot)


@entry
def _enter_all(table: PointSet, firsts: Slots) -> None:
    last = len(firsts) - 1
    for slot in range(len(firsts)):
        prefetch(table.buckets, _bucket(table, min(slot + 2 * _AHEAD, last)))
        rival = max(table.buckets[_bucket(table, min(slot + _AHEAD, last))], 0)
        prefetch(table.hashes, rival)
        prefetch(table.chains, rival)
        firsts[slot] = find_or_enter(table, slot)


@generic
def _mix(bits: Any) -> Any:
    return (bits ^ (bits >> 32 & 0xFFFFFFFF)) * _ODD


@entry
def _hash_rows(points: Points, start: int, stop: int) -> int:
    steps, total = simd.load(_SALTS, 0, CHUNK), simd.splat(np.int64(0), CHUNK)
    for slot in range(start, stop):
        salts = steps + slot * points.width * _ODD
        for column in range(0, points.width, CHUNK):
            values = load_values(points, slot, column, CHUNK) + 0.0
            total, salts = total + _mix(_mix(simd.bits(values) + salts)), salts + _ODD
    return simd.fold_sum(total)


@compiled
def hash_point(table: PointSet, slot: int) -> None:
    """Note a slot's hash, which the other functions need."""
    salts, total = simd.load(_SALTS, 0, CHUNK), simd.splat(np.int64(0), CHUNK)
    for column in range(0, table.points.width, CHUNK):
        salted = simd.bits(load_point(table.points, slot, column, CHUNK) + 0.0) ^ salts  # -0 is +0
        total = total + salted + (salted & 0xFFFFFFFF) * (salted >> 32 & 0xFFFFFFFF)
        salts = (salts ^ (salts >> 29 & 0x7FFFFFFFF)) + _ODD  # even steps would cancel in sums
    table.hashes[slot] = _mix(_mix(simd.fold_sum(total))) >> 32


@inlined
def _bucket(table: PointSet, slot: int) -> int:
    return table.hashes[slot] & (len(table.buckets) - 1)


@compiled
def find(table: PointSet, slot: int) -> int:
    """The entered slot that has the same point, or `ABSENT`."""
    points, other = table.points, table.buckets[_bucket(table, slot)]
    while other != ABSENT:
        if table.hashes[other] == table.hashes[slot]:
            differing = 0
            for column in range(0, points.width, CHUNK):
                differing |= simd.differs(
                    load_point(points, slot, column, CHUNK),
                    load_point(points, other, column, CHUNK),
                )
            if not differing:
                break
        other = table.chains[other]
    return other


@compiled
def enter(table: PointSet, slot: int) -> None:
    bucket = _bucket(table, slot)
    table.chains[slot], table.buckets[bucket] = table.buckets[bucket], slot


@compiled
def find_or_enter(table: PointSet, slot: int) -> int:
    """The entered slot that has the same point; this one, now entered, if there was none."""
    found = find(table, slot)
    if found != ABSENT:
        return found
    enter(table, slot)
    return slot


@compiled
def strike(table: PointSet, slot: int) -> None:
    pointers, at = table.buckets, _bucket(table, slot)
    while pointers[at] != slot:
        pointers, at = table.chains, pointers[at]
    pointers[at] = table.chains[slot]
