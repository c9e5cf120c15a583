"""Groups under lasting ids, which change a row's group only on clear evidence.

New rows join by their neighbours' vote. Once enough have come, a `Review` finds the groups afresh
and takes some changes from that. Each row that comes or goes earns *credit* for moving old rows.
"""

from dataclasses import replace

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.grouping.borders import confidence_in, settled
from gpu_sfinch.grouping.finding import described, partition, rank_graph
from gpu_sfinch.grouping.neighborhoods import Neighborhoods, RankGraph
from gpu_sfinch.grouping.result import Groups, News
from gpu_sfinch.live.history import History
from gpu_sfinch.live.review import Review, most_common
from gpu_sfinch.runtime.jit import allocating_entry
from gpu_sfinch.runtime.types import NONE, Int64s

# Chosen on CLINC150, as in the `live` benchmark.
_CREDIT = 0.23  # moves for each row that comes, or goes
_FEW_ROWS = 2500  # show too few groups, so up to here each row of growth earns a move more
_OUTGROWN = 0.6  # with this share of the rows unseen by it, the last review has no say
_MOST_SAVED = 0.05  # credit, as a share of the rows


def advanced(
    before: History, hoods: Neighborhoods, rows: Points, ids: np.ndarray, n_seen: int
) -> tuple[History, Groups]:
    """The groups of the live rows, and what to remember of them."""
    hoods, graph = rank_graph(hoods)
    of_row, first_rows = hoods.vertex_of, hoods.first_rows
    firsts = ids[first_rows]
    old = before.carried(before.labels, firsts)
    labels = _spread(graph, old)
    leading, share = _diffused(graph, labels)
    labels = np.where(old == NONE, leading, old)

    after = replace(before, ids=ids, given_at=n_seen)
    if before.is_due(n_seen, len(ids)) or (labels == NONE).any():
        fresh, _, finer = partition(hoods, graph, None, rows)
        proposed = before.carried(before.proposed, firsts)
        is_outgrown = np.mean(proposed == NONE) > _OUTGROWN
        earlier = fresh if is_outgrown else _spread(graph, proposed) + 1
        near = np.append(first_rows, NONE)[graph.near]
        by_row = (values[of_row] for values in (labels, fresh, finer, earlier, near))
        after, new_topics = _reviewed(before, after, *by_row)
        labels[of_row] = after.labels  # copies go where the newest went
        leading, share = _diffused(graph, labels)
    else:
        finer, new_topics = _spread(graph, before.carried(before.finer, firsts)), set()
        after = replace(after, proposed=before.carried(before.proposed, ids))

    found = described(hoods, graph, labels, confidence_in(labels, leading, share), finer, rows)
    after = replace(after, labels=labels[of_row], finer=finer[of_row], spacing=found.spacing)
    return _with_news(before, after, new_topics), replace(found, labels=labels[of_row])


def emptied(before: History, n_seen: int) -> History:
    after = History(next_id=before.next_id, given_at=n_seen, reviewed_at=n_seen)
    return _with_news(before, after, set())


def _reviewed(
    before: History,
    after: History,
    labels: np.ndarray,
    fresh: np.ndarray,
    finer: np.ndarray,
    earlier: np.ndarray,
    near: np.ndarray,
) -> tuple[History, set[int]]:
    """The arrays are by row. Also returns the ids of the new topics."""
    n, is_old = len(labels), after.ids < before.given_at
    n_stayed = int(np.searchsorted(after.ids, before.reviewed_at))
    n_changed = max(n, before.n_reviewed) - n_stayed
    earned = int(_CREDIT * n_changed) + max(0, min(n, _FEW_ROWS) - before.n_reviewed)
    review, doubts = Review(labels, is_old, before.next_id, before.credit + earned), {}
    review.find_topics(fresh, finer, near)
    if is_old.any():
        doubts = review.merge(fresh, before.doubts, n_changed / n)
        review.move_cells(fresh, earlier)
    return replace(
        after,
        labels=review.labels,
        proposed=fresh,
        next_id=review.next_id,
        reviewed_at=after.given_at,
        n_reviewed=n,
        credit=min(review.credit, int(_MOST_SAVED * n)),
        doubts=doubts,
    ), review.new_topics


def _with_news(before: History, after: History, new_topics: set[int]) -> History:
    old = before.carried(before.labels, after.ids)
    then, now = old[old != NONE], after.labels[old != NONE]
    were, are = (
        dict(np.column_stack(np.unique(one.labels, return_counts=True)).tolist())
        for one in (before, after)
    )
    givers, takers, news = most_common(now, then), most_common(then, now), list(before.unread)
    for group in sorted(are.keys() - were.keys()):
        other = givers[group][0] if group in givers and group not in new_topics else None
        news.append(News("new" if other is None else "split", group, other, are[group]))
    for group in sorted(were.keys() - are.keys()):
        other = takers[group][0] if group in takers else None
        news.append(News("ended" if other is None else "merged", group, other, were[group]))
    return replace(after, unread=news)


def _diffused(graph: RankGraph, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`settled`, for labels that are not numbered from 0."""
    names, places = np.unique(labels, return_inverse=True)
    leading, share = settled(graph, places)
    return names[leading], share


@allocating_entry
def _spread(graph: RankGraph, labels: Int64s) -> np.ndarray:
    """Give labels, a step at a time, to the vertices with none: each by its heaviest edge."""
    labels, queued = labels.copy(), labels != NONE
    front = np.flatnonzero(labels == NONE)
    while len(front):
        chosen, following = np.full(len(front), NONE), [front[0]][:0]
        for at, vertex in enumerate(front):
            heaviest = 0.0
            for arc in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
                if labels[graph.targets[arc]] != NONE and graph.weights[arc] > heaviest:
                    heaviest, chosen[at] = graph.weights[arc], labels[graph.targets[arc]]
            queued[vertex] = chosen[at] != NONE
        for at, vertex in enumerate(front):
            labels[vertex] = chosen[at]
            for other in graph.targets[graph.offsets[vertex] : graph.offsets[vertex + 1]]:
                if chosen[at] != NONE and not queued[other]:
                    queued[other] = True
                    following.append(np.int64(other))
        front = np.array(following)
    return labels
