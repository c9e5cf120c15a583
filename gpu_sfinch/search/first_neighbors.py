"""Every first neighbour of a table that will not change."""

from collections.abc import Callable

import numpy as np

from gpu_sfinch.copies import first_copies
from gpu_sfinch.metric import Points
from gpu_sfinch.search.cpu import Settings
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import Search
from gpu_sfinch.search.few import all_first_neighbors, are_few
from gpu_sfinch.search.space import NEAREST, Space, ask_all


def first_neighbors(
    points: Points, device: Device, settings: Settings | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's first neighbour, or itself if it is alone, and the squared distance.

    Levels that are searched with the same ``settings`` share their principal axes.
    """
    if are_few(points, device):
        return all_first_neighbors(points)
    shared = settings or Settings(once=True)
    return among_distinct(points, lambda space: Search(space, shared, device).run())


def among_distinct(
    points: Points, answer: Callable[[Space], None]
) -> tuple[np.ndarray, np.ndarray]:
    """As `first_neighbors`, by a function that answers a space's queries.

    Only the first of identical rows is searched: many would cost their number squared.
    """
    slots, space = np.arange(len(points.values)), Space(points)
    heads = slots if points.weighted else first_copies(points)
    twins = np.flatnonzero(heads != slots)
    ask_all(space, np.delete(slots, twins), NEAREST)
    if space.n_present > 1:
        answer(space)
    neighbors, lengths = space.nodes["neighbor"].astype(np.int64), space.nodes["distance"].copy()
    heads = heads[twins]
    # A row that differs can be at distance 0 too, by underflow, and then ties with the twins.
    neighbors[heads[lengths[heads] > 0]] = len(slots)
    np.minimum.at(neighbors, heads, twins)
    neighbors[twins] = np.minimum(heads, neighbors[heads])
    lengths[heads] = lengths[twins] = 0
    return (neighbors, lengths) if len(slots) > 1 else (slots, np.zeros(1))
