"""One card: the only door to CuPy for launches, memory and transfers."""

import functools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_sfinch.runtime.cuda import DeviceError, explained, fetch, load_cupy, send
from gpu_sfinch.search import tuning
from gpu_sfinch.search.cuda.source import OPTIONS, Parameter, signatures, source

DeviceArray = Any
WARP = 32
_OLDEST_CAPABILITY = (7, 5)


@dataclass
class Traffic:
    """What a process has asked of a card so far."""

    launches: int = 0
    bytes_sent: int = 0
    bytes_fetched: int = 0
    round_trips: int = 0


def blocks_for[T: (int, np.ndarray)](count: T, per_block: int) -> T:
    return -(-count // per_block)


def paced(size: int) -> Iterator[tuple[int, int]]:
    """Ranges of work from 0 on, sized by how long the caller took over the last.

    Short launches let Ctrl-C be heard, and no display's watchdog ends them.
    """
    start = 0
    while True:
        stop, began = start + max(1, size), time.perf_counter()
        yield start, stop
        growth = min(tuning.LAUNCH_GROWTH, tuning.LAUNCH_SECONDS / (time.perf_counter() - began))
        start, size = stop, int((stop - start) * growth)


class Gpu:
    """Use it inside ``with gpu.active():``. Arrays of records are tables of bytes on the card."""

    def __init__(self, index: int) -> None:
        self.index, self.traffic, self._cupy = index, Traffic(), load_cupy()
        self._kernels: dict[str, Any] = {}
        with explained(whatever=True):
            count = self._cupy.cuda.runtime.getDeviceCount()
            if index >= count:
                raise DeviceError(
                    f"there is no cuda:{index}: {count} GPU(s) are visible, numbered from 0. "
                    "Check CUDA_VISIBLE_DEVICES"
                )
            properties = self._cupy.cuda.runtime.getDeviceProperties(index)
            self._pool = self._cupy.cuda.MemoryPool()
        self.name: str = properties["name"].decode()
        self.capability: tuple[int, int] = properties["major"], properties["minor"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self._shared_bytes: int = properties["sharedMemPerBlockOptin"]
        if self.capability < _OLDEST_CAPABILITY:
            raise DeviceError(
                f"{self.name} is too old: the kernels need compute capability 7.5 (Turing) or "
                'later. Use device="cpu"'
            )

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the current card, and turn CuPy's errors into `DeviceError`.

        Work goes to the default stream, so calls made under different streams stay in order.
        """
        cuda = self._cupy.cuda
        with (
            explained(),
            cuda.Device(self.index),
            cuda.Stream.null,
            cuda.using_allocator(self._pool.malloc),
        ):
            yield

    def release(self) -> None:
        """Give the card back the memory of every array that has gone, for other libraries."""
        if (later := _releases.get()) is not None:
            later.add(self)
            return
        with suppress(DeviceError), self.active():
            self._pool.free_all_blocks()

    def free_bytes(self) -> int:
        pool = self._pool
        free = self._cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> DeviceArray:
        return self._cupy.empty(*_plain_layout(shape, dtype))

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> DeviceArray:
        return self._cupy.zeros(*_plain_layout(shape, dtype))

    def grown(self, array: DeviceArray, length: int) -> DeviceArray:
        """A longer array that starts with ``array`` and ends with zeros."""
        longer = self.zeros((length, *array.shape[1:]), array.dtype)
        longer.data.copy_from_device(array.data, array.nbytes)
        return longer

    def upload(self, values: np.ndarray, length: int | None = None) -> DeviceArray:
        """A copy on the card, followed by zeros up to ``length``."""
        shape, dtype = _plain_layout(values.shape, values.dtype)
        array = self.zeros((length, *shape[1:]), dtype) if length else self.empty(shape, dtype)
        if values.size:
            send(np.ascontiguousarray(values).view(dtype).reshape(shape), array[: len(values)])
        self.traffic.bytes_sent += values.nbytes
        return array

    def download(self, array: DeviceArray) -> np.ndarray:
        """A copy on the host, once all earlier work is done."""
        self.traffic.bytes_fetched += array.nbytes
        self.traffic.round_trips += 1
        return fetch(array)

    def wait(self) -> None:
        """Return once all earlier work is done."""
        self._cupy.cuda.Stream.null.synchronize()

    def launch(
        self, kernel: str, grid: int | tuple[int, ...], threads: int, *values: Any, shared: int = 0
    ) -> None:
        """Start ``"file.kernel"``. Numbers take the declared types; None is a null pointer."""
        file, name = kernel.split(".")
        grid = grid if isinstance(grid, tuple) else (grid,)
        arguments = tuple(
            self._argument(parameter, value)
            for parameter, value in zip(signatures(file)[name], values, strict=True)
        )
        if math.prod(grid):
            self._kernel(kernel)(tuple(map(int, grid)), (threads,), arguments, shared_mem=shared)
            self.traffic.launches += 1

    def blocks_at_once(self, kernel: str, threads: int, shared: int = 0) -> int:
        """How many the card runs, with so many bytes of dynamic shared memory each. It may be 0."""
        compiled, driver = self._kernel(kernel), self._cupy.cuda.driver
        if shared > compiled.max_dynamic_shared_size_bytes:
            return 0
        each = driver.occupancyMaxActiveBlocksPerMultiprocessor(
            compiled.kernel.ptr, threads, shared
        )
        return each * self.multiprocessors

    def _kernel(self, kernel: str) -> Any:
        if kernel not in self._kernels:
            file, name = kernel.split(".")
            with explained(whatever=True):
                compiled = self._cupy.RawKernel(source(file), name, options=OPTIONS)
                spare = self._shared_bytes - compiled.shared_size_bytes  # which compiles it
                compiled.max_dynamic_shared_size_bytes = spare
            self._kernels[kernel] = compiled
        return self._kernels[kernel]

    def _argument(self, parameter: Parameter, value: Any) -> Any:
        """CuPy checks no argument: a wrong one would be read as raw bytes."""
        name, dtype, is_pointer = parameter
        if dtype is not None and not is_pointer:
            # From a Python number, NumPy refuses what does not fit.
            return dtype(value.item() if isinstance(value, np.generic) else value)
        if value is None:
            return np.uint64(0)
        if not isinstance(value, self._cupy.ndarray) or not value.flags.c_contiguous:
            raise TypeError(f"{name} must be a C-ordered array on the device")
        if dtype is not None and value.dtype != dtype:
            raise TypeError(f"{name} must hold {dtype.__name__}, not {value.dtype}")
        return value


_releases: ContextVar[set[Gpu] | None] = ContextVar("releases", default=None)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Put off every `Gpu.release` until the block ends, since asking the driver is slow."""
    used: set[Gpu] = set()
    token = _releases.set(used)
    try:
        yield
    finally:
        _releases.reset(token)
        for gpu in used:
            gpu.release()


def _plain_layout(shape: int | tuple[int, ...], dtype: Any) -> tuple[tuple[int, ...], np.dtype]:
    dtype = np.dtype(dtype)
    shape = tuple(map(int, shape)) if isinstance(shape, tuple) else (int(shape),)
    return ((*shape, dtype.itemsize), np.dtype(np.uint8)) if dtype.names else (shape, dtype)


@functools.cache
def open_gpu(index: int) -> Gpu:
    """The card with this number, or a `DeviceError` that says what to do."""
    return Gpu(index)
