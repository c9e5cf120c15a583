"""Read and write Parquet. A query names columns by position, so a file's names are never SQL."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from gpu_sfinch.io import duck
from gpu_sfinch.io.columns import Choice
from gpu_sfinch.io.fields import INDEX, Field, Kind, sized_field, unread_vector, vector_field
from gpu_sfinch.io.identifiers import judge
from gpu_sfinch.io.table import Options, Table
from gpu_sfinch.io.vectors import read_vectors, wrong_length

_SIGNED = {"tinyint", "smallint", "integer", "bigint"}
_WHOLE = _SIGNED | {f"u{name}" for name in _SIGNED}
_NUMERIC = {"float", "double", "decimal", "hugeint", "uhugeint", "boolean", *_WHOLE}
_SINGLE = {"float", "utinyint", "tinyint", "boolean"}  # float32 holds these
_SPARK = {"type", "size", "indices", "values"}
_SAMPLE = 1000  # rows


def shards_in(folder: Path) -> list[Path]:
    """A folder's Parquet files, with the numbers in their names in order: 2 comes before 10."""
    paths = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        and _is_parquet(path)
    ]
    if not paths:
        raise ValueError("it is a folder with no Parquet files in it")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix == ".parquet"


def read_parquet(paths: Sequence[Path], options: Options) -> Table:
    """The rows of one file, or of several in turn. Their columns are matched by name."""
    with duck.connect() as connection, duck.plain_names(paths) as aliases:
        try:
            file = connection.read_parquet(aliases, hive_partitioning=False, union_by_name=True)
            return _Reader(file, _pandas_index(connection, aliases[0])).read(options)
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            for alias, path in zip(aliases, paths, strict=True):
                reason = reason.replace(alias, path.name)
            raise ValueError(f"it cannot be read as Parquet: {reason}") from None


def _pandas_index(connection: duckdb.DuckDBPyConnection, alias: str) -> list[Any]:
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'::BLOB"
    found = connection.execute(query, [alias]).fetchall()
    return json.loads(found[0][0]).get("index_columns", []) if found else []


class _Reader:
    def __init__(self, file: duckdb.DuckDBPyRelation, index: list[Any]) -> None:
        self._file = file
        self._fields: list[Field] = []
        self._loaded: dict[int, np.ndarray] = {}
        self._sources: list[tuple[str, Any]] = []  # how to select each field, and its type
        for at, (name, dtype) in enumerate(zip(file.columns, file.types, strict=True), start=1):
            number, parent = self._fields[-1].last_number + 1 if self._fields else 1, None
            if _is_object(dtype):
                parent = len(self._fields)
                self._fields.append(Field(name, number, Kind.OBJECT))
                self._sources.append((f"#{at}", dtype))
            for title, source, inner in _leaves(name, f"#{at}", dtype):
                field = self._field(title, number, source, inner)
                if field.kind is Kind.NUMBER and (
                    name in index or name.startswith("__index_level_")
                ):
                    field = replace(field, verdict=INDEX)
                is_spread = parent is None and inner.id in ("list", "array")
                self._fields.append(replace(field, parent=parent, is_spread=is_spread))
                self._sources.append((source, inner))

    def _fetch(self, expressions: Sequence[str]) -> list[np.ndarray]:
        if not expressions:
            return []
        rows = self._file.select(", ".join(f"{one} AS c{at}" for at, one in enumerate(expressions)))
        return list(rows.fetchnumpy().values())

    def _first(self, expression: str) -> list[Any]:
        """The first values that are not NULL."""
        rows = self._file.select(f"{expression} AS c").filter("c IS NOT NULL").limit(_SAMPLE)
        return [value for (value,) in rows.fetchall()]

    def _field(self, name: str, number: int, source: str, dtype: Any) -> Field:
        if dtype.id in _NUMERIC:
            return Field(name, number, Kind.FLAG if dtype.id == "boolean" else Kind.NUMBER)
        if vector := _vector(source, dtype):
            if lengths := self._first(f"nullif({vector[0]}, 0)"):
                return sized_field(name, number, lengths)
        elif dtype.id == "varchar" and (found := vector_field(name, number, self._first(source))):
            return found
        return Field(name, number, Kind.TEXT, unread_vector(name))

    def _load(self, fields: Sequence[int]) -> list[np.ndarray]:
        """Whole columns of numbers. Each is fetched once."""
        new = {at: self._sources[at] for at in fields if at not in self._loaded}
        casts = [f"{source}::{_float_type(dtype)}" for source, dtype in new.values()]
        self._loaded |= zip(new, map(duck.as_floats, self._fetch(casts)), strict=True)
        return [self._loaded[at] for at in fields]

    def _judge_numbers(self) -> None:
        fields = self._fields
        plain = [at for at, f in enumerate(fields) if f.kind is Kind.NUMBER and not f.verdict]
        for at, column in zip(plain, self._load(plain), strict=True):
            values = column[:_SAMPLE][~np.isnan(column[:_SAMPLE])].tolist()
            verdict = judge(fields[at].name, values, self._sources[at][1].id in _WHOLE)
            fields[at] = replace(fields[at], verdict=verdict) if verdict else fields[at]

    def read(self, options: Options) -> Table:
        if not options.columns:
            self._judge_numbers()
        choice = Choice(self._fields, options)
        columns = self._load(choice.scalars)
        parts = [duck.side_by_side(columns)] if columns else []
        faults: dict[int, str] = {}
        for at in choice.vectors:
            vectors, wrong = self._vectors(at, options.keep_gaps)
            faults |= {row: f"row {row}, {choice.title(at)}: {why}" for row, why in wrong.items()}
            parts.append(vectors)
        table = choice.table(np.hstack(parts) if len(parts) > 1 else parts[0], self._cells)
        table.faults = faults
        return table

    def _vectors(self, at: int, keep_gaps: bool) -> tuple[np.ndarray, dict[int, str]]:
        (source, dtype), length = self._sources[at], self._fields[at].length
        vector = _vector(source, dtype)
        if vector is None:
            return read_vectors(duck.as_texts(*self._fetch([source])).tolist(), length, keep_gaps)
        size, values, indices = vector
        lengths, counts = self._fetch([f"coalesce({size}, 0)", f"coalesce(len({values}), 0)"])
        numbers = duck.as_floats(*self._fetch([f"unnest({values})"]))
        is_whole = lengths == length
        if is_whole.all() and indices is None:
            return numbers.reshape(len(lengths), length), {}
        rows = np.repeat(np.arange(len(counts)), counts)
        if indices is None:
            places = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        else:
            (places,) = self._fetch([f"unnest({indices})"])
        kept = is_whole[rows]
        if len(places) != len(rows) or np.any(kept & ((places < 0) | (places >= length))):
            raise ValueError("a sparse vector's indices do not fit its size and values")
        table = np.zeros((len(lengths), length), numbers.dtype)
        table[~is_whole], table[rows[kept], places[kept]] = np.nan, numbers[kept]
        wrong = [] if keep_gaps else np.flatnonzero(~is_whole).tolist()
        return table, {row: wrong_length(int(lengths[row]), length) for row in wrong}

    def _cells(self, at: int) -> np.ndarray:
        """Whole numbers stay so, for a join on an id. All else becomes text."""
        source, dtype = self._sources[at]
        if dtype.id in _WHOLE and not np.ma.is_masked(whole := self._fetch([source])[0]):
            return np.asarray(whole)
        return duck.as_texts(*self._fetch([f"{source}::VARCHAR"]))


def _float_type(dtype: Any) -> str:
    return "FLOAT" if dtype.id in _SINGLE else "DOUBLE"


def _is_object(dtype: Any) -> bool:
    return dtype.id == "struct" and {name for name, _ in dtype.children} != _SPARK


def _leaves(name: str, source: str, dtype: Any) -> Iterator[tuple[str, str, Any]]:
    """The name, the SQL and the type of each value in a column."""
    if not _is_object(dtype):
        yield name, source, dtype
        return
    for at, (key, inner) in enumerate(dtype.children, start=1):
        yield from _leaves(f"{name}.{key}", f"struct_extract_at({source}, {at})", inner)


def _vector(source: str, dtype: Any) -> tuple[str, str, str | None] | None:
    """SQL for a vector's length, its stored values and, if some may be left out, their places."""
    if dtype.id == "struct":  # Spark's: only a sparse one has a size and indices
        size, values, indices = (f"({source})['{key}']" for key in ("size", "values", "indices"))
        places = f"coalesce({indices}::BIGINT[], range(len({values})))"
        return f"coalesce({size}, len({values}))", f"{values}::DOUBLE[]", places
    depth = 0
    while dtype.id in ("list", "array"):
        source = f"flatten({source})" if depth else source
        dtype, depth = dtype.children[0][1], depth + 1
    if not depth or dtype.id not in _NUMERIC:
        return None
    return f"len({source})", f"{source}::{_float_type(dtype)}[]", None


def write_parquet(path: Path, columns: Sequence[tuple[str, np.ndarray]]) -> None:
    arrays = {f"c{at}": np.ascontiguousarray(values) for at, (_, values) in enumerate(columns)}
    named = [duckdb.ColumnExpression(f"c{at}").alias(name) for at, (name, _) in enumerate(columns)]
    with duck.connect() as connection:
        connection.register("labels", arrays)
        try:
            connection.table("labels").select(*named).write_parquet(str(path), use_tmp_file=False)
        except duckdb.IOException as error:
            raise OSError(str(error)) from None
