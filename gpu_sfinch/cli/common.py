"""What the subcommands share: reading options, and the table of levels."""

from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from gpu_sfinch.io.table import Options


def reading_options(arguments: Namespace) -> Options:
    return Options(
        columns=tuple(arguments.columns),
        exclude=tuple(arguments.exclude),
        array=arguments.array,
        header=arguments.header,
        skip=arguments.skip,
        encoding=arguments.encoding,
        keep_gaps=bool(arguments.missing),
        delimiter=arguments.delimiter,
        decimal=arguments.decimal,
    )


def level_table(
    partitions: Sequence[tuple[str, np.ndarray]], classes: np.ndarray | None = None
) -> list[str]:
    """A line for each named labelling: its clusters and, given classes, how well it finds them."""
    lines = [f"{'level':>5}  {'clusters':>8}" + f"  {'NMI':>6}  {'ARI':>6}" * (classes is not None)]
    for name, labels in partitions:
        scores = "" if classes is None else "  {:6.3f}  {:6.3f}".format(*agreement(classes, labels))
        lines.append(f"{name:>5}  {labels.max() + 1:8}{scores}")
    return lines


def agreement(classes: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """NMI and ARI."""
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    return normalized_mutual_info_score(classes, labels), adjusted_rand_score(classes, labels)
