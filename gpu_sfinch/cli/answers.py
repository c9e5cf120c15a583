"""The lines that ``sfinch stream`` prints."""

import json
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.stream import Stream

_ATOMIC_WRITE = 4096  # bytes; no kill cuts a write to a pipe that is this short
_encode = json.JSONEncoder(check_circular=False).encode


class Details(NamedTuple):
    """What a block's answers say besides ids. It is kept with the block until they are printed."""

    inputs: dict[str, list[Any]]  # the columns that are no features, for every row, skipped or not
    skipped: list[tuple[int, str]]  # rows of the block, and why
    replaces: int | None  # the id of an earlier reading of the first row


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
    keys = (_encode(name).replace("%", "%%") for name in details.inputs)
    inputs = (
        ', "input": {' + ", ".join(f"{key}: %s" for key in keys) + "}" if details.inputs else ""
    )
    cells = (map(_encode, values) for values in details.inputs.values())
    yield from map(f"%s{inputs}}}\n".__mod__, zip(lines, *cells, strict=True))
