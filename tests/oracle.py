"""FINCH straight from its definition, slowly. It shares no code with the package."""

import math
from collections import Counter
from functools import reduce
from operator import add

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def canonical_sum(term, count, lane=0, step=1):
    """Of term(0), term(1) and so on: 32 running sums, folded by halves."""
    if step == 32 or lane + step >= count:
        return reduce(add, map(term, range(lane, count, step)))
    one, other = (canonical_sum(term, count, first, 2 * step) for first in (lane, lane + step))
    return one + other


def squared_norms(vectors):
    return canonical_sum(lambda at: np.square(vectors[..., at]), vectors.shape[-1])


def points_of(sums, counts, metric):
    centroids = np.asarray(sums, dtype=float) / np.reshape(counts, (-1, 1))
    if metric == "euclidean":
        return centroids
    norms = np.sqrt(squared_norms(centroids))
    return centroids / np.where(norms > 0, norms, 1)[:, None]


def _to_columns(rows, columns):
    return canonical_sum(lambda at: np.square(columns[at] - rows[:, at, None]), len(columns))


def distances(points, others=None):
    """All squared distances; a point is infinitely far from itself."""
    columns = np.ascontiguousarray((points if others is None else others).T, float)
    table, step = np.empty((len(points), columns.shape[1])), 1 + 8000 // columns.shape[1]
    for start in range(0, len(points), step):  # few rows at a time, which stay in the cache
        table[start : start + step] = _to_columns(points[start : start + step], columns)
    if others is None:
        np.fill_diagonal(table, np.inf)
    return table


def by_first_row(labels):
    seen = {}
    return np.array([seen.setdefault(label, len(seen)) for label in labels.tolist()])


def exact_sums(vectors, labels):
    groups = [vectors[labels == label] for label in range(labels.max() + 1)]
    return np.array([[math.fsum(column) + 0.0 for column in group.T.tolist()] for group in groups])


def levels(X, metric="euclidean"):
    """(row labels, sums, counts) for every level, the single cluster at the top included."""
    sums, counts = np.asarray(X, dtype=float), np.ones(len(X))
    labels, found = np.arange(len(X)), []
    while len(X) and (len(sums) > 1 or not found):
        n = len(sums)
        neighbors = distances(points_of(sums, counts, metric)).argmin(axis=1)
        graph = coo_array((np.ones(n), (np.arange(n), neighbors)), shape=(n, n))
        members = by_first_row(connected_components(graph, directed=False)[1])
        sums, counts, labels = (
            exact_sums(sums, members),
            np.bincount(members, counts),
            members[labels],
        )
        found.append((labels, sums, counts))
    return found


def finch(X, metric="euclidean"):
    found = levels(X, metric)
    return found[:-1] or found


def assert_is_finch(hierarchy, X, metric="euclidean"):
    expected = finch(X, metric)
    assert hierarchy.n_clusters == [len(counts) for _, _, counts in expected]
    for level, (labels, sums, counts) in enumerate(expected):
        np.testing.assert_array_equal(hierarchy.labels[:, level], labels)
        assert hierarchy.centroids(level).tobytes() == (sums / counts[:, None]).tobytes()


def cuts(X, metric="euclidean", rule="ward"):
    """{k: labels} for every k. Identical rows merge first, and their sum is rounded once."""
    X = np.asarray(X, dtype=float)
    labels, found = np.arange(len(X)), {len(X): np.arange(len(X))}
    points = points_of(X, np.ones(len(X)), metric)
    for head in range(len(X)):
        for twin in range(head + 1, len(X)):
            if labels[twin] == twin and np.array_equal(points[head], points[twin]):
                labels[twin] = head
                found[len(set(labels))] = by_first_row(labels)
    labels = by_first_row(labels)
    starts = [(labels, exact_sums(X, labels), np.bincount(labels)), *finch(X, metric)]
    for at, start in enumerate(starts):
        labels, sums, counts = (np.array(part) for part in start)
        # Ward's rule starts one level finer than it must, but not from the rows for that.
        served = starts[at + (rule == "ward" and at > 1) :]
        most = len(served[0][1]) if served else 0
        while True:
            if len(sums) <= most:
                found[len(sums)] = labels
            if len(sums) == 1:
                break
            costs = distances(points_of(sums, counts, metric))
            if rule == "ward":  # twice the rise in the sum of squares, rounded as documented
                stretch = 2 * np.maximum(counts, counts[:, None]) / (counts + counts[:, None])
                costs = costs * stretch * np.minimum(counts, counts[:, None])
            low, high = divmod(costs.argmin(), len(sums))
            sums[low] += sums[high]
            counts[low] += counts[high]
            sums, counts = np.delete(sums, high, axis=0), np.delete(counts, high)
            labels = by_first_row(np.where(labels == high, low, labels))
    return found | {len(counts): labels for labels, _, counts in starts[1:]}


class History:
    """Lasting cluster ids and their changes, by counting every row of every cluster."""

    def __init__(self, metric):
        self.metric, self.levels, self.next_id, self.step, self.changes = metric, [], 0, 0, []

    def update(self, row_ids, X):
        """`levels[level]` becomes {row id: cluster id}."""
        new = [labels for labels, _, _ in levels(X, self.metric)]
        old, self.levels = self.levels, []
        for level in range(max(len(old), len(new))):
            before = old[level] if level < len(old) else {}
            after = dict(zip(row_ids, new[level].tolist(), strict=True)) if level < len(new) else {}
            ids = self._pass_ids(level, before, after)
            if after:
                self.levels.append({row: ids[label] for row, label in after.items()})
        self.step += 1

    def _pass_ids(self, level, before, after):
        age = {cluster: row for row, cluster in sorted(before.items(), reverse=True)}
        shared = Counter((before[row], after[row]) for row in before.keys() & after.keys())
        heirs, sources, ids, changes = {}, {}, {}, []
        for old, new in sorted(shared, key=lambda pair: (-shared[pair], age[pair[0]], pair[1])):
            heirs.setdefault(old, new)
            sources.setdefault(new, old)
        for new in sorted(set(after.values())):
            if new in sources and heirs[sources[new]] == new:
                ids[new] = sources[new]
            else:
                ids[new], self.next_id = self.next_id, self.next_id + 1
                changes.append((ids[new], "split" if new in sources else "born", sources.get(new)))
        for old in age.keys() - set(ids.values()):
            changes.append(
                (old, "merged", ids[heirs[old]]) if old in heirs else (old, "ended", None)
            )
        self.changes += [
            (kind, level, id_, other, self.step) for id_, kind, other in sorted(changes)
        ]
        return ids
