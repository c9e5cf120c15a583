"""The result of clustering: every level's labels and centroids."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpu_sfinch.core.components import components
from gpu_sfinch.core.validation import check_choice, check_integer, check_level

ROWS = -1  # as a level to start merging from

_PICKLE_VERSION = 1
_GRAPH = "gpu_sfinch.geodesic.clustering:GraphLinkage"
_LINKAGES = {
    "centroid": "gpu_sfinch.linkage.centroid:CentroidLinkage",
    "timed": "gpu_sfinch.linkage.timed:TimedLinkage",
    "conductance": _GRAPH,
    "frechet": _GRAPH,
}


@dataclass(frozen=True)
class Partition:
    """One level. Clusters are numbered in order of their first row."""

    members: np.ndarray  # the cluster of each cluster of the level below; on level 0, of each row
    sums: np.ndarray  # (clusters, columns), of the clusters' rows
    counts: np.ndarray

    def centroids(self) -> np.ndarray:
        return self.sums / self.counts[:, np.newaxis]


class Linkage(Protocol):
    """How a hierarchy merges clusters between its levels."""

    @property
    def default_rule(self) -> str | None:
        """Of `Hierarchy.cut`; None if there is no choice."""

    def merges(
        self, levels: Sequence[Partition], level: int, count: int, rule: str | None
    ) -> np.ndarray:
        """The first ``count`` merges of a level's clusters, or of the `ROWS`.

        A merge is a pair (lower number, higher number); the lower stands for both from then on.
        """

    def state(self) -> dict[str, Any]:
        """Arrays and plain values for a pickle, with a ``kind`` whose class has `from_state`."""


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


class Hierarchy:
    """An immutable FINCH hierarchy. Level 0 is the finest; negative levels count from the top.

    `cluster` and `Stream.hierarchy` make one.

    Examples
    --------
    >>> import gpu_sfinch as gs
    >>> h = gs.cluster([[0], [1], [10], [11], [50], [52], [60], [61]])
    >>> h.n_clusters
    [4, 2]
    >>> h.labels[:, 1]
    array([0, 0, 0, 0, 1, 1, 1, 1])
    >>> h.cut(3)
    array([0, 0, 1, 1, 2, 2, 2, 2])
    """

    def __init__(
        self,
        ids: np.ndarray,
        levels: Sequence[Partition],
        linkage: Linkage,
        metric: str | None,
        approximate: bool = False,
        recall: float | None = 1.0,
    ) -> None:
        self._metric, self._approximate, self._recall = metric, approximate, recall
        self._ids, self._levels, self._linkage = ids, tuple(levels), linkage
        self._labels: np.ndarray | None = None

    def __repr__(self) -> str:
        remark = ", approximate=True" if self._approximate else ""
        return f"Hierarchy(rows={len(self._ids)}, n_clusters={self.n_clusters}{remark})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _PICKLE_VERSION,
            "ids": self._ids,
            "levels": [(level.members, level.sums, level.counts) for level in self._levels],
            "linkage": self._linkage.state(),
            "metric": self._metric,
            "approximate": self._approximate,
            "recall": self._recall,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "version" not in state:  # 0.1.0 pickled its attributes. A graph's lacked the metric
            cosine = getattr(state["_linkage"], "cosine", None)
            metric = None if cosine is None else "cosine" if cosine else "euclidean"
            recall = None if state.get("_approximate") else 1.0
            vars(self).update(state, _metric=metric, _recall=recall)
            return
        if state["version"] > _PICKLE_VERSION:
            raise ValueError("this hierarchy was pickled by a newer gpu-sfinch: upgrade it")
        linkage = pkgutil.resolve_name(_LINKAGES[state["linkage"]["kind"]]).from_state(
            state["linkage"]
        )
        levels = [Partition(*level) for level in state["levels"]]
        recall = state.get("recall", None if state["approximate"] else 1.0)
        Hierarchy.__init__(
            self, state["ids"], levels, linkage, state["metric"], state["approximate"], recall
        )

    @property
    def metric(self) -> str | None:
        """What it was built with: "euclidean", "cosine", or "precomputed" for a given graph."""
        return self._metric

    @property
    def approximate(self) -> bool:
        """Whether it was built on first neighbours that are not known to be the true ones."""
        return self._approximate

    @property
    def recall(self) -> float | None:
        """The share of true neighbours that a sample showed, on the level where it was least.

        It is 1 for an exact result, and None if another tool found the neighbours.
        """
        return self._recall

    @property
    def ids(self) -> np.ndarray:
        """Each row's id: its arrival number."""
        return _frozen(self._ids)

    @property
    def n_clusters(self) -> list[int]:
        """The number of clusters on each level."""
        return [len(level.counts) for level in self._levels]

    @property
    def labels(self) -> np.ndarray:
        """Each row's cluster on each level, shaped (rows, levels). Read-only."""
        if self._labels is None:
            labels = np.zeros((1 if self._levels else 0, len(self._levels)), np.int64)
            for at in range(len(self._levels) - 1, -1, -1):  # each node copies its parent's row
                members = self._levels[at].members
                labels = labels.take(members, axis=0, mode="clip")  # the top has one row to copy
                labels[:, at] = members
            self._labels = labels
        return _frozen(self._labels)

    def centroids(self, level: int) -> np.ndarray:
        """The mean of each cluster's rows, in float64. Not normalised, whatever the metric."""
        if self._metric == "precomputed":
            raise ValueError(
                "this hierarchy was built on a graph or on distances, so has no centroids"
            )
        return self._levels[check_level(level, len(self._levels))].centroids()

    def parents(self, level: int) -> np.ndarray:
        """Each cluster's cluster on the next level. Those of the top level all have parent 0."""
        level = check_level(level, len(self._levels))
        if level + 1 == len(self._levels):
            return np.zeros(self.n_clusters[level], np.int64)
        return self._levels[level + 1].members.astype(np.int64)

    def cut(self, k: int, rule: str | None = None) -> np.ndarray:
        """Labels with exactly ``k`` clusters, for any ``k`` from 1 to the number of rows.

        If ``k`` is a level's count, it is that level. Otherwise a finer level's clusters, or the
        rows, are merged pair by pair.

        Parameters
        ----------
        rule : {"ward", "centroid"}, optional
            "ward" merges the pair that adds least to the sum of squares, so it minds sizes.
            "centroid" is FINCH's published rule: the closest centroids. The default is "ward", and
            under ``prune_links`` "centroid". Time-weighted and geodesic hierarchies have their own.
        """
        check_level(0, len(self._levels))
        k, own_rule = check_integer("k", k, 1, len(self._ids)), self._linkage.default_rule
        if rule is not None and own_rule is None:
            raise ValueError("this hierarchy merges by its own linkage, so it takes no rule")
        rule = own_rule if rule is None else check_choice("rule", rule, ("ward", "centroid"))
        counts = [*self.n_clusters, len(self._ids)]  # those of the ROWS come last
        level = sum(count >= k for count in self.n_clusters) - 1
        if counts[level] > k and level > 0 and rule == "ward":
            level -= 1  # its clusters are purer, and Ward's rule joins them better than a round did
        labels = np.arange(len(self._ids)) if level == ROWS else self.labels[:, level]
        if counts[level] == k:
            return labels.copy()
        pairs = self._linkage.merges(self._levels, level, counts[level] - k, rule)
        return after_merges(counts[level], pairs)[labels]

    def to_linkage(self) -> np.ndarray:
        """The hierarchy as a linkage matrix, for `scipy.cluster.hierarchy`.

        Heights count levels: the clusters of level ``i`` form at ``i + 1``, so
        ``fcluster(Z, i + 1, "distance")`` gives that level. FINCH joins the members of a cluster
        all at once, so the order of merges at one height means nothing: use `cut` between levels.
        """
        check_level(0, len(self._levels))
        n_rows = len(self._ids)
        matrix, n_merged = np.empty((n_rows - 1, 4)), 0
        nodes, sizes = np.arange(n_rows), np.ones(2 * n_rows - 1)
        groupings = [*(level.members for level in self._levels), self.parents(-1)]
        for height, members in enumerate(groupings, start=1):
            order = np.argsort(members, kind="stable")
            nodes, groups = nodes[order], members[order]
            # Pairing off in rounds keeps the tree shallow, for SciPy's recursive functions.
            while len(left := _pair_starts(groups)):
                pairs = np.sort(np.column_stack([nodes[left], nodes[left + 1]]))
                merges = n_merged + np.arange(len(left))
                nodes[left] = n_rows + merges
                sizes[n_rows + merges] = sizes[pairs].sum(axis=1)
                matrix[merges, :2], matrix[merges, 2] = pairs, height
                nodes, groups = np.delete(nodes, left + 1), np.delete(groups, left + 1)
                n_merged += len(left)
        matrix[:, 3] = sizes[n_rows:]
        return matrix


def after_merges(n: int, pairs: np.ndarray) -> np.ndarray:
    """The new number of each of ``n`` clusters."""
    return components(n, pairs[:, 0], pairs[:, 1]).astype(np.int64)


def _pair_starts(groups: np.ndarray) -> np.ndarray:
    """In sorted groups, the first, third, ... place of each that has another after it."""
    places = np.flatnonzero(groups[:-1] == groups[1:])
    return places[(places - np.searchsorted(groups, groups[places])) % 2 == 0]
