"""Choose a basis, by trying many on a sample."""

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime.threads import single_threaded_blas
from gpu_sfinch.search import tuning
from gpu_sfinch.search.sketch.basis import (
    BRIEF_WIDTHS,
    COARSE_WIDTHS,
    FINE_WIDTHS,
    PANEL,
    SAMPLE_VALUES,
    Basis,
    SharedAxes,
    fit_ball,
    rounding_margin,
)


class Trial:
    """Bases for some nodes, tried on a sample of them. Without ``shared``, columns are kept.

    How much a basis prunes depends on how near neighbours are, which a sample does not show. So
    the methods take the squared distances from the ``probes`` to their neighbours among all nodes,
    infinite or 0 where they are not known.
    """

    def __init__(
        self,
        points: Points,
        slots: np.ndarray,
        shared: SharedAxes | None,
        earlier: Basis | None = None,
    ) -> None:
        n, width = len(slots), points.width
        self._n = n
        self._distance_cycles = points.distance_cycles()
        self._margin = rounding_margin(min(width, FINE_WIDTHS[-1]))
        most = max(2 * tuning.PROBES, SAMPLE_VALUES // width)
        n_fitted = shared.rows_to_fit(points, n) if shared else 0
        n_tried = min(
            n // 2 if n_fitted else n, most, max(4 * tuning.PROBES, min(n // 16, tuning.TRIAL_ROWS))
        )
        n_fitted = min(n_fitted, n - n_tried)
        chosen = np.random.default_rng(0).choice(slots, n_tried + n_fitted, replace=False)
        self.probes = chosen[: min(tuning.PROBES, n_tried // 2)]
        sample = points.coordinates(chosen)
        self._bounds: dict[int, np.ndarray] = {}  # by width: from the probes to the other rows
        self._unprojected = Basis(*fit_ball(sample, earlier), None, width, width + width % 2)
        self._candidates = [self._unprojected]
        if shared is None or n < tuning.FEWEST_TO_PROJECT:
            return
        tried, self._rate = sample[:n_tried], shared.numbers_a_cycle
        with single_threaded_blas():
            self._exact = self._from_probes(tried)
            if n_fitted and shared.is_due(n_fitted, tried):
                shared.fit(points, sample[n_tried:], tried)
            if shared.axes is not None and n >= shared.fewest_to_project:
                self._try_axes(tried, shared.axes)

    def _try_axes(self, sample: np.ndarray, axes: np.ndarray) -> None:
        projected, norms = sample @ axes, np.einsum("ij,ij->i", sample, sample)
        widest = axes.shape[1] + 1
        for size in {min(size, widest) for size in COARSE_WIDTHS}:
            head = projected[:, : size - 1]
            rest = np.sqrt(np.maximum(norms - np.einsum("ij,ij->i", head, head), 0))
            self._bounds[size] = self._from_probes(np.column_stack([head, rest]))
        center, scale = self._unprojected.center, self._unprojected.scale
        self._candidates += [
            Basis(center, scale, axes[:, : fine - 1], fine, coarse + coarse % 2, brief)
            for fine in {min(size, widest) for size in FINE_WIDTHS}
            for coarse in self._bounds
            for brief in (0, *BRIEF_WIDTHS)
            if 2 * brief <= coarse <= fine
        ]

    def _from_probes(self, table: np.ndarray) -> np.ndarray:
        norms, n = np.einsum("ij,ij->i", table, table), len(self.probes)
        return norms[:n, np.newaxis] + norms[n:] - 2 * table[:n] @ table[n:].T

    def _limits(self, distances: np.ndarray) -> np.ndarray:
        reaches = np.sqrt(distances) * self._unprojected.scale
        guesses = tuning.GUESSED_SHARE * np.sqrt(np.maximum(self._exact.min(axis=1), 0))
        known = np.isfinite(reaches) & (reaches > 0)
        reaches = np.where(known, reaches, np.median(reaches[known]) if known.any() else guesses)
        return (reaches[:, np.newaxis] + self._margin) ** 2

    def is_blurred(self, distances: np.ndarray) -> bool:
        """Whether neighbours are so near, for the data's range, that rounding hides them."""
        limits = self._limits(distances)
        is_near = limits[:, 0] < (3 * self._margin) ** 2
        crowds = (self._exact <= limits)[is_near]
        return bool(
            is_near.mean() > 0.9 and crowds.sum() >= 8 and self._n * crowds.mean() > tuning.CROWD
        )

    def cheapest(self, distances: np.ndarray, incumbent: Basis | None = None) -> Basis:
        """The basis that needs the fewest cycles a query.

        The ``incumbent`` wins if it is close, and so does one that can use its fine sketches.
        """
        if not self._bounds:
            return self._unprojected
        n, width, limits = self._n, self._unprojected.fine, self._limits(distances)
        left = {size: n * np.mean(bounds <= limits) for size, bounds in self._bounds.items()}
        tied = n * np.mean(self._exact <= limits)
        # Where a few axes rule out nothing, boxes are no help, and a small gain is seldom real.
        penalty = tuning.UNPROJECTED_PENALTY * (1 - 0.3 * left[min(left)] / n)

        def cycles(basis: Basis) -> float:
            fine, coarse = basis.fine, min(basis.coarse, basis.fine)
            checked, settled = (tied, tied) if basis.axes is None else (left[coarse], left[fine])
            scanned = coarse + 8.0
            if basis.brief:  # a panel's nodes are alike, so they survive together
                scanned = (
                    basis.brief + 8 + scanned * (1 - (1 - left[basis.brief] / n) ** PANEL**0.6)
                )
            total = (
                n * scanned / self._rate
                + checked * (100 + fine / 2)
                + settled * self._distance_cycles
            )
            total = total * penalty if basis.axes is None else total + width * fine / 12
            return total * tuning.INCUMBENT_SHARE ** (
                (basis is incumbent) / 2 + basis.has_fine_sketches_of(incumbent)
            )

        return min(self._candidates, key=cycles)
