"""Boxes as a tree's bounds. A box's reach is the greatest of the nodes in it."""

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.jit import compiled, inlined
from gpu_sfinch.runtime.types import Floats
from gpu_sfinch.search.tree.layout import (
    COORDINATES,
    FAN_OUT,
    REACH,
    Lanes,
    Tree,
    greatest,
    least,
    lowered,
    row_of,
    used_lanes,
)


@inlined
def gaps_to(tree: Tree, branch: int, low: Floats, high: Floats) -> Lanes:
    """Lower bounds on the squared distances from a box to each box in a branch."""
    total = simd.splat(0.0, FAN_OUT)
    for column in range(tree.width):
        below = row_of(tree, branch, COORDINATES + column) - high[column]
        above = low[column] - row_of(tree, branch, COORDINATES + tree.width + column)
        gaps = simd.maximum(simd.maximum(below, above), 0.0)
        total = simd.multiply_add(total, gaps, gaps)
    return lowered(total)


@inlined
def probe(tree: Tree, branch: int, point: Floats) -> tuple[Lanes, int]:
    """Lower bounds on the squared distances to the items, and those whose reach it is in."""
    lower = gaps_to(tree, branch, point, point)
    return lower, simd.at_most(lower, row_of(tree, branch, REACH))


@inlined
def _to_high(tree: Tree, branch: int) -> int:
    """How many rows below the low corners the high ones are. A point is both."""
    return 0 if tree.branches[branch].is_leaf else tree.width


@compiled
def fit(tree: Tree, branch: int) -> None:
    """Shrink a branch's box onto its items."""
    header, used = tree.branches[branch], used_lanes(tree, branch)
    outer, to_high = tree.bounds[header.up], _to_high(tree, branch)
    outer[REACH, header.lane] = greatest(used, row_of(tree, branch, REACH))
    for row in range(COORDINATES, COORDINATES + tree.width):
        outer[row, header.lane] = least(used, row_of(tree, branch, row))
        outer[row + tree.width, header.lane] = greatest(used, row_of(tree, branch, row + to_high))


@inlined
def stretch(tree: Tree, branch: int, lane: int) -> bool:
    """Make a branch's box hold one item's. Say whether it had to grow."""
    header, inner, to_high = tree.branches[branch], tree.bounds[branch], _to_high(tree, branch)
    outer, own = tree.bounds[header.up], header.lane
    grows = inner[REACH, lane] > outer[REACH, own]
    for row in range(COORDINATES, COORDINATES + tree.width):
        grows |= inner[row, lane] < outer[row, own]
        grows |= inner[row + to_high, lane] > outer[row + tree.width, own]
    if grows:
        fit(tree, branch)
    return grows


@inlined
def middles(tree: Tree, branch: int, column: int) -> Lanes:
    """One coordinate of the middle of each item, doubled."""
    row = COORDINATES + column
    return row_of(tree, branch, row) + row_of(tree, branch, row + _to_high(tree, branch))
