"""What ``sfinch stream --groups`` finds out about a block: its rows' groups, and the news."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.grouping.result import Groups
from gpu_sfinch.live.history import REVIEWED_EVERY
from gpu_sfinch.runtime.types import NONE
from gpu_sfinch.stream import Stream

_EXEMPLARS = 3


class Watched(NamedTuple):
    groups: list[int]
    scores: list[float]
    news: list[dict[str, Any]] | None  # None if `Stream.groups` was not called


def is_review_due(stream: Stream) -> bool:
    return bool(len(stream)) and stream._history.is_due(stream.n_seen, len(stream))


def watched(stream: Stream, rows: np.ndarray, insert: Callable[[], Any]) -> Watched:
    """A few rows are classified and then inserted, which takes no pass over the whole stream."""
    if not len(rows):
        return Watched([], [], None)
    if len(rows) < REVIEWED_EVERY * len(stream):
        groups, scores = stream._vote(rows)
        if (groups != NONE).all():
            insert()
            return Watched(groups.tolist(), _rounded(scores), None)
    insert()
    return reviewed(stream, len(rows))


def reviewed(stream: Stream, n_newest: int = 0) -> Watched:
    found, newest = stream.groups(), slice(len(stream) - n_newest, None)
    scores = _rounded(found.outlier_scores[newest])
    return Watched(found.labels[newest].tolist(), scores, _news(stream, found))


def _rounded(scores: np.ndarray) -> list[float]:
    return scores.clip(max=1e300).round(4).tolist()  # JSON has no infinity


def _news(stream: Stream, found: Groups) -> list[dict[str, Any]]:
    if not found.news:
        return []
    typical = dict(zip(found.group_ids.tolist(), found.exemplars(_EXEMPLARS), strict=True))
    lines = []
    for kind, group, other, size in found.news:
        ids = np.array([row for row in typical.get(group, ()) if row >= 0], np.int64)
        line = {"kind": "news", "news": kind, "group": group, "other": other, "size": size}
        lines.append(line | {"ids": ids.tolist(), "keys": stream.keys_of(ids).tolist()})
    return lines
