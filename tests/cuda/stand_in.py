"""A strict stand-in for the little of CuPy that the package uses. Kernels run in the emulator.

Its arrays have no arithmetic and do not convert to NumPy, so host and device cannot be mixed.
"""

import contextlib
import math
import random
import threading
import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np

from tests.cuda import emulator

__version__ = "0 (emulated)"
GUARD, POISON = 256, 0xA5
STATIC_SHARED = 15 << 10  # bytes beside the dynamic ones; test_compilation.py checks it
machine = SimpleNamespace()
_thread = threading.local()


def reset(**changes):
    """Two small cards. ``backward`` is the order of threads; None draws one for each launch."""
    vars(machine).update(
        cards=2, major=9, minor=0, multiprocessors=1, memory=1 << 30, used=[0, 0], error=None
    )
    vars(machine).update(backward=None, coin=random.Random(0), dot_error=-1, kernels=[])
    vars(machine).update(changes, default_pool=MemoryPool())


class OutOfMemoryError(MemoryError):
    __module__ = "cupy.cuda.memory"


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"


class Device:
    def __init__(self, index):
        self.id = index

    def __enter__(self):
        assert 0 <= self.id < machine.cards
        self._before, _thread.card = getattr(_thread, "card", None), self.id

    def __exit__(self, *_):
        _thread.card = self._before


class Stream:
    ptr = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def synchronize(self):
        _fail_if_told()


Stream.null = Stream()


def _card():
    assert getattr(_thread, "card", None) is not None, "no card was made current"
    return _thread.card


class MemoryPool:
    """As CuPy's, it keeps what its arrays let go of, until it is asked or the card is full."""

    def __init__(self):
        self._machine_used, self._spare = machine.used, [Counter(), Counter()]
        self._used = [0, 0]

    def malloc(self, size):
        card = _card()
        if self._spare[card][size]:
            self._spare[card][size] -= 1
        else:
            if machine.used[card] + size > machine.memory:
                self.free_all_blocks()
            if machine.used[card] + size > machine.memory:
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
            machine.used[card] += size
        self._used[card] += size
        return lambda: self._take_back(card, size)

    def _take_back(self, card, size):
        self._spare[card][size] += 1
        self._used[card] -= size

    def free_all_blocks(self):
        self._machine_used[_card()] -= self.free_bytes()
        self._spare[_card()].clear()

    def free_bytes(self):
        return sum(size * count for size, count in self._spare[_card()].items())

    def used_bytes(self):
        return self._used[_card()]

    def get_limit(self):
        return 0


@contextlib.contextmanager
def using_allocator(allocator):
    before, _thread.allocator = getattr(_thread, "allocator", None), allocator
    try:
        yield
    finally:
        _thread.allocator = before


class _Memory:
    """An allocation between two guards, poisoned as fresh device memory may be."""

    def __init__(self, size):
        self.card = _card()
        allocator = getattr(_thread, "allocator", None) or machine.default_pool.malloc
        weakref.finalize(self, allocator(size))
        self._raw = np.full(size + 2 * GUARD, POISON, np.uint8)
        self.bytes = self._raw[GUARD : GUARD + size]

    def is_intact(self):
        return (
            self._raw[:GUARD].tobytes() == self._raw[-GUARD:].tobytes() == bytes([POISON]) * GUARD
        )


class _Pointer:
    def __init__(self, values):
        self._values, self.ptr = values, values.ctypes.data

    def copy_from_device(self, source, size):
        assert isinstance(source, _Pointer)
        assert size <= min(self._values.nbytes, source._values.nbytes)
        target, origin = (at._values.reshape(-1).view(np.uint8) for at in (self, source))
        target[:size] = origin[:size]


class ndarray:
    def __init__(self, memory, values):
        self._memory, self._values, self.device = memory, values, Device(memory.card)
        for name in ("shape", "dtype", "nbytes", "size", "ndim", "flags"):
            setattr(self, name, getattr(values, name))

    @property
    def data(self):
        return _Pointer(self._values)

    def __len__(self):
        return len(self._values)

    def __array__(self, *_, **__):
        raise TypeError("a device array does not convert to NumPy: use .get()")

    def __getitem__(self, index):
        assert all(type(part) is slice for part in np.index_exp[index]), "only slices are views"
        return ndarray(self._memory, self._values[index])

    def view(self, dtype):
        return ndarray(self._memory, self._values.view(dtype))

    def reshape(self, *shape):
        assert self.flags.c_contiguous, "this would be a copy"
        return ndarray(self._memory, self._values.reshape(*shape))

    def get(self, out=None):
        if out is None:
            return self._values.copy()
        assert (out.shape, out.dtype, self.device.id) == (self.shape, self.dtype, _card())
        out[...] = self._values
        return out

    def set(self, values):
        assert type(values) is np.ndarray and self.flags.c_contiguous
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        self._values[...] = values

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, **_):
        return self


def empty(shape, dtype):
    dtype, shape = np.dtype(dtype), (shape,) if isinstance(shape, int) else shape
    assert dtype.names is None, "records go to the device as bytes"
    memory = _Memory(math.prod(shape) * dtype.itemsize)
    return ndarray(memory, memory.bytes.view(dtype).reshape(shape))


def zeros(shape, dtype):
    array = empty(shape, dtype)
    array._memory.bytes[:] = 0
    return array


def from_dlpack(producer):
    assert producer.__dlpack_device__()[1] == _card(), "the stream would be another card's"
    return producer.__dlpack__(stream=1, max_version=(1, 0))[:]


class RawKernel:
    def __init__(self, code, name, options=()):
        is_older = machine.major < 8 and "__CUDA_ARCH__" in code  # else one build serves all
        self._code, self._name = "#define __CUDA_ARCH__ 750\n" * is_older + code, name
        self.shared_size_bytes = STATIC_SHARED * ("extern __shared__" in code)
        self.max_dynamic_shared_size_bytes = (48 << 10) - self.shared_size_bytes
        self.kernel = SimpleNamespace(ptr=self)

    def __call__(self, grid, block, args, shared_mem=0):
        assert (
            shared_mem
            <= self.max_dynamic_shared_size_bytes
            <= _shared_bytes() - self.shared_size_bytes
        )
        assert all(type(extent) is int and extent > 0 for extent in grid + block)
        assert grid[0] < 2**31 and max(grid[1:], default=1) < 2**16 and math.prod(block) <= 1024
        _fail_if_told()
        codes = emulator.parameter_codes(self._code, self._name)
        packed = [_packed(code, value) for code, value in zip(codes, args, strict=True)]
        backward = machine.coin.random() < 0.5 if machine.backward is None else machine.backward
        machine.kernels.append(self._name)
        emulator.run(
            self._code, self._name, grid, block, packed, shared_mem, backward, machine.dot_error
        )
        if not all(value._memory.is_intact() for value in args if isinstance(value, ndarray)):
            raise emulator.KernelFault(f"{self._name} wrote outside an array")


def _packed(code, value):
    if not code.startswith("*"):
        assert isinstance(value, np.generic) and value.dtype == code, f"{value!r} is not {code}"
        return value.tobytes()
    if isinstance(value, np.uint64) and value == 0:
        return value.tobytes()
    assert isinstance(value, ndarray) and value.flags.c_contiguous and value.device.id == _card()
    if code.startswith("*V"):
        assert (value.dtype, value.shape[-1]) == (np.uint8, int(code[2:])), f"not {code}"
    else:
        assert code == "*any" or value.dtype == code[1:], f"{value.dtype} is not {code}"
    return np.uint64(value.data.ptr).tobytes()


def _fail_if_told():
    if machine.error:
        raise machine.error


def _shared_bytes():
    """A multiprocessor's, which one block may have all of."""
    return (64 if machine.major < 8 else 227) << 10


def _occupancy(kernel, threads, shared):
    return min(256 // threads, _shared_bytes() // (kernel.shared_size_bytes + shared))


def _count_cards():
    _fail_if_told()
    return machine.cards


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    get_current_stream=lambda: Stream.null,
    alloc_pinned_memory=bytearray,
    MemoryPool=MemoryPool,
    using_allocator=using_allocator,
    driver=SimpleNamespace(occupancyMaxActiveBlocksPerMultiprocessor=_occupancy),
    runtime=SimpleNamespace(
        getDeviceCount=_count_cards,
        getDeviceProperties=lambda index: {
            "name": b"CPU emulator (not a GPU)",
            "major": machine.major,
            "minor": machine.minor,
            "multiProcessorCount": machine.multiprocessors,
            "sharedMemPerBlockOptin": _shared_bytes(),
        },
        memGetInfo=lambda: (machine.memory - machine.used[_card()], machine.memory),
        driverGetVersion=lambda: 13000,
        runtimeGetVersion=lambda: 13000,
    ),
)
