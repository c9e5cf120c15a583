"""The error for a row that cannot be clustered."""

from collections.abc import Iterator
from contextlib import contextmanager


class RowError(ValueError):
    """One row cannot be clustered. ``row`` counts from 0 within the call that brought it."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause

    def __str__(self) -> str:
        return f"row {self.row} {self.cause}"


@contextmanager
def rows_counted_from(first: int) -> Iterator[None]:
    """For work on a piece of a table: make a `RowError` name the row of the whole."""
    try:
        yield
    except RowError as error:
        raise RowError(first + error.row, error.cause) from None
