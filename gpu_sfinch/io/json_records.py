"""JSON as records of cells. A row is an array or an object, and may have more of them inside."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpu_sfinch.io.cells import NUMBER
from gpu_sfinch.io.fields import Field, Kind, text_field, vector_field
from gpu_sfinch.io.identifiers import Verdict
from gpu_sfinch.io.layout import Layout, Record

Path = tuple[str | int, ...]  # keys and indices, from the row down to a value

_DIGITS = Verdict("digits in a string")
_DECODER = json.JSONDecoder()
_DEEPEST = 16  # what is nested deeper is text


@dataclass(frozen=True)
class JsonLayout(Layout):
    paths: list[Path] = field(default_factory=list)  # of the fields
    n_items: int = 0  # of each row, if they are arrays

    def split(self, lines: Iterable[str], before: int) -> Iterator[Record]:
        is_flat = all(len(path) == 1 for path in self.paths)
        keys: list[Any] = [path[0] for path in self.paths]
        for number, line in enumerate(lines, start=before + 1):
            row = _decode(line)
            if isinstance(row, str) or not row:
                yield number, row if isinstance(row, str) else []
            elif (len(row) if isinstance(row, list) else 0) != self.n_items:
                kind = f"a list of {self.n_items}" if self.n_items else "an object"
                yield number, f"is not {kind}, as the others are"
            elif is_flat:
                yield number, row if isinstance(row, list) else list(map(row.get, keys))
            else:
                yield number, [_value(row, path) for path in self.paths]


def is_json(sample: Sequence[str]) -> bool:
    top = [line.strip() for line in sample[:20] if line.strip()]
    n_arrays = sum(line[0] == "[" and isinstance(_decode(line), list) for line in top)
    n_objects = sum(line[0] == "{" and not line[1:2].isdigit() for line in top)
    return bool(top) and (top[0].startswith('{"') or 2 * (n_arrays + n_objects) >= len(top))


def find_json_layout(sample: Sequence[str], is_whole: bool) -> JsonLayout:
    """``is_whole`` says that no more lines will follow."""
    rows = [row for row in map(_decode, sample) if row and not isinstance(row, str)]
    if not rows:
        raise ValueError(
            "it is not JSON rows: write each as [1, 2] or as {...}, with double quotes"
        )
    if is_whole and len(rows) == 1 and _holds_table(rows[0]):
        raise ValueError(
            "it is one JSON value with a table inside: save an array of rows or JSON Lines, as "
            "pandas does with orient='records'"
        )
    n_items = len(rows[0]) if isinstance(rows[0], list) else 0
    rows = [row for row in rows if (len(row) if isinstance(row, list) else 0) == n_items]
    leaves: dict[str | int, dict[Path, None]] = {}  # of each of the row's own keys
    for row in rows:
        for key, value in _items(row):
            leaves.setdefault(key, {}).update(dict.fromkeys(_leaves(value, (key,))))

    fields: list[Field] = []
    paths: list[Path] = []
    values: list[list[Any]] = []
    for key, found in leaves.items():
        number, parent = fields[-1].last_number + 1 if fields else 1, None
        holders = {path[:depth] for path in found for depth in range(1, len(path))}
        if holders:
            parent = len(fields)
            fields.append(Field(_name((key,)), number, Kind.OBJECT))
            paths.append((key,))
            values.append([])
        for path in (path for path in found if path not in holders):
            values.append([one for row in rows if (one := _value(row, path)) is not None])
            made = _field(_name(path), number, values[-1])
            is_spread = not holders and any(isinstance(one, list) for one in values[-1])
            fields.append(replace(made, parent=parent, is_spread=is_spread))
            paths.append(path)
    return JsonLayout(_with_quoted_ids(fields, values), len(rows), paths=paths, n_items=n_items)


def as_text(value: Any) -> str:
    """A value as a cell of a text table."""
    if isinstance(value, str):
        return value
    return repr(value) if type(value) is int else json.dumps(value, ensure_ascii=False)


def _decode(line: str) -> list[Any] | dict[str, Any] | str | None:
    """None for a blank line. For a bad one, what is wrong with it."""
    if not line.strip():
        return None
    try:
        row = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        return f"is not valid JSON: {getattr(error, 'msg', 'it is too deep or too long')}"
    if isinstance(row, list | dict) and row:
        return row
    return "is not a JSON array or object with values in it"


def _items(holder: Any) -> Iterable[tuple[Any, Any]]:
    return holder.items() if isinstance(holder, dict) else enumerate(holder)


def _leaves(value: Any, path: Path) -> Iterator[Path]:
    """The paths to the values in one. A list of numbers, and a Spark vector, is one value."""
    if isinstance(value, dict):
        is_holder = bool(value) and not ("values" in value and value.get("type") in (0, 1))
    else:
        is_holder = isinstance(value, list) and bool(value) and isinstance(value[0], dict)
    if not is_holder or len(path) > _DEEPEST:
        yield path
        return
    for key, inner in _items(value):
        yield from _leaves(inner, (*path, key))


def _value(row: Any, path: Path) -> Any:
    try:
        for key in path:
            row = row[key] if not isinstance(row, str) else None
    except LookupError, TypeError:
        return None
    return row


def _name(path: Path) -> str:
    """``values.temp``, or ``data[0].embedding``. The items of a row that is an array have none."""
    steps = [f".{key}" if isinstance(key, str) else f"[{key}]" for key in path]
    return "".join(steps[isinstance(path[0], int) :]).removeprefix(".")


def _field(name: str, number: int, values: list[Any]) -> Field:
    lists = [value for value in values if isinstance(value, list | dict)]
    are_ids = all(isinstance(item, str) and item.isdecimal() for one in lists for item in one)
    if not are_ids and (vector := vector_field(name, number, values)):
        return vector
    if lists and 2 * len(lists) >= len(values):
        return Field(name, number, Kind.TEXT)
    return text_field(name, number, [as_text(value).strip() for value in values])


def _with_quoted_ids(fields: list[Field], values: list[list[Any]]) -> list[Field]:
    """Digits in a string are an id, unless the file puts its other numbers in strings too."""
    numeric = [at for at, one in enumerate(fields) if one.kind is Kind.NUMBER and values[at]]
    quoted = [at for at in numeric if all(isinstance(value, str) for value in values[at])]
    digits = {
        at for at in quoted if all(v.isdecimal() or not NUMBER.fullmatch(v) for v in values[at])
    }
    has_plain = len(quoted) < len(numeric) or any(one.kind is Kind.VECTOR for one in fields)
    if not has_plain or len(digits) < len(quoted):
        return fields
    return [replace(one, verdict=_DIGITS) if at in digits else one for at, one in enumerate(fields)]


def _holds_table(row: Any) -> bool:
    """Whether a lone value has rows inside it, as an API's reply or pandas' default layout does."""
    holders = [value for _, value in _items(row) if isinstance(value, list | dict)]
    return any(
        len(one) > 1
        and (
            all(isinstance(inner, list | dict) for _, inner in _items(one))
            or (isinstance(one, dict) and all(list(one) == list(other) for other in holders))
        )
        for one in holders
    ) and (len(holders) > 1 or not isinstance(holders[0], dict) or "0" in holders[0])
