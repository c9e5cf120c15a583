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
from gpu_sfinch.cli.preparing import dominant_column, resolve_gaps, scaled
from gpu_sfinch.io import sources
from gpu_sfinch.io.labels import ENDINGS, as_output, write_labels
from gpu_sfinch.io.table import Options, Table, counted
from gpu_sfinch.runtime.memory import spilling_past, take
from gpu_sfinch.scale.budget import parse_size
from gpu_sfinch.store.atomic import replacing

DROPPED = -1  # the label of a row that --missing drop left out


def run(arguments: Namespace) -> None:
    _check_request(arguments)
    source = arguments.files[0] if len(arguments.files) == 1 else arguments.files
    with spilling_past(0) if arguments.memory else contextlib.nullcontext():
        table, options = _read(source, arguments)
        with sources.naming(source):
            kept = resolve_gaps(table, arguments.missing, arguments.memory or arguments.scheduler)
            texts = as_output(table.texts, arguments.output) if arguments.output else []
        X = table.rows if kept is None else take(table.rows, kept)
        X = scaled(X, arguments.scale) if arguments.scale else X
    if (arguments.clusters or 0) > len(X):
        raise ValueError(f"cannot make {arguments.clusters} clusters of {counted(len(X), 'row')}")

    with showing_progress():
        try:
            hierarchy = _cluster(X, arguments)
        except gs.RowError as error:
            row = error.row if kept is None else int(kept[error.row])
            with sources.naming(source):
                if table.lines is None and table.numbers and sources.is_file(source):
                    table = sources.read_table(source, options, by_line=True)
                raise ValueError(table.explain(row, error.cause)) from None
        cut = hierarchy.cut(arguments.clusters) if arguments.clusters else None

    partitions = [(str(level), column) for level, column in enumerate(hierarchy.labels.T)]
    if arguments.output:
        results = [(f"level_{level}", labels) for level, labels in partitions]
        results += [] if cut is None else [("cluster", cut)]
        array = _spread(hierarchy.labels if cut is None else cut, kept, table)
        results = [(name, _spread(values, kept, table)) for name, values in results]
        write_labels(arguments.output, array, results, texts)
    if arguments.plot:
        _draw(arguments.plot, hierarchy, X)
    print(f"{counted(len(X), 'row')}, {table.summary()}", *table.notes, sep="\n")
    if dominant := dominant_column(X):
        advice = "" if arguments.scale else "; --scale standard weighs all columns alike"
        print(f"{table.column(dominant[0])} holds {dominant[1]:.0%} of the variance{advice}")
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
    inputs = [*arguments.files, arguments.labels or arguments.files[0]]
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
    if path.suffix == ".parquet" and any(
        os.path.isdir(name) and folder.is_relative_to(Path(name).resolve()) for name in inputs
    ):
        raise ValueError(f"cannot write {path}: it would become a part of the input folder")


def _read(source: sources.Source, arguments: Namespace) -> tuple[Table, Options]:
    keep_text = bool(arguments.output) and arguments.output.suffix.lower() != ".npy"
    labels = arguments.labels
    is_separate = bool(labels) and not labels.isidentifier() and os.path.isfile(labels)
    options = replace(reading_options(arguments), keep_text=keep_text)
    options = options if is_separate else replace(options, labels=labels)
    table = sources.read_table(source, options)
    classes = _read_classes(labels) if is_separate else table.classes
    if classes is not None:
        if classes.size != len(table.rows):
            raise ValueError(f"--labels has {classes.size:,} values for {len(table.rows):,} rows")
        classes = classes.astype(str) if classes.dtype == object else classes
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
