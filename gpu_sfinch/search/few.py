"""Every first neighbour among a few points, in one compiled call with no index to set up.

Points are centred, scaled into the sketches' ball and rounded to int16, which changes a distance,
either way, by at most `rounding_margin`. So a first neighbour is within two margins of the nearest
rounded point, and only those within that are measured.
"""

import numpy as np

from gpu_sfinch.core.metric import CHUNK, Points, distance, read_point
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.dots import dot_pairs
from gpu_sfinch.runtime.intrinsics import lowest_bit
from gpu_sfinch.runtime.jit import allocating_entry, compiled
from gpu_sfinch.runtime.types import Floats, FloatTable, Int16Table, Int32Cube, Int32s, Int32Table
from gpu_sfinch.search import tuning
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.sketch.basis import PANEL, RADIUS, rounding_margin
from gpu_sfinch.search.sketch.layout import EVERYTHING
from gpu_sfinch.search.sketch.products import dot_four

_SMALLEST_RADIUS = 1e-130  # so that what underflows in a distance is far below one step
_ROWS = 4  # that share one pass over the panels


def are_few(points: Points, device: Device) -> bool:
    """Whether `all_first_neighbors` would beat an index, and no card was asked for by name."""
    count, width = points.values.shape
    is_small = (
        count * count * (width + 64) <= tuning.FEW_WORK and count * width <= tuning.FEW_VALUES
    )
    return count == 1 or (is_small and device.name != "cuda")


def all_first_neighbors(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """Each point's first neighbour, or itself if it is alone, and the squared distance."""
    count, width = points.values.shape
    plain = Points(np.empty((count, width + -width % CHUNK)), cosine=False)
    return _search(points, plain, rounding_margin(width))


@allocating_entry
def _search(points: Points, plain: Points, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """``plain`` takes the coordinates, so that no point is divided twice."""
    table = plain.as_float64
    count, n_pairs = len(table), (points.width + 1) // 2
    padded = count + -count % PANEL
    for slot in range(count):
        read_point(points, slot, table[slot])
    rounded = np.zeros((padded, 2 * n_pairs), np.int16)
    _round(table, np.zeros(table.shape[1]), rounded)
    rows, panels = rounded.view(np.int32), np.empty((padded // PANEL, n_pairs, PANEL), np.int32)
    norms, gaps = np.empty(padded, np.int32), np.empty((_ROWS, padded), np.int32)
    _transpose(rows, count, panels, norms)
    neighbors, lengths = np.zeros(count, np.int64), np.zeros(count)
    for first in range(0, count if count > 1 else 0, _ROWS):
        _scan(rows, first, panels, norms, gaps)
        for slot in range(first, min(first + _ROWS, count)):
            found = _settle(plain, slot, gaps[slot - first], norms[slot], margin)
            neighbors[slot], lengths[slot] = found
    return neighbors, lengths


@compiled
def _round(table: FloatTable, center: Floats, rounded: Int16Table) -> None:
    for row in table:
        for column in range(len(center)):
            center[column] += row[column]
    for column in range(len(center)):
        center[column] /= len(table)
    radius = _SMALLEST_RADIUS
    for row in table:
        squares = simd.splat(0.0, CHUNK)
        for column in range(0, len(center), CHUNK):
            offset = simd.load(row, column, CHUNK) - simd.load(center, column, CHUNK)
            squares = squares + offset * offset
        radius = max(radius, np.sqrt(simd.fold_sum(squares)))
    scale = RADIUS / radius
    for slot in range(len(table)):
        row, out = table[slot], rounded[slot]
        for column in range(len(out)):
            out[column] = np.int32(np.rint((row[column] - center[column]) * scale))


@compiled
def _transpose(rows: Int32Table, count: int, panels: Int32Cube, norms: Int32s) -> None:
    """Store the points by column, and their squared norms. Padding is never near."""
    for panel in range(len(panels)):
        columns, squares = panels[panel], simd.splat(np.int32(0), PANEL)
        for pair in range(len(columns)):
            for lane in range(PANEL):
                columns[pair, lane] = rows[panel * PANEL + lane, pair]
            column = simd.load(columns, pair * PANEL, PANEL)
            squares = dot_pairs(squares, column, column)
        simd.store(norms, panel * PANEL, squares)
    for slot in range(count, len(norms)):
        norms[slot] = EVERYTHING


@compiled
def _scan(rows: Int32Table, first: int, panels: Int32Cube, norms: Int32s, gaps: Int32Table) -> None:
    """For four rounded points, the squared distances to all, less their own squared norms."""
    n_words, zero = rows.shape[1], simd.splat(np.int32(0), PANEL)
    four = first * n_words, (first + 1) * n_words, (first + 2) * n_words, (first + 3) * n_words
    for at in range(0, len(norms), PANEL):
        a, b, c, d = dot_four(
            panels, at * n_words, n_words, rows, four, (zero, zero, zero, zero), False
        )
        squares = simd.load(norms, at, PANEL)
        simd.store(gaps[0], at, squares - a - a)
        simd.store(gaps[1], at, squares - b - b)
        simd.store(gaps[2], at, squares - c - c)
        simd.store(gaps[3], at, squares - d - d)


@compiled
def _settle(plain: Points, slot: int, gaps: Int32s, norm: int, margin: float) -> tuple[int, float]:
    """Candidates are measured in order, so ties go to the lowest."""
    gaps[slot] = EVERYTHING
    negated = simd.splat(np.int32(-EVERYTHING), PANEL)
    for at in range(0, len(gaps), PANEL):
        negated = simd.maximum(negated, 0 - simd.load(gaps, at, PANEL))
    reach = np.sqrt(np.float64(norm - simd.fold_max(negated))) + 2 * margin
    limit = int(min(reach * reach - norm, EVERYTHING - 1))
    neighbor, least = slot, np.inf
    for at in range(0, len(gaps), PANEL):
        lanes = simd.at_most(simd.load(gaps, at, PANEL), limit)
        while lanes and least > 0:
            other = at + lowest_bit(lanes)
            lanes &= lanes - 1
            length = distance(plain, slot, plain, other)
            if length < least:
                neighbor, least = other, length
    return neighbor, least
