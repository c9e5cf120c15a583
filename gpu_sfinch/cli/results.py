"""What ``sfinch fit`` computes: levels or duplicates, as columns to write and lines to print."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import numpy as np

import gpu_sfinch as gs
from gpu_sfinch.cli.common import level_table
from gpu_sfinch.io.table import counted


@dataclass
class Result:
    array: np.ndarray  # what an .npy gets
    columns: list[tuple[str, np.ndarray]]  # what a table gets
    lines: list[str]
    hierarchy: "gs.Hierarchy | None" = None


def levels(
    X: np.ndarray, arguments: Namespace, settings: dict[str, Any], classes: np.ndarray | None
) -> Result:
    if arguments.linkage == "centroid":
        hierarchy = gs.cluster(X, prune_links=arguments.prune_links, **settings)
    else:
        given = {"alpha": arguments.alpha, "n_neighbors": arguments.neighbors}
        settings = settings | {name: value for name, value in given.items() if value is not None}
        hierarchy = gs.geodesic.cluster(X, linkage=arguments.linkage, **settings)
    array = hierarchy.labels
    shown = [(str(level), labels) for level, labels in enumerate(array.T)]
    columns = [(f"level_{level}", labels) for level, labels in shown]
    if arguments.clusters:
        array = hierarchy.cut(arguments.clusters)
        shown, columns = [*shown, ("cut", array)], [*columns, ("cluster", array)]
    return Result(array, columns, level_table(shown, classes), hierarchy)


def duplicates(X: np.ndarray, arguments: Namespace, settings: dict[str, Any]) -> Result:
    labels = gs.duplicates(X, arguments.duplicates, **settings)
    sizes, is_repeat = np.bincount(labels), np.diff(np.maximum.accumulate(labels), prepend=-1) == 0
    lines = [
        f"{counted(int(is_repeat.sum()), 'row')} within {arguments.duplicates:g} of others can go, "
        f"which leaves {len(sizes):,}",
        f"{counted(int((sizes > 1).sum()), 'set')} of duplicates; the largest has {sizes.max():,}",
    ]
    return Result(labels, [("duplicate_set", labels), ("is_repeat", is_repeat.astype(int))], lines)
