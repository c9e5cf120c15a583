"""Keys, times and steady groups as parts of a saved stream, and back. Format 1 has none."""

import math
from typing import Any

import numpy as np

from gpu_sfinch.core.validation import check_integer
from gpu_sfinch.grouping.result import News
from gpu_sfinch.live.history import History
from gpu_sfinch.live.ledger import Ledger, as_keys
from gpu_sfinch.live.slips import Seconds
from gpu_sfinch.update.rows import Rows

_BY_ROW = ("ids", "labels", "proposed", "finer")
_COUNTS = ("next_id", "given_at", "reviewed_at", "n_reviewed", "credit")
_LARGEST_COUNT, _LARGEST_LABEL = 2**62, 2**31 - 1


def unpack(
    ledger: Ledger, history: History, rows: Rows
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Settings and arrays."""
    groups = vars(history).copy()
    arrays = {f"group_{name}": groups.pop(name).astype(np.int64) for name in _BY_ROW}
    clock = ledger.clock if ledger.clock > -math.inf else None
    settings = {"entries": ledger.entries(rows), "clock": clock, "groups": groups}
    return settings | {"age_has_unit": isinstance(ledger.max_age, Seconds)}, arrays


def restore(
    settings: dict[str, Any], arrays: dict[str, np.ndarray], ledger: Ledger, n_seen: int
) -> History:
    """Fill the ledger, and return the groups."""
    if "groups" not in settings:
        return History()
    ledger.pending = [
        (
            check_integer("id", row, 0, n_seen - 1),
            key if key is None else as_keys([key])[0],
            time if time is None else float(time),
        )
        for row, key, time in settings["entries"]
    ]
    ledger.catch_up(n_seen)
    ledger.clock = -math.inf if settings["clock"] is None else float(settings["clock"])
    if ledger.max_age and settings.get("age_has_unit"):
        ledger.max_age = Seconds(ledger.max_age)

    groups = settings["groups"]
    fields: dict[str, Any] = {name: arrays[f"group_{name}"].astype(np.int64) for name in _BY_ROW}
    for name in _COUNTS:
        fields[name] = check_integer(name, groups[name], -_LARGEST_COUNT, _LARGEST_COUNT)
    history = History(
        **fields,
        doubts={int(group): float(doubt) for group, doubt in dict(groups["doubts"]).items()},
        spacing=float(groups["spacing"]),
        unread=[News(*item) for item in groups["unread"]],
    )
    _check(history, n_seen)
    return history


def _check(history: History, n_seen: int) -> None:
    ids, labels, *others = (getattr(history, name) for name in _BY_ROW)
    is_ordered = history.given_at <= n_seen and np.all(np.diff(ids, append=history.given_at) > 0)
    if not is_ordered or any(one.shape != ids.shape for one in (labels, *others)):
        raise ValueError("its groups do not match its rows")
    if np.any((labels < 0) | (labels >= min(history.next_id, _LARGEST_LABEL))) or any(
        np.any((one < -1) | (one > _LARGEST_LABEL)) for one in others
    ):
        raise ValueError("a group id is out of range")
