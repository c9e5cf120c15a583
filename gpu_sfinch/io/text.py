"""Read a text table line by line, in blocks, and say exactly where it is wrong."""

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from gpu_sfinch.io import json_lines
from gpu_sfinch.io.cells import as_number, as_numbers, looks_numeric
from gpu_sfinch.io.columns import choose
from gpu_sfinch.io.layout import WHITESPACE, Layout, Record, find_layout, split
from gpu_sfinch.io.lines import Lines
from gpu_sfinch.io.table import Options, Table, counted, shown

TOTALS = frozenset({"total", "totals", "grand total", "sum"})
_MOST_CELLS = 1 << 20  # in one block
_NOT_TEXT = "it is not text: sfinch also reads .npy, .npz, IDX and Parquet, but not from a pipe"


class NoRows(ValueError):
    """There is nothing, or only a header."""


class TextReader:
    """CSV and its relatives, or JSON Lines. Making one waits for the first row."""

    def __init__(self, lines: Lines, options: Options) -> None:
        self._lines = lines
        self._fields: json_lines.Fields | None = None
        self.layout = self._open(options)
        self.choice = choose(self.layout.names, self.layout.numeric, options)
        self.notes = list(self.choice.notes)
        if self.layout.n_titles:
            self.notes.append(f"skipped {counted(self.layout.n_titles, 'line')} above the table")
        self.n_empty_rows = self.first_empty_line = 0  # so far, with separators and no more
        self.has_captions = self.choice.unasked[:1] == [0]
        # One row cannot show whether its word is text or a mistake, so later rows have to.
        self._doubtful = self.choice.unasked if self.layout.n_sampled == 1 else []
        if self._doubtful[:1] == [0] and self.choice.names and not self.layout.names[0]:
            self._doubtful = self._doubtful[1:]  # an index

    def _open(self, options: Options) -> Layout:
        sample = self._lines.sample
        while self._lines.extend_sample():
            if "".join(sample[:5]).count("\0") > 5 or sample[0].startswith("\\x93NUMPY"):
                raise ValueError(_NOT_TEXT)
            self.is_json = json_lines.is_json(sample)
            if self.is_json:
                self._fields, found = json_lines.find_fields(sample)
                return found
            if layout := find_layout(sample, options):
                return layout
        if sum(bool(line.strip()) for line in sample) > 1:
            raise ValueError(f"there are no numbers in its first {len(sample):,} lines")
        raise NoRows("it has no rows of numbers")

    def blocks(self, size: int, most_cells: int = _MOST_CELLS) -> Iterator[Table]:
        """At most ``size`` rows at a time; fewer if a pipe has no more for now."""
        size = min(size, 1 + most_cells // len(self.layout.names))
        line, first = len(self._lines.take(self.layout.skip, 0)), 0
        while chunk := self._lines.take(size, line):
            if (rows := self._only_numbers(chunk)) is not None:
                block = self._table(rows, np.arange(len(chunk)) + line + 1, first)
                line += len(chunk)
            else:
                records, line = self._records(chunk, line, size)
                if not records:
                    continue
                block = self._convert(records, first)
            first += len(block.rows)
            yield block

    def _table(self, rows: np.ndarray, lines: np.ndarray, first: int) -> Table:
        names, numbers = self.choice.names, self.choice.numbers
        return Table(rows, names, numbers, notes=self.notes, lines=lines, first=first)

    def _only_numbers(self, chunk: list[str]) -> np.ndarray | None:
        """NumPy's much faster reading of lines that hold the features and nothing else."""
        layout, features = self.layout, self.choice.features
        is_plain = layout.decimal == "." and len(features) == len(layout.names)
        if self.is_json or not is_plain or not chunk[0].strip():
            return None
        delimiter = None if layout.delimiter == WHITESPACE else layout.delimiter
        try:
            rows = np.loadtxt(chunk, comments=None, delimiter=delimiter, ndmin=2)
        except ValueError:
            return None
        return rows.take(features, axis=1) if rows.shape == (len(chunk), len(features)) else None

    def _records(self, chunk: list[str], before: int, size: int) -> tuple[list[Record], int]:
        """The chunk's rows, and more in place of its blank lines. Also the last line read."""
        lines, end = itertools.chain(chunk, self._lines.rest), before + len(chunk)
        records: list[Record] = []
        for record in self._split(lines, before):
            line, cells = record
            if cells and (cells[0].strip() or "".join(cells).strip()):
                records.append(record)
            elif len(cells) > 1:
                self.n_empty_rows += 1
                self.first_empty_line = self.first_empty_line or line
            if line >= end and (len(records) == size or self._lines.would_wait(line)):
                break
        return records, line

    def _split(self, lines: Iterable[str], before: int) -> Iterator[Record]:
        if self._fields is None:
            return split(lines, self.layout.delimiter, before)
        return json_lines.split_json(lines, self._fields, before)

    def _convert(self, records: list[Record], first: int) -> Table:
        choice, width = self.choice, len(self.layout.names)
        lines, found = zip(*records, strict=True)
        table = self._table(np.empty(0), np.array(lines), first)
        rows = cast(list[list[str]], list(found))
        if (
            self._doubtful
            or self.has_captions
            or {*map(len, rows)} != {width}
            or str in {*map(type, rows)}
        ):
            for row, cells in enumerate(found):
                if fault := self._misfit(cells):
                    table.faults[row], rows[row] = f"{table.place(row)} {fault}", ["nan"] * width
        table.rows = self._numbers(rows, table)

        def texts(at: int) -> np.ndarray:
            return np.array([cells[at].strip() for cells in rows], object)

        table.texts = [(name, texts(at)) for at, name in choice.copied]
        table.classes = None if choice.label is None else texts(choice.label)
        return table

    def _misfit(self, cells: list[str] | str) -> str | None:
        """What is wrong with a record as a whole."""
        if isinstance(cells, str):
            return cells
        width = len(self.layout.names)
        if len(cells) < width or "".join(cells[width:]).strip():
            text = shown(repr(self.layout.delimiter.join(cells)))
            is_split = (len(cells), width, self.layout.delimiter) == (2, 1, ",")
            hint = "; if commas are decimal marks, pass --delimiter ';'" if is_split else ""
            return f"has {counted(len(cells), 'cell')}, where the table has {width:,}: {text}{hint}"
        if self.has_captions and cells[0].strip(" :").lower() in TOTALS:
            return "looks like a row of totals: delete it, or pass --exclude 1 to cluster it too"
        for at in self._doubtful:
            if looks_numeric(cells[at].strip()):
                return (
                    f"has a number in column {at + 1}, which began with text: "
                    "name the features with --columns"
                )
        return None

    def _numbers(self, rows: list[list[str]], table: Table) -> np.ndarray:
        features, decimal = self.choice.features, self.layout.decimal
        picked = map(operator.itemgetter(*features), rows)
        cells = list(itertools.chain.from_iterable(picked) if len(features) > 1 else picked)
        try:
            return as_numbers(cells, decimal).reshape(len(rows), -1)
        except ValueError:
            numbers = np.empty((len(rows), len(features)))
        for row, start in enumerate(range(0, len(cells), len(features))):
            values: list[float] = []
            try:
                for cell in cells[start : start + len(features)]:
                    values.append(as_number(cell, decimal))
                numbers[row] = values
            except ValueError:
                numbers[row] = np.nan
                hint = self._hint(cell, table.first + row)
                table.faults[row] = (
                    f"{table.cell(row, len(values))}: {shown(repr(cell))} is not a number; {hint}"
                )
        return numbers

    def _hint(self, cell: str, row: int) -> str:
        if looks_numeric(cell.strip()):
            example = f"-1234{self.layout.decimal}5"
            return f"write numbers like {example}, or set the decimal mark with --decimal"
        if row == 0 and not self.choice.names and not self.is_json:
            return "pass --header if this line names the columns"
        return "correct it, or leave the column out with --exclude"
