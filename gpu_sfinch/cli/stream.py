"""``sfinch stream``: answer each row with its clusters or group, once the row is safely on disk."""

import gc
import math
import sys
from argparse import ArgumentError, Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gpu_sfinch.cli.answers import Details, print_answers
from gpu_sfinch.cli.bookmarks import Bookmark, resume
from gpu_sfinch.cli.common import reading_options, say
from gpu_sfinch.cli.gathering import growing, once_scaled
from gpu_sfinch.cli.marks import coexisting, with_marks
from gpu_sfinch.cli.preparing import fill_value
from gpu_sfinch.cli.state import Batch, Setup, State, exclusive
from gpu_sfinch.cli.watching import is_review_due
from gpu_sfinch.core.errors import RowError
from gpu_sfinch.core.validation import MAX_ROWS
from gpu_sfinch.io import sources
from gpu_sfinch.io.deletions import is_deletion
from gpu_sfinch.io.table import Options, Table, counted, escaped, listed
from gpu_sfinch.io.text import NoRows
from gpu_sfinch.runtime.progress import progress_bar
from gpu_sfinch.stream import Stream

Answer = Callable[[Stream, np.ndarray, Details], None]

BLOCK = 4096
_FILL_ROWS = 1000  # the newest rows, whose mean or median fills a gap


class BadRow(ValueError):
    """The run stops here, with every earlier row answered."""


def run(arguments: Namespace, answer: Answer = print_answers) -> None:
    if arguments.file != sources.STDIN:
        Path(arguments.file).stat()  # a mistyped name should not leave a folder behind
    with exclusive(arguments.state):
        asked = Setup(*(getattr(arguments, name) for name in Setup._fields))
        state = State(arguments.state, asked, arguments.device)
        if state.setup.max_age and not state.setup.time:
            raise ArgumentError(None, "--max-age needs --time, to name the column of times")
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
    say(feeder.summary())


class _Feeder:
    """Takes one file or pipe into a state."""

    def __init__(self, arguments: Namespace, state: State, answer: Answer) -> None:
        self._arguments, self._state, self._answer = arguments, state, answer
        self._source = sources.source_name(arguments.file)
        self._bookmark: Bookmark | None = None
        self._is_described = False
        self._n_before, self._n_passed, self._n_skipped = state.stream.n_seen, 0, 0

    def run(self) -> None:
        self._answer_last_block()
        with progress_bar(hidden=sys.stdout.isatty(), unit=" rows") as bar:
            try:
                for block in self._scaled_blocks():
                    if is_deletion(block):
                        self._delete(block)
                    else:
                        self._add(block)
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
        key, time = state.setup.key, state.setup.time
        options = replace(options, labels=key, times=time, is_keyed=bool(key))
        # A window must hold a whole block, so that all its rows can be answered.
        size = min(arguments.block or BLOCK, state.stream.window or MAX_ROWS)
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
            say(f"the line of row {found.bookmark.withdrawn} has been completed: it is replaced")
        is_growing = arguments.groups and not arguments.block
        return growing(found.blocks, state.stream) if is_growing else found.blocks

    def _scaled_blocks(self) -> Iterator[Table]:
        method, stream = self._state.setup.scale, self._state.stream
        if not method or stream._scale is not None:
            return self._blocks()
        return once_scaled(self._blocks(), stream, method, self._arguments.file)

    def _add(self, block: Table) -> None:
        for note in () if self._is_described else [block.summary(), *block.notes]:
            say(note)
        self._is_described, ledger = True, self._state.stream._caught_up_ledger()
        clock = ledger.clock if len(self._state.stream) else -math.inf
        block = with_marks(block, self._arguments.max_age or ledger.max_age, clock)
        for part in coexisting(block, ledger.clock, ledger.max_age):
            self._take(part)

    def _delete(self, block: Table) -> None:
        mark = self._bookmark and self._bookmark.after(block)
        self._state.delete(np.asarray(block.classes).tolist(), mark)
        self._bookmark = mark
        self._answer_last_block()

    def _take(self, block: Table) -> None:
        """Insert the good rows in one call: all of them, or those before the first bad one."""
        rows, dropped, faults = self._without_gaps(block)
        while True:
            end = len(rows) if self._arguments.skip_bad else min(faults, default=len(rows))
            left_out = {row: why for row, why in (dropped | faults).items() if row < end}
            left_out |= self._late(block, np.delete(np.arange(end), list(left_out)))
            skipped, good = sorted(left_out.items()), np.delete(np.arange(end), list(left_out))
            keys = None if block.classes is None else block.classes[good].tolist()
            times = None if block.times is None else block.times[good]
            try:
                if end:
                    batch = Batch(rows[good] if skipped else rows[:end], keys, times)
                    self._insert(block.part(0, end), batch, skipped)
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
            say(f"skipped: {faults[row]}")

    def _late(self, block: Table, good: np.ndarray) -> dict[int, str]:
        if block.times is None:
            return {}
        late = good[self._state.stream._caught_up_ledger().are_late(block.times[good])]
        return {row: f"{block.place(row)} is already past --max-age" for row in late.tolist()}

    def _insert(self, block: Table, batch: Batch, skipped: list[tuple[int, str]]) -> None:
        mark, inputs = self._bookmark, {}
        for name, values in block.texts:
            inputs[name + "'" * (name in inputs)] = values.tolist()
        keys = None if block.classes is None else block.classes.tolist()
        details = Details(inputs, skipped, mark.withdrawn if mark else None, keys)
        ends_skipped = skipped and skipped[-1][0] == len(block.rows) - 1
        last_id = None if ends_skipped else self._state.stream.n_seen + len(batch.rows) - 1
        mark = mark and mark.after(block, last_id)
        self._state.insert(batch, block.selection(), mark, details, self._arguments.groups)
        self._bookmark = mark

    def _without_gaps(self, block: Table) -> tuple[np.ndarray, dict[int, str], dict[int, str]]:
        """The rows, filled in as asked; those that --missing drops; and the bad ones."""
        rows, missing = block.rows, self._arguments.missing
        if missing not in (None, "drop") and len(sources.gaps(block)):
            rows = rows.astype(float)
            known = self._state.stream._newest(_FILL_ROWS).reshape(-1, rows.shape[1])
            center, spread = (0, 1) if (scale := self._state.stream._scale) is None else scale
            known = np.r_[known * np.float64(spread) + center, rows]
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
        if self._state.selection is None or is_deletion(block):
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
        """And then give the news, so that no row waits for a review."""
        state = self._state
        if state.unanswered:
            self._answer(state.stream, *state.unanswered)
            state.mark_answered()
        if self._arguments.groups and is_review_due(state.stream):
            state.review()
            self._answer_last_block()
