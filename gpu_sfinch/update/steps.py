"""The update itself, as compiled steps that can be left and resumed.

A small update runs from the rows to the top in one call. When a step needs memory, the other
cores or the GPU, `advance` returns a request, and is called again once Python has met it.
"""

from gpu_sfinch.runtime.intrinsics import address_of
from gpu_sfinch.runtime.jit import compiled, entry
from gpu_sfinch.runtime.structs import Struct
from gpu_sfinch.search.space import search_inline
from gpu_sfinch.update import lineage
from gpu_sfinch.update.centroids import clusters_a_chunk, restore_sums, sum_small, withdraw_sums
from gpu_sfinch.update.components import count_new_clusters, join
from gpu_sfinch.update.level import Level, commit, has_room
from gpu_sfinch.update.lineage import Lineage
from gpu_sfinch.update.links import measure_links, open_queries, relink
from gpu_sfinch.update.rows import Rows, admit

ADMIT, RECHECK, ASK, RELINK, JOIN, RESTORE_SUMS, TRACE = range(7)
DONE, UPKEEP, ROOM_FOR_ROWS, MEASURE, SEARCH, ROOM_FOR_CLUSTERS, SUM, ROOM_FOR_LINEAGE = range(8)


class Progress(Struct):
    """Where the open update stands."""

    rows: Rows
    lineage: Lineage
    is_restoring: bool  # links and cluster ids are known, so nothing is searched or traced
    is_open: bool
    depth: int
    step: int
    n_new_clusters: int


@compiled
def _advance_level(progress: Progress, level: Level) -> int:
    if progress.step == RECHECK:
        progress.step = ASK
        if level.n_entries > clusters_a_chunk(level) and not level.is_rows:
            return MEASURE
        measure_links(level, 0, level.n_entries)
    if progress.step == ASK:
        open_queries(level)
        progress.step = RELINK
        if progress.is_restoring or not search_inline(level.space):
            return SEARCH
    if progress.step == RELINK:
        relink(level)
        progress.step, progress.n_new_clusters = JOIN, count_new_clusters(level)
    if not address_of(level.upper):
        return ROOM_FOR_CLUSTERS if progress.n_new_clusters else DONE
    if progress.step == JOIN:
        if not has_room(level.upper, progress.n_new_clusters):
            return ROOM_FOR_CLUSTERS
        join(level)
        withdraw_sums(level)
        progress.step = RESTORE_SUMS
        if level.upper.n_entries > clusters_a_chunk(level):
            return SUM
        sum_small(level, level.accumulators, 0, level.upper.n_entries)
    if progress.step == RESTORE_SUMS:
        restore_sums(level)
        progress.step = TRACE
    if not (progress.is_restoring or lineage.trace(progress.lineage, level, progress.depth)):
        return ROOM_FOR_LINEAGE
    return DONE


@entry
def advance(progress: Progress) -> int:
    """Carry the update on until it is done and committed, or needs Python."""
    rows, log, level = progress.rows, progress.lineage, progress.rows.level
    progress.is_open = True
    if progress.step == ADMIT:
        if level.accumulators.n_refused or log.n_events > log.thin_above:
            return UPKEEP
        if not admit(rows):
            return ROOM_FOR_ROWS
        progress.step, progress.depth = RECHECK, 0
    for _ in range(progress.depth):
        level = level.upper
    while address_of(level) and level.n_entries:
        request = _advance_level(progress, level)
        if request != DONE:
            return request
        level, progress.step, progress.depth = level.upper, RECHECK, progress.depth + 1

    level = rows.level
    while address_of(level):
        commit(level)
        level = level.upper
    if not progress.is_restoring:
        lineage.commit(log)
    rows.next_id += rows.n_incoming
    rows.n_incoming = rows.n_leaving = 0
    progress.step, progress.is_open = ADMIT, False
    return DONE
