"""``sfinch compile``: compile everything now, as for a container image."""

import importlib
import pkgutil
from argparse import Namespace

import gpu_sfinch
from gpu_sfinch.runtime import jit
from gpu_sfinch.runtime.progress import progress_bar

_OPTIONAL = ("gpu_sfinch.plot", "gpu_sfinch.scale.distributed")  # they have no compiled code


def run(_arguments: Namespace) -> None:
    for module in pkgutil.walk_packages(gpu_sfinch.__path__, "gpu_sfinch."):
        if module.name not in _OPTIONAL:
            importlib.import_module(module.name)
    if not jit.has_cache():
        raise OSError("there is no writable folder for compiled code: set NUMBA_CACHE_DIR")
    for function in progress_bar(iterable=jit.ENTRY_POINTS, desc="compiling"):
        function.compile()
    print(f"{len(jit.ENTRY_POINTS)} functions are compiled for this machine's processor.")
