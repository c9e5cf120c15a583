"""What ``sfinch fit`` computes, as columns to write and lines to print."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import gpu_sfinch as gs
from gpu_sfinch.cli.common import agreement, level_table
from gpu_sfinch.core.copies import first_of_each
from gpu_sfinch.io.table import counted, shown

_LISTED_GROUPS = 200


@dataclass
class Result:
    array: np.ndarray  # what an .npy gets
    columns: list[tuple[str, np.ndarray]]  # what a table gets
    lines: list[str]
    hierarchy: gs.Hierarchy | None = None
    groups: gs.Groups | None = None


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
    rows = [(str(level), labels) for level, labels in enumerate(array.T)]
    columns = [(f"level_{level}", labels) for level, labels in rows]
    if arguments.clusters:
        array = hierarchy.cut(arguments.clusters, arguments.cut_rule)
        rows, columns = [*rows, ("cut", array)], [*columns, ("cluster", array)]
    return Result(array, columns, level_table(rows, classes), hierarchy)


def groups(
    X: np.ndarray,
    arguments: Namespace,
    settings: dict[str, Any],
    classes: np.ndarray | None,
    caption: Callable[[int], str],
) -> Result:
    found = gs.groups(X, arguments.clusters, **settings)
    largest = np.argsort(-found.sizes, kind="stable")
    lines, exemplars = (
        [counted(len(largest), "group"), "group     rows  most typical"],
        found.exemplars(3),
    )
    for group in largest[:_LISTED_GROUPS]:
        examples = " | ".join(shown(caption(row)) for row in exemplars[group] if row >= 0)
        lines.append(f"{group:5} {found.sizes[group]:8,}  {examples}")
    if len(rest := largest[_LISTED_GROUPS:]):
        lines.append(
            f"and {len(rest):,} smaller, with {counted(int(found.sizes[rest].sum()), 'row')}"
        )
    if classes is not None:
        lines.append("NMI {:.3f}, ARI {:.3f}".format(*agreement(classes, found.labels)))
    scores = [("confidence", found.confidence), ("outlier_score", found.outlier_scores)]
    columns = [("group", found.labels), *((name, values.round(4)) for name, values in scores)]
    return Result(found.labels, columns, lines, groups=found)


def duplicates(X: np.ndarray, arguments: Namespace, settings: dict[str, Any]) -> Result:
    labels = gs.duplicates(X, arguments.duplicates, **settings)
    sizes, is_repeat = np.bincount(labels), np.ones(len(labels), int)
    is_repeat[first_of_each(labels)] = 0
    lines = [
        f"{counted(int(is_repeat.sum()), 'row')} within {arguments.duplicates:g} of others can go, "
        f"which leaves {len(sizes):,}",
        f"{counted(int((sizes > 1).sum()), 'set')} of duplicates; the largest has {sizes.max():,}",
    ]
    return Result(labels, [("duplicate_set", labels), ("is_repeat", is_repeat)], lines)
