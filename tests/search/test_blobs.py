"""Spanning trees between far parts, against Prim's rule on all pairs."""

import numpy as np
import pytest

from gpu_sfinch.core.validation import as_points
from gpu_sfinch.search import blobs, facing, joining, tuning
from gpu_sfinch.search.device import Device
from tests import oracle

KINDS = "plain", "tied", "in line", "stray", "offset", "tiny", "huge"


def by_prim(X, parts, metric):
    points = oracle.points_of(X, np.ones(len(X)), metric)
    squared, is_in, links = oracle.distances(points, points), parts == 0, set()
    while not is_in.all():
        across = np.where(is_in[:, None] != is_in, squared, np.inf)
        low, high = divmod(int(across.argmin()), len(X))
        links.add((squared[low, high], low, high))
        is_in |= np.isin(parts, parts[[low, high]])
    return links


def far_blobs(kind, seed):
    rng = np.random.default_rng(seed)
    parts = rng.permutation(np.r_[np.arange(480) % 6, 6, 6, 7]).astype(np.int32)
    if kind == "tied":  # cubes on a lattice
        return 9.0 * np.eye(8)[parts] + rng.integers(2, size=(len(parts), 8)), parts
    X = rng.normal(size=(8, 12))[parts] + rng.normal(0, 0.1, (len(parts), 12))
    if kind == "in line":  # the shadows are as long as the links, so only the margin keeps those
        return (5.0 * parts + rng.integers(3, size=len(parts)) / 3)[:, None] * X[0] + X[1], parts
    if kind == "stray":  # one point stretches its blob's scale, so the codes of the rest are blunt
        X = np.column_stack([X, 300 * (np.arange(len(X)) == parts.argmin())])
    return {"stray": X, "plain": X, "offset": X + 1e9, "tiny": X * 1e-90, "huge": X * 1e90}[
        kind
    ], parts


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "metric"),
    [(kind, "euclidean") for kind in KINDS] + [("plain", "cosine")],
)
def test_the_tree_is_the_least(monkeypatch, kind, metric, seed):
    monkeypatch.setattr(facing, "_CHUNK_PRODUCTS", 0)
    monkeypatch.setattr(tuning, "SMALL_PART", 10)
    monkeypatch.setattr(tuning, "FEW_ASKERS", 10)
    X, parts = far_blobs(kind, seed)
    points, expected = as_points(X, metric == "cosine"), by_prim(X, parts, metric)
    assert set(blobs.spanning_links(points, parts)) >= expected
    starts, ends, squared = joining.spanning_edges(points, parts, Device("cpu"))
    assert set(zip(squared, *np.sort([starts, ends], axis=0), strict=True)) == expected


@pytest.mark.parametrize("width", [7, 16, 17, 100])
def test_many_small_parts_need_no_index(monkeypatch, width):
    monkeypatch.setattr(joining.NearestOutside, "outgoing", None)
    rng, parts = np.random.default_rng(width), np.arange(800, dtype=np.int32) % 24
    X = rng.normal(size=(24, width))[parts] + rng.normal(0, 0.05, (len(parts), width))
    starts, ends, squared = joining.spanning_edges(as_points(X, False), parts, Device("cpu"))
    found = zip(squared, *np.sort([starts, ends], axis=0), strict=True)
    assert set(found) == by_prim(X, parts, "euclidean")


def test_parts_that_overlap_are_left_to_the_index():
    X, _ = far_blobs("plain", 0)
    assert blobs.spanning_links(as_points(X, False), np.arange(len(X)) % 3) is None
