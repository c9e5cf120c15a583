"""``sfinch stream``: answer each row with its cluster ids, once the row is safely on disk."""

import gc
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gpu_sfinch.cli.answers import Details, print_answers
from gpu_sfinch.cli.bookmarks import Bookmark, resume
from gpu_sfinch.cli.common import reading_options
from gpu_sfinch.cli.preparing import fill_value
from gpu_sfinch.cli.state import State, exclusive
from gpu_sfinch.core.errors import RowError
from gpu_sfinch.io import sources
from gpu_sfinch.io.table import Options, Table, counted, escaped, listed
from gpu_sfinch.io.text import NoRows
from gpu_sfinch.runtime.progress import progress_bar
from gpu_sfinch.stream import Stream

Answer = Callable[[Stream, np.ndarray, Details], None]

_FILL_ROWS = 1000  # the newest rows, whose mean or median fills a gap


class BadRow(ValueError):
    """The run stops here, with every earlier row answered."""


def run(arguments: Namespace, answer: Answer = print_answers) -> None:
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

    def __init__(self, arguments: Namespace, state: State, answer: Answer) -> None:
        self._arguments, self._state, self._answer = arguments, state, answer
        self._source = sources.source_name(arguments.file)
        self._bookmark: Bookmark | None = None
        self._n_before, self._n_passed, self._n_skipped = state.stream.n_seen, 0, 0

    def run(self) -> None:
        self._answer_last_block()
        with progress_bar(hidden=sys.stdout.isatty(), unit=" rows") as bar:
            try:
                for number, block in enumerate(self._blocks()):
                    for note in [block.summary(), *block.notes] if number == 0 else ():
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
        options = replace(reading_options(arguments), earlier=state.selection, keep_text=True)
        # A window must hold a whole block, so that all its rows can be answered.
        size = min(arguments.block, state.stream.window or arguments.block)
        as_written = partial(sources.read_blocks, arguments.file, size=size)

        def in_order(options: Options) -> Iterator[Table]:
            return map(self._in_known_order, as_written(options))

        if not sources.is_file(arguments.file):
            return in_order(options)
        path, toggled = Path(arguments.file), replace(options, keep_gaps=not options.keep_gaps)
        readings = [
            partial(read, how) for read in (in_order, as_written) for how in (options, toggled)
        ]
        found = resume(path, readings, state.bookmarks, partial(sources.read_line, path, options))
        self._bookmark, self._n_passed = found.bookmark, found.bookmark.n_rows
        if found.is_rewound and found.bookmark.withdrawn is not None:
            state.rewind(found.bookmark)
            _say(f"the line of row {found.bookmark.withdrawn} has been completed: it is replaced")
        return found.blocks

    def _take(self, block: Table) -> None:
        """Insert the good rows in one call: all of them, or those before the first bad one."""
        rows, dropped, faults = self._without_gaps(block)
        while True:
            end = len(rows) if self._arguments.skip_bad else min(faults, default=len(rows))
            skipped = sorted(item for item in (dropped | faults).items() if item[0] < end)
            good = np.delete(np.arange(end), [row for row, _ in skipped])
            try:
                if end:
                    self._insert(block.part(0, end), rows[good] if skipped else rows[:end], skipped)
                break
            except RowError as error:
                row = int(good[error.row])
                faults[row] = block.explain(row, error.cause)
        self._answer_last_block()
        self._n_skipped += len(skipped)
        if end < len(rows):
            raise BadRow(
                f"{self._source}: {faults[end]}\n"
                "The rows before it are kept. Pass --skip-bad to carry on past such lines."
            )
        for row in sorted(faults):
            _say(f"skipped: {faults[row]}")

    def _insert(self, block: Table, rows: np.ndarray, skipped: list[tuple[int, str]]) -> None:
        mark, inputs = self._bookmark, {}
        for name, values in block.texts:
            inputs[name + "'" * (name in inputs)] = values.tolist()
        details = Details(inputs, skipped, mark.withdrawn if mark else None)
        ends_skipped = skipped and skipped[-1][0] == len(block.rows) - 1
        last_id = None if ends_skipped else self._state.stream.n_seen + len(rows) - 1
        mark = mark and mark.after(block, last_id)
        self._state.insert(rows, block.selection(), mark, details)
        self._bookmark = mark

    def _without_gaps(self, block: Table) -> tuple[np.ndarray, dict[int, str], dict[int, str]]:
        """The rows, filled in as asked; those that --missing drops; and the bad ones."""
        rows, missing = block.rows, self._arguments.missing
        if missing not in (None, "drop") and len(sources.gaps(block)):
            rows = rows.astype(float)
            known = np.r_[self._state.stream._newest(_FILL_ROWS).reshape(-1, rows.shape[1]), rows]
            for at in np.flatnonzero(np.isnan(rows).any(axis=0)):
                rows[np.isnan(rows[:, at]), at] = fill_value(known[:, at], missing)
        empty = {
            row: f"{block.cell(row, int(np.isnan(rows[row]).argmax()))}: the cell is empty or NaN"
            for row in sources.gaps(replace(block, rows=rows)).tolist()
        }
        return (
            (rows, empty, dict(block.faults))
            if missing == "drop"
            else (rows, {}, empty | block.faults)
        )

    def _in_known_order(self, block: Table) -> Table:
        """The block, with its columns where the state's earlier rows had them."""
        if self._state.selection is None:
            return block
        known, columns = self._state.selection.names, block.selection().names
        if len(columns) != len(known):
            raise ValueError(
                f"{self._source} has {counted(len(columns), 'column')} of numbers, "
                f"but the rows in the state have {len(known):,}"
            )
        ours, theirs = ([escaped(name).casefold() for name in names] for names in (columns, known))
        if ours == theirs or not (any(ours) and any(theirs)):
            return block
        if sorted(ours) != sorted(theirs):
            raise ValueError(
                f"{self._source} has the columns {listed(columns)}, "
                f"but the state has {listed(known)}"
            )
        order = np.argsort(ours, stable=True)[np.argsort(np.argsort(theirs, stable=True))]
        numbers = block.numbers and [block.numbers[at] for at in order]
        return replace(block, rows=block.rows.take(order, axis=1), names=known, numbers=numbers)

    def _answer_last_block(self) -> None:
        if self._state.unanswered:
            self._answer(self._state.stream, *self._state.unanswered)
            self._state.mark_answered()
