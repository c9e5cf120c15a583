"""Find the dialect and the header of a text table from its first lines.

A pipe's layout has to be known from as little as one row, and must be the same as a file's.
"""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpu_sfinch.io.cells import FLAGS, NUMBER, is_caption, is_missing, is_word, looks_numeric
from gpu_sfinch.io.fields import INDEX, Field, Kind, text_field, unless_all_padded
from gpu_sfinch.io.lines import LONGEST_LINE
from gpu_sfinch.io.table import Options
from gpu_sfinch.io.vectors import vector_length

WHITESPACE = " "
_REMARKS = ("# ", "//", "sep=", "```")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}").fullmatch
_RULE_OR_UNIT = re.compile(
    r"|[-=:+|]{3,}|\([^\d-].*\)|\[[^\d-].*\]|%|°[CF]?|[kcmµ]?(m|g|s|l|V|A|W|Pa|Hz)(/\w+)?"
).fullmatch
_BRACKETS = re.compile(r"\[[\s\[]*+[-+.\d][^][]*+(\][\s,\]]*+\[[^][]*+)*\]+")
_GLANCE = 40, 2000  # the lines, and the characters of each, that show the delimiter

Record = tuple[int, list[Any] | str]  # its last line's number; its cells, or why it has none
_Records = Sequence[tuple[int, list[str]]]


@dataclass(frozen=True)
class Layout:
    fields: list[Field]
    n_sampled: int  # the rows that were looked at
    skip: int = 0  # lines above the first row
    n_titles: int = 0  # those that are neither blank nor the header
    delimiter: str = ","
    decimal: str = "."

    def split(self, lines: Iterable[str], before: int) -> Iterator[Record]:
        """The records of some lines, which have ``before`` others above them."""
        return _split(lines, self.delimiter, before)


def find_layout(sample: Sequence[str], options: Options) -> Layout | None:
    """None if these lines hold no row of numbers."""
    delimiter = options.delimiter or _delimiter(sample)
    records = _filled(sample, delimiter)
    rows = [cells for _, cells in records[bool(options.header) :] if any(map(_is_value, cells))]
    if not rows:
        return None
    width = _usual_width(rows)
    rows = [cells for cells in rows if len(cells) == width]
    numeric = [_holds_values(column) for column in zip(*rows, strict=True)]
    start, header = _find_header(records, numeric, delimiter, options.header)
    while header and start < len(records) - 1 and _annotates(records[start][1]):
        start += 1
    n_titles = start - (header is not None)

    rows = [cells for _, cells in records[start:] if len(cells) == width] or rows
    skip = records[start - 1][0] if start else 0
    is_quoted = "".join(sample[skip : skip + 1]).startswith('"')
    names = [""] * width if header is None else _names(header, rows, delimiter, is_quoted)
    while not names[-1] and not any(cells[len(names) - 1] for cells in rows):
        names.pop()  # a separator at the end of each line
    decimal = options.decimal or _decimal_mark(rows, delimiter)
    columns = itertools.chain(zip(*rows, strict=True), itertools.repeat(()))
    fields = [text_field(name, at + 1, next(columns), decimal) for at, name in enumerate(names)]
    if any(names) and not names[0] and fields[0].kind is Kind.NUMBER:
        fields[0] = replace(fields[0], verdict=INDEX)  # as pandas and R write it
    skip = max(skip, options.skip)
    return Layout(unless_all_padded(fields), len(rows), skip, n_titles, delimiter, decimal)


def _split(lines: Iterable[str], delimiter: str, before: int = 0) -> Iterator[Record]:
    if delimiter == WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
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


def _filled(lines: Sequence[str], delimiter: str) -> list[tuple[int, list[str]]]:
    return [
        (line, [cell.strip() for cell in cells])
        for line, cells in _split(lines, delimiter)
        if isinstance(cells, list) and "".join(cells).strip()
    ]


def _annotates(cells: list[str]) -> bool:
    """Whether a line under the header is plainly no row: a remark, a rule, or units."""
    is_remark = _is_remark(cells) and not all(map(_is_value, cells[1:] or cells))
    return is_remark or all(map(_RULE_OR_UNIT, cells))


def _is_remark(cells: list[str]) -> bool:
    return cells[0] == "#" or cells[0].startswith(_REMARKS)


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or cell.lower() in FLAGS or bool(vector_length(cell))


def _holds_values(column: Sequence[str]) -> bool:
    if all(map(NUMBER.fullmatch, column[:4])):
        return True
    top = [cell for cell in column if not is_missing(cell)][:20]
    return 0 < 2 * sum(map(_is_value, top)) > len({*filter(is_word, top)})


def _usual_width(rows: Sequence[list[str]]) -> int:
    return max(statistics.multimode(map(len, rows)), default=1)


def _delimiter(sample: Sequence[str]) -> str:
    """The one that turns the most text into values. Spaces, which text has too, need more."""
    n_lines, length = _GLANCE
    top = _BRACKETS.sub("0", "".join(sample)).lstrip("\n").split("\n", n_lines)[:n_lines]
    top = [line + "\n" if '"' in line else line[:length] + "\n" for line in top]
    tables = {mark: [cells for _, cells in _filled(top, mark)] for mark in ",\t;| "}

    def score(mark: str) -> int:
        is_value = _is_value if _usual_width(tables[mark]) > 1 else looks_numeric
        values = [cell for cells in tables[mark] for cell in cells if is_value(cell)]
        n_gaps = sum(row.count("") for row in tables[mark] if any(map(looks_numeric, row)))
        return sum(len(cell.replace(", ", ",")) + 1 for cell in values) + n_gaps

    def rows_of_numbers(mark: str) -> int:
        return sum(
            all(_is_value(cell) or not is_word(cell) for cell in row) for row in tables[mark]
        )

    scores = {mark: (score(mark), _usual_width(tables[mark])) for mark in tables}
    best = max(",\t;|", key=scores.__getitem__)
    if scores[best][0] == 0 or scores[best][1] == 1:
        return max(best, WHITESPACE, key=lambda mark: scores[mark][0])
    return max(best, WHITESPACE, key=rows_of_numbers)


def _decimal_mark(rows: Sequence[list[str]], delimiter: str) -> str:
    """1,234 and 1.234 may be thousands, so they decide nothing. The other mark is then refused."""
    cells = {cell for row in rows for cell in row}
    if delimiter != ";" and "," not in "".join(cells):
        return "."
    marked = "".join(cell for cell in cells if NUMBER.fullmatch(cell) and not _THOUSANDS(cell))
    commas, points = marked.count(","), marked.count(".")
    return "," if commas > points or (commas == points and delimiter == ";") else "."


def _find_header(
    records: _Records, numeric: list[bool], delimiter: str, told: bool | None
) -> tuple[int, list[str] | None]:
    """How many records are above the first row, and the one of them that names the columns.

    Only what is above the header is skipped: a line of words below it is a row, and an error.
    """
    table = [cells for _, cells in records]
    values = [list(itertools.compress(cells, numeric)) for cells in table]
    full = [at for at, cells in enumerate(table) if len(cells) == len(numeric)]
    above = range(next((at for at in full if all(map(_is_value, values[at]))), full[-1]))
    wordy = [
        at
        for at in above
        if not any(map(_is_value, values[at])) and any(map(is_caption, values[at] or table[at]))
    ]
    remarks = {at for at in above if _is_remark(table[at])}
    apart = remarks | {at for at in above if records[at + 1][0] > records[at][0] + 1}

    def fitness(at: int) -> tuple[bool, ...]:
        names = list(itertools.compress(table[at][::-1], numeric[::-1]))
        is_complete = all(values[at][numeric[0] :]) and _is_header(table[at], numeric, delimiter)
        is_wide = len(table[at]) >= len(numeric)
        return is_complete, is_wide, len({*names}) > (len(names) > 1), at not in apart

    headers = [at for at in wordy if at not in remarks or not any(map(_is_value, table[at]))]
    if headers and told is not False:
        at = max(headers, key=fitness)
        if _is_header(table[at], numeric, delimiter, at in apart):
            if told is None and len(values[at]) > 1 and len({*values[at]}) == 1 and at in full:
                raise _row_or_names(records[at][0])
            return at + 1, table[at]
    titles = [at for at in wordy if at in apart or at not in full or not all(values[at])]
    start = next(at for at in itertools.count() if at not in titles)
    while start in remarks or (start in apart and start not in full and is_word(table[start][0])):
        start += 1  # a title with a number in it
    if told or (told is None and _numbers_its_columns(table[start:], records[start][0])):
        return start + 1, table[start]
    return start, None


def _is_header(words: list[str], numeric: list[bool], delimiter: str, apart: bool = True) -> bool:
    """Otherwise it is a title. A header that does not fit its rows is still one, and an error."""
    width = len(numeric)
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
        return all(cells[0].isdecimal() or is_word(cells[0]) for cells in table[1:])
    if len(first) > 16 or (len(first) > 1 and not any(map(str.isdigit, table[1]))):
        raise _row_or_names(line)
    return False


def _row_or_names(line: int) -> ValueError:
    return ValueError(f"line {line} may be a row or column names: pass --header or --no-header")


def _names(
    header: list[str], rows: Sequence[list[str]], delimiter: str, is_quoted: bool
) -> list[str]:
    names, width = list(header), len(rows[0])
    if names[0] == "#" and delimiter == WHITESPACE and len(names) > width:
        del names[0]
    names[0] = names[0].removeprefix("# ")
    if len(names) == width - 1 and any(cells[-1] for cells in rows):  # R's row names have no name
        firsts = [cells[0] for cells in rows]
        are_numbered = all(map(str.isdecimal, firsts)) and (is_quoted or delimiter != ",")
        if len({*firsts}) == len(firsts) and (are_numbered or is_word(firsts[0])):
            return ["", *names]
        if delimiter == WHITESPACE:  # it was a title
            return [""] * width
    while len(names) > width and is_missing(names[-1]):
        names.pop()
    return names
