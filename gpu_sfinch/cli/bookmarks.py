"""Where ``sfinch stream`` is in each file that it has read."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.io.table import Table, counted

Reading = Callable[[], Iterator[Table]]


class OpenRow(NamedTuple):
    """A last row that was read from a line with no end, which may yet be written further."""

    line: int
    length: int  # of the line's text
    text_checksum: int
    checksum_before: int  # the bookmark's, without this row
    row_id: int | None  # None if it was skipped

    def begins(self, line: str) -> bool:
        return _text_checksum(line[: self.length]) == self.text_checksum


class Bookmark(NamedTuple):
    path: str
    n_rows: int = 0  # taken or skipped
    checksum: int = 0  # of their values
    open_row: OpenRow | None = None
    withdrawn: int | None = None  # the id of the row that the next one replaces

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Bookmark:
        """A bookmark from its form in JSON."""
        mark = cls(*fields)
        return mark._replace(open_row=mark.open_row and OpenRow(*mark.open_row))

    def after(self, block: Table, last_id: int | None = None) -> Bookmark:
        """Past a block, whose last row was given ``last_id``."""
        before, open_row = _checksum(block.rows[:-1], self.checksum), None
        if (text := block.unfinished) and block.lines is not None:
            open_row = OpenRow(
                int(block.lines[-1]), len(text), _text_checksum(text), before, last_id
            )
        n_rows = self.n_rows + len(block.rows)
        return Bookmark(self.path, n_rows, _checksum(block.rows[-1:], before), open_row)


class Resumed(NamedTuple):
    bookmark: Bookmark
    blocks: Iterator[Table]  # from there on
    is_rewound: bool = False  # by one row, whose line has grown since it was taken


def resume(
    path: Path,
    readings: Sequence[Reading],
    known: Mapping[str, Bookmark],
    line: Callable[[int], str],
) -> Resumed:
    """Find the place in a file, which is known by its path or, if it moved, by its name and rows.

    The first of ``readings`` is the present one. The others are how earlier runs may have read it.
    """
    start = Bookmark(str(path.resolve()))
    namesakes = [mark for mark in known.values() if Path(mark.path).name == Path(start.path).name]
    own = known.get(start.path)
    for wanted in [own] if own else sorted(namesakes, key=lambda mark: -mark.n_rows):
        if found := _find(start, wanted, readings):
            return found
        if (row := wanted.open_row) and row.begins(line(row.line)):
            rewound = Bookmark(start.path, wanted.n_rows - 1, row.checksum_before, None, row.row_id)
            if found := _find(start, rewound, readings):
                return found._replace(is_rewound=True)
    if own:
        raise ValueError(
            f"{path} no longer begins with the {counted(own.n_rows, 'row')} that the state took "
            f"from it, or is read with other options.\nTo add all its rows as new ones, rename it."
        )
    return Resumed(start, readings[0]())


def _find(start: Bookmark, wanted: Bookmark, readings: Sequence[Reading]) -> Resumed | None:
    for read in readings:
        mark, last, rest = _skip(start, read(), lambda block: wanted.n_rows - block.first)
        if (mark.n_rows, mark.checksum) == (wanted.n_rows, wanted.checksum):
            if read is not readings[0]:
                mark, _, rest = _skip(start, readings[0](), _up_to(last))
            open_row = wanted.open_row and wanted.open_row._replace(
                checksum_before=(mark.open_row or wanted.open_row).checksum_before
            )
            return Resumed(mark._replace(open_row=open_row, withdrawn=wanted.withdrawn), rest)
    return None


def _places(block: Table) -> np.ndarray:
    return block.first + np.arange(len(block.rows)) if block.lines is None else block.lines


def _up_to(place: int) -> Callable[[Table], int]:
    return lambda block: int(np.searchsorted(_places(block), place, "right"))


def _skip(
    mark: Bookmark, blocks: Iterator[Table], n_passed: Callable[[Table], int]
) -> tuple[Bookmark, int, Iterator[Table]]:
    """Read past some rows of each block, until one has others. Also gives the last one's place."""
    last = -1
    for block in blocks:
        count = min(n_passed(block), len(block.rows))
        if count > 0:
            mark, last = mark.after(block.part(0, count)), _places(block)[count - 1]
        if count < len(block.rows):
            return mark, last, itertools.chain([block.part(count)], blocks)
    return mark, last, iter(())


def _checksum(rows: np.ndarray, before: int) -> int:
    return zlib.crc32(np.ascontiguousarray(rows, "<f8").ravel().data, before)


def _text_checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))
