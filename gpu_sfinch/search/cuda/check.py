"""A short comparison of a card with the CPU."""

from functools import partial

import numpy as np

from gpu_sfinch.core.validation import as_points
from gpu_sfinch.runtime.cuda import DeviceError, explained
from gpu_sfinch.search.cpu import CpuSearch
from gpu_sfinch.search.cuda.gpu import Gpu
from gpu_sfinch.search.cuda.search import GpuSearch
from gpu_sfinch.search.settings import Settings
from gpu_sfinch.search.space import NEAREST, Space, ask_all

_ROWS = 150


def check_against_cpu(gpu: Gpu) -> None:
    """Raise `DeviceError` unless both filters find the CPU's neighbours and distances exactly."""
    rng = np.random.default_rng(0)
    tied = rng.integers(1, 9, (_ROWS, 3)) * 37 / 255
    near = rng.choice([-300, 300], (_ROWS, 1)) + rng.standard_normal((_ROWS, 70))
    for method, rows, cosine in (
        ("spheres", tied, True),
        ("exhaustive", tied, False),
        ("exhaustive", near.astype(np.float32), False),
    ):
        found = []
        for search in (CpuSearch, partial(GpuSearch, gpu)):
            space = Space(as_points(rows, cosine))
            ask_all(space, np.arange(_ROWS), NEAREST)
            with explained(whatever=search is not CpuSearch):
                search(space, Settings(method, once=True)).run(space)
            found.append(space.nodes[["neighbor", "distance"]].tolist())
        if found[0] != found[1]:
            raise DeviceError(
                f"{gpu.name} and the CPU found different neighbours with search={method!r}. "
                'Use device="cpu", and report this with the output of `sfinch doctor`'
            )
