"""Bring the sums and keys of the clusters whose children changed up to date.

They are the entries of the upper level's journal. `withdraw_sums`, `sum_small` and `restore_sums`
run in that order; the middle one, which is most of the work, may be shared among threads.
"""

from functools import partial

import numpy as np

from gpu_sfinch.core.exact_sum import (
    CHUNK_VALUES,
    FEW_SLOTS,
    Accumulators,
    clear_scratch,
    keep_scratch,
    round_terms,
    sum_into_scratch,
    sum_slots,
)
from gpu_sfinch.core.metric import weigh
from gpu_sfinch.runtime.intrinsics import stack_array
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.runtime.threads import one_a_thread, run_chunks
from gpu_sfinch.search.space import NONE
from gpu_sfinch.update.children import (
    contribute,
    drop_accumulator,
    heap_delete,
    heap_insert,
    list_children,
)
from gpu_sfinch.update.level import FREE, Level, Node, destroy

BIG = FEW_SLOTS  # with more children than this, a cluster keeps a running sum


@entry
def clusters_a_chunk(level: Level) -> int:
    """As many as one thread sums at a time. Up to this many are not worth sharing."""
    return 16 + CHUNK_VALUES // (level.space.points.width + 32)


def sum_small_on_all_cores(level: Level) -> None:
    scratch = one_a_thread(partial(Accumulators, level.space.points.width))

    def sum_chunk(start: int, stop: int) -> None:
        sum_small(level, scratch(), start, stop)

    run_chunks(sum_chunk, level.upper.n_entries, clusters_a_chunk(level))


@compiled
def withdraw_sums(level: Level) -> None:
    """End the empty clusters. Take the others' old sums out of their parents'; set their keys."""
    upper = level.upper
    for old in upper.journal[: upper.n_entries]:
        cluster = upper.nodes[old.slot]
        if cluster.n_children <= BIG // 2:
            drop_accumulator(level, cluster)
        if cluster.n_children == 0:
            destroy(upper, old.slot)
            continue
        key = level.nodes[cluster.eldest].key
        if cluster.parent != NONE:
            above = contribute(upper, old.slot, -1)
            if key != cluster.key:
                heap_delete(upper, above, old.slot)
                cluster.key = key
                heap_insert(upper, above, old.slot)
        cluster.key, cluster.count = key, cluster.next_count


@inlined
def _is_small(cluster: Node) -> bool:
    return cluster.n_children <= BIG and cluster.accumulator == NONE


@entry
def sum_small(level: Level, accumulators: Accumulators, start: int, stop: int) -> None:
    """Sum the small clusters among some entries. Safe from any thread with its own scratch."""
    upper, room = level.upper, stack_array(BIG, np.int32)
    sums = upper.space.points.as_float64
    for old in upper.journal[start:stop]:
        cluster = upper.nodes[old.slot]
        if cluster.state != FREE and _is_small(cluster):
            children = room[: list_children(level, old.slot, room)]
            sum_slots(accumulators, level.space.points, children, sums[old.slot])
            weigh(upper.space.points, old.slot, cluster.count)


@compiled
def restore_sums(level: Level) -> None:
    """Sum the big clusters, and put every new sum into its parent's."""
    upper, accumulators = level.upper, level.accumulators
    for old in upper.journal[: upper.n_entries]:
        cluster = upper.nodes[old.slot]
        if cluster.state == FREE:
            continue
        if not _is_small(cluster):
            total = upper.space.points.as_float64[old.slot]
            if cluster.accumulator == NONE:
                children = level.scratch[: list_children(level, old.slot, level.scratch)]
                n_terms = sum_into_scratch(accumulators, level.space.points, children, total)
                cluster.accumulator = keep_scratch(accumulators, n_terms)
                clear_scratch(accumulators, n_terms)
            else:
                round_terms(accumulators.pool[cluster.accumulator], total)
            weigh(upper.space.points, old.slot, cluster.count)
        if cluster.parent != NONE:
            contribute(upper, old.slot, 1)
