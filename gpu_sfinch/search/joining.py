"""Join a neighbour graph that falls apart, by Borůvka's rounds of shortest outgoing edges."""

from collections.abc import Callable

import numpy as np

from gpu_sfinch.core.components import components
from gpu_sfinch.core.metric import Points, distance
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.types import NONE, Floats, Int32s, Int64s
from gpu_sfinch.search import tuning
from gpu_sfinch.search.blobs import spanning_links
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import Search, resting_space
from gpu_sfinch.search.facing import Link
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import NEAREST, ask_all, close_queries

_PILOTS = 8

Links = tuple[np.ndarray, np.ndarray, np.ndarray]  # their starts, ends and lengths


def joining_edges(parts: np.ndarray, outgoing: Callable[[np.ndarray], Links]) -> Links:
    """A minimum spanning tree's edges between the parts.

    ``outgoing`` gives edges that leave some parts, among them each such part's shortest.
    """
    found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    while (n_parts := parts.max() + 1) > 1:
        starts, ends, lengths = outgoing(parts)
        order = np.lexsort((np.maximum(starts, ends), np.minimum(starts, ends), lengths))
        shortest = order[np.unique(parts[starts[order]], return_index=True)[1]]
        starts, ends = starts[shortest], ends[shortest]
        found.append((starts, ends, lengths[shortest]))
        parts = components(n_parts, parts[starts], parts[ends])[parts]
    starts, ends, lengths = map(np.concatenate, zip(*found, strict=True))
    return starts, ends, lengths


def spanning_edges(points: Points, parts: np.ndarray, device: Device) -> Links:
    """`joining_edges`, of the points themselves.

    Small parts join first, unless they have much of the table and are well apart.
    """
    outside, links = NearestOutside(points, device), list[Link]()
    may_be_blobs = may_be_small_blobs = (
        points.width > tuning.BULK_TREE_WIDTH and device.name != "cuda"
    )

    def outgoing(parts: np.ndarray) -> Links:
        nonlocal may_be_blobs, may_be_small_blobs
        sizes = np.bincount(parts)
        is_wanted = np.arange(len(sizes)) != sizes.argmax()
        is_small = is_wanted & (sizes <= tuning.SMALL_PART)
        if may_be_small_blobs and _repay_shadows(sizes, is_small):
            links[:], may_be_small_blobs = spanning_links(points, parts) or (), False
        if may_be_blobs and not links:
            if is_small.any():
                return outside.outgoing(parts, is_small[parts])
            links[:], may_be_blobs = spanning_links(points, parts) or (), False
        if not links:
            return outside.outgoing(parts, is_wanted[parts])
        crossing = [link for link in links if parts[link[1]] != parts[link[2]]]
        lengths, lows, highs = map(np.array, zip(*crossing, strict=True))
        return np.r_[lows, highs], np.r_[highs, lows], np.tile(lengths, 2)

    return joining_edges(parts, outgoing)


def _repay_shadows(sizes: np.ndarray, is_small: np.ndarray) -> bool:
    n = sizes.sum()
    are_few = len(sizes) <= min(n / tuning.SMALLEST_BLOB, (n * tuning.BLOB_PAIRS) ** 0.5)
    return are_few and sizes[is_small].sum() >= tuning.SMALL_SHARE * n


class NearestOutside:
    """Each point's nearest in another part, if one is ``within`` that squared distance.

    Once the two have joined, the distance is a floor under the next.
    """

    def __init__(self, points: Points, device: Device, within: float = np.inf) -> None:
        self._points, self._device, self._settings = points, device, Settings(once=True)
        self._within = within
        self._whole: Search | None = None
        self.nearest, self.squared = np.arange(len(points.values)), np.zeros(len(points.values))

    def outgoing(self, parts: np.ndarray, is_wanted: np.ndarray) -> Links:
        """The edges that may be the shortest of a part whose points are wanted."""
        is_known = parts[self.nearest] != parts
        ceilings = np.full(parts.max() + 1, self._within)
        np.minimum.at(ceilings, parts[is_known], self.squared[is_known])
        asks = is_wanted & ~is_known & (self.squared <= ceilings[parts])
        self.squared[asks] = np.nextafter(self._within, np.inf)
        sizes = np.bincount(parts)[parts]
        are_few = self._whole is not None and sizes[asks].sum() <= tuning.FEW_ASKERS * len(parts)
        wades = ((sizes <= tuning.SMALL_PART) | are_few) & (self._device.name != "cuda")
        self._search_past_own(np.flatnonzero(asks & wades), parts)
        self._search_within(np.argsort(parts, kind="stable"), parts, asks & ~wades)
        starts = np.flatnonzero(is_wanted & (is_known | asks) & (self.squared <= self._within))
        return starts, self.nearest[starts], self.squared[starts]

    def _search_past_own(self, queries: np.ndarray, parts: np.ndarray) -> None:
        """An ordinary search among all, in which the points of one's own part are passed over."""
        if len(queries) <= _PILOTS:
            _compare(
                self._points, queries, np.arange(len(parts)), parts, self.nearest, self.squared
            )
            return
        search = self._whole = self._whole or Search(
            resting_space(self._points), Settings(), Device("cpu")
        )
        space, pilots = search.space, queries[:: -(-len(queries) // _PILOTS)].copy()
        _compare(self._points, pilots, np.arange(len(parts)), parts, self.nearest, self.squared)
        space.parts, space.expected_distance = parts, self.squared[pilots].max()
        ask_all(space, queries, NEAREST)
        space.confine(self._within)
        search.run()
        close_queries(space)
        queries = queries[space.nodes["neighbor"][queries] != NONE]
        self.nearest[queries], self.squared[queries] = (
            space.nodes[name][queries] for name in ("neighbor", "distance")
        )

    def _search_within(self, rows: np.ndarray, parts: np.ndarray, asks: np.ndarray) -> None:
        """Halve the parts, search each half from the other, and so on: each pair comes up once."""
        borders = np.flatnonzero(np.diff(parts[rows])) + 1
        if not len(borders) or not asks[rows].any():
            return
        if len(rows) <= tuning.FEW_TO_JOIN:
            _compare(self._points, rows[asks[rows]], rows, parts, self.nearest, self.squared)
            return
        halves = np.split(rows, [borders[np.abs(borders - len(rows) // 2).argmin()]])
        for half, other in (halves, halves[::-1]):
            self._search_across(np.sort(half[asks[half]]), np.sort(other), parts)
            self._search_within(half, parts, asks)

    def _search_across(self, queries: np.ndarray, among: np.ndarray, parts: np.ndarray) -> None:
        if not len(queries):
            return
        pilots = queries[:: -(-len(queries) // _PILOTS)].copy()
        _compare(self._points, pilots, among, parts, self.nearest, self.squared)
        if len(pilots) == len(queries):
            return
        space = resting_space(self._points.take(among))
        space.expected_distance = self.squared[pilots].max()  # gaps are wider than neighbours
        search = Search(space, self._settings, self._device)
        slots, squared = search.nearest(self._points.take(queries), within=self.squared[queries])
        found, squared, known = among[slots[:, 0]], squared[:, 0], self.squared[queries]
        wins = (squared < known) | ((squared == known) & (found < self.nearest[queries]))
        wins &= slots[:, 0] != NONE
        self.nearest[queries[wins]], self.squared[queries[wins]] = found[wins], squared[wins]


@entry
def _compare(
    points: Points, rows: Int64s, among: Int64s, parts: Int32s, nearest: Int64s, squared: Floats
) -> None:
    for row in rows:
        for other in among:
            if parts[other] != parts[row]:
                apart = distance(points, row, points, other)
                if (apart, other) < (squared[row], nearest[row]):
                    squared[row], nearest[row] = apart, other
