"""Read any supported file, whole or in blocks. The format is detected from the content."""

import gzip
import io
import itertools
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpu_sfinch.io import arrays, deletions, labelled
from gpu_sfinch.io.lines import GrowingLines, Lines, PipedLines, text_lines, unzipped
from gpu_sfinch.io.signatures import refuse_binary, signature
from gpu_sfinch.io.table import Options, Table, counted, listed
from gpu_sfinch.io.text import NoRows, TextReader

STDIN = "-"
BULK_BYTES = 1 << 20  # a smaller file is read before DuckDB would have started

_BLOCK, _BLOCK_CELLS = 1024, 1 << 16

FilePath = str | os.PathLike[str]
Source = str | list[str]  # a file, a pipe or a folder; or several Parquet files


def read_rows(path: FilePath | Sequence[FilePath]) -> np.ndarray:
    """The features of a file in any format that ``sfinch fit`` reads, as (rows, columns).

    A folder or a list of Parquet files is one table. A stray word or an empty cell is a ValueError
    that says where it is. An .npy is memory-mapped.
    """
    source = os.fspath(path) if isinstance(path, str | os.PathLike) else [*map(str, path)]
    table = read_table(source, Options())
    with naming(source):
        refuse_gaps(table)
    return table.rows


def read_table(source: Source, options: Options, by_line: bool = False) -> Table:
    """A whole file or pipe. Only ``by_line`` is sure to give each row's line in a text file."""
    with _opened(source, options) as opened:
        if isinstance(opened, Lines):
            opened = _whole(str(source), TextReader(opened, options), options, by_line)
        if opened.faults:
            raise ValueError(opened.faults[min(opened.faults)])
        if len(opened.rows) == 0:
            raise NoRows("it has no rows")
        return opened


def read_blocks(source: str, options: Options, size: int) -> Iterator[Table]:
    """Blocks of at most ``size`` rows, each as soon as it can be had. Faults are not raised."""
    with _opened(source, options, may_grow=True) as opened:
        if isinstance(opened, Lines):
            first = 0
            for block in deletions.leading_blocks(opened) if options.is_keyed else ():
                first += 1
                yield block
            with suppress(NoRows) if first else nullcontext():
                yield from TextReader(opened, options).blocks(size, first=first)
            return
        for name, values in [("--key", opened.classes), ("--time", opened.times)]:
            if values is not None and len(values) != len(opened.rows):
                raise ValueError(f"{name} has {len(values):,} values for {len(opened.rows):,} rows")
        for first in range(0, len(opened.rows), size):
            yield opened.part(first, first + size)


def read_line(path: Path, options: Options, number: int) -> str:
    """One line of a text file, counted from 1; empty if there are fewer."""
    with path.open("rb") as file:
        return next(itertools.islice(text_lines(unzipped(file), options), number - 1, None), "")


def is_file(source: Source) -> bool:
    """Whether a source can be read again, which a pipe cannot."""
    if not isinstance(source, str):
        return True
    is_descriptor = source.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return (
        source != STDIN and not is_descriptor and (os.path.isfile(source) or os.path.isdir(source))
    )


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


def source_name(source: Source) -> str:
    if not isinstance(source, str):
        return listed(source, 2)
    return "standard input" if source == STDIN else source


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Put the source's name in front of what is wrong with it."""
    name = source_name(source)
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise ValueError(f"{name}: it is truncated or damaged: {error}") from None
    except ValueError as error:
        raise (NoRows if isinstance(error, NoRows) else ValueError)(f"{name}: {error}") from None


@contextmanager
def _opened(source: Source, options: Options, may_grow: bool = False) -> Iterator[Table | Lines]:
    with naming(source):
        if not isinstance(source, str) or (source != STDIN and os.path.isdir(source)):
            yield _read_shards([source] if isinstance(source, str) else source, options)
        elif is_file(source):
            with open(source, "rb") as file:
                yield _recognised(Path(source), file, options, may_grow)
        else:
            pipe = os.dup(sys.stdin.fileno()) if source == STDIN else source
            yield PipedLines(open(pipe, "rb"), options)  # noqa: SIM115


def _read_shards(names: list[str], options: Options) -> Table:
    from gpu_sfinch.io.parquet import read_parquet, shards_in

    if not names:
        raise NoRows("no file was given")
    paths = [
        one for path in map(Path, names) for one in (shards_in(path) if path.is_dir() else [path])
    ]
    for path in paths:
        with path.open("rb") as file:
            if signature(file) != "Parquet":
                raise ValueError(f"{path} is not Parquet, and no other files are read as one table")
    table = read_parquet(paths, options)
    table.notes.append(f"read {counted(len(paths), 'file')}: {listed([p.name for p in paths], 3)}")
    return table


def _recognised(
    path: Path, file: io.BufferedReader, options: Options, may_grow: bool
) -> Table | Lines:
    if path.suffix.lower() in arrays.VECS_TYPES:  # these have no signature
        return arrays.read_vecs(path, options)
    match signature(file):
        case ".npy":
            return arrays.read_npy(path, options)
        case "zip":
            return arrays.read_npz(path, options)
        case "MATLAB":
            return arrays.read_matlab(path, options)
        case "HDF5" | "MATLAB 7.3" as name:
            return arrays.read_hdf5(path, options, is_matlab=name != "HDF5")
        case "Parquet":
            from gpu_sfinch.io.parquet import read_parquet

            return read_parquet([path], options)
    content = unzipped(file)
    match signature(content):
        case "IDX":
            return arrays.read_idx(content, options)
        case "Matrix Market":
            return arrays.read_matrix_market(content, options)
        case "ARFF":
            return labelled.read_arff(content, options)
        case "LIBSVM" if not options.delimiter:
            return labelled.read_libsvm(content, options)
        case other if other != "LIBSVM":
            refuse_binary(content)
    text = text_lines(content, options)
    return GrowingLines(text, file) if may_grow else Lines(text)


def _whole(source: str, reader: TextReader, options: Options, by_line: bool) -> Table:
    blocks: list[Table] = []
    large = is_file(source) and os.path.getsize(source) > BULK_BYTES
    may_read_bulk = large and not (by_line or reader.is_json or options.encoding)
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
    table = _without_empty_columns(joined(blocks))
    if reader.n_empty_rows:
        skipped = counted(reader.n_empty_rows, "empty row")
        table.notes.append(f"skipped {skipped}, from line {reader.first_empty_line}")
    return table


def joined(blocks: list[Table]) -> Table:
    """Blocks that follow one another, as one."""

    def column(field: str) -> np.ndarray | None:
        parts = [getattr(block, field) for block in blocks]
        return None if parts[0] is None else np.concatenate(parts)

    table = replace(
        blocks[0], classes=column("classes"), times=column("times"), lines=column("lines")
    )
    table.rows, table.unfinished = np.concatenate([b.rows for b in blocks]), blocks[-1].unfinished
    table.texts = [
        (name, np.concatenate([block.texts[at][1] for block in blocks]))
        for at, (name, _) in enumerate(table.texts)
    ]
    table.faults = {
        block.first - table.first + row: why
        for block in blocks
        for row, why in block.faults.items()
    }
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
