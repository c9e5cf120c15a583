"""Tell whoever is listening how far a long task is."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

PATIENCE, REFRESH = 0.5, 0.1  # seconds before a bar is first drawn, and between drawings
LONG = 3.0  # seconds before a library call draws one
_BAR: dict[str, Any] = {
    "bar_format": "{l_bar}{bar}| {remaining} left{postfix}",
    "delay": 0,
    "miniters": 0,
    "smoothing": 0.02,
}

Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Have ``listener(task, done, total)`` called, on this thread, while long tasks run."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(task: str, done: int, total: int) -> None:
    if listener := _listener.get():
        listener(task, done, total)


def progress_bar(hidden: bool = False, **settings: Any) -> Any:
    """On standard error, if that is a terminal and the work turns out to be long."""
    from tqdm import tqdm

    settings = {"delay": PATIENCE, "mininterval": REFRESH} | settings
    return tqdm(disable=hidden or None, leave=False, **settings)


@contextmanager
def showing_progress(hint: str = "", is_eager: bool = False) -> Iterator[None]:
    """Draw a bar for each long task, unless someone listens already. ``hint`` is for a search."""
    if _listener.get() or not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    bar: Any = None
    doing, latest, began = None, 0, 0.0

    def show(task: str, done: int, total: int) -> None:
        nonlocal bar, doing, latest, began
        if (task, total) != doing or done < latest:
            if bar is not None:
                bar.close()
            bar, doing, began = None, (task, total), time.monotonic()
        latest = done
        if bar is None and time.monotonic() - began >= (PATIENCE if is_eager else LONG):
            remark = hint if task == "neighbours" else ""
            bar = progress_bar(desc=task, total=total, initial=done, postfix=remark, **_BAR)
        if bar is not None:
            bar.update(done - bar.n)

    try:
        with listening(show):
            yield
    finally:
        if bar is not None:
            bar.close()
