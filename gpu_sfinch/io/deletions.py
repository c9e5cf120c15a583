"""Lines of a keyed stream that ask for a row to be deleted: ``{"delete": KEY}``."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gpu_sfinch.io.layout import Layout, Record
from gpu_sfinch.io.lines import Lines
from gpu_sfinch.io.table import Table

_START = re.compile(r'\s*\{\s*"delete"\s*:')


class Deletion(list[Any]):
    """The cells of such a line: its key alone."""


def deletion_in(line: str) -> Deletion | None:
    try:
        cells = Deletion(json.loads(line).values()) if _START.match(line) else None
    except ValueError, RecursionError:
        return None
    return cells if cells and len(cells) == 1 and type(cells[0]) in (str, int) else None


def with_deletions(layout: Layout, lines: Iterable[str], before: int) -> Iterator[Record]:
    """`Layout.split`, where each line is one record. Those that delete come as a `Deletion`."""
    for number, line in enumerate(lines, start=before + 1):
        found = deletion_in(line)
        yield (number, found) if found else next(layout.split([line], number - 1))


def as_block(deletions: list[Record], first: int) -> Table:
    """Each counts as a row with no columns, so that a bookmark passes it once."""
    keys = np.array([cells[0] for _, cells in deletions], object)
    lines = np.array([line for line, _ in deletions])
    return Table(np.empty((len(keys), 0)), classes=keys, lines=lines, first=first)


def is_deletion(block: Table) -> bool:
    return block.rows.shape[1] == 0


def leading_blocks(lines: Lines) -> Iterator[Table]:
    """The deletions above the first row, which need not wait for it to show the table's layout."""
    peeled = enumerate(lines.peel(lambda line: line.isspace() or bool(deletion_in(line))), start=1)
    deletions = ((number, found) for number, line in peeled if (found := deletion_in(line)))
    for first, deletion in enumerate(deletions):
        yield as_block([deletion], first)
