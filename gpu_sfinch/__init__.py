"""Exact FINCH clustering, in batch or on a stream, on a CPU or a GPU."""

import importlib

TYPE_CHECKING = False  # importing typing would slow the command's start
if TYPE_CHECKING:
    from typing import Any

    from gpu_sfinch import compat as compat
    from gpu_sfinch import geodesic as geodesic
    from gpu_sfinch import plot as plot
    from gpu_sfinch.api import cluster, duplicates, nearest_neighbors
    from gpu_sfinch.core.errors import RowError
    from gpu_sfinch.core.neighbors import Neighbors
    from gpu_sfinch.estimator import SFINCH, NeighborsTransformer, OnlineGroups
    from gpu_sfinch.grouping.finding import groups
    from gpu_sfinch.grouping.result import Groups, News
    from gpu_sfinch.hierarchy import Hierarchy
    from gpu_sfinch.reporting.page import Report, report
    from gpu_sfinch.store.container import FormatError
    from gpu_sfinch.stream import Change, Stream

__version__ = "0.1.0"
__all__ = [
    "SFINCH",
    "Change",
    "FormatError",
    "Groups",
    "Hierarchy",
    "Neighbors",
    "NeighborsTransformer",
    "News",
    "OnlineGroups",
    "Report",
    "RowError",
    "Stream",
    "cluster",
    "duplicates",
    "groups",
    "nearest_neighbors",
    "report",
]

# Imported on first use, so that the command's --help does not wait for numba.
_HOMES = {
    "Change": "stream",
    "FormatError": "store.container",
    "Hierarchy": "hierarchy",
    "RowError": "core.errors",
    "SFINCH": "estimator",
    "Stream": "stream",
    "cluster": "api",
    "duplicates": "api",
    "report": "reporting.page",
    "Report": "reporting.page",
    "groups": "grouping.finding",
    "Groups": "grouping.result",
    "News": "grouping.result",
    "OnlineGroups": "estimator",
    "nearest_neighbors": "api",
    "Neighbors": "core.neighbors",
    "NeighborsTransformer": "estimator",
}
_SUBMODULES = ("compat", "geodesic", "plot")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
