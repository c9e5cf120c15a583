"""Find the dialect, the header and the numeric columns of a table from its first lines.

A pipe's layout has to be known from as little as one row, and must be the same as a file's.
"""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpu_sfinch.io.cells import (
    NUMBER,
    holds_numbers,
    is_caption,
    is_missing,
    is_word,
    looks_numeric,
)
from gpu_sfinch.io.table import Options

WHITESPACE = " "
_REMARKS = ("# ", "//", "sep=", "```")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}").fullmatch

Record = tuple[int, list[str] | str]  # its last line's number; its cells, or why it has none


@dataclass(frozen=True)
class Layout:
    names: list[str]
    numeric: list[bool]
    n_sampled: int  # the rows that were looked at
    skip: int = 0  # lines above the first row
    n_titles: int = 0  # those that are neither blank nor the header
    delimiter: str = ","
    decimal: str = "."


def split(lines: Iterable[str], delimiter: str, before: int = 0) -> Iterator[Record]:
    """The records of some lines, which have ``before`` others above them."""
    if delimiter == WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    last = before
    while True:
        try:
            for cells in reader:
                last = before + reader.line_num
                yield last, cells
            return
        except csv.Error as error:
            first, last = last + 1, before + reader.line_num
            opened = f", opened on line {first}," if first < last else ""
            yield last, f"has a quote{opened} that is not closed properly ({error})"


def find_layout(sample: Sequence[str], options: Options) -> Layout | None:
    """None if these lines hold no row of numbers."""
    delimiter = options.delimiter or _delimiter(sample)
    records = _filled(sample, delimiter)
    rows = [cells for _, cells in records[bool(options.header) :] if any(map(looks_numeric, cells))]
    if not rows:
        return None
    width = _usual_width(rows)
    rows = [cells for cells in rows if len(cells) == width]
    numeric = _numeric_columns(rows)
    start, header = _find_header(records, numeric, delimiter, options.header)

    body = [cells for _, cells in records[start:]]
    rows = [cells for cells in body if len(cells) == width] or rows
    names = [""] * width if header is None else _names(header, rows, delimiter)
    while not names[-1] and not any(cells[len(names) - 1] for cells in rows):
        names.pop()  # a separator at the end of each line
    numeric = [*_numeric_columns(rows), *[True] * len(names)][: len(names)]
    if header is not None and not names[0] and _counts_rows(rows):
        numeric[0] = False
    decimal = options.decimal or _decimal_mark(rows, numeric, delimiter)
    skip = records[start - 1][0] if start else 0
    return Layout(names, numeric, len(rows), skip, start - (header is not None), delimiter, decimal)


def _filled(lines: Sequence[str], delimiter: str) -> list[tuple[int, list[str]]]:
    return [
        (line, [cell.strip() for cell in cells])
        for line, cells in split(lines, delimiter)
        if isinstance(cells, list) and "".join(cells).strip()
    ]


def _usual_width(rows: Sequence[list[str]]) -> int:
    return max(statistics.multimode(map(len, rows)), default=1)


def _numeric_columns(rows: Sequence[list[str]]) -> list[bool]:
    return [holds_numbers(column) for column in zip(*rows, strict=True)]


def _delimiter(sample: Sequence[str]) -> str:
    """The one that turns the most text into numbers. Spaces, which text has too, need more."""
    tables = {mark: [cells for _, cells in _filled(sample[:40], mark)] for mark in ",\t;| "}

    def score(mark: str) -> tuple[int, bool]:
        numbers = [cell for cells in tables[mark] for cell in cells if looks_numeric(cell)]
        return sum(map(len, numbers)) + len(numbers), _usual_width(tables[mark]) > 1

    def rows_of_numbers(mark: str) -> int:
        return sum(not any(map(is_word, cells)) for cells in tables[mark])

    best = max(",\t;|", key=score)
    if _usual_width(tables[best]) == 1:
        return max(best, WHITESPACE, key=lambda mark: score(mark)[0])
    return max(best, WHITESPACE, key=rows_of_numbers)


def _decimal_mark(rows: Sequence[list[str]], numeric: Sequence[bool], delimiter: str) -> str:
    """1,234 and 1.234 may be thousands, so they decide nothing. The other mark is then refused."""
    cells = {cell for row in rows for cell in itertools.compress(row, numeric)}
    if delimiter != ";" and "," not in "".join(cells):
        return "."
    marked = "".join(cell for cell in cells if NUMBER.fullmatch(cell) and not _THOUSANDS(cell))
    commas, points = marked.count(","), marked.count(".")
    return "," if commas > points or (commas == points and delimiter == ";") else "."


def _find_header(
    records: Sequence[tuple[int, list[str]]], numeric: list[bool], delimiter: str, told: bool | None
) -> tuple[int, list[str] | None]:
    """How many records are above the first row, and the one of them that names the columns."""
    table = [cells for _, cells in records]
    values = [list(itertools.compress(cells, numeric)) for cells in table]
    full = [at for at, cells in enumerate(table) if len(cells) == len(numeric)]
    used = [
        any(column) for column in zip(*(values[at] for at in full[len(full) // 2 :]), strict=True)
    ]
    clean = (at for at in full if all(map(looks_numeric, itertools.compress(values[at], used))))
    above = range(next(clean, full[-1]))
    wordy = [
        at
        for at in above
        if not any(map(looks_numeric, values[at])) and any(map(is_caption, values[at] or table[at]))
    ]
    remarks = {at for at in above if table[at][0] == "#" or table[at][0].startswith(_REMARKS)}
    apart = remarks | {at for at in above if records[at + 1][0] > records[at][0] + 1}
    start = wordy[-1] + 1 if wordy else 0
    if wordy and told is not False:
        # Words in every numeric column are not a mistake, unless there is only one such column.
        alone = sum(used) == 1
        at = max(
            wordy if alone else wordy[::-1],
            key=lambda at: (at in full, at not in apart, len(set(table[at]) - {""})),
        )
        if _is_header(table[at], len(numeric), delimiter, at in apart):
            return at + 1 if alone else start, table[at]
    while start in remarks or (start in apart and start not in full and is_word(table[start][0])):
        start += 1  # a title with a number in it
    if told or (told is None and _numbers_its_columns(table[start:], records[start][0])):
        return start + 1, table[start]
    return start, None


def _is_header(words: list[str], width: int, delimiter: str, apart: bool) -> bool:
    """Otherwise it is a title. A header that does not fit its rows is still one, and an error."""
    if delimiter == WHITESPACE:
        return len(words) - (words[0] == "#") == width or (
            len(words) == width - 1 > 1 and not apart
        )
    return len(words) >= width or not apart


def _numbers_its_columns(table: Sequence[list[str]], line: int) -> bool:
    """Whether the first record is 0, 1, 2, ..., as pandas heads columns that have no names."""
    first = table[0][table[0][0] == "" :]
    if len(table) == 1 or first != [str(at) for at in range(len(first))]:
        return False
    if table[0][0] == "":
        return _counts_rows(table[1:])
    if len(first) > 16 or (len(first) > 1 and not any(map(str.isdigit, table[1]))):
        raise ValueError(f"line {line} may be a row or column names: pass --header or --no-header")
    return False


def _counts_rows(rows: Sequence[list[str]]) -> bool:
    """Whether the first column is an index, as pandas writes. After `concat` it has repeats."""
    return all(cells[0].isdecimal() for cells in rows)


def _names(header: list[str], rows: Sequence[list[str]], delimiter: str) -> list[str]:
    names, width = list(header), len(rows[0])
    if names[0] == "#" and delimiter == WHITESPACE and len(names) > width:
        del names[0]
    names[0] = names[0].removeprefix("# ")
    if delimiter == WHITESPACE and len(names) == width - 1:  # R does not name its row names
        is_index = _counts_rows(rows) and len({cells[0] for cells in rows}) == len(rows)
        return ["", *names] if is_index or is_word(rows[0][0]) else [""] * width
    while len(names) > width and is_missing(names[-1]):
        names.pop()
    return names
