"""The conductance linkage: the sum of 1 / weight between two clusters, over their sizes."""

import math

import numpy as np

from gpu_sfinch.geodesic.cluster_graph import ClusterGraph
from gpu_sfinch.geodesic.skeleton import Edges
from gpu_sfinch.geodesic.weights import LOG_SUM, MAX, Weighting


class Conductance:
    """Any alpha will do. At -inf it is single linkage."""

    def __init__(self, counts: np.ndarray, edges: Edges, weighting: Weighting) -> None:
        self._counts, self._edges, self._weighting = counts, edges, weighting

    def graph(self) -> tuple[Edges, Weighting]:
        return self._edges, self._weighting

    def clusters(self, labels: np.ndarray) -> ClusterGraph:
        """An edge counts once for each pair of its ends' rows."""
        edges = self._edges.select(labels[self._edges.low] != labels[self._edges.high])
        held, mode = self._weighting.weights(edges.values), self._weighting.mode
        row_pairs = self._counts[edges.low] * self._counts[edges.high]
        if mode == MAX:
            fractions, exponents = held, -held
        elif mode == LOG_SUM:
            powers = -held / math.log(2)
            fractions, exponents = np.frexp(row_pairs * np.exp2(powers - np.floor(powers)))
            exponents = exponents + np.floor(powers)
        else:
            fractions, exponents = np.frexp(row_pairs / held)
        ends = np.column_stack([edges.low, edges.high])
        graph = ClusterGraph.of_links(self._counts, ends, fractions, exponents, mode == MAX)
        return graph.contracted(labels)
