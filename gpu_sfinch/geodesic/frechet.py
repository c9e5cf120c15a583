"""The generalised Fréchet function, its means, and clusters around its local minima."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu_sfinch.core.components import linked_groups
from gpu_sfinch.core.validation import check_choice
from gpu_sfinch.geodesic.checks import check_positive, check_real
from gpu_sfinch.geodesic.cone import log_beta_distance
from gpu_sfinch.geodesic.graph import AlphaGraph
from gpu_sfinch.geodesic.weights import exponentials

_SAMPLE_ROWS = 256
_TIE_DIGITS = 10  # of a value's logarithm; the rest depends on the order of a sum


class ConePoint(NamedTuple):
    """The point above ``row``, at ``height`` from the apex (0) towards the rim (1)."""

    row: int
    height: float


class Frechet:
    """``f(m) = Σ beta_distance(d(x, m), beta) ** gamma`` over the rows ``x``, at each row ``m``.

    It never holds all the distances at once. Among equal values the lowest row wins.

    Parameters
    ----------
    graph : AlphaGraph
    beta : float or "auto"
        Rows further away than this all count alike; ``inf`` gives the classical function. "auto"
        is the median distance within which a row has ``share`` of all rows.
    gamma : float
        At least 1. With 2 the minimum is a mean, and with 1 a median.
    share : float
        For ``beta="auto"``: a little under 1 over the number of clusters that you expect.
    form : {"plain", "root"}
        Which of the graph's distances ``d`` is, and so the units of ``beta``.

    Examples
    --------
    >>> from gpu_sfinch import geodesic
    >>> g = geodesic.AlphaGraph([[0], [1], [2], [10], [11], [12], [13]], alpha=0, n_neighbors=2)
    >>> geodesic.Frechet(g, beta=float("inf")).mean
    3
    >>> geodesic.Frechet(g, beta=4).labels
    array([0, 0, 0, 1, 1, 1, 1])
    """

    def __init__(
        self,
        graph: AlphaGraph,
        beta: float | str = "auto",
        gamma: float = 2,
        share: float = 0.1,
        form: str = "plain",
    ) -> None:
        if not isinstance(graph, AlphaGraph):
            raise TypeError(f"graph must be an AlphaGraph, not {type(graph).__name__}")
        if not 1 <= check_real("gamma", gamma) < math.inf:
            raise ValueError(f"gamma must be finite and at least 1, not {gamma}")
        if check_positive("share", share) > 1:
            raise ValueError(f"share must be at most 1, not {share}")
        graph.weighting.check_form(check_choice("form", form, ("plain", "root")))
        self._graph, self._skeleton, self._form, self._gamma = graph, graph.skeleton, form, gamma
        is_auto = isinstance(beta, str) and beta == "auto"
        self._beta = self._typical_reach(share) if is_auto else check_positive("beta", beta)
        self._ceiling = graph.weighting.beyond(self._beta, form)

    @property
    def beta(self) -> float:
        return self._beta

    @property
    def values(self) -> np.ndarray:
        """The function at each row."""
        return exponentials(self.log_values, "these values: use log_values, or form='root'")

    @property
    def log_values(self) -> np.ndarray:
        """The natural logarithms of `values`, which floats can always hold."""
        return self._log_values(self._gamma)[self._skeleton.vertex_of]

    @property
    def mean(self) -> int:
        """The intrinsic mean: the row with the least value."""
        return int(self._skeleton.first_rows[self._ranks.argmin()])

    @property
    def variance(self) -> float:
        """The least value, over the number of rows."""
        least = self.log_values[[self.mean]] - math.log(self._skeleton.n_rows)
        return float(exponentials(least, "this variance: use log_values, or form='root'")[0])

    @cached_property
    def extrinsic_mean(self) -> ConePoint:
        """The point of the cone with the least sum of squared distances to the rows on its rim.

        Its row is also the best on the rim, and the intrinsic mean for ``gamma=2``.
        """
        if self._beta == math.inf:
            raise ValueError("the extrinsic mean needs a finite beta, which sets the cone's angles")
        logs = self._log_values(2)
        best = logs.round(_TIE_DIGITS).argmin()
        mean_cosine = 1 - 2 * math.exp(logs[best]) / self._skeleton.n_rows
        return ConePoint(int(self._skeleton.first_rows[best]), max(0.0, mean_cosine))

    @property
    def local_minima(self) -> np.ndarray:
        """The rows that are lower than all their neighbours, best first."""
        return self._skeleton.first_rows[self._basins[0]]

    @property
    def centers(self) -> np.ndarray:
        """Each cluster's row: the `local_minima` that have no better centre within ``beta``."""
        return self._skeleton.first_rows[self._clusters[0]]

    @property
    def labels(self) -> np.ndarray:
        """Each row's cluster, by steepest descent. They are numbered in order of first row."""
        return self._clusters[1][self._skeleton.vertex_of]

    def _typical_reach(self, share: float) -> float:
        n_rows, vertex_of = self._skeleton.n_rows, self._skeleton.vertex_of
        rank, weighting = min(n_rows - 1, math.ceil(share * n_rows)), self._graph.weighting
        rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _SAMPLE_ROWS), replace=False)
        reaches = np.empty(len(rows))

        def measure(places: np.ndarray, held: np.ndarray) -> None:
            nearest = np.where(held > weighting.zero, held, np.inf).min(axis=1)  # past its copies
            reaches[places] = np.maximum(np.partition(held[:, vertex_of], rank)[:, rank], nearest)

        self._graph.scan(vertex_of[rows], np.inf, measure)
        median = self._logs(np.sort(reaches)[[(len(rows) - 1) // 2]])
        return float(exponentials(median, "beta at this alpha: pass form='root'")[0])

    def _logs(self, held: np.ndarray) -> np.ndarray:
        """Logarithms of the distances in this function's form."""
        weighting = self._graph.weighting
        is_steep = self._form == "root" and weighting.power < math.inf
        return weighting.logs(held) / (weighting.power if is_steep else 1)

    def _log_values(self, gamma: float) -> np.ndarray:
        return self._own_log_values if gamma == self._gamma else self._sum_up(gamma)

    @cached_property
    def _own_log_values(self) -> np.ndarray:
        return self._sum_up(self._gamma)

    def _sum_up(self, gamma: float) -> np.ndarray:
        counts, logs = self._skeleton.counts, np.empty(self._skeleton.n_vertices)
        is_unbounded = self._beta == math.inf

        def add(places: np.ndarray, held: np.ndarray) -> None:
            terms, is_near = np.zeros(held.shape), (held < self._ceiling) | is_unbounded
            terms[is_near] = gamma * log_beta_distance(self._logs(held[is_near]), self._beta)
            largest = terms.max(axis=1)
            with np.errstate(invalid="ignore"):
                sums = (np.exp(terms - largest[:, np.newaxis]) * counts).sum(axis=1)
            logs[places] = np.where(np.isinf(largest), largest, largest + np.log(sums))

        self._graph.scan(np.arange(len(logs)), self._ceiling, add)
        if logs.max() == np.inf:
            raise ValueError("the graph is not connected, so every value is infinite: set a beta")
        return logs

    @cached_property
    def _ranks(self) -> np.ndarray:
        return np.argsort(np.argsort(self._own_log_values.round(_TIE_DIGITS), kind="stable"))

    @cached_property
    def _basins(self) -> tuple[np.ndarray, np.ndarray]:
        """The minima, best first, and each vertex's next step down."""
        edges, ranks = self._skeleton.edges, self._ranks
        vertices = np.arange(len(ranks))
        lowest = edges.least(len(ranks), ranks[edges.high], ranks[edges.low])
        steps = np.where(ranks[lowest] < ranks, lowest, vertices)
        minima = np.flatnonzero(steps == vertices)
        return minima[np.argsort(ranks[minima])], steps

    @cached_property
    def _clusters(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's centre, and each vertex's cluster."""
        minima, steps = self._basins[0], self._basins[1].copy()
        nearest, centers = np.full(len(minima), np.inf), []

        def claim(_places: np.ndarray, held: np.ndarray) -> None:
            logs = self._logs(held[0, minima])
            wins = (logs < nearest) & (logs < math.log(self._beta))
            wins[:at] = False
            nearest[wins], steps[minima[wins]] = logs[wins], minima[at]

        for at, minimum in enumerate(minima):
            if steps[minimum] == minimum:
                centers.append(minimum)
                self._graph.scan(minima[at : at + 1], self._ceiling, claim)
        labels = linked_groups(steps).astype(np.int64)
        return np.array(centers)[np.argsort(labels[centers])], labels
