"""Nested hyperspheres as a tree's bounds, after Ushiana, Fujiwara and Shiokawa.

Each branch has one centre and two radii. The first sphere holds the points below the branch, and
prunes the neighbour search (Algorithm 1). The second, its reach, holds their neighbour balls, and
prunes the reverse search (Algorithm 2).
"""

import numpy as np

from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.intrinsics import lowest_bit, stack_array
from gpu_sfinch.runtime.jit import compiled, inlined
from gpu_sfinch.runtime.types import Floats
from gpu_sfinch.search.space import FOR_INDEX
from gpu_sfinch.search.tree.layout import (
    COORDINATES,
    FAN_OUT,
    MAX_WIDTH,
    REACH,
    SLACK,
    TINY,
    Lanes,
    Tree,
    greatest,
    row_of,
    squares_to,
    used_lanes,
)

_CENTERING_STEPS = 4


@inlined
def probe(tree: Tree, branch: int, point: Floats) -> tuple[Lanes, int]:
    """Lower bounds on the squared distances to the items, and those whose reach it is in.

    Inside a sphere the bound is negative, the more so the deeper, which orders the visits.
    """
    apart = simd.sqrt(squares_to(tree, branch, point)) * (1 - SLACK)
    gaps = apart - row_of(tree, branch, COORDINATES + tree.width)
    return gaps * simd.maximum(gaps, 0.0 - gaps), simd.at_most(apart, row_of(tree, branch, REACH))


@inlined
def _radii(tree: Tree, branch: int) -> tuple[Lanes, Lanes]:
    """Both of each item's. A point has only its neighbour ball."""
    reaches = row_of(tree, branch, REACH)
    if tree.branches[branch].is_leaf:
        return simd.splat(0.0, FAN_OUT), simd.sqrt(simd.maximum(reaches, 0.0))
    return row_of(tree, branch, COORDINATES + tree.width), reaches


@inlined
def _from_center(tree: Tree, branch: int, center: Floats) -> Lanes:
    tree.space.counts[FOR_INDEX] += tree.branches[branch].count
    return simd.sqrt(squares_to(tree, branch, center))


@inlined
def _enclose(tree: Tree, branch: int, center: Floats) -> None:
    """Give a branch the smallest spheres around ``center`` that hold its items'."""
    header, used = tree.branches[branch], used_lanes(tree, branch)
    outer, (radii, reaches) = tree.bounds[header.up], _radii(tree, branch)
    apart = _from_center(tree, branch, center) + TINY
    outer[COORDINATES + tree.width, header.lane] = greatest(used, apart + radii) * (1 + SLACK)
    outer[REACH, header.lane] = greatest(used, apart + reaches) * (1 + SLACK)


@compiled
def fit(tree: Tree, branch: int) -> None:
    """Centre a branch's spheres anew: on its items' mean, and then towards the farthest."""
    header, used = tree.branches[branch], used_lanes(tree, branch)
    center, radii = stack_array(MAX_WIDTH, np.float64), _radii(tree, branch)[0]
    for column in range(tree.width):
        coordinates = simd.select(used, row_of(tree, branch, COORDINATES + column), 0.0)
        center[column] = simd.fold_sum(coordinates) / header.count
    for step in range(_CENTERING_STEPS):
        extents = _from_center(tree, branch, center) + radii
        lane = lowest_bit(used & simd.at_most(0.0 - extents, -greatest(used, extents)))
        for column in range(tree.width):
            center[column] += (tree.bounds[branch, COORDINATES + column, lane] - center[column]) / (
                step + 4
            )
    for column in range(tree.width):
        tree.bounds[header.up, COORDINATES + column, header.lane] = center[column]
    _enclose(tree, branch, center)


@compiled
def stretch(tree: Tree, branch: int) -> bool:
    """Make a branch's spheres hold its items', about the same centre. Say whether they grew."""
    header, center = tree.branches[branch], stack_array(MAX_WIDTH, np.float64)
    outer, own = tree.bounds[header.up], header.lane
    for column in range(tree.width):
        center[column] = outer[COORDINATES + column, own]
    radius, reach = outer[COORDINATES + tree.width, own], outer[REACH, own]
    _enclose(tree, branch, center)
    return (outer[COORDINATES + tree.width, own] > radius) | (outer[REACH, own] > reach)


@inlined
def middles(tree: Tree, branch: int, column: int) -> Lanes:
    """One coordinate of the centre of each item."""
    return row_of(tree, branch, COORDINATES + column)
