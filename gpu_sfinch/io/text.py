"""Read a text table line by line, in blocks, and say exactly where it is wrong."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from gpu_sfinch.core.validation import MAX_COLUMNS
from gpu_sfinch.io.cells import FLAGS, as_number, as_numbers, looks_numeric
from gpu_sfinch.io.columns import Choice
from gpu_sfinch.io.deletions import Deletion, as_block, deletion_in, with_deletions
from gpu_sfinch.io.fields import Kind
from gpu_sfinch.io.json_records import JsonLayout, as_text, find_json_layout, is_json
from gpu_sfinch.io.layout import WHITESPACE, Layout, Record, find_layout
from gpu_sfinch.io.lines import Item, Lines, PipedLines
from gpu_sfinch.io.table import Options, Table, counted, shown
from gpu_sfinch.io.vectors import read_vectors
from gpu_sfinch.io.word_vectors import WordLayout, find_word_layout

TOTALS = frozenset({"total", "totals", "grand total", "sum"})
_MOST_CELLS = 1 << 20  # in one block


class NoRows(ValueError):
    """There is nothing, or only a header."""


class TextReader:
    """CSV and its relatives, word vectors, or JSON. Making one waits for the first row."""

    def __init__(self, lines: Lines, options: Options) -> None:
        self._lines, self._keep_gaps, self._is_keyed = lines, options.keep_gaps, options.is_keyed
        self.layout = layout = self._open(options)
        self.is_json = isinstance(layout, JsonLayout)
        self.choice = choice = Choice(layout.fields, options)
        if layout.n_titles:
            choice.notes.append(f"skipped {counted(layout.n_titles, 'line')} above the table")
        self.n_empty_rows = self.first_empty_line = 0  # so far, with separators and no more
        is_plain = not (choice.vectors or isinstance(layout, WordLayout))
        self.has_captions = is_plain and not self.is_json and choice.unasked[:1] == [0]
        # One row cannot show whether its word is text or a mistake, so later rows have to.
        self._doubtful = [
            at
            for at in choice.unasked
            if layout.fields[at].kind is Kind.TEXT
            and (at or layout.fields[0].name or not choice.names)
        ] * (is_plain and layout.n_sampled == 1 and not options.earlier)

    def _open(self, options: Options) -> Layout:
        sample = self._lines.sample
        while self._lines.extend_sample():
            if "".join(sample[:5]).count("\0") > 5:
                raise ValueError("it is not text, nor in another of the formats that are read")
            for line in sample:
                if len(line) > MAX_COLUMNS and max(map(line.count, ",\t;| ")) > MAX_COLUMNS:
                    raise ValueError(f"it has more columns than the limit of {MAX_COLUMNS:,}")
            if is_json(sample):
                rows = [line for line in sample if not (self._is_keyed and deletion_in(line))]
                return find_json_layout(rows, not isinstance(self._lines, PipedLines))
            may_be_words = options.delimiter in (None, WHITESPACE) and not options.header
            if layout := (may_be_words and find_word_layout(sample)) or find_layout(
                sample, options
            ):
                return layout
        if sum(bool(line.strip()) for line in sample) > 1:
            raise ValueError(f"there are no numbers in its first {len(sample):,} lines")
        raise NoRows("it has no rows of numbers")

    def blocks(self, size: int, most_cells: int = _MOST_CELLS, first: int = 0) -> Iterator[Table]:
        """At most ``size`` rows at a time; fewer if a pipe has no more for now."""
        size = min(size, 1 + most_cells // sum(field.length for field in self.layout.fields))
        line = 0
        while line < self.layout.skip and (top := self._lines.take(self.layout.skip - line, line)):
            line += len(top)
        while chunk := self._lines.take(size, line):
            if (plain := self._read_plain(chunk, line, first)) is not None:
                blocks, line = [plain], line + len(chunk)
            else:
                records, line = self._records(chunk, line, size)
                blocks = self._tables(records, first)
            for block in blocks:
                if (last := self._lines.unfinished) and block.lines is not None:
                    block.unfinished = last[1] if block.lines[-1] == last[0] else None
                first += len(block.rows)
                yield block

    def _tables(self, records: list[Record], first: int) -> list[Table]:
        """One; or one for each run of rows, and each run of deletions."""
        tables = []
        for are_deletions, same in itertools.groupby(records, lambda one: type(one[1]) is Deletion):
            tables.append((as_block if are_deletions else self._convert)(list(same), first))
            first += len(tables[-1].rows)
        return tables

    def _read_plain(self, chunk: list[str], before: int, first: int) -> Table | None:
        """NumPy's much faster reading of lines that hold numbers and nothing else."""
        layout, choice = self.layout, self.choice
        is_plain = layout.decimal == "." and all(f.kind is Kind.NUMBER for f in layout.fields)
        if self.is_json or not is_plain or not chunk[0].strip():
            return None
        delimiter = None if layout.delimiter == WHITESPACE else layout.delimiter
        try:
            numbers = np.loadtxt(chunk, comments=None, delimiter=delimiter, ndmin=2)
        except ValueError:
            return None
        if numbers.shape != (len(chunk), len(layout.fields)):
            return None

        def texts(at: int) -> np.ndarray:
            return np.array([line.split(delimiter, at + 1)[at].strip() for line in chunk], object)

        if len(choice.scalars) < len(layout.fields):
            numbers = numbers.take(choice.scalars, axis=1)
        return choice.table(numbers, texts, first, np.arange(len(chunk)) + before + 1)

    def _records(self, chunk: list[str], before: int, size: int) -> tuple[list[Record], int]:
        """The chunk's rows, and more in place of its blank lines. Also the last line read."""
        lines, end = itertools.chain(chunk, self._lines.rest), before + len(chunk)
        records: list[Record] = []
        width = len(self.layout.fields)
        may_delete = self._is_keyed and self.is_json
        for record in (
            with_deletions(self.layout, lines, before)
            if may_delete
            else self.layout.split(lines, before)
        ):
            line, cells = record
            if cells and (self.is_json or cells[0].strip() or "".join(cells).strip()):
                records.append(record)
            elif len(cells) > 1 or (cells == [""] and width == 1):
                if self._keep_gaps:
                    records.append((line, [""] * width))
                else:
                    self.n_empty_rows += 1
                    self.first_empty_line = self.first_empty_line or line
            if line >= end and (len(records) == size or self._lines.would_wait(line)):
                break
        return records, line

    def _convert(self, records: list[Record], first: int) -> Table:
        choice, width = self.choice, len(self.layout.fields)
        lines, found = zip(*records, strict=True)
        rows = cast(list[list[Any]], list(found))
        faults: dict[int, str] = {}  # what follows the row's place in a message
        if (
            self._doubtful
            or self.has_captions
            or {*map(len, rows)} != {width}
            or str in {*map(type, rows)}
        ):
            for row, cells in enumerate(found):
                if fault := self._misfit(cells):
                    faults[row], rows[row] = f" {fault}", [""] * width
        parts = [self._scalars(rows, faults, first)] if choice.scalars else []
        for at in choice.vectors:
            column = [cells[at] for cells in rows]
            vectors, wrong = read_vectors(column, choice.fields[at].length, self._keep_gaps)
            faults = {row: f", {choice.title(at)}: {why}" for row, why in wrong.items()} | faults
            parts.append(vectors)
        numbers = np.hstack(parts) if len(parts) > 1 else parts[0]
        numbers[list(faults)] = np.nan
        tidy: Callable[[Any], Any] = (lambda value: value) if self.is_json else str.strip

        def texts(at: int) -> np.ndarray:
            return np.fromiter((tidy(cells[at]) for cells in rows), object, len(rows))

        has_lines = not isinstance(self._lines.sample[-1], Item)
        table = choice.table(numbers, texts, first, np.array(lines) if has_lines else None)
        table.faults = {row: table.place(row) + fault for row, fault in faults.items()}
        return table

    def _misfit(self, cells: list[Any] | str) -> str | None:
        """What is wrong with a record as a whole."""
        if isinstance(cells, str):
            return cells
        width = len(self.layout.fields)
        if len(cells) < width or "".join(cells[width:]).strip():
            text = shown(repr(self.layout.delimiter.join(cells)))
            is_split = (len(cells), width, self.layout.delimiter) == (2, 1, ",")
            hint = "; if commas are decimal marks, pass --delimiter ';'" if is_split else ""
            return f"has {counted(len(cells), 'cell')}, where the table has {width:,}: {text}{hint}"
        if self.has_captions and str(cells[0]).strip(" :").lower() in TOTALS:
            return "looks like a row of totals: delete it, or pass --exclude 1 to cluster it too"
        for at in self._doubtful:
            if looks_numeric(str(cells[at]).strip()):
                return (
                    f"has a number in column {self.layout.fields[at].number}, which began with "
                    "text: name the features with --columns"
                )
        return None

    def _scalars(self, rows: list[list[Any]], faults: dict[int, str], first: int) -> np.ndarray:
        """The fields that hold one number each. A row in which one does not joins ``faults``."""
        scalars, decimal = self.choice.scalars, self.layout.decimal
        picked = map(operator.itemgetter(*scalars), rows)
        cells = list(itertools.chain.from_iterable(picked) if len(scalars) > 1 else picked)
        if self.is_json:
            if {*map(type, cells)} <= {float, int}:
                with contextlib.suppress(OverflowError):
                    return np.array(cells, float).reshape(len(rows), -1)
            cells = [repr(cell) if type(cell) is float else as_text(cell) for cell in cells]
        for place, at in enumerate(scalars):
            if self.layout.fields[at].kind is Kind.FLAG:
                column = slice(place, None, len(scalars))
                cells[column] = [FLAGS.get(cell.strip().lower(), cell) for cell in cells[column]]
        try:
            return as_numbers(cells, decimal).reshape(len(rows), -1)
        except ValueError:
            numbers = np.empty((len(rows), len(scalars)))
        for row, start in enumerate(range(0, len(cells), len(scalars))):
            values: list[float] = []
            try:
                for cell in cells[start : start + len(scalars)]:
                    values.append(as_number(cell, decimal))
                numbers[row] = values
            except ValueError:
                title, hint = self.choice.title(scalars[len(values)]), self._hint(cell, first + row)
                faults[row] = f", {title}: {shown(repr(cell))} is not a number; {hint}"
        return numbers

    def _hint(self, cell: str, row: int) -> str:
        if looks_numeric(cell.strip()):
            example = f"-1234{self.layout.decimal}5"
            return f"write numbers like {example}, or set the decimal mark with --decimal"
        if row or self.is_json:
            return "correct it, or leave the column out with --exclude"
        if not self.choice.names:
            return "pass --header if this line names the columns"
        return f"correct or delete it, or pass --skip {self.layout.skip} if it names the columns"
