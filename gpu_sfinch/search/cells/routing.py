"""K-means cells over codes, and each code's nearest few."""

from functools import partial
from typing import Any

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import prefetch
from gpu_sfinch.runtime.jit import allocating_entry, compiled, inlined
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import Int32s, Int32Table, Int64s, UInt16Table
from gpu_sfinch.search.cells.codes import BYTES, START, TERM, rounded
from gpu_sfinch.search.sketch.basis import PANEL
from gpu_sfinch.search.sketch.highest import LEAST_KEY, MOST_PLACES, STEP, highest, keyed, place_of
from gpu_sfinch.search.sketch.products import dot_four, stored_quad

# Unlike those in `tuning`, these change an approximate result.
CELL_SIZE = 256  # nodes, on average
_MOST_CELLS = 1 << 16  # so that a route takes two bytes; past that, cells are larger
_CROWD = 8  # nearest cells, which show how hard a code is to place
_DISTRICT = 16  # cells
_NARROWEST = 512  # choice of cells
_TRAINED, _PASSES = 24, 4  # codes for each centre, drawn anew for each pass
_TRIED, _COMPARED, _AGREEMENT = 256, 8, 0.99  # codes, and their nearest cells, to try a choice on

_JOB = 2048  # codes that share one copy of their centres
_AHEAD = 8  # codes that are on their way from memory


class Cells:
    """About ``count`` cells. Near ones form a *district*, and have consecutive numbers.

    A code chooses among the ``breadth`` cells nearest to its district's centre: as few as still
    give a sample of codes their nearest cells.
    """

    def __init__(self, codes: np.ndarray, count: int) -> None:
        count = min(count, _MOST_CELLS)
        draw: Any = partial(np.random.default_rng(0).choice, len(codes), replace=False)
        tried = draw(min(len(codes), _TRIED))
        self._move_to(codes[draw(count)], codes, tried)
        for _ in range(_PASSES):
            drawn = np.sort(draw(min(len(codes), _TRAINED * count)))
            centers = _centers(codes, drawn, self.nearest(codes, drawn, 1)[:, 0].astype(np.int32))
            self._move_to(np.r_[centers, codes[draw(count - len(centers))]], codes, tried)

    def _move_to(self, centers: np.ndarray, codes: np.ndarray, tried: np.ndarray) -> None:
        self.centers, self.breadth, self._districts = centers, min(len(centers), MOST_PLACES), None
        if len(centers) <= 2 * _NARROWEST:
            return
        self._districts = districts = Cells(centers, len(centers) // _DISTRICT)
        own = districts.nearest(centers, np.arange(len(centers)), 1)[:, 0]
        self.centers = centers[np.argsort(own, kind="stable")]
        wanted = self.nearest(codes, tried, _COMPARED)
        ranks = np.array(
            [
                np.count_nonzero((keys := self._keys(district)) < keys[cells, np.newaxis], axis=1)
                for district, cells in zip(
                    districts.nearest(codes, tried, 1)[:, 0], wanted, strict=True
                )
            ]
        )
        needed = max(_NARROWEST, np.sort(ranks, axis=None)[int(_AGREEMENT * ranks.size)])
        if needed < 0.8 * self.breadth:
            self.breadth = int(needed)

    @property
    def most_visited(self) -> int:
        """Near the edge of a narrowed choice, many nearer cells are missing from it."""
        return (
            self.breadth // 8
            if self.breadth < min(len(self.centers), MOST_PLACES)
            else self.breadth
        )

    def widen(self) -> bool:
        """Choose among as many cells as can be. False if that is so already."""
        before, self.breadth = self.breadth, min(len(self.centers), MOST_PLACES)
        return before < self.breadth

    def _keys(self, district: int) -> np.ndarray:
        """For each cell; they all differ, and the nearest to the district has the least."""
        assert self._districts is not None
        keys = np.empty(len(self.centers), np.int64)
        _key_all(self.centers, self._districts.centers[district], keys)
        return keys

    def nearest(self, codes: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
        """For some rows of ``codes``, up to ``count`` cells each: its *home*, then the nearest."""
        return self.routes(codes, rows, count)[0]

    def routes(self, codes: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
        """`nearest`, and by how much each row's first cell leads the last of a crowd of them."""
        found = zeros((len(rows), min(count, self.breadth)), np.uint16)
        leads, own = np.empty(len(rows), np.int32), np.zeros(len(rows), np.uint16)
        is_narrowed = self.breadth < len(self.centers)
        if self._districts and is_narrowed:
            own = self._districts.nearest(codes, rows, 1)[:, 0]
        order, ends = np.argsort(own, kind="stable"), np.bincount(own).cumsum()
        jobs = np.split(order, np.union1d(ends, np.arange(0, len(rows), _JOB)))

        def route(start: int, _stop: int) -> None:
            if len(job := jobs[start]):
                choice = np.arange(len(self.centers))
                if is_narrowed:
                    keys = self._keys(own[job[0]])
                    choice = np.sort(np.argpartition(keys, self.breadth)[: self.breadth])
                _route(codes, rows, job, self.centers, choice, found, leads)

        run_chunks(route, len(jobs), 1, "cells")
        return found, leads


def _centers(codes: np.ndarray, rows: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """The cells' means, stretched to their codes' norm: a short one would draw in every stray."""
    sizes, squares = np.bincount(homes), np.bincount(homes, -2.0 * codes[rows, TERM])
    sums = np.zeros((len(sizes), 4 * (codes.shape[1] - BYTES)), np.int32)
    _add_bytes(codes, rows, homes, sums)
    is_used = sizes > _TRAINED // 8  # the others make way for new ones, mostly in crowded cells
    sums, sizes, squares = sums[is_used].astype(float), sizes[is_used], squares[is_used]
    stretch = np.sqrt(squares / sizes / np.maximum(np.square(sums).sum(axis=1), 1))
    return rounded(sums * stretch[:, np.newaxis])


@allocating_entry
def _add_bytes(codes: Int32Table, rows: Int64s, homes: Int32s, sums: Int32Table) -> None:
    for at in range(len(rows)):
        _prefetch_code(codes, rows[min(at + _AHEAD, len(rows) - 1)])
        total, own = sums[homes[at]], codes[rows[at], BYTES:].view(np.int8)
        for column in range(len(total)):
            total[column] += own[column]


@inlined
def _prefetch_code(codes: Int32Table, row: int) -> None:
    for word in range(0, codes.shape[1], 16):
        prefetch(codes, row * codes.shape[1] + word)


@allocating_entry
def _key_all(centers: Int32Table, code: Int32s, keys: Int64s) -> None:
    own = code[BYTES:].view(np.int8)
    for cell in range(len(keys)):
        other, score = centers[cell, BYTES:].view(np.int8), centers[cell, TERM]
        for column in range(len(own)):
            score = np.int32(score + np.int32(own[column]) * np.int32(other[column]))
        keys[cell] = cell - score * len(keys)


@inlined
def _norm(term: int) -> int:
    return int(np.sqrt(-2.0 * term) + 0.5)


@compiled
def _put_home_first(keys: Int32s, terms: Int32s, norms: Int32s, norm: int, room: Int32s) -> None:
    """In many columns a code is mostly across every centre, so the shortest centres are nearest to
    most codes. So each centre is credited with its norm, times what the code's shadow on its
    nearest falls short of its own norm. That leaves direction and a like norm to decide.
    """
    highest(keys, 1, room)
    score, nearest = room[0] // MOST_PLACES, place_of(room[0])
    lacking = max(norm - (score - terms[nearest]) // max(norms[nearest], 1), 0)
    credit, most = np.int32(min(lacking, norm) * MOST_PLACES), simd.splat(np.int32(LEAST_KEY), STEP)
    for at in range(0, len(keys), STEP):
        most = simd.maximum(most, simd.load(keys, at, STEP) + simd.load(norms, at, STEP) * credit)
    home = place_of(simd.fold_max(most))
    keys[home] = (score + 1) * MOST_PLACES + keys[home] % MOST_PLACES


@allocating_entry
def _route(
    codes: Int32Table,
    rows: Int64s,
    job: Int64s,
    centers: Int32Table,
    choice: Int64s,
    found: UInt16Table,
    leads: Int32s,
) -> None:
    width, n_words, size = codes.shape[1], codes.shape[1] - BYTES, len(choice) + -len(choice) % STEP
    panels = np.zeros((size // PANEL, n_words, PANEL), np.int32)
    terms, norms = np.zeros(size, np.int32), np.zeros(size, np.int32)
    for at, cell in enumerate(choice):
        terms[at], norms[at] = centers[cell, TERM], _norm(centers[cell, TERM])
        for word in range(n_words):
            panels[at // PANEL, word, at % PANEL] = stored_quad(centers[cell, BYTES + word])
    keys, best, last = np.empty((4, size), np.int32), np.empty(size, np.int32), len(job) - 1
    for top in range(0, len(job), 4):
        a, b = rows[job[top]] * width, rows[job[min(top + 1, last)]] * width
        c, d = rows[job[min(top + 2, last)]] * width, rows[job[min(top + 3, last)]] * width
        for coming in job[top + 4 : top + 8]:
            _prefetch_code(codes, rows[coming])
        for at in range(0, size, PANEL):
            starts = (
                simd.spread(codes, a + START, PANEL),
                simd.spread(codes, b + START, PANEL),
                simd.spread(codes, c + START, PANEL),
                simd.spread(codes, d + START, PANEL),
            )
            four = a + BYTES, b + BYTES, c + BYTES, d + BYTES
            products = dot_four(panels, at * n_words, n_words, codes, four, starts, True)
            for which in range(4):
                scores = products[which] + simd.load(terms, at, PANEL)
                simd.store(keys, which * size + at, keyed(scores, at))
        for which in range(min(4, len(job) - top)):
            keys[which, len(choice) :] = LEAST_KEY
            norm = _norm(codes[rows[job[top + which]], TERM])
            _put_home_first(keys[which], terms, norms, norm, best)
            n_found = highest(keys[which], found.shape[1], best)
            for rank in range(n_found):
                found[job[top + which], rank] = choice[place_of(best[rank])]
            crowded = best[min(_CROWD, n_found) - 1]
            leads[job[top + which]] = best[0] // MOST_PLACES - crowded // MOST_PLACES
