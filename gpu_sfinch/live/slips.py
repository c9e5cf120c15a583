"""Catch the times that would expire rows by mistake: one far ahead, or all in another unit."""

import math
import time
from collections.abc import Iterator

import numpy as np

_TICKS_A_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_DAY, _SPREADSHEET_1970 = 86_400, 25_569  # seconds; that year's first day, as a spreadsheet counts
_RECENT = 1e9  # Unix seconds, in 2001; smaller numbers are more often counters
_LONGEST_PAUSE = 100  # times max_age, for a number that more than doubles the clock
_CAUSE = "so far ahead that every other row would expire"


class Seconds(float):
    """An age that was given with a unit."""


def slips(
    times: np.ndarray, are_dates: np.ndarray | bool, clock: float, max_age: float
) -> Iterator[tuple[int, str]]:
    """The rows whose time cannot be meant, and why. A NaN is passed over.

    With no ``clock`` yet, the rows' median stands in for it, and their unit is checked.
    """
    if isinstance(max_age, Seconds) and clock == -math.inf:
        _check_seconds(times, are_dates, max_age)
    today, are_dates = _today(), np.broadcast_to(are_dates, times.shape)
    clock = _median(times) if clock == -math.inf else clock
    ahead = np.flatnonzero((times > clock) | (are_dates & (times > today)))
    for row, moment in zip(ahead.tolist(), times[ahead].tolist(), strict=True):
        if are_dates[row] and moment > today + max_age:
            yield row, f"is dated {np.datetime64(int(moment), 's').astype('M8[D]')}, {_CAUSE}"
        elif not are_dates[row] and _is_leap(clock, moment, max_age, today):
            yield row, f"has the time {moment:.16g} after {clock:.16g}, {_CAUSE}"
        else:
            clock = max(clock, moment)


def _check_seconds(times: np.ndarray, are_dates: np.ndarray | bool, max_age: float) -> None:
    """Refuse a stream's first times if they seem not to be in seconds, as ``max_age`` is."""
    usual, today = _median(np.where(are_dates, np.nan, times)), _today()
    units = [(f"Unix {name}", ticks, 0) for name, ticks in _TICKS_A_SECOND.items() if ticks > 1]
    for name, ticks, zero in (*units, ("a spreadsheet's days", 1 / _DAY, _SPREADSHEET_1970)):
        if _RECENT <= (usual - zero) / ticks <= today:
            raise ValueError(
                f"times like {usual:.16g} look like {name}, but an age with a unit counts seconds\n"
                f"Give the age as a plain number: {_plain(max_age * ticks)} if they are, "
                f"or {_plain(max_age)} if they are seconds."
            )


def _plain(number: float) -> str:
    return np.format_float_positional(number, 15, fractional=False, trim="-")


def _today() -> float:
    """In any time zone."""
    return time.time() + _DAY


def _median(times: np.ndarray) -> float:
    known = np.sort(times[~np.isnan(times)])
    return known[(len(known) - 1) // 2] if len(known) else -math.inf


def _is_leap(clock: float, moment: float, max_age: float, today: float) -> bool:
    for ticks in _TICKS_A_SECOND.values():
        if _RECENT <= clock / ticks <= today:
            return moment > today * ticks + max_age
    return clock != 0 and moment - clock > max(abs(clock), _LONGEST_PAUSE * max_age)
