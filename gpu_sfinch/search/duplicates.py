"""Group the points that short steps chain together, without listing every short step.

A few neighbours of each point make *parts*. Only a point with more near ones than that may have a
step that was missed, and only if its part lies close to another.
"""

import numpy as np

from gpu_sfinch.core.components import components
from gpu_sfinch.core.copies import copy_groups, first_of_each
from gpu_sfinch.core.metric import Points, squared_distances
from gpu_sfinch.runtime.types import NONE
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.joining import NearestOutside
from gpu_sfinch.search.knn import Exact, Source, nearest_neighbors

_LISTED = 4
_MARGIN = 1 + 1e-9  # more than the rounding of a distance


def chained_groups(points: Points, within: float, source: Source) -> np.ndarray:
    """The components of the steps of squared length ``within`` or less, in order of first point."""
    copies = copy_groups(points)
    distinct = points.take(first_of_each(copies))
    found, _ = nearest_neighbors(distinct, _LISTED, source, within, are_distinct=True)
    starts, ranks = np.nonzero(found != NONE)
    parts = components(len(found), starts, found[starts, ranks])
    if len(crowded := np.flatnonzero(found[:, -1] != NONE)):
        own = np.unique(parts[crowded], return_inverse=True)[1].astype(np.int32)
        starts, ends = _missed_steps(distinct.take(crowded), own, within, source.device)
        parts = components(parts.max() + 1, parts[crowded[starts]], parts[crowded[ends]])[parts]
    return parts[copies].astype(np.int64)


def _missed_steps(points: Points, parts: np.ndarray, within: float, device: Device) -> np.ndarray:
    """The starts and ends of enough steps between parts to join all that can be joined."""
    steps = [np.empty((2, 0), np.int64)]
    if not parts.any():
        return steps[0]
    is_wanted = _may_touch(points, parts, within, device)[parts]
    outside = NearestOutside(points, device, within)
    while parts.any() and is_wanted.any():
        is_largest = parts == np.bincount(parts).argmax()
        if is_wanted[is_largest].any():  # it is cheaper for all the others to look
            is_wanted = ~is_largest
        starts, ends, _ = outside.outgoing(parts, is_wanted)
        if not len(starts):
            break
        steps.append(np.array([starts, ends]))
        parts = components(parts.max() + 1, parts[starts], parts[ends])[parts]
    return np.hstack(steps)


def _may_touch(points: Points, parts: np.ndarray, within: float, device: Device) -> np.ndarray:
    """For each part, whether one that is no wider could be within a step of it."""
    leaders, radii = np.unique(parts, return_index=True)[1], np.zeros(parts.max() + 1)
    np.maximum.at(radii, parts, squared_distances(points, np.arange(len(parts)), leaders[parts]))
    reaches = (2 * np.sqrt(radii) + np.sqrt(within)) ** 2 * _MARGIN + 1e-300
    return nearest_neighbors(points.take(leaders), 1, Exact(device), reaches)[0][:, 0] != NONE
