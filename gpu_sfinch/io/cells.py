"""What the text of a cell means."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})
FLAGS = {"true": "1", "false": "0"}
NUMBER = re.compile(r"[-+]?(?:\d++[.,]?\d*+|[.,]\d++)(?:e[-+]?\d+)?", re.IGNORECASE)

# Such as 1,234.5, (12) or 5%. They are refused, but a column of them must not pass for text.
_DRESSED_NUMBER = re.compile(
    r"[-+\u2212(]?[$€£¥]?\s?(?:\d{1,3}(?:[.,'\s]\d{3})+|\d+)(?:[.,]\d+)?\s?[%€)-]?|[-+]?inf(?:inity)?",
    re.IGNORECASE,
)
# Stand-ins for a value. They are refused, but a row of them must not pass for a header.
_PLACEHOLDER = re.compile(
    r"[-\u2013\u2014.*]{1,2}|n\.?[ad]\.?|none|nil|missing|#.+[!?]", re.IGNORECASE
)
# `float` would accept an underscore, and a point where the decimal mark is a comma.
_FOR_FLOAT = {".": str.maketrans("_", "!"), ",": str.maketrans("_.,", "!!.")}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def looks_numeric(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or _DRESSED_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    return not (looks_numeric(cell) or is_missing(cell))


def is_caption(cell: str) -> bool:
    return is_word(cell) and not _PLACEHOLDER.fullmatch(cell)


def holds_numbers(column: Iterable[str]) -> bool:
    """Whether a column is numeric: it has no more different words than it has numbers."""
    cells = list(column)
    if all(map(NUMBER.fullmatch, cells[::2])):
        return True
    words = set(filter(is_word, set(cells)))
    return not words or len(words) <= sum(map(looks_numeric, cells))


def holds_flags(column: Sequence[str]) -> bool:
    """Whether a column is mostly True and False."""
    filled = [cell.lower() for cell in column if not is_missing(cell)]
    return 2 * sum(cell in FLAGS for cell in filled) > len(filled)


def as_numbers(cells: Sequence[str], decimal: str) -> np.ndarray:
    """Raises ValueError unless every cell is a number."""
    if decimal != "." or "_" in "".join(cells):
        cells = [cell.translate(_FOR_FLOAT[decimal]) for cell in cells]
    return np.fromiter(map(float, cells), np.float64, len(cells))


def as_number(cell: str, decimal: str) -> float:
    """NaN if the cell is empty. Raises ValueError if it is not a number."""
    return np.nan if is_missing(cell) else float(cell.translate(_FOR_FLOAT[decimal]))
