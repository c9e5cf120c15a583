"""``sfinch stream``: answer each row with its cluster ids, once the row is safely on disk."""

import gc
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from gpu_sfinch.cli.bookmarks import Bookmark, resume
from gpu_sfinch.cli.common import progress_bar, reading_options
from gpu_sfinch.cli.state import State, exclusive
from gpu_sfinch.io import sources
from gpu_sfinch.io.table import Table, counted, listed
from gpu_sfinch.io.text import NoRows
from gpu_sfinch.stream import Stream
from gpu_sfinch.validation import RowError

_ATOMIC_WRITE = 4096  # bytes; no kill cuts a write to a pipe that is this short


class BadRow(ValueError):
    """The run stops here, with every earlier row answered."""


def print_answers(stream: Stream, ids: np.ndarray) -> None:
    table = np.column_stack([ids, stream.clusters_of(ids)])
    line = '{"id": %d, "clusters": [' + ", ".join(["%d"] * (table.shape[1] - 1)) + "]}\n"
    step = _ATOMIC_WRITE // len(line % tuple(table.max(axis=0)))
    for start in range(0, len(table), step):
        part = table[start : start + step]
        sys.stdout.write(line * len(part) % tuple(part.ravel().tolist()))
        sys.stdout.flush()


def run(arguments: Namespace, answer: Callable[[Stream, np.ndarray], None] = print_answers) -> None:
    if arguments.file != sources.STDIN:
        Path(arguments.file).stat()  # a mistyped name should not leave a folder behind
    with exclusive(arguments.state):
        state = State(arguments.state, arguments.metric, arguments.window, arguments.device)
        feeder = _Feeder(arguments, state, answer)
        gc.freeze()  # or parsing a block has the collector walk all of numba's objects again
        try:
            feeder.run()
        except BadRow:
            state.save()
            raise
        finally:
            gc.unfreeze()
        state.save()
    _say(feeder.summary())


def _say(message: str) -> None:
    print(f"sfinch: {message}", file=sys.stderr)


class _Feeder:
    """Takes one file or pipe into a state."""

    def __init__(
        self, arguments: Namespace, state: State, answer: Callable[[Stream, np.ndarray], None]
    ) -> None:
        self._arguments, self._state, self._answer = arguments, state, answer
        self._source = sources.source_name(arguments.file)
        self._bookmark: Bookmark | None = None
        self._n_before, self._n_passed, self._n_skipped = state.stream.n_seen, 0, 0

    def run(self) -> None:
        self._answer_last_block()
        with progress_bar(hidden=sys.stdout.isatty(), unit=" rows") as bar:
            try:
                for number, block in enumerate(self._blocks()):
                    for note in block.notes if number == 0 else ():
                        _say(note)
                    self._take(block)
                    bar.update(len(block.rows))
            except NoRows:
                if sources.is_file(self._arguments.file):
                    raise

    def summary(self) -> str:
        stream = self._state.stream
        parts = [f"added {counted(stream.n_seen - self._n_before, 'row')}"]
        parts += [f"after the {self._n_passed:,} read before"] * bool(self._n_passed)
        parts += [f"skipped {self._n_skipped:,}"] * bool(self._n_skipped)
        return (
            f"{', '.join(parts)}; the state holds {len(stream):,}, in {stream.n_clusters} clusters"
        )

    def _blocks(self) -> Iterator[Table]:
        arguments, state = self._arguments, self._state
        size = min(
            arguments.block, state.stream.window or arguments.block
        )  # so all can be answered
        read = partial(sources.read_blocks, arguments.file, reading_options(arguments), size)
        if not sources.is_file(arguments.file):
            return read()
        self._bookmark, blocks = resume(Path(arguments.file), read, state.bookmarks)
        self._n_passed = self._bookmark.n_rows
        return blocks

    def _take(self, block: Table) -> None:
        """Insert the good rows in one call: all of them, or those before the first bad one."""
        columns = block.names or [""] * block.rows.shape[1]
        rows, faults = self._in_known_order(block.rows, columns), _faults(block)
        while True:
            end = len(rows) if self._arguments.skip_bad else min(faults, default=len(rows))
            good = np.delete(np.arange(end), [row for row in faults if row < end])
            if len(good) == 0:
                break
            try:
                bookmark = self._bookmark and self._bookmark.after(block.rows[:end])
                self._state.insert(
                    rows if len(good) == len(rows) else rows[good], columns, bookmark
                )
                break
            except RowError as error:
                row = int(good[error.row])
                faults[row] = block.explain(row, error.cause)
        self._answer_last_block()
        for row in sorted(faults):
            if not self._arguments.skip_bad:
                raise BadRow(
                    f"{self._source}: {faults[row]}\n"
                    "The rows before it are kept. Pass --skip-bad to carry on past such lines."
                )
            _say(f"skipped: {faults[row]}")
        self._n_skipped += len(faults)
        self._bookmark = self._bookmark and self._bookmark.after(block.rows)

    def _in_known_order(self, rows: np.ndarray, columns: list[str]) -> np.ndarray:
        """The rows, with the columns where the state's earlier rows had them."""
        if self._state.stream.n_seen == 0:
            return rows
        known = self._state.columns
        if len(columns) != len(known):
            raise ValueError(
                f"{self._source} has {counted(len(columns), 'column')} of numbers, "
                f"but the rows in the state have {len(known):,}"
            )
        ours, theirs = ([name.casefold() for name in names] for names in (columns, known))
        if ours == theirs or not (any(ours) and any(theirs)):
            return rows
        if sorted(ours) != sorted(theirs):
            raise ValueError(
                f"{self._source} has the columns {listed(columns)}, "
                f"but the state has {listed(known)}"
            )
        places = np.argsort(np.argsort(theirs, stable=True))
        return rows.take(np.argsort(ours, stable=True)[places], axis=1)

    def _answer_last_block(self) -> None:
        if len(self._state.unanswered):
            self._answer(self._state.stream, self._state.unanswered)
            self._state.mark_answered()


def _faults(block: Table) -> dict[int, str]:
    empty = {
        row: f"{block.cell(row, int(np.isnan(block.rows[row]).argmax()))}: the cell is empty or NaN"
        for row in sources.gaps(block).tolist()
    }
    return empty | block.faults
