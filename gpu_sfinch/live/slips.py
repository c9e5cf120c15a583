"""Tell a mistaken time, which would expire every row and then keep new ones out, from a pause."""

import math
import time
from collections.abc import Iterator

import numpy as np

_ANY_ZONE = 86_400  # seconds; more than a local time is ahead of UTC
_TICKS_A_SECOND = (1, 1e3, 1e6, 1e9)  # the usual units of Unix time
_RECENT = 1e9  # Unix seconds, in 2001; smaller numbers are more often counters
_LONGEST_PAUSE = 100  # times max_age, for a number that more than doubles the clock
_CAUSE = "so far ahead that every other row would expire"


def slips(
    times: np.ndarray, are_dates: np.ndarray | bool, clock: float, max_age: float
) -> Iterator[tuple[int, str]]:
    """The rows whose time cannot be meant, and why. A NaN is passed over.

    With no ``clock`` yet, the rows' median stands in for it.
    """
    today, are_dates = time.time() + _ANY_ZONE, np.broadcast_to(are_dates, times.shape)
    if clock == -math.inf and len(known := np.sort(times[~np.isnan(times)])):
        clock = known[(len(known) - 1) // 2]
    ahead = np.flatnonzero((times > clock) | (are_dates & (times > today)))
    for row, moment in zip(ahead.tolist(), times[ahead].tolist(), strict=True):
        if are_dates[row] and moment > today + max_age:
            yield row, f"is dated {np.datetime64(int(moment), 's').astype('M8[D]')}, {_CAUSE}"
        elif not are_dates[row] and _is_leap(clock, moment, max_age, today):
            yield row, f"has the time {moment:.16g} after {clock:.16g}, {_CAUSE}"
        else:
            clock = max(clock, moment)


def _is_leap(clock: float, moment: float, max_age: float, today: float) -> bool:
    for ticks in _TICKS_A_SECOND:
        if _RECENT <= clock / ticks <= today:
            return moment > today * ticks + max_age
    return clock != 0 and moment - clock > max(abs(clock), _LONGEST_PAUSE * max_age)
