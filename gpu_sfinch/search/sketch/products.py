"""Dot products of int16 queries with one panel of int16 points, which is stored by column."""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.jit import inlined
from gpu_sfinch.runtime.types import Int32s, Int32Table
from gpu_sfinch.search.sketch.basis import PANEL
from gpu_sfinch.search.sketch.layout import PanelInts


@inlined
def dot_one(columns: Int32Table, query: Int32s) -> PanelInts:
    products = simd.splat(np.int32(0), PANEL)
    for pair in range(len(columns)):
        products = simd.dot_pairs(products, simd.load(columns, pair * PANEL, PANEL), query[pair])
    return products


@inlined
def dot_four(
    columns: Int32Table, a: Int32s, b: Int32s, c: Int32s, d: Int32s
) -> tuple[PanelInts, PanelInts, PanelInts, PanelInts]:
    """Four queries share each load."""
    with_a = with_b = with_c = with_d = simd.splat(np.int32(0), PANEL)
    for pair in range(len(columns)):
        column = simd.load(columns, pair * PANEL, PANEL)
        with_a = simd.dot_pairs(with_a, column, a[pair])
        with_b = simd.dot_pairs(with_b, column, b[pair])
        with_c = simd.dot_pairs(with_c, column, c[pair])
        with_d = simd.dot_pairs(with_d, column, d[pair])
    return with_a, with_b, with_c, with_d
