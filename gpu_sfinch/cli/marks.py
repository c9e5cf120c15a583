"""The keys and times of a block's rows."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpu_sfinch.cli.preparing import parse_times
from gpu_sfinch.core.errors import RowError
from gpu_sfinch.core.validation import as_seconds
from gpu_sfinch.io.table import Table, shown
from gpu_sfinch.live.ledger import Key
from gpu_sfinch.live.slips import slips


def with_marks(block: Table, max_age: float | None = None, clock: float = -math.inf) -> Table:
    """The block, with keys as its classes and times as numbers. A row that lacks one is a fault."""
    faults, keys, times = dict(block.faults), block.classes, block.times
    if keys is not None:
        cells = keys.tolist()
        keys = np.array(list(map(_as_key, cells)), object)
        for row in (row for row, key in enumerate(keys) if key is None):
            found = "no key" if cells[row] in (None, "") else f"the key {shown(repr(cells[row]))}"
            faults.setdefault(row, block.explain(row, f"has {found}: give text or a whole number"))
    if times is not None:
        times, are_dates, causes = _read_times(times)
        if max_age:
            causes |= slips(times, are_dates, clock, max_age)
        for row, cause in causes.items():
            times[row] = np.nan
            faults.setdefault(row, f"{block.place(row)} {cause}")
    return replace(block, classes=keys, times=times, faults=faults)


def _read_times(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray | bool, dict[int, str]]:
    """As `as_seconds`, and what is wrong with each cell that is no time."""
    with suppress(RowError):
        return *as_seconds(parse_times(cells), len(cells)), {}
    times, are_dates, causes = np.full(len(cells), np.nan), np.zeros(len(cells), bool), {}
    for row in range(len(cells)):
        try:
            (times[row],), are_dates[row] = as_seconds(parse_times(cells[row : row + 1]), 1)
        except RowError as error:
            causes[row] = error.cause
    return times, are_dates, causes


def _as_key(cell: Any) -> Key | None:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return cell if type(cell) in (str, int) and cell != "" else None


def coexisting(block: Table, clock: float, max_age: float | None) -> Iterator[Table]:
    """Parts in which no row replaces or outlives another, so that every row can be answered."""
    n, age = len(block.rows), max_age or math.inf
    keys = [None] * n if block.classes is None else block.classes.tolist()
    times = [math.nan] * n if block.times is None or not max_age else block.times.tolist()
    start, seen, oldest = 0, set[Key](), math.inf
    for row, (key, time) in enumerate(zip(keys, times, strict=True)):
        if key in seen or oldest < time - age:
            yield block.part(start, row)
            start, seen, oldest = row, set(), math.inf
        if key is not None:
            seen.add(key)
        if time >= clock - age:
            clock, oldest = max(clock, time), min(oldest, time)
    yield block.part(start)
