"""Dot products of queries with one panel of nodes, which is stored by column.

A *word* is an int32 that holds four bytes or two int16. Offsets count words flat, since slicing
an array would cost as much as a short product.
"""

from typing import Any

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.dots import BYTE_OFFSET, SUMS_IN_HALVES, dot_pairs, dot_quads
from gpu_sfinch.runtime.jit import generic, inlined
from gpu_sfinch.runtime.types import Int32Cube, Int32Table
from gpu_sfinch.search.sketch.basis import PANEL

LOW_HALVES = 0b00110011  # the lanes, of eight bytes, that are in the low half of a word


@inlined
def pair(low: int, high: int) -> int:
    return low & 0xFFFF | high << 16


@inlined
def stored_quad(quad: int) -> int:
    """A word of signed bytes as a panel holds it."""
    return (
        ((quad & 0xFFFFFFFF ^ 0x80808080) - (128 - BYTE_OFFSET) * 0x01010101)
        if BYTE_OFFSET
        else quad
    )


@inlined
def byte_start(low_sum: int, high_sum: int, half: int) -> int:
    """What a product of bytes starts from, to come out as the true one plus twice ``half``.

    The sums are of the query's bytes in the low and the high half of each word. It is exact if each
    half's product plus ``half`` fits an int16, and is never too low unless one is above that.
    """
    low, high = half - BYTE_OFFSET * low_sum, half - BYTE_OFFSET * high_sum
    return pair(low, high) if SUMS_IN_HALVES else low + high


@generic
def _add(total: Any, column: Any, table: Int32Table, at: int, are_bytes: bool) -> Any:
    word = simd.spread(table, at, PANEL)
    return dot_quads(total, column, word) if are_bytes else dot_pairs(total, column, word)


@generic
def _finish(total: Any, are_bytes: bool) -> Any:
    if are_bytes and SUMS_IN_HALVES:
        return dot_pairs(simd.splat(np.int32(0), PANEL), total, 0x10001)
    return total


@generic
def dot_one(
    panels: Int32Cube,
    first: int,
    n_words: int,
    table: Int32Table,
    row: int,
    total: Any,
    are_bytes: bool,
) -> Any:
    """``total`` plus the products of the words from the offsets ``first`` and ``row``."""
    for word in range(n_words):
        column = simd.load(panels, first + word * PANEL, PANEL)
        total = _add(total, column, table, row + word, are_bytes)
    return _finish(total, are_bytes)


@generic
def dot_four(
    panels: Int32Cube,
    first: int,
    n_words: int,
    table: Int32Table,
    rows: Any,
    totals: Any,
    are_bytes: bool,
) -> Any:
    """The same for four rows, which share each load."""
    a, b, c, d = totals
    for word in range(n_words):
        column = simd.load(panels, first + word * PANEL, PANEL)
        a = _add(a, column, table, rows[0] + word, are_bytes)
        b = _add(b, column, table, rows[1] + word, are_bytes)
        c = _add(c, column, table, rows[2] + word, are_bytes)
        d = _add(d, column, table, rows[3] + word, are_bytes)
    return (
        _finish(a, are_bytes),
        _finish(b, are_bytes),
        _finish(c, are_bytes),
        _finish(d, are_bytes),
    )
