"""Run compiled loops on all cores.

Serial GIL-free functions on a thread pool, unlike numba's ``parallel=True``, survive a fork and
any number of calling threads.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from threadpoolctl import ThreadpoolController

from gpu_sfinch.runtime.progress import report

_IS_ALONE: ContextVar[bool] = ContextVar("is_alone", default=False)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Leave the other cores to whoever scheduled this work."""
    token = _IS_ALONE.set(True)
    try:
        yield
    finally:
        _IS_ALONE.reset(token)


def thread_count() -> int:
    """``SFINCH_THREADS`` if it is set, else the cores that this process may use."""
    if _IS_ALONE.get():
        return 1
    setting = os.environ.get("SFINCH_THREADS")
    if setting is None:
        return _usable_cores(
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
        )
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"SFINCH_THREADS must be a positive whole number, not {setting!r}")
    return int(setting)


@functools.cache
def _usable_cores(_n_allowed: int) -> int:
    """Within a container's CPU quota. It is read again if the process's affinity changes."""
    import joblib

    return joblib.cpu_count()


@functools.cache
def _pool(_process: int, size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "sfinch")


def one_a_thread[T](make: Callable[[], T]) -> Callable[[], T]:
    """Scratch that each thread makes when it first asks, and that goes when this does."""
    made = functools.cache(lambda _thread: make())
    return lambda: made(threading.get_ident())


def run_chunks(work: Callable[[int, int], Any], total: int, chunk: int, task: str = "") -> None:
    """Call ``work(start, stop)`` over ``range(total)``, a chunk at a time, on all cores.

    Ctrl-C is heard between chunks. No chunk is still running when this returns or raises. A
    ``task`` with a name reports its progress.
    """
    if total <= chunk:
        work(0, total)
        return
    starts = iter(range(0, total, chunk))

    def take_chunks(task: str = "") -> None:
        for start in starts:
            if task:
                report(task, start, total)
            work(start, min(start + chunk, total))

    others = thread_count() - 1
    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # no new threads once the main one has ended: work alone
            for _ in range(min(others, (total - 1) // chunk)):
                helpers.append(_pool(os.getpid(), others).submit(take_chunks))
        take_chunks(task)
    finally:
        for _ in starts:
            pass
        _wait_through_interrupts([helper for helper in helpers if not helper.cancel()])
    for helper in helpers:
        if not helper.cancelled():
            helper.result()


def _wait_through_interrupts(running: list[Future[None]]) -> None:
    """The caller may free what the threads are reading, so Ctrl-C has to wait for them."""
    try:
        wait(running)
    except KeyboardInterrupt:
        _wait_through_interrupts(running)
        raise


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's threads from spinning, after a small product, on the cores that ours need."""
    with _BLAS_LIMIT, _libraries().limit(limits=1, user_api="blas"):
        yield


def hold_during_fork(locks: Callable[[], Iterable[Any]]) -> None:
    """Make ``fork`` wait for some locks, which a child could otherwise inherit held for ever.

    Locks that are registered later are taken first.
    """
    held = threading.local()

    def acquire() -> None:
        held.locks = []
        for lock in locks():
            lock.acquire()
            held.locks.append(lock)

    def release() -> None:
        for lock in held.locks:
            lock.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)


# The limit is global: two threads that overlapped would leave it set.
_BLAS_LIMIT = threading.RLock()
hold_during_fork(lambda: [_BLAS_LIMIT])
