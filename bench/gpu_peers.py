"""Other first-neighbour searches on a GPU. None is exact: all compare rounded products.

Each takes the rows on the card, the same on the host, and the card's number. It returns a function
that finds every row's neighbour and brings it to the host.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.peers import require

Searcher = Callable[[], np.ndarray]
_TILE_VALUES = 1 << 30


def _others(pairs: np.ndarray) -> np.ndarray:
    """From each row's nearest two. Rounding may put the row itself second."""
    return np.where(pairs[:, 0] == np.arange(len(pairs)), pairs[:, 1], pairs[:, 0])


def _unit_rows(array: Any, dtype: str) -> Any:
    """Centred and scaled, so that float16 neither overflows nor loses more than it must."""
    torch = require("torch")
    rows = torch.from_dlpack(array)
    rows = rows - rows.mean(dim=0)
    return (rows / rows.norm(dim=1).max()).to(getattr(torch, dtype))


def torch_matmul(dtype: str, array: Any, X: np.ndarray, card: int) -> Searcher:
    torch, rows = require("torch"), _unit_rows(array, dtype)
    norms = rows.float().square().sum(dim=1).to(rows.dtype)
    padding = -len(rows) % 64  # else cuBLAS falls back on its slow, unaligned kernels
    nodes = torch.nn.functional.pad(rows, (0, 0, 0, padding))
    norms = torch.nn.functional.pad(norms, (0, padding), value=torch.inf)

    def search() -> np.ndarray:
        step, found = max(128, _TILE_VALUES // len(rows) // 128 * 128), []
        for start in range(0, len(rows), step):
            tile = torch.addmm(norms, rows[start : start + step], nodes.T, alpha=-2)
            tile.diagonal(start).fill_(torch.inf)
            found.append(tile.argmin(dim=1))
        return torch.cat(found).cpu().numpy()

    return search


def flashlib_knn(array: Any, X: np.ndarray, card: int) -> Searcher:
    knn, rows = require("flashlib").flash_knn, _unit_rows(array, "float16")
    return lambda: _others(knn(rows, rows, 2, return_distances=False).cpu().numpy())


def faiss_flat(array: Any, X: np.ndarray, card: int) -> Searcher:
    """Its index is filled beforehand. Its queries come from the host, as its API takes them."""
    faiss = require("faiss")
    flat = faiss.IndexFlatL2(X.shape[1])
    index = faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), card, flat)
    index.add(X)
    return lambda: _others(index.search(X, 2)[1])


def cuml_brute(array: Any, X: np.ndarray, card: int) -> Searcher:
    model = require("cuml.neighbors").NearestNeighbors(n_neighbors=2, algorithm="brute")

    def search() -> np.ndarray:
        with array.device:
            return _others(model.fit(array).kneighbors(array, return_distance=False).get())

    return search


def cuvs_brute(array: Any, X: np.ndarray, card: int) -> Searcher:
    brute_force = require("cuvs.neighbors.brute_force")

    def search() -> np.ndarray:
        with array.device:
            return _others(brute_force.search(brute_force.build(array), array, 2)[1].copy_to_host())

    return search


# By name: how to set it up, and the least speed-up aimed for.
PEERS = {
    "PyTorch float32": (partial(torch_matmul, "float32"), 2.0),
    "PyTorch float16": (partial(torch_matmul, "float16"), 1.0),
    "FlashLib float16": (flashlib_knn, None),
    "faiss-gpu flat": (faiss_flat, None),
    "cuML brute force": (cuml_brute, None),
    "cuVS brute force": (cuvs_brute, None),
}
