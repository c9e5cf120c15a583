"""A batch fit on a Dask cluster. Dask schedules, moves data and retries; the client holds links.

A level is cut into q * q blocks, q a prime, which are the points of an affine plane. Each of its
q * (q + 1) lines is one task: an ordinary search among the line's q blocks. Two points lie on one
line, so every pair of nodes meets, at 1 + 1/q times the work of a single search.
"""

import itertools
import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
import dask.array
import numpy as np
from distributed import as_completed

from gpu_sfinch.core.components import linked_groups
from gpu_sfinch.core.metric import WEIGHT, Points
from gpu_sfinch.core.validation import MAX_ROWS, as_table
from gpu_sfinch.hierarchy import Partition
from gpu_sfinch.linkage.levels import by_links, levels_from
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.progress import report
from gpu_sfinch.scale import tasks
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import asking_space
from gpu_sfinch.search.knn import Ranking
from gpu_sfinch.search.space import Space, offer_all

SET_UP_ROWS = 20_000  # a search's set-up costs about as much as meeting this many more nodes
_TASKS_A_THREAD = 24  # with more, traffic grows and the balance is no better
_COPIES_IN_A_TASK = 6  # of its blocks: as they came, joined, and sketched, and a margin
_WAIT_FOR_WORKERS = 60  # seconds


@contextmanager
def on_workers(client: Any, cosine: bool, device: Device) -> Iterator[Workers]:
    """A client's workers as a source of neighbours."""
    if not hasattr(client, "submit") or not hasattr(client, "scheduler_info"):
        raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    if client.status != "running":
        raise ConnectionError(f"the Dask client is {client.status}: it has no scheduler")
    client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
    # Rows travel inside their tasks, so that Dask can send them again if a worker dies.
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}),
        client.as_current(),
    ):
        yield Workers(client, cosine, device)


_values = operator.attrgetter("values")


def lines(q: int) -> list[list[int]]:
    """Sets of q of the numbers below q * q, such that any two numbers share exactly one set."""
    if q == 1:
        return [[0]]
    upright = [[x * q + y for y in range(q)] for x in range(q)]
    slopes = itertools.product(range(q), repeat=2)
    return upright + [
        [x * q + (slope * x + shift) % q for x in range(q)] for slope, shift in slopes
    ]


class Workers:
    is_exact = True
    recall: float | None = 1.0
    device = Device("cpu")  # the client's machine may have no card

    def __init__(self, client: Any, cosine: bool, device: Device) -> None:
        self._client, self._cosine, self._device = client, cosine, device
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self._threads = sum(worker["nthreads"] for worker in workers)
        shares = [(worker["memory_limit"] or math.inf) / worker["nthreads"] for worker in workers]
        self._task_bytes = min(shares, default=math.inf) / _COPIES_IN_A_TASK

    def finch_levels(self, X: Any) -> list[Partition]:
        """Plain FINCH of a NumPy or Dask array, whose rows and sums stay on the workers."""
        blocks, edges, width = self.load(X)

        def search(level: Partition | None) -> np.ndarray:
            return self._rank(blocks, edges[-1], 1)[0][:, 0].clip(0)  # a lone row is its own

        def coarsen(below: Partition | None, members: np.ndarray) -> Partition:
            nonlocal blocks, edges
            counts = np.bincount(members, below.counts if below else None).astype(np.int64)
            blocks, edges = self.coarsen(blocks, edges, members, counts, width)
            sums = zeros((len(counts), width))
            for block, start, stop in zip(blocks, edges, edges[1:], strict=False):
                sums[start:stop] = self._submit(_values, block).result()
            return Partition(members, sums, counts)

        return levels_from(coarsen(None, linked_groups(search(None))), by_links(search), coarsen)

    def search(self, points: Points, slots: np.ndarray, k: int, within: Any) -> Ranking:
        some, n = points.take(slots), len(points.values)
        edges = self._edges(len(slots), some.values[0].nbytes).tolist()
        blocks = [
            self._submit(
                tasks.Block,
                start,
                np.asarray(some.values[start:stop]),
                some.divisors[start:stop, WEIGHT] if some.weighted else None,
            )
            for start, stop in itertools.pairwise(edges)
        ]
        found, squared = zeros((n, k), np.int32), zeros((n, k))
        near, squared[slots] = self._rank(blocks, len(slots), k)
        found[slots] = slots[near]
        return found, squared

    def visit(
        self,
        space: Space,
        slots: np.ndarray,
        homes: np.ndarray,
        routes: np.ndarray,
        n_visited: np.ndarray,
    ) -> None:
        """An `approximate.Visit`. A block is whole cells, and a line makes their visits."""
        points, blocks = space.points, []
        n_blocks = len(self._edges(len(slots), points.values[0].nbytes + routes[0].nbytes, 2)) - 1
        for block in range(n_blocks):
            own = np.flatnonzero(homes % n_blocks == block)
            counts = points.divisors[slots[own], WEIGHT] if points.weighted else None
            parts = (
                slots[own],
                np.asarray(points.values[slots[own]]),
                counts,
                homes[own],
                routes[own, : n_visited.max()],
                n_visited[own],
            )
            blocks.append(self._submit(tasks.CellBlock, *parts))
        self._offer(space, tasks.visit_blocks, blocks)

    def _submit(self, task: Any, *args: Any) -> Any:
        return self._client.submit(task, *args, pure=False)

    def _edges(
        self, n_nodes: int, node_bytes: int, tasks_a_thread: int = _TASKS_A_THREAD
    ) -> np.ndarray:
        """Where blocks begin. The order q has the least total work, unless memory needs more."""
        wanted = min(n_nodes / SET_UP_ROWS, tasks_a_thread * self._threads) ** 0.5
        q = max(round(wanted), math.ceil(n_nodes * (node_bytes + 64) / self._task_bytes), 1)
        while any(q % factor == 0 for factor in range(2, q)):
            q += 1
        q = q if q * q <= n_nodes else 1
        return np.arange(q * q + 1) * n_nodes // (q * q)

    def load(self, X: Any) -> tuple[list[Any], np.ndarray, int]:
        """Checked blocks of rows on the workers, their edges, and the number of columns."""
        is_lazy = isinstance(X, dask.array.Array)
        if is_lazy and np.isnan(X.shape).any():
            X = X.copy().compute_chunk_sizes()
        elif not is_lazy and not isinstance(X, np.ndarray):
            X = as_table(X)
        if X.ndim != 2 or X.size == 0 or len(X) > MAX_ROWS:
            as_table(np.broadcast_to(0.0, X.shape))  # refuses the shape
        edges = self._edges(len(X), X.shape[1] * X.dtype.itemsize)
        if is_lazy:
            chunks = X.rechunk((tuple(np.diff(edges).tolist()), -1), method="tasks").to_delayed()
            pieces = self._client.compute(list(chunks.ravel()))
        else:
            pieces = np.split(X.view(np.ndarray) if isinstance(X, np.memmap) else X, edges[1:-1])
        blocks = [
            self._submit(tasks.checked_block, piece, first, self._cosine)
            for piece, first in zip(pieces, edges.tolist(), strict=False)
        ]
        for block in blocks:  # in order, so that the first bad row is the one named
            if error := block.exception():
                raise error
        return blocks, edges, X.shape[1]

    def _rank(self, blocks: list[Any], n_nodes: int, k: int) -> Ranking:
        """Each node's ``k`` nearest, of all that the tasks find."""
        best = asking_space(Points(np.empty((n_nodes, 0)), cosine=False), k)
        self._offer(best, tasks.search_blocks, blocks)
        return best.ranking()

    def _offer(self, best: Space, task: Any, blocks: list[Any]) -> None:
        plane = lines(math.isqrt(len(blocks)))
        searches = as_completed(
            [
                self._submit(task, [blocks[at] for at in line], best.k, self._cosine, self._device)
                for line in plane
            ],
            loop=self._client.loop,
        )
        for n_done, search in enumerate(searches):
            report("neighbours", n_done, len(plane))
            offer_all(best, *map(np.array, search.result()))

    def coarsen(
        self,
        blocks: list[Any],
        edges: np.ndarray,
        members: np.ndarray,
        counts: np.ndarray,
        width: int,
    ) -> tuple[list[Any], np.ndarray]:
        """The blocks of the clusters' sums, and their edges."""
        upper_edges = self._edges(len(counts), 8 * width)
        shares: list[list[Any]] = [[] for _ in upper_edges[1:]]
        for block, own in zip(blocks, np.split(members, edges[1:-1]), strict=True):
            parts = self._submit(tasks.partial_sums, block, own, upper_edges)
            for target in np.unique(np.searchsorted(upper_edges, own, "right") - 1).tolist():
                shares[target].append(self._submit(operator.getitem, parts, target))
        return [
            self._submit(tasks.summed_block, share, start, counts[start:stop])
            for share, (start, stop) in zip(
                shares, itertools.pairwise(upper_edges.tolist()), strict=True
            )
        ], upper_edges
