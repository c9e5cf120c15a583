"""Drive updates: meet their requests, and undo one that fails."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpu_sfinch.core.exact_sum import Accumulators
from gpu_sfinch.core.metric import Points
from gpu_sfinch.hierarchy import Partition
from gpu_sfinch.runtime.jit import unchecked
from gpu_sfinch.runtime.memory import take, zeros
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import Search
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import NONE, settle_pairs
from gpu_sfinch.update import steps
from gpu_sfinch.update.centroids import clusters_a_chunk, sum_small_on_all_cores
from gpu_sfinch.update.level import Level, roomy
from gpu_sfinch.update.lineage import Lineage
from gpu_sfinch.update.links import measure_links
from gpu_sfinch.update.rows import Rows


@dataclass(frozen=True)
class Skeleton:
    """What, with the rows, gives a hierarchy back without a search.

    For each level from the rows up, in order of key: the node that each node links to (`NONE` for
    a twin and for the top), and each node's cluster id (which rows do not have).
    """

    row_ids: np.ndarray
    links: list[np.ndarray]
    cluster_ids: list[np.ndarray]


class Engine:
    """A hierarchy over ``points``, which starts with no rows. Not safe from several threads."""

    def __init__(self, points: Points, settings: Settings, device: Device) -> None:
        self._settings, self._device = settings, device
        self._accumulators = Accumulators(points.width)
        self.levels: list[Level] = []
        self.searches: list[Search] = []
        self._add_level(points)
        self.rows, self.lineage = Rows(self.levels[0]), Lineage()
        self._progress = progress = steps.Progress()
        progress.rows, progress.lineage = self.rows, self.lineage
        self._to_restore: tuple[Skeleton, np.ndarray] | None = None

    @property
    def width(self) -> int:
        return self.levels[0].space.points.width

    def cluster_counts(self) -> list[int]:
        """For each level. The single cluster at the top counts only if it is all there is."""
        counts = [level.n_live for level in self.levels[1:]]
        return [count for count in counts if count > 1] or [count for count in counts[:1] if count]

    def nearest_rows(self, points: Points, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each point's nearest distinct rows: slots and squared distances. No work is counted."""
        counts = self.levels[0].space.counts
        before = counts.copy()
        try:
            return self.searches[0].nearest(points, k)
        finally:
            counts[:] = before

    def partitions(self, slots: np.ndarray) -> list[Partition]:
        """A copy of every level, given the slots of the live rows in order of arrival."""
        found = []
        for depth in range(len(self.cluster_counts())):
            below, level = self.levels[depth : depth + 2]
            order = level.live_slots()
            members = _ranks(order)[below.nodes["parent"][slots]]
            sums = take(level.space.points.values, order)
            found.append(Partition(members, sums, level.nodes["count"][order]))
            slots = order
        return found

    def insert(self, points: Points, count: int, leaving: np.ndarray | None = None) -> None:
        """Add the first ``count`` points, and remove the rows in some slots, all or none."""
        rows = self.rows
        rows.n_incoming, rows.n_leaving = count, 0
        if leaving is not None:
            rows.leaving, rows.n_leaving = leaving, len(leaving)
        if rows.incoming is not points:
            rows.incoming = points
        try:
            self._update()
        finally:
            if count > 1:
                rows.incoming = self.levels[0].space.points  # let go of the caller's block

    def remove(self, slots: np.ndarray) -> None:
        """Remove live rows, all or none."""
        rows = self.rows
        rows.leaving, rows.n_leaving, rows.n_incoming = slots, len(slots), 0
        self._update()

    def _update(self) -> None:
        try:
            self._run()
        except BaseException:
            self.recover()
            raise

    def recover(self) -> None:
        """Undo an update that did not finish. If this is interrupted, call it again."""
        if self._to_restore is None:
            if not self._progress.is_open:
                return
            self.lineage.undo()
            for level in self.levels:
                level.undo()
            self._to_restore = self.skeleton()
        self.restore(*self._to_restore)
        self._to_restore = None

    def skeleton(self) -> tuple[Skeleton, np.ndarray]:
        """The hierarchy's skeleton, and the slots of its rows."""
        orders = [
            order for level in self.levels if len(order := level.live_slots()) or level.is_rows
        ]
        nodes = [level.nodes for level in self.levels[: len(orders)]]
        links = [
            _ranks(order)[level["link"][order]] for level, order in zip(nodes, orders, strict=True)
        ]
        cluster_ids = [
            level["cluster_id"][order] for level, order in zip(nodes[1:], orders[1:], strict=True)
        ]
        return Skeleton(nodes[0]["key"][orders[0]], links, cluster_ids), orders[0]

    def restore(self, skeleton: Skeleton, slots: np.ndarray) -> None:
        """Rebuild the hierarchy of the rows stored in ``slots``: an update with known answers."""
        progress = self._progress
        for level, search in zip(self.levels, self.searches, strict=False):
            search.forget()
            level.clear()
        self._accumulators.clear()
        self.rows.n_incoming = self.rows.n_leaving = 0
        self.rows.adopt(skeleton.row_ids, slots)
        progress.step, progress.depth = steps.RECHECK, 0
        progress.is_restoring = True
        self._run(skeleton)
        for level, cluster_ids in zip(self.levels[1:], skeleton.cluster_ids, strict=False):
            level.nodes["cluster_id"][level.live_slots()] = cluster_ids
        progress.is_restoring = False

    def _run(self, known: Skeleton | None = None) -> None:
        progress = self._progress
        while request := unchecked(steps.advance)(progress):
            depth = progress.depth
            if request == steps.UPKEEP:
                self._upkeep()
            elif request == steps.ROOM_FOR_ROWS:
                self.rows.reserve()
            elif request == steps.ROOM_FOR_CLUSTERS:
                self._reserve_level(depth + 1, progress.n_new_clusters)
            elif request == steps.MEASURE:
                level = self.levels[depth]
                run_chunks(partial(measure_links, level), level.n_entries, clusters_a_chunk(level))
            elif request == steps.SUM:
                sum_small_on_all_cores(self.levels[depth])
            elif request == steps.ROOM_FOR_LINEAGE:
                self.lineage.reserve(self.levels[depth])
            elif known is None:
                self.searches[depth].run()
            else:
                _recall(self.levels[depth], known.links[depth])

    def _upkeep(self) -> None:
        if self._accumulators.n_refused:
            self._accumulators.enlarge()
        if self.lineage.n_events > self.lineage.thin_above:
            self.lineage.thin()

    def _reserve_level(self, depth: int, n_new: int) -> None:
        if depth == len(self.levels):
            rows = self.levels[0].space.points
            self._add_level(
                Points(zeros((roomy(n_new), rows.width)), bool(rows.cosine), weighted=True)
            )
        self.levels[depth - 1].upper = self.levels[depth]
        self.levels[depth].reserve(n_new)

    def _add_level(self, points: Points) -> None:
        level = Level(points, self._accumulators)
        search = Search(level.space, self._settings, self._device, partial(_ancestors, level))
        self.searches[len(self.levels) :] = [search]
        self.levels.append(level)


def _ranks(order: np.ndarray) -> np.ndarray:
    """For each slot, its place in ``order``; and `NONE` for `NONE`."""
    places = np.full(order.max(initial=0) + 2, NONE, np.int32)
    places[order] = np.arange(len(order))
    return places


def _ancestors(level: Level, slots: np.ndarray) -> list[np.ndarray]:
    """The slots' clusters on each level above, as they were before the open update."""
    found = []
    while slots.max() != NONE:
        slots = np.where(slots == NONE, NONE, level.nodes["parent"][slots])
        found.append(slots)
        level = level.upper
    return found


def _recall(level: Level, links: np.ndarray) -> None:
    """Answer a level's queries from a skeleton, which may come from a file and is checked."""
    order, space = level.live_slots().astype(np.int32), level.space
    if len(links) != len(order) or not np.all((links >= NONE) & (links < len(order))):
        raise ValueError("its links do not match its nodes")
    settle_pairs(space, order[links != NONE], order[links[links != NONE]])
    space.nodes["is_tied"][order] = True  # for all that is known
    if space.n_present > 1 and np.any(space.nodes["neighbor"][space.present_slots()] == NONE):
        raise ValueError("a node has no link")
