"""The batch code for groups and graphs, run on a stream's rows with its kept neighbour lists."""

from dataclasses import replace

from gpu_sfinch.core.metric import METRICS, Points
from gpu_sfinch.geodesic.clustering import conductance_levels
from gpu_sfinch.grouping.finding import find_groups
from gpu_sfinch.grouping.neighborhoods import Neighborhoods
from gpu_sfinch.grouping.result import Groups
from gpu_sfinch.hierarchy import Hierarchy
from gpu_sfinch.live import steady
from gpu_sfinch.live.history import History
from gpu_sfinch.live.neighbors import KeptNeighbors
from gpu_sfinch.search.device import Device
from gpu_sfinch.update.level import LIVE
from gpu_sfinch.update.rows import Rows


class LiveGraph:
    def __init__(self, device: Device) -> None:
        self._neighbors = KeptNeighbors(device)

    def levels(self, rows: Rows) -> Hierarchy:
        return conductance_levels(self._points(rows), self._neighbors, rows.live()[0])

    def fresh_groups(self, rows: Rows) -> Groups:
        if not rows.level.n_live:
            return _no_groups(rows)
        points = self._points(rows)
        found = find_groups(Neighborhoods.of_rows(points, self._neighbors), None, points)
        return replace(found, row_ids=rows.live()[0])

    def steady_groups(self, rows: Rows, before: History) -> tuple[History, Groups]:
        if not rows.level.n_live:
            return steady.emptied(before, rows.next_id), _no_groups(rows)
        points, ids = self._points(rows), rows.live()[0]
        hoods = Neighborhoods.of_rows(points, self._neighbors)
        after, found = steady.advanced(before, hoods, points, ids, rows.next_id)
        return after, replace(found, row_ids=ids.copy())

    def _points(self, rows: Rows) -> Points:
        """The live rows, in order of arrival. `_neighbors` is then a source for them."""
        ids, slots = rows.live()
        self._neighbors.ids = ids[rows.level.nodes["state"][slots] == LIVE]
        return rows.level.space.points.take(slots)


def _no_groups(rows: Rows) -> Groups:
    return Groups.of_nothing(METRICS[rows.level.space.points.cosine])
