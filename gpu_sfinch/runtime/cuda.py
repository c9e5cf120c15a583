"""Load CuPy, explain its failures, and take in arrays that live on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpu_sfinch.runtime.threads import run_chunks

STAGED_BYTES = 1 << 22  # a thread's piece of a large transfer
_DLPACK_GPU_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged
_INSTALL = (
    "install CuPy for the CUDA version that nvidia-smi shows, and no other CuPy: "
    "pip install 'gpu-sfinch[cuda12]' or 'gpu-sfinch[cuda13]'"
)
_NO_CACHE = "CuPy cannot write its compiled kernels: set CUPY_CACHE_DIR to a writable folder"
_ADVICE = {
    "OutOfMemory": "the GPU is out of memory: free some, or pick another card",
    "cudaErrorMemoryAllocation": "the GPU is out of memory: free some, or pick another card",
    "OUT_OF_MEMORY": "the GPU is out of memory: free some, or pick another card",
    "cudaErrorNoDevice": "no GPU is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES",
    "cudaErrorInsufficientDriver": (
        f"the NVIDIA driver is missing, or older than CuPy's CUDA: install a driver, or {_INSTALL}"
    ),
    "cudaErrorInitializationError": (
        "CUDA did not start, as happens after a fork: start processes with 'spawn'"
    ),
    "PermissionError": _NO_CACHE,
    "Read-only file system": _NO_CACHE,
    "headers": f"CuPy finds no CUDA headers: {_INSTALL}",
    "nvrtc": f"CuPy's CUDA compiler is missing or does not match: {_INSTALL}",
    "NO_BINARY_FOR_GPU": f"CuPy was built for another CUDA: {_INSTALL}",
    "UNSUPPORTED_PTX_VERSION": f"CuPy was built for another CUDA: {_INSTALL}",
}

# For `Points` that came from a GPU: the caller's own array, which kernels read in place.
ORIGINALS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class DeviceError(RuntimeError):
    """A GPU cannot be used. The message says what to do."""


class NoGpuError(DeviceError):
    """CuPy is not installed, so no GPU was looked for."""


def load_cupy() -> Any:
    try:
        import cupy
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise NoGpuError(f"a GPU needs CuPy, which is not installed: {_INSTALL}") from None
        raise DeviceError(f"CuPy does not load: {_INSTALL}. It said: {error!r}") from error
    return cupy


@contextmanager
def explained(whatever: bool = False) -> Iterator[None]:
    """Turn CuPy's own errors into a `DeviceError`; or ``whatever`` a call to CuPy alone raises."""
    try:
        yield
    except DeviceError:
        raise
    except Exception as error:
        said = f"{type(error).__name__}: {error}"
        advice = next((text for sign, text in _ADVICE.items() if sign.lower() in said.lower()), "")
        if not (advice or whatever) and not type(error).__module__.startswith(("cupy", "cuda")):
            raise
        advice = advice or "the GPU failed: run `sfinch doctor`"
        raise DeviceError(f'{advice}. device="cpu" gives the same labels. ({said})') from error


def is_on_gpu(data: Any) -> bool:
    try:
        return data.__dlpack_device__()[0] in _DLPACK_GPU_MEMORY
    except Exception:  # it has no DLPack, or refuses it, as JAX does for shards and Arrow for lists
        return False


def fetch(array: Any) -> np.ndarray:
    """A device array's values, once the current stream's work is done."""
    if array.nbytes <= 2 * STAGED_BYTES or not array.flags.c_contiguous:
        return array.get()
    values = np.empty(array.shape, array.dtype)
    _in_pieces(array, values, is_fetch=True)
    return values


def send(values: np.ndarray, array: Any) -> None:
    """Write C-ordered values into a device array like them."""
    if array.nbytes <= 2 * STAGED_BYTES:
        array.set(values)
    else:
        _in_pieces(array, values, is_fetch=False)


def _in_pieces(array: Any, values: np.ndarray, is_fetch: bool) -> None:
    """Through pinned memory on all cores, where the driver's own copy would use one."""
    cuda = load_cupy().cuda
    there, here = array.reshape(-1).view(np.uint8), values.reshape(-1).view(np.uint8)

    def copy(start: int, stop: int) -> None:
        with cuda.Device(array.device.id), cuda.Stream.null:
            staged = np.frombuffer(cuda.alloc_pinned_memory(STAGED_BYTES), np.uint8, stop - start)
            if is_fetch:
                here[start:stop] = there[start:stop].get(out=staged)
            else:
                staged[:] = here[start:stop]
                there[start:stop].set(staged)
                cuda.Stream.null.synchronize()

    cuda.get_current_stream().synchronize()
    run_chunks(copy, len(here), STAGED_BYTES)


def borrow(data: Any) -> tuple[np.ndarray, Any]:
    """A GPU array's values on the host, and a CuPy view of its memory.

    CuPy names its stream to the producer, which orders that stream after its own work.
    """
    cupy = load_cupy()
    with explained(), cupy.cuda.Device(data.__dlpack_device__()[1]):
        view = cupy.from_dlpack(data)
        if view.dtype.name != "bfloat16":
            return fetch(view), view
        widened = fetch(view.view(np.uint16)).astype(np.uint32)
        widened <<= 16
        return widened.view(np.float32), view
