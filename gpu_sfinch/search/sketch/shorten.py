"""From a fine sketch to the short ones that the stages read, and from limits to scores.

Scaling, clipping, pulling into a ball and replacing some coordinates by their norm never lengthen a
distance. Rounding to bytes does, so each sketch's own error is added to its scores.
See docs/exactness.md.
"""

from typing import Any

import numpy as np

from gpu_sfinch.core.metric import CHUNK
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.dots import MOST_BYTE, dot_pairs
from gpu_sfinch.runtime.jit import compiled, generic, inlined
from gpu_sfinch.runtime.types import Int16s, Int32s
from gpu_sfinch.search.sketch.basis import BYTE_RADIUS, PANEL
from gpu_sfinch.search.sketch.layout import LANES, Sketch, Workspace
from gpu_sfinch.search.sketch.products import LOW_HALVES, byte_start, pair, stored_quad
from gpu_sfinch.search.sketch.stages import MOST_STAGES


@inlined
def squared_norm(pairs: Int32s) -> int:
    squares = simd.splat(np.int32(0), LANES)
    for word in range(0, len(pairs), LANES):
        some = simd.load(pairs, word, LANES)
        squares = dot_pairs(squares, some, some)
    return simd.fold_sum(squares)


@generic
def _scaled(sketch: Sketch, fine: Int16s, column: int) -> Any:
    values = simd.convert(simd.load(fine, column, CHUNK), np.float64) * sketch.byte_scale
    if column < sketch.n_brief:
        return simd.minimum(simd.maximum(values, -MOST_BYTE), MOST_BYTE)
    return values


@compiled
def write_brief(sketch: Sketch, work: Workspace, fine: Int16s, row: int) -> None:
    """Write a row's bytes, and its start and term for each stage that reads them."""
    squares = simd.splat(0.0, CHUNK)
    for column in range(0, sketch.n_fine, CHUNK):
        values = _scaled(sketch, fine, column)
        squares = simd.multiply_add(squares, values, values)
    total, n_stages = simd.fold_sum(squares), len(sketch.stages)
    factor, out = min(1.0, BYTE_RADIUS / np.sqrt(total)), work.row_bytes[row, 8 * n_stages :]
    squares = errors = norms = sums = simd.splat(0.0, CHUNK)
    at = 0
    for column in range(0, sketch.n_brief, CHUNK):
        values = _scaled(sketch, fine, column) * factor
        simd.store(out, column, simd.convert(values, np.int8))
        whole = simd.convert(simd.convert(values, np.int32), np.float64)
        squares = simd.multiply_add(squares, values, values)
        errors = simd.multiply_add(errors, values - whole, values - whole)
        norms, sums = simd.multiply_add(norms, whole, whole), sums + whole
        if column + CHUNK < 4 * sketch.stages[at].last:
            continue
        rest = np.rint(np.sqrt(max(total * factor**2 - simd.fold_sum(squares), 0.0)))
        error = sketch.stages[at].error_weight * (simd.fold_sum(errors) + 0.251)  # with the rest's
        norm, low = (
            int(simd.fold_sum(norms) + rest**2 - error) - 1,
            simd.select(LOW_HALVES, sums, 0.0),
        )
        start = byte_start(int(simd.fold_sum(low)), int(simd.fold_sum(sums - low)), -(norm // 4))
        work.rows[row, 2 * at], work.rows[row, 2 * at + 1] = start, pair(int(rest), 1)
        work.terms[at] = pair(int(rest), -(norm // 2))
        at += 1


@compiled
def write_coarse(sketch: Sketch, work: Workspace, fine_pairs: Int32s, row: int) -> None:
    """The same for the last stage."""
    at = len(sketch.stages) - 1
    stage = sketch.stages[at]
    coarse = work.rows[row, 2 * len(sketch.stages) :][stage.first : stage.last]
    n_whole = len(coarse) - len(coarse) % LANES
    for word in range(0, n_whole, LANES):
        simd.store(coarse, word, simd.load(fine_pairs, word, LANES))
    norm = np.int64(squared_norm(fine_pairs[:n_whole]))
    for word in range(n_whole, len(coarse)):
        coarse[word] = fine_pairs[word]
        norm += int(np.int16(coarse[word])) ** 2 + (int(coarse[word]) >> 16) ** 2
    if len(coarse) > 1:  # of two columns, the second is worth more than its norm
        norm -= (int(coarse[-1]) >> 16) ** 2
        rest = int(np.rint(np.sqrt(np.float64(squared_norm(fine_pairs) - norm))))
        coarse[-1], norm = pair(coarse[-1], rest), norm + rest * rest
    work.rows[row, 2 * at] = work.terms[at] = -(norm // 2)


@compiled
def enter(sketch: Sketch, work: Workspace, position: int) -> None:
    """Write a node's row and its lane of a panel."""
    if sketch.n_brief:
        write_brief(sketch, work, sketch.fine[position], 0)
    if sketch.n_coarse:
        write_coarse(sketch, work, sketch.fine_pairs[position], 0)
    for word in range(sketch.rows.shape[1]):
        sketch.rows[position, word] = work.rows[0, word]
    words, n_quads = work.rows[0, 2 * len(sketch.stages) :], sketch.n_brief // 4
    panel, lane = sketch.panels[position // PANEL], position % PANEL
    for word in range(n_quads + sketch.n_coarse // 2):
        panel[word, lane] = stored_quad(words[word]) if word < n_quads else words[word]
    for at in range(len(sketch.stages)):
        panel[sketch.stages[at].term, lane] = work.terms[at]


@generic
def as_floors(limits: Any, slopes: Any) -> Any:
    """Pairs whose fine sketches are within these limits score higher than this."""
    return simd.convert(simd.convert(limits, np.float32) * slopes - 2, np.int32)


@inlined
def set_limit(sketch: Sketch, work: Workspace, row: int, limit: int) -> None:
    work.limits[row], slopes = limit, simd.load(sketch.slopes, 0, MOST_STAGES)
    simd.store(work.floors[row], 0, as_floors(simd.splat(np.int32(limit), MOST_STAGES), slopes))
