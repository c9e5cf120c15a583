"""``sfinch fit``: cluster a whole file."""

import contextlib
import importlib.util
import os
from argparse import ArgumentError, Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gpu_sfinch as gs
from gpu_sfinch.cli import results
from gpu_sfinch.cli.common import check_output, check_report, reading_options, telling_column
from gpu_sfinch.cli.preparing import dominant_column, parse_times, resolve_gaps, scaled
from gpu_sfinch.io import sources
from gpu_sfinch.io.labels import ENDINGS, as_output, write_labels
from gpu_sfinch.io.table import Options, Table, counted
from gpu_sfinch.runtime.memory import spilling_past, take
from gpu_sfinch.runtime.progress import showing_progress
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

    is_exact = arguments.recall is None and arguments.duplicates is None
    with showing_progress("exact; --recall 0.95 is faster" if is_exact else "", is_eager=True):
        try:
            result = _compute(X, table, kept, arguments)
        except gs.RowError as error:
            row = error.row if kept is None else int(kept[error.row])
            with sources.naming(source):
                if table.lines is None and table.numbers and sources.is_file(source):
                    table = sources.read_table(source, options, by_line=True)
                raise ValueError(table.explain(row, error.cause)) from None

    if arguments.output:
        columns = [(name, _spread(values, kept, table)) for name, values in result.columns]
        write_labels(arguments.output, _spread(result.array, kept, table), columns, texts)
    if arguments.plot:
        _draw(
            arguments.plot,
            result.hierarchy
            or gs.cluster(X, arguments.metric, arguments.device, recall=arguments.recall),
            X,
        )
    if arguments.report and result.groups:
        texts_kept = telling_column(table)
        texts_kept = texts_kept if kept is None or texts_kept is None else texts_kept[kept]
        gs.report(result.groups, X, texts_kept, row_ids=kept).save(arguments.report)
    print(f"{counted(len(X), 'row')}, {table.summary()}", *table.notes, sep="\n")
    if dominant := dominant_column(X):
        advice = "" if arguments.scale else "; --scale standard weighs all columns alike"
        print(f"{table.column(dominant[0])} holds {dominant[1]:.0%} of the variance{advice}")
    if arguments.recall is not None and (found := result.groups or result.hierarchy):
        share = f"{found.recall:.1%} of true neighbours in a sample"
        print(f"approximate: {share}" if found.approximate else "exact, which was as fast")
    print(*result.lines, sep="\n")


def _check_request(arguments: Namespace) -> None:
    """Refuse now what would otherwise fail after the long work."""
    if arguments.memory:
        try:
            parse_size(arguments.memory)
        except ValueError as error:
            raise ArgumentError(None, f"--{error}") from None
    if arguments.recall is not None:
        if not 0 < arguments.recall <= 1:
            raise ArgumentError(None, "--recall must be above 0 and at most 1, such as 0.95")
        if arguments.duplicates is not None or arguments.times:
            raise ArgumentError(None, "--recall cannot be used with --duplicates or --times")
    is_graph = arguments.linkage != "centroid"
    if not is_graph and (arguments.alpha is not None or arguments.neighbors):
        raise ArgumentError(None, "--alpha and --neighbors need --linkage conductance or frechet")
    rules = {
        "--groups" if arguments.groups else "--report": arguments.groups or arguments.report,
        "--linkage": is_graph,
        "--prune-links": arguments.prune_links,
        "--times": arguments.times,
        "--duplicates": arguments.duplicates is not None,
    }
    if len(chosen := [name for name, is_given in rules.items() if is_given]) > 1:
        raise ArgumentError(None, f"{chosen[0]} cannot be used with {chosen[1]}")
    if rules["--duplicates"] and (
        arguments.clusters or arguments.plot or not arguments.duplicates >= 0
    ):
        raise ArgumentError(None, "--duplicates takes a distance of 0 or more, and no -k or --plot")
    if arguments.cut_rule and (not arguments.clusters or chosen not in ([], ["--prune-links"])):
        raise ArgumentError(None, "--cut-rule needs -k, and the centroid linkage")
    inputs = [*arguments.files, arguments.labels or arguments.files[0]]
    if arguments.output:
        check_output(arguments.output, ENDINGS, inputs)
    if arguments.report:
        check_report(arguments.report, inputs)
    if arguments.plot:
        if importlib.util.find_spec("matplotlib") is None:
            raise ImportError("--plot needs matplotlib: pip install 'gpu-sfinch[plot]'")
        check_output(arguments.plot, (".png", ".svg", ".pdf", ".jpg", ".jpeg"), inputs)


def _read(source: sources.Source, arguments: Namespace) -> tuple[Table, Options]:
    is_copied = bool(arguments.output) and arguments.output.suffix.lower() != ".npy"
    keep_text = is_copied or arguments.groups or bool(arguments.report)
    labels = arguments.labels
    is_separate = bool(labels) and not labels.isidentifier() and os.path.isfile(labels)
    options = replace(reading_options(arguments), keep_text=keep_text, times=arguments.times)
    options = options if is_separate else replace(options, labels=labels)
    table = sources.read_table(source, options)
    if table.times is not None and len(table.times) != len(table.rows):
        raise ValueError(f"--times has {len(table.times):,} values for {len(table.rows):,} rows")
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


def _compute(
    X: np.ndarray, table: Table, kept: np.ndarray | None, arguments: Namespace
) -> results.Result:
    classes, times = (
        one if kept is None or one is None else one[kept] for one in (table.classes, table.times)
    )
    settings: dict[str, Any] = {
        name: getattr(arguments, name) for name in ("metric", "device", "memory")
    }
    if arguments.recall is not None:
        settings["recall"] = arguments.recall
    if times is not None:
        settings["times"] = parse_times(times)
    with contextlib.ExitStack() as stack:
        if arguments.scheduler:
            from gpu_sfinch.scale import connect

            settings["client"] = stack.enter_context(connect(arguments.scheduler))
        if arguments.duplicates is not None:
            return results.duplicates(X, arguments, settings)
        if arguments.groups or arguments.report:
            return results.groups(X, arguments, settings, classes, _captions(table, kept))
        return results.levels(X, arguments, settings, classes)


def _captions(table: Table, kept: np.ndarray | None) -> Callable[[int], str]:
    cells = telling_column(table)

    def caption(row: int) -> str:
        row = row if kept is None else int(kept[row])
        return f"row {row}" if cells is None else " ".join(str(cells[row]).split())

    return caption


def _spread(labels: np.ndarray, kept: np.ndarray | None, table: Table) -> np.ndarray:
    """One row of labels for each row of the input."""
    if kept is None:
        return labels
    spread = np.full((len(table.rows), *labels.shape[1:]), DROPPED, labels.dtype)
    spread[kept] = labels
    return spread


def _draw(path: Path, hierarchy: gs.Hierarchy, X: np.ndarray) -> None:
    from gpu_sfinch.plot import overview

    figure = overview(hierarchy, X)
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
