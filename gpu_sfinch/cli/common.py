"""What the subcommands share: reading options, checks on outputs, and the table of levels."""

import importlib.util
import os
import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from gpu_sfinch.io.table import Options, Table


def say(message: str) -> None:
    print(f"sfinch: {message}", file=sys.stderr)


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


def check_output(path: Path, endings: Collection[str], inputs: list[str]) -> None:
    folder = path.resolve().parent
    if path.suffix.lower() not in endings:
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(endings)}")
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"cannot write {path}: its folder is read-only")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise ValueError(f"cannot write {path}: it is read-only, or not a regular file")
    if path.exists() and any(os.path.isfile(name) and path.samefile(name) for name in inputs):
        raise ValueError(f"cannot write {path}: it is the input")
    if path.suffix == ".parquet" and any(
        os.path.isdir(name) and folder.is_relative_to(Path(name).resolve()) for name in inputs
    ):
        raise ValueError(f"cannot write {path}: it would become a part of the input folder")


def check_report(path: Path, inputs: list[str]) -> None:
    if importlib.util.find_spec("plotly") is None:
        raise ImportError("a report needs plotly: install gpu-sfinch with its report extra")
    check_output(path, (".html", ".htm"), inputs)


def telling_column(table: Table) -> np.ndarray | None:
    """The column that says most about a row: the one with the most different text."""

    def amount(cells: np.ndarray) -> int:
        return sum(map(len, {*map(str, cells[:: 1 + len(cells) // 1000])}))

    return max((cells for _, cells in table.texts), key=amount, default=None)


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
