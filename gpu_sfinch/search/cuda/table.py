"""The device's copy of a range of a space's slots."""

from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime.cuda import ORIGINALS
from gpu_sfinch.runtime.jit import entry
from gpu_sfinch.runtime.threads import run_chunks
from gpu_sfinch.runtime.types import Slots, record, records
from gpu_sfinch.search.cuda.gpu import WARP, DeviceArray, Gpu, blocks_for
from gpu_sfinch.search.space import Space, reach

FORMATS = ("uint8", "float16", "bfloat16", "float32", "float64")  # as in common.cuh
NODE = record(key="i8", reach="f8", slot="i4", present="i4")  # as in search.cuh
WARPS = 4  # in a block of most kernels
RECORDS_A_CHUNK = 1 << 16  # for one thread of the host


class DevicePoints(NamedTuple):
    """The four arguments by which a kernel reads points."""

    values: DeviceArray
    format: int
    divisors: DeviceArray | None
    width: int


def row_bytes(space: Space) -> int:
    """No less than a row's values, its record and its share of either filter."""
    return space.points.width * (space.points.itemsize + 3) + 160


def original_on(gpu: Gpu, points: Points) -> DeviceArray | None:
    """The caller's own array, if the points came from this card and kernels can read it."""
    original = ORIGINALS.get(points)
    if original is None or original.device.id != gpu.index or not original.flags.c_contiguous:
        return None
    is_readable = original.dtype.name in FORMATS and original.shape == points.values.shape
    return original if is_readable else None


def send_points(
    gpu: Gpu, points: Points, rows: slice | np.ndarray, capacity: int | None = None
) -> DevicePoints:
    """Some points on the card. A range of those that came from it is not copied."""
    original = original_on(gpu, points)
    if original is not None and isinstance(rows, slice):
        values = original[rows]
    else:
        values = gpu.upload(points.values[rows], capacity)
    is_divided = points.cosine or points.weighted
    divisors = gpu.upload(points.divisors[rows], capacity) if is_divided else None
    return DevicePoints(values, FORMATS.index(values.dtype.name), divisors, points.width)


def scatter(gpu: Gpu, rows: np.ndarray, places: DeviceArray, table: DeviceArray) -> None:
    """Write ``rows`` into those rows of ``table`` that ``places`` lists."""
    arguments = gpu.upload(rows), places, len(rows), rows.nbytes // len(rows), table
    launch_warps(gpu, "update.scatter_rows", len(rows), *arguments)


def launch_warps(gpu: Gpu, kernel: str, warps: int, *arguments: Any, splits: int = 1) -> None:
    gpu.launch(kernel, (blocks_for(warps, WARPS), splits), WARPS * WARP, *arguments)


class Table:
    """Slots from ``start`` up to ``stop``, with room for ``capacity``. Row 0 is slot ``start``."""

    def __init__(self, gpu: Gpu, space: Space, start: int, stop: int, capacity: int) -> None:
        self.gpu, self.space, self.start = gpu, space, start
        self.size, self.capacity = stop - start, capacity
        self.itemsize = space.points.itemsize
        self.points = send_points(gpu, space.points, slice(start, stop), capacity)
        self.nodes = gpu.upload(self._records(np.arange(start, stop, dtype=np.int32)), capacity)

    def present_rows(self) -> np.ndarray:
        present = self.space.nodes["present"][self.start : self.start + self.size]
        return np.flatnonzero(present).astype(np.int32)

    def grow(self, capacity: int) -> None:
        """Make room, by copying on the device."""
        gpu, (values, format, divisors, width) = self.gpu, self.points
        divisors = None if divisors is None else gpu.grown(divisors, capacity)
        self.points = DevicePoints(gpu.grown(values, capacity), format, divisors, width)
        self.nodes, self.capacity = gpu.grown(self.nodes, capacity), capacity

    def update(self, changed: np.ndarray, moved: np.ndarray) -> None:
        """Resend some nodes, and the points of those that moved. For a table of a whole space."""
        gpu, points, self.size = self.gpu, self.space.points, self.space.size
        if len(changed):
            scatter(gpu, self._records(changed), gpu.upload(changed), self.nodes)
        if len(moved):
            places = gpu.upload(moved)
            scatter(gpu, points.values[moved], places, self.points.values)
            if self.points.divisors is not None:
                scatter(gpu, points.divisors[moved], places, self.points.divisors)

    def _records(self, slots: np.ndarray) -> np.ndarray:
        out = np.empty(len(slots), NODE)
        run_chunks(partial(_describe, self.space, slots, out), len(slots), RECORDS_A_CHUNK)
        return out


@entry
def _describe(
    space: Space, slots: Slots, out: Annotated[np.ndarray, records(NODE)], start: int, stop: int
) -> None:
    for at in range(start, stop):
        node, sent = space.nodes[slots[at]], out[at]
        sent.key, sent.slot, sent.present = node.key, slots[at], node.present
        sent.reach = reach(space, slots[at])
