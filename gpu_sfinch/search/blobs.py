"""Join parts that lie far apart, where all pairs across a gap are too alike for a sketch.

Two points are at least as far apart as their shadows on the line between their parts' centres. That
rules out most pairs of parts, and in the others all but the sides that face each other.
"""

import threading

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime.jit import allocating_entry
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import FloatTable
from gpu_sfinch.search import tuning
from gpu_sfinch.search.facing import Blobs, Link


def spanning_links(points: Points, parts: np.ndarray) -> list[Link] | None:
    """Edges between the parts, with a minimum spanning tree's among them.

    None, unless most pairs of points are in parts that are well apart.
    """
    blobs, sizes = Blobs(points, parts), np.bincount(parts).astype(float)
    ones, others = np.triu_indices(len(sizes), 1)
    spans = blobs.spans[ones, others]
    gaps = spans - blobs.fronts[ones, others] - blobs.fronts[others, ones]
    is_crowded = gaps < tuning.BLOB_GAP * spans
    if np.average(is_crowded, weights=sizes[ones] * sizes[others]) > tuning.CROWDED_BLOBS:
        return None
    order = np.argsort(gaps)
    return _links(blobs, ones[order], others[order], np.maximum(gaps[order], 0) ** 2)


def _links(blobs: Blobs, ones: np.ndarray, others: np.ndarray, floors: np.ndarray) -> list[Link]:
    """No edge is needed that is longer than every step of some other way between its blobs."""
    ceilings, links, lock = np.full(blobs.spans.shape, np.inf), [], threading.Lock()
    np.fill_diagonal(ceilings, 0)

    def compare(start: int, stop: int) -> None:
        is_open = floors[start:stop] <= ceilings[ones[start:stop], others[start:stop]]
        for at in start + np.flatnonzero(is_open):
            one, other = ones[at], others[at]
            ceiling = ceilings[one, other]  # it only ever falls, so this needs no lock
            if floors[at] <= ceiling and (link := blobs.shortest_link(one, other, ceiling)):
                with lock:
                    links.append(link)
                    _lower(ceilings, one, other, link[0])

    run_chunks(compare, len(floors), 1 + len(ceilings) // 8)
    return links


@allocating_entry
def _lower(ceilings: FloatTable, one: int, other: int, link: float) -> None:
    """Take in a new link. It helps only from blobs nearer one end to those nearer the other."""
    to_one, to_other = np.maximum(ceilings[one], link), np.maximum(ceilings[other], link)
    near, far = np.flatnonzero(to_one < to_other), np.flatnonzero(to_other < to_one)
    for starts, ends, there, on in ((near, far, to_one, to_other), (far, near, to_other, to_one)):
        for start in starts:
            for end in ends:
                ceilings[start, end] = min(ceilings[start, end], max(there[start], on[end]))
