"""Search apart the crowds that are too tight for one scale to show them and the rest as well.

An *island* is the points in a small ball: near-copies of a row, the rows with or without a sentinel
value, the core of a heavy tail. Islands are so far from each other that none holds a neighbour for
another. The other points are searched among themselves, and those near an island again among all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_sfinch.core.components import members_of
from gpu_sfinch.core.metric import Points, squared_distances
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.types import NONE, Floats, FloatTable, Int64Table
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import Search, asking_space, resting_space
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import BOTH, Ranking, close_queries, offer_all

# These decide an approximate result, so they are not in `tuning`, and nothing here uses BLAS.
FEWEST_NODES, FEWEST_COLUMNS = 8000, 7  # a tree has no scale
SMALLEST_ISLAND = 500
_NODES_A_SAMPLE, _LARGEST_SAMPLE, _FEWEST_SAMPLED = 48, 1024, 4
_FOLDED = 16  # columns, into which the sample's are added with random signs
_NARROWING = 24  # from the radius of all to an island's
_CORE, _MOAT = 1 / 16, 3.0  # radii. An island has a crowd within the one, or none out to the other
_APART = 4.5  # radii, from centre to centre: more than 1 + 1 + the 2 that an island is wide
_MARGIN = 1 + 1e-9  # more than the rounding of a distance

Searcher = Callable[[Points, np.ndarray, int, Any], Ranking]


def search_apart(
    points: Points, slots: np.ndarray, k: int, within: Any, search: Searcher, device: Device
) -> Ranking | None:
    """As `Source.search`, with ``search`` for the parts; None if there are no islands."""
    if len(slots) < FEWEST_NODES or points.width < FEWEST_COLUMNS:
        return None
    centers, radii = _balls(points, slots)
    if not len(centers):
        return None
    nearest, offsets = _nearest_centers(points, centers, slots)
    parts = np.where(offsets <= radii[nearest], nearest, NONE)
    sizes = np.bincount(parts[parts != NONE], minlength=len(centers))
    parts[(sizes < max(SMALLEST_ISLAND, k + 1))[parts]] = NONE
    if (parts == parts[0]).all():
        return None

    space = asking_space(points, k, within, slots)
    for members in filter(len, members_of(parts - NONE)):
        own, is_island = slots[members].astype(np.int32), parts[members[0]] != NONE
        if len(own) > 1:
            part = (
                points.take(own),
                np.arange(len(own)),
                min(k, len(own) - 1),
                within[own] if np.ndim(within) else within,
            )
            is_new = is_island or 2 * len(own) < len(slots)  # else its scale is the one just tried
            found, squared = (search_apart(*part, search, device) if is_new else None) or search(
                *part
            )
            others = np.where(found == NONE, NONE, own[found])
            offer_all(space, own.repeat(found.shape[1]), others.ravel(), squared.ravel())
    close_queries(space)

    # From their centres, the islands' points are within `widest`, and their neighbours `furthest`.
    reaches, is_inside = np.sqrt(space.nodes["distance"][slots]), parts != NONE
    widest, furthest = offsets[is_inside].max(), (offsets + reaches)[is_inside].max()
    is_near = offsets <= np.maximum(reaches + widest, furthest) * _MARGIN + 1e-150
    if len(near := slots[is_near & ~is_inside]):
        space.reopen(near, BOTH)
        Search(space, Settings(once=True), device).run()
    return space.ranking()


def _balls(points: Points, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres, as slots, and the radii of small balls that hold much of a sample."""
    rng = np.random.default_rng(0)
    drawn = rng.choice(slots, min(len(slots) // _NODES_A_SAMPLE, _LARGEST_SAMPLE), replace=False)
    signed = points.coordinates(drawn) * rng.choice([-1.0, 1.0], points.width)
    folded = np.zeros((len(drawn), _FOLDED))
    for first in range(0, points.width, _FOLDED):
        folded[:, : points.width - first] += signed[:, first : first + _FOLDED]
    folded -= np.sort(folded, axis=0)[len(drawn) // 2]
    spans = np.sqrt(np.square(folded).cumsum(axis=1)[:, -1])
    radii = np.maximum(spans, np.sort(spans)[len(spans) * 99 // 100]) / _NARROWING
    core, counts, moat = tallies = np.zeros((3, len(drawn)), np.int64)
    _count_within(np.ascontiguousarray(folded.T), radii**2, np.empty(len(drawn)), tallies)
    fewest = max(_FEWEST_SAMPLED, SMALLEST_ISLAND * len(drawn) / len(slots))
    is_island = (core >= fewest) | ((counts >= fewest) & (moat < 1.1 * counts))
    left, chosen = np.flatnonzero(is_island)[np.argsort(-counts[is_island], kind="stable")], []
    while len(left):
        chosen.append(left[0])
        gaps = np.sqrt(squared_distances(points, drawn[left], drawn[left[:1]].repeat(len(left))))
        left = left[gaps > _APART * np.maximum(radii[left], radii[left[0]]) + 1e-150]
    return drawn[chosen], radii[chosen]


def _nearest_centers(
    points: Points, centers: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which is each slot's nearest, and how far."""
    search = Search(resting_space(points.take(centers)), Settings(once=True), Device("cpu"))
    askers = asking_space(points, 1, None, slots)
    search.run(askers)
    return askers.nodes["neighbor"][slots], np.sqrt(askers.nodes["distance"][slots])


@entry
def _count_within(columns: FloatTable, limits: Floats, apart: Floats, tallies: Int64Table) -> None:
    """For each point, the others in the core of its ball, in the ball, and in its moat too."""
    for one in range(len(limits)):
        for other in range(len(apart)):
            apart[other] = 0
        for column in columns:
            own = column[one]
            for other in range(len(apart)):
                apart[other] += (column[other] - own) ** 2
        for tally, radius in enumerate((_CORE, 1.0, _MOAT)):
            limit, count = limits[one] * radius**2, -1  # not itself
            for other in range(len(apart)):
                count += apart[other] <= limit
            tallies[tally, one] = count
