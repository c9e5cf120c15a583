"""Read a large, regular CSV with DuckDB, on all cores."""

from pathlib import Path

import duckdb
import numpy as np

from gpu_sfinch.io import duck
from gpu_sfinch.io.cells import MISSING
from gpu_sfinch.io.lines import is_gzip
from gpu_sfinch.io.table import Table
from gpu_sfinch.io.text import TOTALS, TextReader

_READ = """
    read_csv($file, auto_detect = false, header = false, strict_mode = true, quote = '"',
             escape = '"', hive_partitioning = false, compression = $compression, skip = $skip,
             delim = $delimiter, decimal_separator = $decimal, columns = $types,
             nullstr = $missing)
"""
_STRIP = 2048  # rows; columns are interleaved a strip at a time, which stays in cache


def read_bulk(path: Path, reader: TextReader, head: Table) -> Table | None:
    """The whole table that begins with ``head``.

    None if any line is irregular: `TextReader` then reads it, or says what is wrong with it.
    """
    layout, choice = reader.layout, reader.choice
    types = {f"c{at}": "VARCHAR" for at in range(len(layout.names))}
    types |= {f"c{at}": "DOUBLE" for at in choice.features}
    texts = {at for at, _ in choice.copied} | (
        {choice.label} if choice.label is not None else set()
    )
    selected = [f"c{at}" for at in choice.features] + [f"trim(c{at}) AS c{at}" for at in texts]
    if reader.has_captions:
        selected.append(f"lower(trim(c0, ' :')) IN {tuple(sorted(TOTALS))} AS is_total")
    # DuckDB would take these words for gaps in the text columns too.
    missing = [""] if texts else sorted({*MISSING, *map(str.upper, MISSING)})
    with path.open("rb") as file:
        gzipped = is_gzip(file)
    with duck.connect() as connection, duck.plain_name(path) as alias:
        settings = {
            "file": alias,
            "compression": "gzip" if gzipped else "none",
            "skip": layout.skip,
            "delimiter": layout.delimiter,
            "decimal": layout.decimal,
            "types": types,
            "missing": missing,
        }
        try:
            query = f"SELECT {', '.join(selected)} FROM {_READ}"
            columns = connection.execute(query, settings).fetchnumpy()
        except duckdb.Error:
            return None
    features = [duck.as_floats(np.asanyarray(columns[f"c{at}"])) for at in choice.features]
    suspects = np.flatnonzero(np.isnan(features[0]))
    may_be_blank = np.isnan([column[suspects] for column in features]).all(axis=0)
    if may_be_blank.any() or np.any(columns.get("is_total", False)):
        return None
    rows = np.empty((len(features[0]), len(features)))
    for start in range(0, len(rows), _STRIP):
        strip = slice(start, start + _STRIP)
        rows[strip] = np.array([column[strip] for column in features]).T
    if not np.array_equal(rows[: len(head.rows)], head.rows, equal_nan=True):
        return None  # a quote in a title shifts `skip`
    table = Table(rows, head.names, head.numbers, notes=head.notes)
    table.texts = [(name, duck.as_texts(columns[f"c{at}"])) for at, name in choice.copied]
    table.classes = None if choice.label is None else duck.as_texts(columns[f"c{choice.label}"])
    return table
