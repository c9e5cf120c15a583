"""The lines that ``sfinch stream`` prints."""

import json
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.cli.watching import Watched
from gpu_sfinch.live.ledger import Key
from gpu_sfinch.stream import Stream

_ATOMIC_WRITE = 4096  # bytes; no kill cuts a write to a pipe that is this short
_encode = json.JSONEncoder(check_circular=False).encode


class Details(NamedTuple):
    """What a block's answers say besides ids. It is kept with the block until they are printed."""

    inputs: dict[str, list[Any]]  # the columns that are no features, for every row, skipped or not
    skipped: list[tuple[int, str]]  # rows of the block, and why
    replaces: int | None  # the id of an earlier reading of the first row
    keys: list[Key | None] | None = None  # for every row too
    watched: Watched | None = None  # with --groups
    deleted: list[tuple[Key, int | None]] | None = None  # keys, and their rows if they had any


NO_DETAILS = Details({}, [], None)


def print_answers(stream: Stream, ids: np.ndarray, details: Details) -> None:
    batch: list[str] = []
    size = 0
    for lines in _answers(stream, ids, details):
        if size + len(lines) > _ATOMIC_WRITE:
            _write(batch)
            batch, size = [], 0
        batch.append(lines)
        size += len(lines)
    _write(batch)


def _write(lines: list[str]) -> None:
    sys.stdout.write("".join(lines))
    sys.stdout.flush()


def _answers(stream: Stream, ids: np.ndarray, details: Details) -> Iterator[str]:
    """Whole lines, one or several at a time."""
    if details.deleted:
        for key, row in details.deleted:
            yield _encode({"kind": "deleted", "id": row, "key": key}) + "\n"
    elif details.watched:
        watched = Watched(*details.watched)
        yield from _with_inputs(_with_groups(ids, details, watched), details, even_if_none=True)
        yield from (_encode(line) + "\n" for line in watched.news or ())
    else:
        yield from _with_clusters(stream, ids, details)


def _with_clusters(stream: Stream, ids: np.ndarray, details: Details) -> Iterator[str]:
    table = np.column_stack([ids, stream.clusters_of(ids)])
    head = '{"id": %d, "clusters": [' + ", ".join(["%d"] * (table.shape[1] - 1)) + "]"
    if details == NO_DETAILS:
        step = _ATOMIC_WRITE // (len(head % tuple(table.max(axis=0))) + 2)
        for part in np.split(table, range(step, len(table), step)):
            yield f"{head}}}\n" * len(part) % tuple(part.ravel().tolist())
        return
    lines = [head % tuple(row) for row in table.tolist()]
    for row, why in details.skipped:
        lines.insert(row, f'{{"id": null, "clusters": null, "skipped": {_encode(why)}')
    if details.replaces is not None:
        lines[0] += f', "replaces": {details.replaces}'
    if details.keys:
        lines = list(map('{}, "key": {}'.format, lines, map(_encode, details.keys), strict=True))
    yield from _with_inputs(lines, details, even_if_none=False)


def _with_groups(ids: np.ndarray, details: Details, watched: Watched) -> list[str]:
    """Every line has the same fields."""
    values: list[tuple[Any, ...]] = [
        (*found, "null") for found in zip(ids.tolist(), watched.groups, watched.scores, strict=True)
    ]
    for row, why in details.skipped:
        values.insert(row, ("null", "null", "null", _encode(why)))
    keys = map(_encode, details.keys or [None] * len(values))
    return [
        f'{{"kind": "row", "id": {row}, "key": {key}, "group": {group}, "outlier_score": {score}, '
        f'"skipped": {why}, "replaces": {"null" if at else _encode(details.replaces)}'
        for at, ((row, group, score, why), key) in enumerate(zip(values, keys, strict=True))
    ]


def _with_inputs(lines: list[str], details: Details, even_if_none: bool) -> Iterator[str]:
    """End the lines."""
    fields = ", ".join(_encode(name).replace("%", "%%") + ": %s" for name in details.inputs)
    inputs = f', "input": {{{fields}}}' if fields or even_if_none else ""
    cells = (map(_encode, values) for values in details.inputs.values())
    return map(f"%s{inputs}}}\n".__mod__, zip(lines, *cells, strict=True))
