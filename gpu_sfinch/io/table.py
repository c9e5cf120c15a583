"""What every reader takes and gives."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np


class Selection(NamedTuple):
    """The features that were taken from a file, so that the same can be taken from the next."""

    names: list[str]  # empty strings if the file had none
    numbers: list[int] | None = None  # among the file's columns, from 1
    n_columns: int = 0  # of the file


@dataclass(frozen=True)
class Options:
    """How to read a file. Columns are named by header, by number from 1, or as a range ``2-5``."""

    columns: tuple[str, ...] = ()  # the features; by default, `columns.choose` decides
    exclude: tuple[str, ...] = ()
    labels: str | None = None  # the column, or the array of an .npz, with known classes
    times: str | None = None  # the column, or the array of an .npz, with each row's time
    array: str | None = None  # the array that holds the rows, in a file of several
    header: bool | None = None
    skip: int = 0  # lines to pass over at the top
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    earlier: Selection | None = None  # takes the place of the default choice of features
    keep_text: bool = False  # also read the columns that are left out
    keep_gaps: bool = False  # empty cells will be dealt with, so they are no fault
    is_keyed: bool = False  # `labels` are keys, and a line may ask for one to be deleted


@dataclass
class Table:
    """A file's rows, or a block of them. An empty cell is NaN, and so is a whole faulty row."""

    rows: np.ndarray
    names: list[str] | None = None  # of the features, if the file names them
    numbers: list[int] | None = None  # of the features among the file's columns, from 1
    n_columns: int = 0  # of the file
    texts: list[tuple[str, np.ndarray]] = field(default_factory=list)  # the columns left out
    classes: np.ndarray | None = None
    times: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)  # what was left out
    lines: np.ndarray | None = None  # where each row is in a text file
    first: int = 0  # how many of the file's rows come before these
    faults: dict[int, str] = field(default_factory=dict)  # by row: where it is, and what is wrong
    unfinished: str | None = None  # the last row's line, if the file ends before a line end

    def part(self, start: int, stop: int | None = None) -> Table:
        """The rows from ``start`` to ``stop``."""
        stop = len(self.rows) if stop is None else min(stop, len(self.rows))

        def cut(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[start:stop]

        return replace(
            self,
            rows=self.rows[start:stop],
            texts=[(name, values[start:stop]) for name, values in self.texts],
            classes=cut(self.classes),
            times=cut(self.times),
            lines=cut(self.lines),
            first=self.first + start,
            faults={row - start: why for row, why in self.faults.items() if start <= row < stop},
            unfinished=self.unfinished if start < stop == len(self.rows) else None,
        )

    def selection(self) -> Selection:
        return Selection(self.names or [""] * self.rows.shape[1], self.numbers, self.n_columns)

    def summary(self) -> str:
        """How many features there are, and their names."""
        names = f" ({listed(abridged(self.names), 6)})" if self.names else ""
        return counted(self.rows.shape[1], "column") + names

    def place(self, row: int) -> str:
        """Where a user finds a row."""
        return f"row {self.first + row}" if self.lines is None else f"line {self.lines[row]}"

    def column(self, feature: int) -> str:
        """Where a user finds a feature. A plain array's rows and columns count from 0."""
        number = self.numbers[feature] if self.numbers else feature
        return column_title(number, self.names[feature] if self.names else "")

    def cell(self, row: int, feature: int) -> str:
        return f"{self.place(row)}, {self.column(feature)}"

    def explain(self, row: int, cause: str) -> str:
        """The cause of a `RowError`, in terms of the file."""
        cause = re.sub(r"column (\d+)", lambda found: self.column(int(found[1])), cause)
        return f"{self.place(row)} {cause}"


def column_title(number: int, name: str) -> str:
    return f"column {number} ({shown(name)})" if name else f"column {number}"


def abridged(names: list[str]) -> list[str]:
    """The names, with a vector's own in place of its elements'."""
    return list(dict.fromkeys(re.sub(r"(?<=.)\[\d+\]$", "", name) for name in names))


def escaped(text: str) -> str:
    """Text with its bytes that were not UTF-8 spelled out, as in ``\\xfc``."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", text)


def shown(text: str) -> str:
    """A file's own text, made short and harmless for a terminal."""
    text = escaped(text if len(text) <= 40 else text[:37] + "...")
    return text if text.isprintable() else repr(text)


def listed(names: list[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
