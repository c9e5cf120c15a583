"""``sfinch fit``: cluster a whole file."""

import contextlib
import importlib.util
import os
from argparse import ArgumentError, Namespace
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gpu_sfinch as gs
from gpu_sfinch.cli.common import print_levels, reading_options, showing_progress
from gpu_sfinch.io import sources
from gpu_sfinch.io.labels import ENDINGS, write_labels
from gpu_sfinch.io.table import Options, Table, counted, listed
from gpu_sfinch.runtime.memory import spilling_past, take, zeros
from gpu_sfinch.scale.budget import parse_size
from gpu_sfinch.store.atomic import replacing

DROPPED = -1  # the label of a row that --missing drop left out

_FILLS: dict[str, Any] = {"mean": np.nanmean, "median": np.nanmedian, "zero": lambda column: 0}


def run(arguments: Namespace) -> None:
    _check_request(arguments)
    with spilling_past(0) if arguments.memory else contextlib.nullcontext():
        table, options = _read(arguments)
        with sources.naming(arguments.file):
            kept = _resolve_gaps(table, arguments.missing, arguments.memory or arguments.scheduler)
        X = table.rows if kept is None else take(table.rows, kept)
    if (arguments.clusters or 0) > len(X):
        raise ValueError(f"cannot make {arguments.clusters} clusters of {counted(len(X), 'row')}")

    with showing_progress():
        try:
            hierarchy = _cluster(X, arguments)
        except gs.RowError as error:
            row = error.row if kept is None else int(kept[error.row])
            with sources.naming(arguments.file):
                if table.lines is None and table.numbers:
                    table = sources.read_table(arguments.file, options, by_line=True)
                raise ValueError(table.explain(row, error.cause)) from None
        cut = hierarchy.cut(arguments.clusters) if arguments.clusters else None

    if arguments.output:
        spread_cut = None if cut is None else _spread(cut, kept, table)
        write_labels(
            arguments.output, _spread(hierarchy.labels, kept, table), spread_cut, table.texts
        )
    if arguments.plot:
        _draw(arguments.plot, hierarchy, X)
    names = f" ({listed(table.names, 6)})" if table.names else ""
    print(
        f"{counted(len(X), 'row')}, {counted(X.shape[1], 'column')}{names}", *table.notes, sep="\n"
    )
    partitions = [(str(level), column) for level, column in enumerate(hierarchy.labels.T)]
    classes = table.classes if kept is None or table.classes is None else table.classes[kept]
    print_levels(partitions if cut is None else [*partitions, ("cut", cut)], classes)


def _check_request(arguments: Namespace) -> None:
    """Refuse now what would otherwise fail after the long work."""
    if arguments.memory:
        try:
            parse_size(arguments.memory)
        except ValueError as error:
            raise ArgumentError(None, f"--{error}") from None
    if arguments.linkage != "centroid":
        if arguments.prune_links or arguments.memory or arguments.scheduler:
            raise ArgumentError(
                None, "--prune-links, --memory and --scheduler need --linkage centroid"
            )
    elif arguments.alpha is not None or arguments.neighbors:
        raise ArgumentError(None, "--alpha and --neighbors need --linkage conductance or frechet")
    if arguments.prune_links and arguments.scheduler:
        raise ArgumentError(None, "--prune-links cannot be used with --scheduler")
    inputs = [arguments.file, arguments.labels or arguments.file]
    if arguments.output:
        _check_output(arguments.output, ENDINGS, inputs)
    if arguments.plot:
        if importlib.util.find_spec("matplotlib") is None:
            raise ImportError("--plot needs matplotlib: pip install 'gpu-sfinch[plot]'")
        _check_output(arguments.plot, (".png", ".svg", ".pdf", ".jpg", ".jpeg"), inputs)


def _check_output(path: Path, endings: Collection[str], inputs: list[str]) -> None:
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


def _read(arguments: Namespace) -> tuple[Table, Options]:
    keep_text = bool(arguments.output) and arguments.output.suffix.lower() != ".npy"
    labels = arguments.labels
    is_separate = bool(labels) and not labels.isidentifier() and os.path.isfile(labels)
    options = replace(
        reading_options(arguments), keep_text=keep_text, keep_gaps=bool(arguments.missing)
    )
    options = options if is_separate else replace(options, labels=labels)
    table = sources.read_table(arguments.file, options)
    classes = _read_classes(labels) if is_separate else table.classes
    if classes is not None:
        if classes.size != len(table.rows):
            raise ValueError(f"--labels has {classes.size:,} values for {len(table.rows):,} rows")
        table.classes = np.unique(classes.ravel(), return_inverse=True)[1]
    return table, options


def _read_classes(path: str) -> np.ndarray:
    try:
        classes = sources.read_rows(path)
        if min(classes.shape) > 1:
            raise ValueError(f"{path}: it has {classes.shape[1]:,} columns of numbers")
    except ValueError as error:
        advice = "A --labels file holds one number a row. Words can be a column of the input."
        raise ValueError(f"{str(error).splitlines()[0]}\n{advice}") from None
    return classes


def _resolve_gaps(table: Table, missing: str | None, is_large: bool) -> np.ndarray | None:
    """Fill or refuse empty cells. Returns the rows to keep, or None for all."""
    if missing is None:
        if not (is_large and isinstance(table.rows, np.memmap)):  # spare it a pass over the disk
            sources.refuse_gaps(table)
        return None
    gaps = sources.gaps(table)
    if len(gaps) == 0:
        return None
    if missing == "drop":
        if len(gaps) == len(table.rows):
            raise ValueError("every row has an empty cell: use --exclude, or --missing mean")
        table.notes.append(f"dropped {counted(len(gaps), 'row')} with empty cells, labelled -1")
        return np.delete(np.arange(len(table.rows)), gaps)
    filled, n_filled = zeros(table.rows.shape), 0
    filled[...] = table.rows
    for at in np.flatnonzero(np.isnan(filled.min(axis=0))).tolist():
        if (empty := np.isnan(filled[:, at])).all():
            raise ValueError(f"{table.column(at)} is empty: leave it out with --exclude")
        filled[empty, at] = _FILLS[missing](filled[:, at])
        n_filled += int(empty.sum())
    table.rows = filled
    filling = "zero" if missing == "zero" else f"the column's {missing}"
    table.notes.append(f"filled {counted(n_filled, 'empty cell')} with {filling}")
    return None


def _cluster(X: np.ndarray, arguments: Namespace) -> "gs.Hierarchy":
    settings: dict[str, Any] = {"metric": arguments.metric, "device": arguments.device}
    if arguments.linkage != "centroid":
        from gpu_sfinch import geodesic

        given = {"alpha": arguments.alpha, "n_neighbors": arguments.neighbors}
        settings |= {name: value for name, value in given.items() if value is not None}
        return geodesic.cluster(X, linkage=arguments.linkage, **settings)
    with contextlib.ExitStack() as stack:
        if arguments.scheduler:
            from gpu_sfinch.scale import connect

            settings["client"] = stack.enter_context(connect(arguments.scheduler))
        return gs.cluster(X, prune_links=arguments.prune_links, memory=arguments.memory, **settings)


def _spread(labels: np.ndarray, kept: np.ndarray | None, table: Table) -> np.ndarray:
    """One row of labels for each row of the input."""
    if kept is None:
        return labels
    spread = np.full((len(table.rows), *labels.shape[1:]), DROPPED)
    spread[kept] = labels
    return spread


def _draw(path: Path, hierarchy: "gs.Hierarchy", X: np.ndarray) -> None:
    from gpu_sfinch.plot import overview

    figure = overview(hierarchy, X)
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
