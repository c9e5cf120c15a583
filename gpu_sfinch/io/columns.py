"""Decide which of a file's columns are the features, and put a table together from them."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpu_sfinch.core.validation import MAX_COLUMNS
from gpu_sfinch.io.fields import Field, Kind
from gpu_sfinch.io.identifiers import ROW_COUNT
from gpu_sfinch.io.table import Options, Selection, Table, column_title, escaped, listed, shown
from gpu_sfinch.runtime.memory import take


class Column(NamedTuple):
    """A field, or one element of a vector."""

    name: str
    number: int
    field: int
    element: int = 0


class Choice:
    """A reader fetches `scalars` and then `vectors` as numbers, and hands them to `table`."""

    def __init__(self, fields: Sequence[Field], options: Options) -> None:
        self.fields, self._keep_text = fields, options.keep_text
        columns = _columns(fields)
        self._label = _find_one(
            "key" if options.is_keyed else "labels", options.labels, columns, fields
        )
        self._time = _find_one("times", options.times, columns, fields)
        unwanted = {*self._label, *self._time, *_find(options.exclude, columns, fields)}
        offered = [column for column in columns if column not in unwanted]
        asked = _find(options.columns, columns, fields)
        if asked:
            features = [
                c for c in asked if c not in unwanted and not _is_nested_text(fields[c.field])
            ]
        elif options.earlier:
            features = _as_earlier(options.earlier, offered, fields)
        else:
            features = _by_default(offered, fields)
        if not features:
            titles = [_described(field) for field in fields]
            raise ValueError(
                f"no column of numbers is left to cluster, of: {', '.join(titles[:10])}\n"
                "Name the features with --columns."
            )
        if len(features) > MAX_COLUMNS:
            raise ValueError(f"its {len(features):,} columns are past the limit of {MAX_COLUMNS:,}")
        self._features, used = features, {column.field for column in features}
        self.names = [c.name for c in features] if any(c.name for c in features) else None
        self.numbers = [column.number for column in features]
        # The fields that were left out without the user's saying so.
        self.unasked = [] if asked else sorted({column.field for column in offered} - used)
        self._counts = [
            at for at in self.unasked if fields[at].verdict is ROW_COUNT and not options.earlier
        ] * (fields[features[0].field].kind is not Kind.VECTOR)
        self._last_counts = np.full(len(self._counts), -1.0)

        elements = {c for c in unwanted if fields[c.field].kind is Kind.VECTOR and c.field in used}
        self._elements = sorted(elements, key=lambda column: (column.field, column.element))
        self.left_out = _outermost({c.field for c in columns} - used, used, fields)
        marks = [column.field for column in self._label + self._time]
        read = sorted({*used, *self._counts, *(at for at in marks if self._is_vector(at))})
        self.scalars = [at for at in read if not self._is_vector(at)]
        self.vectors = [at for at in read if self._is_vector(at)]
        self.texts = sorted({*self.left_out * options.keep_text, *marks} - {*self.vectors})
        lengths = [fields[at].length for at in self.scalars + self.vectors]
        starts = np.cumsum([0, *lengths]).tolist()
        self._starts = dict(zip(self.scalars + self.vectors, starts, strict=False))
        self._order = np.array([self._place(column) for column in features])
        self.notes = self._notes(used)

    def _is_vector(self, at: int) -> bool:
        return self.fields[at].kind is Kind.VECTOR

    def _place(self, column: Column) -> int:
        return self._starts[column.field] + column.element

    def _notes(self, used: set[int]) -> list[str]:
        if not self.unasked:
            return []
        fields, unasked = self.fields, _outermost(set(self.unasked), used, self.fields)
        titles = [_described(fields[at]) for at in unasked]
        more = f" and {len(titles) - 30:,} more" * (len(titles) > 30)
        notes = [f"left out of the features: {', '.join(titles[:30])}{more}"]
        if len(used) == 1 and self._is_vector(only := min(used)):
            notes.insert(0, f"the features are the vectors in {_title(fields[only])} alone")
        return notes

    def title(self, at: int) -> str:
        """Where a user finds a field."""
        return column_title(self.fields[at].number, self.fields[at].name)

    def table(
        self,
        numbers: np.ndarray,
        texts: Callable[[int], np.ndarray],
        first: int = 0,
        lines: np.ndarray | None = None,
    ) -> Table:
        """The rows from the ``first`` on. ``texts`` gives the cells of any field in `texts`."""

        def cells(column: Column) -> np.ndarray:
            is_element = column.field in self.vectors
            return numbers[:, self._place(column)] if is_element else texts(column.field)

        is_whole = np.array_equal(self._order, np.arange(numbers.shape[1]))
        rows = numbers if is_whole else take(numbers, self._order, axis=1)
        n_columns = self.fields[-1].last_number
        table = Table(rows, self.names, self.numbers, n_columns, lines=lines, first=first)
        table.notes = list(self.notes)
        table.classes = cells(*self._label) if self._label else None
        table.times = cells(*self._time) if self._time else None
        if self._keep_text:
            whole = [at for at in self.left_out if at not in self.vectors]
            table.texts = [(_title(self.fields[at], str), texts(at)) for at in whole]
            table.texts += [(column.name, cells(column)) for column in self._elements]
        if self._counts:
            self._check_counts(numbers[:, [self._starts[at] for at in self._counts]], table)
        return table

    def _check_counts(self, counts: np.ndarray, table: Table) -> None:
        """The first rows of a grid look like a row count too."""
        before = self._last_counts if table.first else np.full(len(self._counts), -1.0)
        highest = np.fmax.accumulate(np.vstack([before, counts]))
        if (falls := counts <= highest[:-1]).any():
            row, at = np.argwhere(falls)[0]
            raise ValueError(
                f"{self.title(self._counts[at])} counts the rows only up to {table.place(row)}, so "
                "it may be a feature\nLeave it out with --exclude, or name the features with "
                "--columns."
            )
        self._last_counts = highest[-1]


def _columns(fields: Sequence[Field]) -> list[Column]:
    if sum(field.length for field in fields) > 2 * MAX_COLUMNS:
        raise ValueError(f"it has more columns than the limit of {MAX_COLUMNS:,}")
    columns = []
    for at, field in enumerate(fields):
        name = escaped(field.name) if not field.name.isascii() else field.name
        if field.kind is Kind.VECTOR:
            columns += [
                Column(name and f"{name}[{i}]", field.number + i * field.is_spread, at, i)
                for i in range(field.length)
            ]
        elif field.kind is not Kind.OBJECT:
            columns.append(Column(name, field.number, at))
    return columns


def _by_default(
    offered: list[Column], fields: Sequence[Field], may_ask: bool = True
) -> list[Column]:
    """A vector, if there is one. Otherwise every number that is not an id or a time."""
    present = {column.field: fields[column.field] for column in offered}
    vectors = {at: f for at, f in present.items() if f.length > 1 or f.is_ragged}
    vectors = {at: field for at, field in vectors.items() if not field.is_ragged} or vectors
    if len(vectors) > 1 and may_ask:
        titles = listed([_title(field) for field in vectors.values()])
        raise ValueError(f"it has several columns of vectors: {titles}\nPick with --columns.")
    if vectors:
        return [column for column in offered if column.field in vectors]
    numeric = [column for column in offered if present[column.field].kind is not Kind.TEXT]
    if len(numeric) == 1 and _counts_rows(present[numeric[0].field]):
        return numeric
    for field in present.values() if may_ask else ():
        if field.verdict and not field.verdict.is_sure:
            doubt = "has" if field.kind is Kind.TEXT else "may be a feature, or"
            raise ValueError(
                f"{column_title(field.number, field.name)} {doubt} {field.verdict.reason}\n"
                "Leave it out with --exclude, or name the features with --columns."
            )
    features = [column for column in numeric if not present[column.field].verdict]
    return features or [column for column in numeric if _counts_rows(present[column.field])]


def _counts_rows(field: Field) -> bool:
    return field.verdict is not None and field.verdict.reason == ROW_COUNT.reason


def _as_earlier(earlier: Selection, offered: list[Column], fields: Sequence[Field]) -> list[Column]:
    """The columns that an earlier file gave, by name or else by place; failing that, the usual."""
    names, numbers = {name.casefold() for name in earlier.names}, {*(earlier.numbers or ())}
    if any(names) and any(column.name for column in offered):
        found = [column for column in offered if column.name.casefold() in names]
        if {column.name.casefold() for column in found} == names:
            return found
    elif earlier.n_columns == fields[-1].last_number:
        place = {number: at for at, number in enumerate(earlier.numbers or ())}
        found = [column for column in offered if column.number in numbers]
        if len(found) == len(earlier.names):
            return sorted(found, key=lambda column: place[column.number])
    usual = _by_default(offered, fields, may_ask=False)
    every = [column for column in offered if fields[column.field].kind is not Kind.TEXT]
    plain = [column for column in every if fields[column.field].kind is not Kind.FLAG]
    scalar = [c for c in plain if fields[c.field].length == 1 or fields[c.field].is_spread]
    return next((one for one in (usual, scalar, every) if len(one) == len(earlier.names)), usual)


def _outermost(left_out: set[int], used: set[int], fields: Sequence[Field]) -> list[int]:
    """The fields, with an object in place of those in it if it holds no feature."""
    opened = {None, *(fields[at].parent for at in used)}
    return sorted(
        {at if fields[at].parent in opened else fields[at].parent or 0 for at in left_out}
    )


def _is_nested_text(field: Field) -> bool:
    return field.kind is Kind.TEXT and field.parent is not None


def _title(field: Field, spelled: Callable[[str], str] = shown) -> str:
    return spelled(field.name) or f"column {field.number}"


def _described(field: Field) -> str:
    is_plain = field.verdict is None or not field.verdict.is_sure
    return _title(field) + ("" if is_plain or not field.verdict else f" ({field.verdict.reason})")


def _find_one(
    option: str, wanted: str | None, columns: list[Column], fields: Sequence[Field]
) -> list[Column]:
    found = _find([wanted], columns, fields) if wanted else []
    if len(found) > 1:
        raise ValueError(f"--{option} needs one column, but {wanted} matches {len(found)}")
    return found


def _find(wanted: Iterable[str], columns: list[Column], fields: Sequence[Field]) -> list[Column]:
    found: list[Column] = []
    for text in map(escaped, wanted):
        is_one_name = any(text == escaped(field.name) for field in fields)
        for name in [text] if is_one_name else text.split(","):
            found += _matches(name.strip(), columns, fields)
    return list(dict.fromkeys(found))


def _matches(wanted: str, columns: list[Column], fields: Sequence[Field]) -> list[Column]:
    if not wanted:
        raise ValueError("a column's name cannot be empty")

    def is_inside(column: Column) -> bool:
        """The name of a vector, or of an object, stands for all that is in it."""
        field = fields[column.field]
        holds_more = field.kind is Kind.VECTOR or field.parent is not None
        return holds_more and column.name.startswith((f"{wanted}[", f"{wanted}."))

    for is_meant in (
        lambda column: column.name == wanted,
        lambda column: column.name.casefold() == wanted.casefold(),
        is_inside,
    ):
        if found := list(filter(is_meant, columns)):
            return found
    most = fields[-1].last_number
    if span := re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", wanted):
        first, last = int(span[1]), int(span[2] or span[1])
        if 1 <= first <= last <= most:
            return [column for column in columns if first <= column.number <= last]
    names = [field.name for field in fields]
    known = f": {listed(names)}" if any(names) else ", with no names"
    raise ValueError(f"no column is called {shown(wanted)}; there are 1 to {most}{known}")
