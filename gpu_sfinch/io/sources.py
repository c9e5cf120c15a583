"""Read any supported file, whole or in blocks. The format is told by content, not by name."""

import gzip
import io
import itertools
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpu_sfinch.io import arrays
from gpu_sfinch.io.lines import Lines, PipedLines, as_text, finished_lines, unzipped
from gpu_sfinch.io.table import Options, Table, counted
from gpu_sfinch.io.text import NoRows, TextReader

STDIN = "-"
BULK_BYTES = 1 << 20  # a smaller file is read before DuckDB would have started

_BLOCK, _BLOCK_CELLS = 1024, 1 << 16


def read_rows(path: str | os.PathLike[str]) -> np.ndarray:
    """The numeric columns of a file in any format that ``sfinch fit`` reads, as (rows, columns).

    A stray word or an empty cell is a ValueError that says where it is. An .npy is memory-mapped.
    """
    source = os.fspath(path)
    table = read_table(source, Options())
    with naming(source):
        refuse_gaps(table)
    return table.rows


def read_table(source: str, options: Options, by_line: bool = False) -> Table:
    """A whole file or pipe. Only ``by_line`` is sure to give each row's line in a text file."""
    with _opened(source, options) as opened:
        table = opened if isinstance(opened, Table) else _whole(source, opened, options, by_line)
        if len(table.rows) == 0:
            raise NoRows("it has no rows")
        return table


def read_blocks(source: str, options: Options, size: int) -> Iterator[Table]:
    """Blocks of at most ``size`` rows, each as soon as it can be had. Faults are not raised."""
    with _opened(source, options, may_grow=True) as opened:
        if isinstance(opened, TextReader):
            yield from opened.blocks(size)
            return
        for first in range(0, len(opened.rows), size):
            yield replace(opened, rows=opened.rows[first : first + size], first=first)


def is_file(source: str) -> bool:
    """Whether a source can be read again, which a pipe cannot."""
    is_descriptor = source.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return source != STDIN and not is_descriptor and Path(source).is_file()


def gaps(table: Table) -> np.ndarray:
    """The rows with an empty cell. Integers have none, and no temporary is as large as the rows."""
    if table.rows.dtype.kind != "f" or not np.isnan(table.rows.min()):
        return np.empty(0, np.intp)
    return np.flatnonzero(np.isnan(table.rows.min(axis=1)))


def refuse_gaps(table: Table) -> None:
    if len(rows := gaps(table)):
        empty = np.isnan(table.rows[rows])
        raise ValueError(
            f"{counted(int(empty.sum()), 'empty or NaN cell')} in {counted(len(rows), 'row')}, the "
            f"first at {table.cell(rows[0], int(empty[0].argmax()))}\n"
            "Pass --missing drop to leave those rows out, or --missing mean to fill the cells."
        )


def source_name(source: str) -> str:
    return "standard input" if source == STDIN else source


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the source's name in front of what is wrong with it."""
    name = source_name(source)
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise ValueError(f"{name}: it is truncated or damaged: {error}") from None
    except ValueError as error:
        raise (NoRows if isinstance(error, NoRows) else ValueError)(f"{name}: {error}") from None


@contextmanager
def _opened(source: str, options: Options, may_grow: bool = False) -> Iterator[Table | TextReader]:
    with naming(source):
        if not is_file(source):
            pipe = os.dup(sys.stdin.fileno()) if source == STDIN else source
            yield TextReader(PipedLines(open(pipe, "rb")), options)  # noqa: SIM115
            return
        with open(source, "rb") as file:
            yield _recognised(Path(source), file, options, may_grow)


def _recognised(
    path: Path, file: io.BufferedReader, options: Options, may_grow: bool
) -> Table | TextReader:
    magic = file.peek(8)
    if magic.startswith(b"\x93NUMPY"):
        return arrays.read_npy(path, options)
    if magic.startswith((b"PK\3\4", b"PK\5\6")):
        return arrays.read_npz(path, options)
    if magic.startswith(b"PAR1\x15"):
        from gpu_sfinch.io.parquet import read_parquet

        return read_parquet(path, options)
    content = unzipped(file)
    magic = content.peek(8)
    if len(magic) >= 4 and magic.startswith(b"\0\0") and magic[2] in arrays.IDX_TYPES:
        return arrays.read_idx(content, options)
    text = as_text(content)
    return TextReader(Lines(finished_lines(text, file) if may_grow else iter(text)), options)


def _whole(source: str, reader: TextReader, options: Options, by_line: bool) -> Table:
    blocks: list[Table] = []
    large = is_file(source) and os.path.getsize(source) > BULK_BYTES
    may_read_bulk = large and not (by_line or reader.is_json)
    for block in reader.blocks(_BLOCK, _BLOCK_CELLS):
        if block.faults:
            raise ValueError(block.faults[min(block.faults)])
        if may_read_bulk and not blocks and (options.keep_gaps or not len(gaps(block))):
            from gpu_sfinch.io.bulk_csv import read_bulk

            table = read_bulk(Path(source), reader, block)
            if table and not len(gaps(table)):
                return table
            if table and options.keep_gaps:
                return _without_empty_columns(table)
        blocks.append(block)
    if not blocks:
        raise NoRows("it has no rows")
    table = _without_empty_columns(_joined(blocks))
    if reader.n_empty_rows:
        skipped = counted(reader.n_empty_rows, "empty row")
        table.notes.append(f"skipped {skipped}, from line {reader.first_empty_line}")
    return table


def _joined(blocks: list[Table]) -> Table:
    def joined(field: str) -> np.ndarray | None:
        parts = [getattr(block, field) for block in blocks]
        return None if parts[0] is None else np.concatenate(parts)

    table = replace(blocks[0], classes=joined("classes"), lines=joined("lines"))
    table.rows = np.concatenate([block.rows for block in blocks])
    table.texts = [
        (name, np.concatenate([block.texts[at][1] for block in blocks]))
        for at, (name, _) in enumerate(table.texts)
    ]
    return table


def _without_empty_columns(table: Table) -> Table:
    used = ~np.isnan(table.rows).all(axis=0)
    if used.all() or not used.any():
        return table
    empty = [table.column(at) for at in np.flatnonzero(~used).tolist()]
    table.notes = [*table.notes, f"left out, as empty: {', '.join(empty)}"]
    table.rows = table.rows.compress(used, axis=1)
    table.names = table.names and list(itertools.compress(table.names, used))
    table.numbers = table.numbers and list(itertools.compress(table.numbers, used))
    return table
