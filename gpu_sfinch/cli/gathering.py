"""The two cases in which ``sfinch stream`` reads on before it answers a block."""

import itertools
from collections.abc import Iterator

import numpy as np

from gpu_sfinch.cli.common import say
from gpu_sfinch.cli.preparing import scale_of
from gpu_sfinch.core.validation import LARGEST, MAX_ROWS
from gpu_sfinch.io import sources
from gpu_sfinch.io.deletions import is_deletion
from gpu_sfinch.io.table import Table
from gpu_sfinch.stream import Stream

_FEWEST, _AWAITED, _MOST = 10, 100, 1000  # rows that fix --scale
_GROWTH = 7  # times the live rows, in one block of a file: the passes before the last cost little


def once_scaled(
    blocks: Iterator[Table], stream: Stream, method: str, source: str
) -> Iterator[Table]:
    """The blocks, held back until there are enough rows to give the stream its scale."""
    held, tables = [], []
    for block in blocks:
        held.append(block)
        if not is_deletion(block):
            tables.append(block.rows[:_MOST])
        if sum(map(len, tables)) >= _AWAITED:
            break
        if len(held) == 1 and not sources.is_file(source):
            say(f"waiting for {_AWAITED} rows, to fix --scale from")
    if tables:
        rows = np.concatenate(tables, dtype=float)[:_MOST]
        rows = rows[(np.abs(rows) <= LARGEST).all(axis=1)]
        if len(rows) < _FEWEST:
            raise ValueError(
                f"--scale needs {_FEWEST} whole rows to start from, "
                f"and {sources.source_name(source)} began with {len(rows)}"
            )
        stream._scale = scale_of(rows, method)
        say(f"--scale is fixed from the first {len(rows):,} rows")
    return itertools.chain(held, blocks)


def growing(blocks: Iterator[Table], stream: Stream) -> Iterator[Table]:
    """A file's blocks, joined as the stream grows, since each costs a pass over all its rows."""
    held: list[Table] = []
    for block in blocks:
        most = min(_GROWTH * len(stream), stream.window or MAX_ROWS)
        is_full = sum(len(one.rows) for one in (*held, block)) > most
        if held and (is_full or is_deletion(block) != is_deletion(held[0])):
            yield sources.joined(held)
            held = []
        held.append(block)
    if held:
        yield sources.joined(held)
