"""Where large arrays live: in memory while a budget lasts, and then in temporary files.

A spilled array is a memory map, so the code that uses it cannot tell, and the system keeps as
much of it cached as it has room for.
"""

import functools
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_NEVER_SPILLED = 1 << 18  # bytes
CGROUPS, MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@dataclass
class _Allowance:
    left: int

    def refund(self, size: int) -> None:
        self.left += size


_allowance: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@functools.cache
def memory_limit() -> int:
    """The bytes of the machine, or of this process's control groups if they allow fewer."""
    limit = 2**62
    with suppress(AttributeError, ValueError):
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in _limit_files():
        with suppress(OSError, ValueError):  # it is not there, or says "max"
            limit = min(limit, int(path.read_text()))
    return limit


def check_memory(what: str, n_bytes: int, alternative: str) -> None:
    """Refuse work that cannot fit, before any of it is done."""
    if n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and this machine has "
            f"{limit / 1e9:,.1f} GB: {alternative}"
        )


def _limit_files() -> Iterator[Path]:
    """Of cgroup v2 and v1, for this process's group and each one above it: any may set a limit."""
    memberships = ["0::/", "1:memory:/"]
    with suppress(OSError):
        memberships += MEMBERSHIPS.read_text().splitlines()
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            if not controllers:
                yield CGROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUPS / controllers / folder / "memory.limit_in_bytes"


@contextmanager
def spilling_past(size: int) -> Iterator[None]:
    """Let this thread's `zeros` hold ``size`` bytes of memory at a time."""
    token = _allowance.set(_Allowance(size))
    try:
        yield
    finally:
        _allowance.reset(token)


def zeros(shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """As `numpy.zeros`, for an array that grows with the input."""
    allowance = _allowance.get()
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    if allowance is None or size <= _NEVER_SPILLED:
        return np.zeros(shape, dtype)
    if size > allowance.left:
        return np.frombuffer(_mapped_file(size), dtype).reshape(shape)
    array = np.zeros(shape, dtype)
    allowance.left -= size
    weakref.finalize(array, allowance.refund, size)
    return array


def take(table: np.ndarray, places: np.ndarray, axis: int = 0) -> np.ndarray:
    """As `numpy.take`, in `zeros`."""
    taken = zeros((*table.shape[:axis], len(places), *table.shape[axis + 1 :]), table.dtype)
    return np.take(table, places, axis=axis, out=taken, mode="clip")  # "raise" would buffer it all


def _mapped_file(size: int) -> mmap.mmap:
    """The file has no name, so it goes when the map does, however the process ends."""
    try:
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):  # else a full disk would crash some later write
                os.posix_fallocate(file.fileno(), 0, size)
            file.truncate(size)
            return mmap.mmap(file.fileno(), size)
    except OSError as error:
        raise OSError(
            error.errno,
            f"cannot spill {size / 1e6:,.0f} MB to {tempfile.gettempdir()} ({error.strerror}): "
            "set TMPDIR to a disk with room, or raise the memory budget",
        ) from error
