"""The result of a neighbour search."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Neighbors:
    """Each row's nearest others, nearest first. `nearest_neighbors` makes one."""

    indices: np.ndarray  # (rows, k)
    distances: np.ndarray  # (rows, k); under cosine, 1 - cos
    approximate: bool = False
    recall: float | None = 1.0  # as `Hierarchy.recall`
    n_columns: int | None = None  # of the graph, if the neighbours are not these rows

    def to_sparse(self) -> Any:
        """A CSR graph of the distances, as scikit-learn lays it out. Zeros are stored."""
        return sparse_graph(self.indices, self.distances, self.n_columns or len(self.indices))


def sparse_graph(indices: np.ndarray, distances: np.ndarray, n_columns: int) -> Any:
    from scipy.sparse import csr_matrix

    starts = np.arange(0, indices.size + 1, indices.shape[1])
    return csr_matrix((distances.flatten(), indices.flatten(), starts), (len(indices), n_columns))
