"""What a stream remembers of its steady groups."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpu_sfinch.grouping.result import News
from gpu_sfinch.runtime.types import NONE

REVIEWED_EVERY = 0.02  # arrivals, as a share of the live rows

_no_rows = partial(np.empty, 0, np.int64)


@dataclass(frozen=True)
class History:
    """The groups as they were last given. The arrays are by row."""

    ids: np.ndarray = field(default_factory=_no_rows)
    labels: np.ndarray = field(default_factory=_no_rows)
    proposed: np.ndarray = field(default_factory=_no_rows)  # at the last review; or `NONE`
    finer: np.ndarray = field(default_factory=_no_rows)
    next_id: int = 0  # of a group
    given_at: int = 0  # how many rows had been inserted by then
    reviewed_at: int = 0  # and by the last review
    n_reviewed: int = 0  # live rows at the last review
    credit: int = 0  # old rows that may be moved
    doubts: dict[int, float] = field(default_factory=dict)  # see `Review.merge`
    spacing: float = 1.0
    unread: list[News] = field(default_factory=list)

    def carried(self, values: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """One of the arrays, for other rows; `NONE` for those that are new."""
        if not len(self.ids):
            return np.full(ids.shape, NONE)
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        return np.where(self.ids[places] == ids, values[places], np.int64(NONE))

    def is_due(self, n_seen: int, n_live: int) -> bool:
        """Whether it is time for a review. Removals alone never call for one."""
        return n_seen > self.given_at and n_seen - self.reviewed_at >= REVIEWED_EVERY * n_live

    def elected(self, near: np.ndarray) -> np.ndarray:
        """For each list of row ids, the group with most weight, or `NONE`. The r-th has 1 / r."""
        votes, ranks = self.carried(self.labels, near), np.arange(1, near.shape[1] + 1)
        weights = np.lcm.reduce(ranks) // ranks * (votes != NONE)
        totals = [(weights * (votes == column[:, None])).sum(axis=1) for column in votes.T]
        return votes[np.arange(len(votes)), np.argmax(totals, axis=0)]
