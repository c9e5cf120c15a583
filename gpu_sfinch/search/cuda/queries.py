"""One round trip: send queries, run a filter over a table, and hand in what it found."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np

from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import Slots, record, records
from gpu_sfinch.search.cuda.gpu import DeviceArray, Gpu, paced
from gpu_sfinch.search.cuda.table import (
    RECORDS_A_CHUNK,
    DevicePoints,
    Table,
    original_on,
    row_bytes,
    send_points,
)
from gpu_sfinch.search.space import BOTH, BOUNDS, FOR_NEIGHBOR, FOR_REVERSE, NONE, Space, offer

# As in search.cuh.
QUERY = record(limit="f8", slot="i4", row="i4", itself="i4", reverse="i4", lock="i4")
RANK = record(distance="f8", node="i4", is_filled="i4")
OFFER = record(distance="f8", asker="i4", candidate="i4")
_TALLY_ROWS = 2  # four 64-bit counts, in the place of two records, so that one copy fetches all

SPARE_OFFERS = 128
OFFERS_PER_REVERSE_QUERY = 3
_BYTES_PER_QUERY = 96  # its record, and its share of the offers


class Batch(NamedTuple):
    """Queries as a filter needs them."""

    points: DevicePoints
    rows: np.ndarray
    queries: DeviceArray
    any_reverse: bool
    is_mutual: bool  # query i is the table's node i, so a pair need be met only once


class Work(NamedTuple):
    """A search, in parts that can be launched apart."""

    n_parts: int
    first_parts: int  # so many take a moment on any card
    launch: Callable[[tuple[Any, ...], int, int], None]  # SEARCH_PARAMETERS, start, stop


class Filter(Protocol):
    """Rules out most of a table's nodes for each query."""

    can_be_mutual: bool

    def update(self, changed: np.ndarray, moved: np.ndarray) -> bool:
        """Follow the table's update. False if the filter must be built anew."""

    def prepare(self, batch: Batch) -> Work:
        """Get ready to search for these queries."""


def query_bytes(askers: Space) -> int:
    return row_bytes(askers) + _BYTES_PER_QUERY + RANK.itemsize * askers.k


def answer(
    table: Table, filter: Filter, askers: Space, slots: np.ndarray, tell: Callable[[float], None]
) -> None:
    """Offer the table's nodes to some queries, and those queries to the nodes.

    ``tell`` hears the share that is done, if it takes more than one launch.
    """
    gpu, space, k = table.gpu, table.space, askers.k
    is_whole = askers is space and len(slots) == space.n_present and table.size == space.size
    if is_mutual := is_whole and filter.can_be_mutual:
        slots = np.arange(space.size, dtype=np.int32)
    n, (points, rows) = len(slots), _query_points(table, askers, slots)
    queries, first = np.empty(n, QUERY), table.start if askers is space else NONE
    run_chunks(
        partial(_describe, askers, slots, rows, first, is_mutual, queries), n, RECORDS_A_CHUNK
    )
    n_reverse = 0 if is_mutual else int(np.count_nonzero(queries["reverse"]))
    batch = Batch(points, rows, gpu.upload(queries), is_mutual or n_reverse > 0, is_mutual)

    capacity, n_ranks = n_reverse * OFFERS_PER_REVERSE_QUERY + SPARE_OFFERS, n * k
    while True:
        found = gpu.zeros(2 * (_TALLY_ROWS + n_ranks + capacity), np.uint64)
        lists = found[2 * _TALLY_ROWS :].view(np.uint8).reshape(-1, OFFER.itemsize)
        shared = *table.points, table.nodes, *points, batch.queries, n, k
        _pace(gpu, filter.prepare(batch), (*shared, lists, found, lists[n_ranks:], capacity), tell)
        fetched = gpu.download(found)
        n_offers, *counts = fetched[:4].tolist()
        space.counts[[FOR_NEIGHBOR, FOR_REVERSE, BOUNDS]] += counts
        if n_offers <= capacity:
            break
        capacity = n_offers  # the bounds on the device are now tight, so a second try finds fewer
    ranks = fetched.view(RANK)[_TALLY_ROWS:]
    run_chunks(
        partial(_offer_ranks, askers, space, slots, ranks, table.start), n, 1 + RECORDS_A_CHUNK // k
    )
    _offer_back(space, fetched.view(OFFER)[_TALLY_ROWS + n_ranks :][:n_offers])


def _pace(gpu: Gpu, work: Work, shared: tuple[Any, ...], tell: Callable[[float], None]) -> None:
    for start, stop in paced(work.first_parts):
        work.launch(shared, start, min(stop, work.n_parts))
        if stop >= work.n_parts:
            return
        gpu.wait()
        tell(stop / work.n_parts)


def _query_points(
    table: Table, askers: Space, slots: np.ndarray
) -> tuple[DevicePoints, np.ndarray]:
    """Points on the card, and each query's row among them."""
    gpu, first, last = table.gpu, int(slots.min()), int(slots.max())
    if askers is table.space and table.start <= first and last < table.start + table.size:
        return table.points, slots - np.int32(table.start)
    if original_on(gpu, askers.points) is not None:
        return send_points(gpu, askers.points, slice(first, last + 1)), slots - first
    return send_points(gpu, askers.points, slots), np.arange(len(slots), dtype=np.int32)


@entry
def _describe(
    askers: Space,
    slots: Slots,
    rows: Slots,
    first: int,
    is_mutual: bool,
    queries: Annotated[np.ndarray, records(QUERY)],
    start: int,
    stop: int,
) -> None:
    """``first`` is the table's first slot, or `NONE` if the queries come from outside."""
    for at in range(start, stop):
        node, query = askers.nodes[slots[at]], queries[at]
        query.limit = node.distance if node.present else -1.0
        query.slot, query.row, query.lock = slots[at], rows[at], 0
        query.itself = NONE if first == NONE else slots[at] - first
        query.reverse = node.present if is_mutual else node.role == BOTH


@entry
def _offer_ranks(
    askers: Space,
    space: Space,
    slots: Slots,
    ranks: Annotated[np.ndarray, records(RANK)],
    first: int,
    start: int,
    stop: int,
) -> None:
    for at in range(start, stop):
        for found in ranks[at * askers.k : (at + 1) * askers.k]:
            if found.is_filled:
                offer(askers, slots[at], space, first + found.node, found.distance)


@entry
def _offer_back(space: Space, offers: Annotated[np.ndarray, records(OFFER)]) -> None:
    for found in offers:
        offer(space, found.asker, space, found.candidate, found.distance)
