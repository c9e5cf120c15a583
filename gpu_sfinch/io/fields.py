"""What each of a table's fields holds, judged from its name and its first cells."""

import contextlib
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from gpu_sfinch.io import cells as cell_text
from gpu_sfinch.io.identifiers import Verdict, judge, words
from gpu_sfinch.io.table import shown
from gpu_sfinch.io.vectors import SHORTENED, vector_length

INDEX = Verdict("an index")
_PADDED = Verdict("zero-padded")

_LEADING_ZERO = re.compile(r" 0\d")
_DECIMAL = r"[-+]?\d*+\.\d++(?:e[-+]?\d+)?"
_JOINED_NUMBER = re.compile(
    rf"(?:^|[\s:;,|=\[({{]){_DECIMAL}(?:$|[\s:;,|\])}}])|(?:^|[\t:;,|=\[])-?\d++(?:$|[\t:;|\]])"
)
_ONLY_NUMBERS = re.compile(
    rf"[\[({{]\s*[-+]?\d[^a-df-z]*|{_DECIMAL}([\s;,|\]][^a-df-z]*| ?[^\s\d.]{{1,4}})"
)
_TIME_OF_DAY = re.compile(r"(?<![\d.])\d{1,2}:\d\d(?![\d.])|\d{8}T\d")
_VECTOR_NAME = re.compile(r"(.* )?(embedding|vector|emb|vec)s?")


class Kind(Enum):
    NUMBER = auto()
    FLAG = auto()  # True or False
    VECTOR = auto()
    TEXT = auto()
    OBJECT = auto()  # only holds other fields


@dataclass(frozen=True)
class Field:
    """One cell of each record. A vector is one field, and gives many features."""

    name: str  # empty if the file gives none
    number: int  # its column's, from 1
    kind: Kind = Kind.NUMBER
    verdict: Verdict | None = None  # why it is no feature, or why it cannot just be left out
    length: int = 1
    is_ragged: bool = False  # its vectors differ so much in length that it may be a mere list
    is_spread: bool = False  # each element of its vectors has a column number of its own
    parent: int | None = None  # the `OBJECT` that it is nested in

    @property
    def last_number(self) -> int:
        return self.number + (self.length - 1) * self.is_spread


def text_field(name: str, number: int, cells: Sequence[str], decimal: str = ".") -> Field:
    """The field whose first cells, stripped, are these."""
    with contextlib.suppress(ValueError):  # most columns are plain numbers
        numbers = cell_text.as_numbers(cells, decimal)
        if np.isfinite(numbers).all():
            return _number_field(name, number, cells, numbers.tolist())
    filled = [cell for cell in cells if not cell_text.is_missing(cell)]
    if filled and cell_text.holds_flags(filled):
        return Field(name, number, Kind.FLAG)
    may_be_vector = not all(map(cell_text.looks_numeric, filled[:3]))
    if may_be_vector and (vector := vector_field(name, number, filled)):
        return vector
    if not cell_text.holds_numbers(filled):
        return Field(name, number, Kind.TEXT, _numbers_in_text(name, filled))
    values = []
    for cell in filled:
        with contextlib.suppress(ValueError):
            values.append(cell_text.as_number(cell, decimal))
    return _number_field(name, number, filled, values)


def _number_field(name: str, number: int, cells: Sequence[str], values: list[float]) -> Field:
    are_integers = "".join(cells).isdecimal()
    is_padded = are_integers and _LEADING_ZERO.search(" ".join(["", *cells]))
    return Field(name, number, verdict=_PADDED if is_padded else judge(name, values, are_integers))


def vector_field(name: str, number: int, cells: Sequence[Any]) -> Field | None:
    """The field, if at least half of these cells, leaving out the empty ones, are vectors."""
    lengths = [length for length in map(vector_length, cells) if length != 0]
    found = [length for length in lengths if length]
    return sized_field(name, number, found) if found and 2 * len(found) >= len(lengths) else None


def sized_field(name: str, number: int, lengths: Sequence[int]) -> Field:
    """The field whose vectors have these lengths."""
    usual = statistics.mode(lengths)
    is_ragged = lengths.count(usual) < 0.8 * len(lengths)
    length = 2 if usual == SHORTENED else usual  # reading one then says what is wrong
    return Field(name, number, Kind.VECTOR, length=length, is_ragged=is_ragged)


def unread_vector(name: str) -> Verdict | None:
    """For a field that is not read as numbers, although its name says that it has them."""
    is_named = _VECTOR_NAME.fullmatch(words(name))
    return Verdict("vectors in a form that is not read", is_sure=False) if is_named else None


def _numbers_in_text(name: str, cells: Sequence[str]) -> Verdict | None:
    """Text such as ``id:0.5`` would take a feature with it. A plain name vouches for its words."""
    is_vouched_for = name and not re.search(r"[\t:;|=]", name)
    holds = _ONLY_NUMBERS.fullmatch if is_vouched_for else _JOINED_NUMBER.search
    if all(map(_TIME_OF_DAY.search, cells)):
        return None
    if sum(bool(holds(cell)) for cell in cells) >= 0.8 * len(cells):
        return Verdict(f"numbers inside text, as in {shown(repr(cells[0]))}", is_sure=False)
    return unread_vector(name) if min(map(len, cells)) > 20 else None


def unless_all_padded(fields: list[Field]) -> list[Field]:
    """Where most numbers are padded with zeros, that is only how the file writes them."""
    n_padded = sum(field.verdict is _PADDED for field in fields)
    if n_padded < 3 or 2 * n_padded <= sum(field.kind is Kind.NUMBER for field in fields):
        return fields
    return [replace(one, verdict=None) if one.verdict is _PADDED else one for one in fields]
