"""What every reader takes and gives."""

import re
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Options:
    """How to read a file. Columns are named by header, by number from 1, or as a range ``2-5``."""

    columns: tuple[str, ...] = ()  # the features; by default, every numeric column
    exclude: tuple[str, ...] = ()
    labels: str | None = None  # the column, or the array of an .npz, with known classes
    array: str | None = None  # the array of an .npz that holds the rows
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    keep_text: bool = False  # also read the columns that are left out
    keep_gaps: bool = False  # empty cells will be dealt with, so their lines are not needed


@dataclass
class Table:
    """A file's rows, or a block of them. An empty cell is NaN, and so is a whole faulty row."""

    rows: np.ndarray
    names: list[str] | None = None  # of the features, if the file names them
    numbers: list[int] | None = None  # of the features among the file's columns, from 1
    texts: list[tuple[str, np.ndarray]] = field(default_factory=list)
    classes: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)  # what was left out
    lines: np.ndarray | None = None  # where each row is in a text file
    first: int = 0  # how many of the file's rows come before these
    faults: dict[int, str] = field(default_factory=dict)  # by row: where it is, and what is wrong

    def tail(self, start: int) -> "Table":
        """The features, places and faults of the rows from ``start`` on."""
        return replace(
            self,
            rows=self.rows[start:],
            lines=None if self.lines is None else self.lines[start:],
            first=self.first + start,
            faults={row - start: fault for row, fault in self.faults.items() if row >= start},
        )

    def place(self, row: int) -> str:
        """Where a user finds a row."""
        return f"row {self.first + row}" if self.lines is None else f"line {self.lines[row]}"

    def column(self, feature: int) -> str:
        """Where a user finds a feature. A plain array's rows and columns count from 0."""
        number = self.numbers[feature] if self.numbers else feature
        name = f" ({shown(self.names[feature])})" if self.names and self.names[feature] else ""
        return f"column {number}{name}"

    def cell(self, row: int, feature: int) -> str:
        return f"{self.place(row)}, {self.column(feature)}"

    def explain(self, row: int, cause: str) -> str:
        """The cause of a `RowError`, in terms of the file."""
        cause = re.sub(r"column (\d+)", lambda found: self.column(int(found[1])), cause)
        return f"{self.place(row)} {cause}"


def shown(text: str) -> str:
    """A file's own text, made short and harmless for a terminal."""
    text = text if len(text) <= 40 else text[:37] + "..."
    return text if text.isprintable() else repr(text)


def listed(names: list[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
