"""Turn a ``device=`` argument into the device that searches."""

import functools
import re
import warnings
from dataclasses import dataclass

from gpu_sfinch.runtime.cuda import DeviceError
from gpu_sfinch.search import tuning
from gpu_sfinch.search.cuda.check import check_against_cpu
from gpu_sfinch.search.cuda.gpu import Gpu, open_gpu


@dataclass(frozen=True)
class Device:
    """``name`` is "auto", "cpu" or "cuda", and ``index`` the card's number."""

    name: str
    index: int = 0

    def gpu_for(self, work: float) -> Gpu | None:
        """The card that should do this much work, or None for the CPU."""
        if self.name != "auto":
            return open_gpu(self.index) if self.name == "cuda" else None
        is_probed = trusted_gpu.cache_info().currsize > 0
        return (
            trusted_gpu()
            if work >= (tuning.LAUNCH_WORK if is_probed else tuning.PROBE_WORK)
            else None
        )


def parse_device(name: str) -> Device:
    """The device that ``name`` means, whether or not it is there."""
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", name):
        raise ValueError(f"device must be one of 'auto', 'cpu', 'cuda', 'cuda:N', not {name!r}")
    kind, _, index = name.partition(":")
    return Device(kind, int(index or 0))


def resolve_device(name: str) -> Device:
    """The device that ``name`` asks for. A card that cannot be used is a `DeviceError`."""
    device = parse_device(name)
    if device.name == "cuda":
        open_gpu(device.index)
    return device


@functools.cache
def trusted_gpu() -> Gpu | None:
    """The first card, if there is one and it agrees with the CPU."""
    try:
        gpu = open_gpu(0)
    except DeviceError:
        return None
    try:
        check_against_cpu(gpu)
    except DeviceError as error:
        warn_of_fallback(error)
        return None
    return gpu


def warn_of_fallback(error: DeviceError) -> None:
    warnings.warn(f"gpu-sfinch is using the CPU instead: {error}", RuntimeWarning, stacklevel=2)
