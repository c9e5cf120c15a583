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
from gpu_sfinch.search.device import Device
from gpu_sfinch.search.knn import Exact, nearest_neighbors


class Block(NamedTuple):
    """Consecutive nodes of a level: rows, or with ``counts`` the sums of clusters."""

    first: int
    values: np.ndarray
    counts: np.ndarray | None = None


@on_one_thread()
def checked_block(rows: Any, first: int, cosine: bool) -> Block:
    with rows_counted_from(first):
        return Block(first, as_points(rows, cosine).values)


@on_one_thread()
def search_blocks(
    blocks: Sequence[Block], k: int, cosine: bool, device: Device
) -> tuple[np.ndarray, ...]:
    """For `offer_all`: each node of some blocks, its ``k`` nearest among them, and how far."""
    nodes = np.concatenate([block.first + np.arange(len(block.values)) for block in blocks])
    values = np.concatenate([block.values for block in blocks])
    if blocks[0].counts is None:
        points = as_points(values, cosine)
    else:
        points = centroid_points(values, np.concatenate([block.counts for block in blocks]), cosine)
    found, squared = nearest_neighbors(points, k, Exact(device))
    nodes = nodes.astype(np.int32)
    return nodes.repeat(k), np.where(found == NONE, NONE, nodes[found]).ravel(), squared.ravel()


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
