"""What runs on a Dask worker. Each task uses one thread, as Dask expects, or the worker's GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_sfinch.core.errors import rows_counted_from
from gpu_sfinch.core.exact_sum import expand_groups, sum_groups
from gpu_sfinch.core.metric import Points, centroid_points
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.runtime.threads import on_one_thread
from gpu_sfinch.runtime.types import NONE
from gpu_sfinch.search.cells.routing import CELL_SIZE
from gpu_sfinch.search.cuda.gpu import Gpu
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.dispatch import asking_space, visits_on
from gpu_sfinch.search.knn import Exact, Ranking, nearest_neighbors

Offers = tuple[np.ndarray, np.ndarray, np.ndarray]  # for `offer_all`


class Block(NamedTuple):
    """Consecutive nodes of a level: rows, or with ``counts`` the sums of clusters."""

    first: int
    values: np.ndarray
    counts: np.ndarray | None = None


@on_one_thread()
def checked_block(rows: Any, first: int, cosine: bool) -> Block:
    with rows_counted_from(first):
        return Block(first, as_points(rows, cosine).values)


class CellBlock(NamedTuple):
    """The nodes of some whole cells, and the cells that they visit."""

    nodes: np.ndarray
    values: np.ndarray
    counts: np.ndarray | None
    homes: np.ndarray
    routes: np.ndarray
    n_visited: np.ndarray


@on_one_thread()
def search_blocks(blocks: Sequence[Block], k: int, cosine: bool, device: Device) -> Offers:
    """Each node of some blocks, its ``k`` nearest among them, and how far."""
    nodes = np.concatenate([block.first + np.arange(len(block.values)) for block in blocks])
    points = _points(_joined(blocks, "values"), _joined(blocks, "counts"), cosine)
    return _offers(nodes, nearest_neighbors(points, k, Exact(device)))


@on_one_thread()
def visit_blocks(blocks: Sequence[CellBlock], k: int, cosine: bool, device: Device) -> Offers:
    """The same, of the nodes that it meets in a visit."""
    order = np.argsort(_joined(blocks, "nodes"))  # for the ties
    nodes, values, counts, homes, routes, n_visited = (
        _joined(blocks, name, order) for name in CellBlock._fields
    )
    if len(nodes) < 2:
        return _offers(nodes, (np.full((len(nodes), k), NONE), np.zeros((len(nodes), k))))
    points = _points(values, counts, cosine)

    def visit(gpu: Gpu | None) -> Ranking:
        space = asking_space(points, k)
        by_cell = visits_on(gpu, space, np.arange(len(nodes)), homes)
        by_cell.stay_home()
        by_cell.visit(routes, n_visited)
        return space.ranking()

    return _offers(nodes, device.run(int(n_visited.sum()) * CELL_SIZE * points.width, visit))


def _joined(blocks: Sequence[Any], name: str, order: Any = slice(None)) -> Any:
    parts = [getattr(block, name) for block in blocks]
    return None if parts[0] is None else np.concatenate(parts)[order]


def _points(values: np.ndarray, counts: np.ndarray | None, cosine: bool) -> Points:
    return as_points(values, cosine) if counts is None else centroid_points(values, counts, cosine)


def _offers(nodes: np.ndarray, ranking: Ranking) -> Offers:
    (found, squared), nodes = ranking, nodes.astype(np.int32)
    others = np.where(found == NONE, NONE, nodes[found])
    return nodes.repeat(found.shape[1]), others.ravel(), squared.ravel()


def partial_sums(
    block: Block, members: np.ndarray, edges: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Unrounded terms of the block's share of each cluster's sum, for each run of clusters."""
    clusters, labels = np.unique(members, return_inverse=True)
    terms, owners = expand_groups(Points(block.values, cosine=False), labels)
    owners = clusters[owners]
    splits = np.searchsorted(owners, edges[1:-1])
    return list(zip(np.split(terms, splits), np.split(owners, splits), strict=True))


def summed_block(
    shares: Sequence[tuple[np.ndarray, np.ndarray]], first: int, counts: np.ndarray
) -> Block:
    terms, owners = (np.concatenate(parts) for parts in zip(*shares, strict=True))
    return Block(first, sum_groups(Points(terms, cosine=False), owners - first), counts)
