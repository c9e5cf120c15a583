"""Say what GPU set-up there is, and whether it works."""

from gpu_sfinch.runtime.cuda import DeviceError, NoGpuError, explained, load_cupy
from gpu_sfinch.search.cuda.check import check_against_cpu
from gpu_sfinch.search.cuda.gpu import open_gpu
from gpu_sfinch.search.device import parse_device


def diagnose(device: str = "auto") -> tuple[list[str], bool]:
    """Lines to print, and False if a GPU set-up that is present or asked for does not work."""
    chosen = parse_device(device)
    if chosen.name == "cpu":
        return ["GPU: not looked for, since the device is cpu"], True
    lines = []
    try:
        cupy = load_cupy()
        lines.append(f"CuPy: {cupy.__version__}")
        with explained(whatever=True):
            runtime = cupy.cuda.runtime
            lines.append(f"Driver's CUDA: {_version(runtime.driverGetVersion())}")
            lines.append(f"CuPy's CUDA: {_version(runtime.runtimeGetVersion())}")
        gpu = open_gpu(chosen.index)
        with gpu.active(), explained(whatever=True):
            free = gpu.free_bytes() / 2**30
        major, minor = gpu.capability
        lines.append(f"cuda:{gpu.index}: {gpu.name}, sm_{major}{minor}, {free:.1f} GiB free")
        check_against_cpu(gpu)
    except DeviceError as error:
        if isinstance(error, NoGpuError) and chosen.name == "auto":
            return [f"GPU: none in use, so the CPU does all the work ({error})"], True
        return [*lines, f"GPU: {error}"], False
    return [*lines, "GPU against CPU: the same neighbours and distances, bit for bit"], True


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}" if number else "none"
