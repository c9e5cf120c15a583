"""What a search is told about the hierarchy that it serves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpu_sfinch.search.sketch.basis import SharedAxes

METHODS = ("auto", "spheres", "projected", "exhaustive")

Ancestors = Callable[[np.ndarray], Sequence[np.ndarray]]  # slots' clusters, finest level first


@dataclass
class Settings:
    """What the searches of one hierarchy have in common."""

    method: str = "auto"
    once: bool = False  # a space is searched one time only, so no index is kept
    axes: SharedAxes = field(init=False)

    def __post_init__(self) -> None:
        self.axes = SharedAxes(self.once)
