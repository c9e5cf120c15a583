"""The arrays of a tree, and what both geometries do with them."""

from typing import Annotated, Any

import numba
import numpy as np

from gpu_sfinch.core.metric import CHUNK, Points, coordinate, read_point
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.jit import generic, inlined
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.structs import Struct, aligned_zeros
from gpu_sfinch.runtime.types import FloatCube, Floats, Int32s, Int32Table, record, records
from gpu_sfinch.search.space import Space

FAN_OUT = 16
MAX_DEPTH = 128
MAX_WIDTH = 32 * CHUNK  # wider points are bounded by this many of their columns

# Bounds are shrunk, and radii stretched, by these. See docs/exactness.md.
SLACK, TINY = 2.0**-30, 1e-150

# A branch's rows of `Tree.bounds`. The coordinates are those of a leaf's points, of spheres'
# centres or of boxes' low corners, and after them come the radii or the high corners.
REACH, COORDINATES = 0, 1

BRANCH = record(
    up="i4",  # NONE at the root
    lane="u1",  # its place in `up`
    count="u1",
    is_leaf="?",
    wear="u1",  # changes since its bound was last made tight
)

Lanes = Annotated[Any, simd.Vector(numba.float64, FAN_OUT)]


class Tree(Struct):
    """Branches of up to `FAN_OUT` items: slots of the space in a leaf, else other branches.

    A branch holds its items' bounds by column, and tests them all at once. A node's ``place`` is
    ``leaf * FAN_OUT + lane + 1``, and 0 while it is not in the tree.
    """

    space: Space
    spherical: bool
    columns: Int32s  # of the points, that the bounds are drawn in
    width: int  # how many those are
    branches: Annotated[np.ndarray, records(BRANCH)]
    items: Int32Table
    bounds: FloatCube  # (branches, rows, FAN_OUT)
    n_branches: int
    root: int
    n_strays: int  # nodes placed since the build, or at it without a cluster

    def __init__(self, space: Space, columns: np.ndarray, spherical: bool, capacity: int) -> None:
        super().__init__()
        self.space, self.spherical = space, spherical
        self.columns, self.width = columns.astype(np.int32), len(columns)
        self.branches = zeros(capacity, BRANCH)
        self.items = aligned_zeros((capacity, FAN_OUT), np.int32)
        n_rows = COORDINATES + self.width + (1 if spherical else self.width)
        self.bounds = aligned_zeros((capacity, n_rows, FAN_OUT), np.float64)


@inlined
def read_position(tree: Tree, points: Points, slot: int, out: Floats) -> None:
    """Write a point's coordinates in the tree's columns to ``out``, of `MAX_WIDTH`."""
    if tree.width == points.width:
        read_point(points, slot, out)
    else:
        for at in range(tree.width):
            out[at] = coordinate(points, slot, tree.columns[at])


@inlined
def used_lanes(tree: Tree, branch: int) -> int:
    return (1 << np.int64(tree.branches[branch].count)) - 1  # type: ignore[return-value]


@inlined
def row_of(tree: Tree, branch: int, row: int) -> Lanes:
    return simd.load(tree.bounds, (branch * tree.bounds.shape[1] + row) * FAN_OUT, FAN_OUT)


@inlined
def squares_to(tree: Tree, branch: int, point: Floats) -> Lanes:
    """Squared distances from a point to the coordinates in each lane, not quite canonical."""
    total = simd.splat(0.0, FAN_OUT)
    for column in range(tree.width):
        gaps = row_of(tree, branch, COORDINATES + column) - point[column]
        total = simd.multiply_add(total, gaps, gaps)
    return total


@generic
def lowered(squares: Any) -> Any:
    """A computed squared distance, less all that rounding may have added."""
    return squares * (1 - SLACK) - TINY * TINY


@inlined
def least(lanes: int, values: Lanes) -> float:
    return simd.fold_min(simd.select(lanes, values, np.inf))


@inlined
def greatest(lanes: int, values: Lanes) -> float:
    return simd.fold_max(simd.select(lanes, values, -np.inf))
