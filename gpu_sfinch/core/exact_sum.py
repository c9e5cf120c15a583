"""Sums of vectors with no rounding until the end.

A sum is held as an *expansion*: a table whose rows, the terms, add up to it exactly. A vector is
added to the first term, the rounding error of that to the second, and so on until none is left.
"""

from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.core.metric import CHUNK, Points, load_values
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import stack_array
from gpu_sfinch.runtime.jit import compiled, entry, generic, inlined
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct, aligned_zeros
from gpu_sfinch.runtime.threads import one_a_thread, run_chunks
from gpu_sfinch.runtime.types import NONE, FloatCube, Floats, FloatTable, Int32s, Int64s, Slots

# Each term of a sum of 2**30 vectors is 23 bits below the last, and values span 1,440 bits.
MAX_TERMS = 72
FEW_SLOTS = 32  # so many can be read side by side, a chunk of each at a time
CHUNK_VALUES = 1 << 17  # in the sums that one thread makes at a time


class Accumulators(Struct):
    """Scratch for one sum, and a pool of running sums for big clusters.

    A running sum only saves time. A cluster that cannot get one, or outgrows its terms, is summed
    from its children again, and the pool is enlarged before the next update.
    """

    scratch: FloatTable  # all zero between uses
    pool: FloatCube  # (accumulators, terms, padded width)
    free: Slots
    n_free: int
    n_refused: int
    terms_wanted: int

    def __init__(self, width: int) -> None:
        super().__init__()
        padded = width + -width % CHUNK
        self.scratch = aligned_zeros((MAX_TERMS, padded), np.float64)
        self.clear()

    def clear(self) -> None:
        self.n_free = self.n_refused = 0
        self.pool, self.free = np.zeros((0, 3, self.scratch.shape[1])), np.zeros(0, np.int32)

    def enlarge(self) -> None:
        """Make the pool big enough for what it refused."""
        size, terms, _ = self.pool.shape
        added = max(self.n_refused, size // 2) if self.n_refused > self.n_free else 0
        self.pool = np.pad(self.pool, ((0, added), (0, max(0, self.terms_wanted - terms)), (0, 0)))
        free = np.r_[self.free[: self.n_free], np.arange(size, size + added)]
        self.free, self.n_free = np.resize(free, size + added).astype(np.int32), len(free)
        self.n_refused = 0


@generic
def _two_sum(one: Any, other: Any) -> tuple[Any, Any]:
    """The rounded sum of two floats or vectors, and exactly what the rounding lost."""
    total = one + other
    absorbed = total - one
    return total, (one - (total - absorbed)) + (other - absorbed)


@compiled
def accumulate(terms: FloatTable, points: Points, slot: int, sign: float) -> int:
    """Add, or subtract, a slot's stored values. Returns the number of terms that it took.

    If that is more than there are, the sum is lost.
    """
    taken, stride = 0, terms.shape[1]
    for column in range(0, points.width, CHUNK):
        carry, term = load_values(points, slot, column, CHUNK) * sign, 0
        while True:
            total, carry = _two_sum(simd.load(terms, term * stride + column, CHUNK), carry)
            simd.store(terms, term * stride + column, total)
            term += 1
            if not simd.differs(carry, 0.0):
                break
            if term == len(terms):
                return term + 1
        taken = max(taken, term)
    return taken


@compiled
def _round_column(terms: FloatTable, column: int) -> float:
    """The float nearest to a column's exact sum, ties to even."""
    parts, n_parts = stack_array(MAX_TERMS, np.float64), 0
    for term in range(len(terms)):  # make the parts ascend, with no bits in common
        carry, n_kept = terms[term, column], 0
        for part in parts[:n_parts]:
            carry, error = _two_sum(part, carry)
            if error != 0:
                parts[n_kept] = error
                n_kept += 1
        parts[n_kept], n_parts = carry, n_kept + 1
    total = 0.0
    for at in range(n_parts - 1, -1, -1):
        rounded = total + parts[at]
        error, total = parts[at] - (rounded - total), rounded
        if error != 0:
            # If the error is exactly half a step, the parts below it decide the direction.
            other_side = total + 2 * error
            if at > 0 and (error < 0) == (parts[at - 1] < 0) and other_side - total == 2 * error:
                return other_side
            break
    return total


@compiled
def round_terms(terms: FloatTable, out: Floats) -> None:
    """Round an expansion of two or more terms, once."""
    first, second = terms[0], terms[1]
    for column in range(len(out)):
        out[column] = first[column] + second[column]
    for start in range(0, len(out), CHUNK):
        longer = 0
        for term in range(2, len(terms)):
            longer |= simd.differs(simd.load(terms[term], start, CHUNK), 0.0)
        if longer:
            for column in range(start, min(start + CHUNK, len(out))):
                out[column] = _round_column(terms, column)


@inlined
def _expand(accumulators: Accumulators, points: Points, slots: Slots) -> int:
    n_terms = 1
    for slot in slots:
        n_terms = max(n_terms, accumulate(accumulators.scratch, points, slot, 1.0))
    return n_terms


@compiled
def sum_into_scratch(accumulators: Accumulators, points: Points, slots: Slots, out: Floats) -> int:
    """Sum some slots' values. The expansion stays in the scratch; returns its number of terms."""
    n_terms = max(2, _expand(accumulators, points, slots))
    round_terms(accumulators.scratch[:n_terms], out)
    return n_terms


@inlined
def _sum_in_two_terms(points: Points, slots: Slots, out: Floats) -> bool:
    """Keep the expansion in registers. False if two terms were too few, which is rare."""
    lost = 0
    for column in range(0, points.width, CHUNK):
        first, second = load_values(points, slots[0], column, CHUNK), simd.splat(0.0, CHUNK)
        for at in range(1, len(slots)):
            first, carry = _two_sum(first, load_values(points, slots[at], column, CHUNK))
            if simd.differs(carry, 0.0):  # seldom, if the rows were integers or float32
                second, carry = _two_sum(second, carry)
                lost |= simd.differs(carry, 0.0)
        simd.store_floats(out, column, points.width - column, first + second)
    return lost == 0


@compiled
def sum_slots(accumulators: Accumulators, points: Points, slots: Slots, out: Floats) -> None:
    """Sum some slots' values exactly, and round once."""
    if not (0 < len(slots) <= FEW_SLOTS and _sum_in_two_terms(points, slots, out)):
        clear_scratch(accumulators, sum_into_scratch(accumulators, points, slots, out))


@compiled
def keep_scratch(accumulators: Accumulators, n_terms: int) -> int:
    """Copy the scratch sum into the pool, and return its place there, or `NONE`."""
    if accumulators.n_free == 0 or n_terms >= accumulators.pool.shape[1]:
        accumulators.n_refused += 1
        accumulators.terms_wanted = min(max(accumulators.terms_wanted, n_terms + 1), MAX_TERMS)
        return NONE
    accumulators.n_free -= 1
    kept = accumulators.free[accumulators.n_free]
    terms = accumulators.pool[kept]
    for at in range(0, terms.size, CHUNK):
        simd.store(terms, at, simd.load(accumulators.scratch, at, CHUNK))
    return kept


@compiled
def clear_scratch(accumulators: Accumulators, n_terms: int) -> None:
    for at in range(0, n_terms * accumulators.scratch.shape[1], CHUNK):
        simd.store(accumulators.scratch, at, simd.splat(0.0, CHUNK))


@compiled
def release(accumulators: Accumulators, accumulator: int) -> None:
    accumulators.free[accumulators.n_free] = accumulator
    accumulators.n_free += 1


@entry
def _sum_runs(
    accumulators: Accumulators, points: Points, slots: Slots, edges: Int64s, sums: FloatTable
) -> None:
    for run in range(len(sums)):
        sum_slots(accumulators, points, slots[edges[run] : edges[run + 1]], sums[run])


@entry
def _sort_by_counting(labels: Int32s, edges: Int64s, slots: Slots) -> None:
    """``edges`` comes with each run's end, and is left with its start."""
    for slot in range(len(labels) - 1, -1, -1):
        edges[labels[slot]] -= 1
        slots[edges[labels[slot]]] = slot


def _runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slots in order of label, and the edges between the labels' runs."""
    sizes = np.bincount(labels)
    slots, edges = np.empty(len(labels), np.int32), np.full(len(sizes) + 1, len(labels))
    sizes.cumsum(out=edges[:-1])
    _sort_by_counting(np.require(labels, np.int32, ["C", "W"]), edges, slots)
    return slots, edges


def sum_groups(points: Points, labels: np.ndarray) -> np.ndarray:
    """For labels 0, 1, ..., the exact sum of the values that have that label, rounded once."""
    slots, edges = _runs(labels)
    sums = zeros((len(edges) - 1, points.width))
    scratch = one_a_thread(partial(Accumulators, points.width))

    def sum_chunk(start: int, stop: int) -> None:
        _sum_runs(scratch(), points, slots, edges[start:], sums[start:stop])

    run_chunks(sum_chunk, len(sums), 16 + CHUNK_VALUES // (points.width + 8))
    return sums


@entry
def _expand_runs(
    accumulators: Accumulators,
    points: Points,
    slots: Slots,
    edges: Int64s,
    terms: FloatTable,
    owners: Int64s,
) -> int:
    n_written = 0
    for run in range(len(edges) - 1):
        n_terms = _expand(accumulators, points, slots[edges[run] : edges[run + 1]])
        for term in range(n_terms):
            for column in range(points.width):
                terms[n_written, column] = accumulators.scratch[term, column]
            owners[n_written] = run
            n_written += 1
        clear_scratch(accumulators, n_terms)
    return n_written


def expand_groups(points: Points, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `sum_groups`, unrounded: no more terms than values, and their ascending labels."""
    terms, owners = np.empty((len(labels), points.width)), np.empty(len(labels), np.int64)
    n_terms = _expand_runs(Accumulators(points.width), points, *_runs(labels), terms, owners)
    return terms[:n_terms], owners[:n_terms]
