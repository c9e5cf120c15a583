"""The complete graph, and those of its edges that no detour over one vertex beats."""

import numpy as np

from gpu_sfinch.core.metric import Points, distance
from gpu_sfinch.geodesic.skeleton import EDGE_BYTES, NOT_COMPLETE, Edges
from gpu_sfinch.geodesic.weights import Weighting, extend, undercut
from gpu_sfinch.runtime.jit import entry, inlined
from gpu_sfinch.runtime.memory import check_memory
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import ByteTable, Floats, FloatTable, Int32Table

_LIKELY_DETOURS = 8
_ROWS = 64


def length_table(points: Points) -> np.ndarray:
    """Every pair's length. The diagonal repeats another, so that all of it can be weighed."""
    n = len(points.values)
    table = np.empty((n, n))
    run_chunks(lambda start, stop: _measure(points, table, start, stop), n, _ROWS, "lengths")
    np.fill_diagonal(table, table[0, -1] if n > 1 else 1)
    return table


def table_edges(table: np.ndarray, chosen: np.ndarray | None = None) -> Edges:
    """The edges that are ``chosen`` above the diagonal, or all."""
    chosen = ~np.tri(len(table), dtype=bool) if chosen is None else chosen
    n_edges = int(np.count_nonzero(chosen))
    check_memory(f"the graph's {n_edges:,} edges", EDGE_BYTES * n_edges, NOT_COMPLETE)
    low, high = np.divmod(np.flatnonzero(chosen), len(table))
    return Edges(low.astype(np.int32), high.astype(np.int32), table[low, high])


def unbeaten_edges(table: np.ndarray, weighting: Weighting) -> Edges:
    """A superset of the geodesic subgraph, so it has the complete graph's distances."""
    n, n_likely = len(table), min(_LIKELY_DETOURS, len(table))
    weights, likely = np.empty((n, n)), np.empty((n, n_likely), np.int32)
    kept = np.zeros((n, n), np.uint8)

    def weigh(start: int, stop: int) -> None:
        weights[start:stop] = weighting.weights(table[start:stop])
        np.fill_diagonal(weights[start:stop, start:stop], np.inf)
        likely[start:stop] = np.argpartition(weights[start:stop], n_likely - 1)[:, :n_likely]

    def sift(start: int, stop: int) -> None:
        _sift(weights, likely, weighting.mode, weighting.tie, kept, start, stop)

    run_chunks(weigh, n, _ROWS)
    run_chunks(sift, n, 1 + (1 << 26) // n**2, "edges")
    return table_edges(table, kept.view(bool))


@entry
def _measure(points: Points, table: FloatTable, start: int, stop: int) -> None:
    for other in range(start, len(table)):
        for row in range(start, min(stop, other)):
            table[row, other] = table[other, row] = np.sqrt(distance(points, row, points, other))


@inlined
def _beats(mode: int, first: float, second: float, limit: float) -> bool:
    return max(first, second) < limit and extend(mode, first, second) < limit


@inlined
def _any_beats(mode: int, one: Floats, other: Floats, limit: float) -> bool:
    for via in range(len(one)):  # noqa: SIM110 (no generators in compiled code)
        if _beats(mode, one[via], other[via], limit):
            return True
    return False


@entry
def _sift(
    weights: FloatTable,
    likely: Int32Table,
    mode: int,
    tie: float,
    kept: ByteTable,
    start: int,
    stop: int,
) -> None:
    """Nearly every edge falls to a detour over a light edge at one of its ends."""
    for low in range(start, stop):
        for high in range(low + 1, len(weights)):
            limit = undercut(mode, tie, weights[low, high])
            for rank in range(likely.shape[1]):
                near, far = likely[low, rank], likely[high, rank]
                if _beats(mode, weights[low, near], weights[near, high], limit) or _beats(
                    mode, weights[low, far], weights[high, far], limit
                ):
                    break
            else:
                kept[low, high] = not _any_beats(mode, weights[low], weights[high], limit)
