"""Turn a ``device=`` argument into the device that searches."""

import functools
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from gpu_sfinch.runtime.cuda import DeviceError
from gpu_sfinch.runtime.threads import thread_count
from gpu_sfinch.search import tuning
from gpu_sfinch.search.cuda.check import check_against_cpu, least_work, race
from gpu_sfinch.search.cuda.gpu import Gpu, open_gpu

_work_so_far = 0.0


@dataclass(frozen=True)
class Device:
    """``name`` is "auto", "cpu" or "cuda", and ``index`` the card's number."""

    name: str
    index: int = 0

    def gpu_for(self, work: float) -> Gpu | None:
        """The card that should do this much work, or None for the CPU."""
        if self.name != "auto":
            return open_gpu(self.index) if self.name == "cuda" else None
        if not _is_worth_a_look(work):
            return None
        gpu, least = trusted_gpu()
        return gpu if work >= least else None

    def run[T](self, work: float, job: Callable[[Gpu | None], T]) -> T:
        """Do a job where `gpu_for` says. If a card that "auto" chose fails, start it again."""
        if gpu := self.gpu_for(work):
            try:
                return job(gpu)
            except DeviceError as error:
                if self.name != "auto":
                    raise
                warn_of_fallback(error)
            finally:
                gpu.release()
        return job(None)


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


def _is_worth_a_look(work: float) -> bool:
    """Whether the CPU's large searches, with this one, take as long as starting a card does."""
    global _work_so_far
    _work_so_far += work * (work >= tuning.NOTABLE_WORK)
    return bool(trusted_gpu.cache_info().currsize) or (
        work >= tuning.NOTABLE_WORK and _work_so_far >= tuning.START_WORK * thread_count()
    )


@functools.cache
def trusted_gpu() -> tuple[Gpu | None, float]:
    """The first card, if it agrees with the CPU, and the work from which it is faster."""
    try:
        gpu = open_gpu(0)
    except DeviceError:
        return None, math.inf
    try:
        check_against_cpu(gpu)
        return gpu, least_work(race(gpu))
    except DeviceError as error:
        warn_of_fallback(error)
        return None, math.inf


def warn_of_fallback(error: DeviceError) -> None:
    warnings.warn(f"gpu-sfinch is using the CPU instead: {error}", RuntimeWarning, stacklevel=2)
