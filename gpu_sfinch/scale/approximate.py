"""FINCH on first neighbours that another tool proposes, ranked by the canonical distance."""

from typing import Any

import numpy as np

from gpu_sfinch.hierarchy import Partition
from gpu_sfinch.metric import Points, centroid_points
from gpu_sfinch.partitions import linked_levels
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.external import check_neighbors, external_neighbors
from gpu_sfinch.search.first_neighbors import among_distinct, first_neighbors
from gpu_sfinch.search.space import Space, settle_pairs

EXACT_UP_TO = 20_000  # clusters; so few are searched exactly sooner than an index is trained


def approximate_levels(rows: Points, device: Device, tool: Any) -> list[Partition]:
    """The levels, with ``tool``, an index or an estimator, searching the rows and large levels."""

    def ask_tool(space: Space) -> None:
        slots = space.present_slots()
        found, _ = external_neighbors(tool, space.points.take(slots), 1, device)
        settle_pairs(space, slots, slots[found[:, 0]])

    def search(level: Partition) -> np.ndarray:
        centroids = centroid_points(level.sums, level.counts, bool(rows.cosine))
        if len(level.counts) <= EXACT_UP_TO:
            return first_neighbors(centroids, device)[0]
        return among_distinct(centroids, ask_tool)[0]

    check_neighbors(tool, rows)
    return linked_levels(rows, among_distinct(rows, ask_tool)[0], search)
