"""What the subcommands share: reading options, progress bars and the table of levels."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpu_sfinch.io.table import Options
from gpu_sfinch.runtime.progress import listening

PATIENCE, REFRESH = 0.5, 0.1  # seconds before a bar is first drawn, and between drawings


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


def progress_bar(hidden: bool = False, **settings: Any) -> Any:
    """On standard error, if that is a terminal and the work turns out to be long."""
    from tqdm import tqdm

    return tqdm(
        disable=hidden or None, leave=False, delay=PATIENCE, mininterval=REFRESH, **settings
    )


@contextmanager
def showing_progress() -> Iterator[None]:
    """Draw a bar for whichever long task the library is on."""
    if not sys.stderr.isatty():
        yield
        return
    with progress_bar(bar_format="{l_bar}{bar}| {elapsed}", miniters=0) as bar:

        def show(task: str, done: int, total: int) -> None:
            bar.desc, bar.total = task, total
            bar.update(done - bar.n)

        with listening(show):
            yield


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
