"""Read a large, regular CSV with DuckDB, on all cores."""

import copy
from pathlib import Path

import duckdb
import numpy as np

from gpu_sfinch.io import duck
from gpu_sfinch.io.cells import MISSING
from gpu_sfinch.io.fields import Kind
from gpu_sfinch.io.lines import is_gzip
from gpu_sfinch.io.table import Table
from gpu_sfinch.io.text import TOTALS, TextReader
from gpu_sfinch.io.word_vectors import WordLayout

_READ = """
    read_csv($file, auto_detect = false, header = false, strict_mode = true, quote = $quote,
             escape = $quote, hive_partitioning = false, compression = $compression, skip = $skip,
             delim = $delimiter, decimal_separator = $decimal, columns = $types,
             nullstr = $missing)
"""
_FLAG = "(CASE lower(trim(c{0})) WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE c{0} END)"


def read_bulk(path: Path, reader: TextReader, head: Table) -> Table | None:
    """The whole table that begins with ``head``.

    None if any line is irregular: `TextReader` then reads it, or says what is wrong with it.
    """
    layout, choice = reader.layout, reader.choice
    flags = {at for at in choice.scalars if layout.fields[at].kind is Kind.FLAG}
    as_text = {*flags, *choice.texts}
    types = {f"c{at}": "VARCHAR" for at in range(len(layout.fields))}
    types |= {f"c{at}": "DOUBLE" for at in choice.scalars if at not in as_text}
    selected = [
        f"{_FLAG.format(at) if at in flags else f'c{at}'}::DOUBLE AS n{at}" for at in choice.scalars
    ]
    selected += [f"trim(c{at}) AS t{at}" for at in choice.texts]
    selected += [f"c{at}::DOUBLE[{layout.fields[at].length}] AS n{at}" for at in choice.vectors]
    if reader.has_captions and types["c0"] == "VARCHAR":
        selected.append(f"lower(trim(c0, ' :')) IN {tuple(sorted(TOTALS))} AS is_total")
    # DuckDB would take these words for gaps in the text columns too.
    missing = [""] if choice.texts else sorted({*MISSING, *map(str.upper, MISSING)})
    with path.open("rb") as file:
        gzipped = is_gzip(file)
    with duck.connect() as connection, duck.plain_names([path]) as (alias,):
        settings = {
            "file": alias,
            "compression": "gzip" if gzipped else "none",
            "skip": layout.skip,
            "delimiter": layout.delimiter,
            "quote": "" if isinstance(layout, WordLayout) else '"',
            "decimal": layout.decimal,
            "types": types,
            "missing": missing,
        }
        try:
            query = f"SELECT {', '.join(selected)} FROM {_READ}"
            columns = connection.execute(query, settings).fetchnumpy()
        except duckdb.Error:
            return None
    parts = (
        [duck.side_by_side([columns[f"n{at}"] for at in choice.scalars])] if choice.scalars else []
    )
    for vectors in (columns[f"n{at}"] for at in choice.vectors):
        if np.ma.is_masked(vectors) or any(map(np.ma.is_masked, vectors)):
            return None
        parts.append(np.array(vectors.tolist()))
    rows = np.hstack(parts) if len(parts) > 1 else parts[0]
    may_be_blank = np.isnan(rows[np.isnan(rows[:, 0])]).all(axis=1)
    if may_be_blank.any() or np.any(columns.get("is_total", False)):
        return None
    try:  # on a copy, since the line-by-line reading may have to carry on
        table = copy.copy(choice).table(rows, lambda at: duck.as_texts(columns[f"t{at}"]))
    except ValueError:
        return None
    # A quote in a title shifts `skip`.
    return (
        table if np.array_equal(table.rows[: len(head.rows)], head.rows, equal_nan=True) else None
    )
