"""Merge the two closest clusters, again and again, by any rule.

Each cluster has one entry in a heap: its nearest when it last looked. A merged cluster looks at
once, so the closest pair is always known to the newer of its two. An entry whose other end has
changed since is a floor, and its cluster looks again only when it comes to the top.
"""

import heapq
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from gpu_sfinch.core.copies import first_of_each
from gpu_sfinch.runtime.progress import report

Nearest = tuple[Any, int]  # a cost that can be compared, and a cluster


class Clusters(Protocol):
    """Clusters that are being merged, numbered from 0."""

    def nearest(self, one: int) -> Nearest:
        """The closest other, the lowest among equals; ``one`` itself if none is linked to it.

        Clusters that changed after ``one`` did may be passed over.
        """

    def unite(self, low: int, high: int) -> Iterable[int] | None:
        """``low`` goes on as both. Returns any other clusters whose costs have changed."""


def closest_pairs(
    clusters: Clusters, n: int, count: int, first: Iterable[Nearest] | None = None
) -> np.ndarray:
    """The first ``count`` merges of ``n`` clusters, as (low, high); fewer if no links are left.

    ``first`` is every cluster's `Clusters.nearest`, if that is already known.
    """
    versions, pairs = [0] * n, list[tuple[int, int]]()

    def entry(one: int, found: Nearest) -> tuple[Any, ...]:
        cost, other = found
        return cost, min(one, other), max(one, other), one, versions[one], versions[other]

    first = map(clusters.nearest, range(n)) if first is None else first
    heap = [entry(one, found) for one, found in enumerate(first) if found[1] != one]
    heapq.heapify(heap)
    while heap and len(pairs) < count:
        _, low, high, one, version, other_version = heapq.heappop(heap)
        if version != versions[one]:
            continue
        lookers = [one]
        if other_version == versions[low + high - one]:
            report("merges", len(pairs), count)
            pairs.append((low, high))
            lookers = [low, *(clusters.unite(low, high) or ())]
            for changed in (high, *lookers):
                versions[changed] += 1
        for one in lookers if len(pairs) < count else ():
            if (found := clusters.nearest(one))[1] != one:
                heapq.heappush(heap, entry(one, found))
    return np.array(pairs, np.int64).reshape(-1, 2)


def with_unlinked(pairs: np.ndarray, n: int, count: int) -> np.ndarray:
    """Merges, made up to ``count``. Clusters with no link all tie, so the lowest go first."""
    left = np.delete(np.arange(n), pairs[:, 1])[1 : 1 + count - len(pairs)]
    return np.r_[pairs, np.column_stack([np.zeros_like(left), left])]


def row_merges(
    groups: np.ndarray, count: int, group_merges: Callable[[int], np.ndarray]
) -> np.ndarray:
    """The rows of each group, at distance 0, merge first. Then the groups do, by a given rule."""
    first_rows = first_of_each(groups)
    copies = np.delete(np.arange(len(groups)), first_rows)
    copies = copies[np.argsort(groups[copies], kind="stable")][:count]
    pairs = np.column_stack([first_rows[groups[copies]], copies])
    if len(pairs) == count:
        return pairs
    return np.r_[pairs, first_rows[group_merges(count - len(pairs))]]
