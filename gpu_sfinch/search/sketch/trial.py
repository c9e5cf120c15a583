"""Choose a basis, by trying many on a sample."""

import functools
from dataclasses import replace

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime.dots import MOST_BYTE
from gpu_sfinch.runtime.threads import single_threaded_blas
from gpu_sfinch.search import tuning
from gpu_sfinch.search.sketch.basis import (
    BYTE_RADIUS,
    COARSE_WIDTHS,
    FINE_WIDTHS,
    PANEL,
    SAMPLE_VALUES,
    WIDEST_BRIEF,
    Basis,
    SharedAxes,
    fit_ball,
    rounding_margin,
)
from gpu_sfinch.search.sketch.stages import check_cycles, cost_of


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
        k: int = 1,
        meets_near: bool = False,
    ) -> None:
        n, width = len(slots), points.width
        self._n, self._k, self._meets_near = n, k, meets_near
        self._distance_cycles = points.distance_cycles()
        self._margin = rounding_margin(width)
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
            if width <= WIDEST_BRIEF:
                brief, whole = width + -width % 8, self._unprojected
                self._candidates += [
                    replace(whole, coarse=coarse, brief=brief, byte_scale=_byte_scale(tried, tried))
                    for coarse in (0, whole.coarse)
                ]
            if n_fitted and shared.is_due(n_fitted, tried):
                shared.fit(points, sample[n_tried:], tried)
            if shared.axes is not None and n >= shared.fewest_to_project:
                self._try_axes(tried, shared.axes)

    def _try_axes(self, sample: np.ndarray, axes: np.ndarray) -> None:
        projected, norms = sample @ axes, np.einsum("ij,ij->i", sample, sample)
        widest = min(axes.shape[1] + 1, len(axes))
        for size in {min(size, widest) for size in COARSE_WIDTHS}:
            head = projected[:, : size - 1]
            rest = np.sqrt(np.maximum(norms - np.einsum("ij,ij->i", head, head), 0))
            self._bounds[size] = self._from_probes(np.column_stack([head, rest]))
        nearest = np.arange(len(self.probes)), self._exact.argmin(axis=1)
        self._kept = {
            size: np.clip(bounds[nearest].sum() / (self._exact[nearest].sum() + 1), 0.01, 1)
            for size, bounds in self._bounds.items()
        }
        center, scale = self._unprojected.center, self._unprojected.scale
        byte_scale = _byte_scale(sample, projected)
        self._candidates += [
            Basis(center, scale, axes[:, : fine - 1], fine, coarse + coarse % 2, brief, byte_scale)
            for fine in {min(size, widest) for size in FINE_WIDTHS}
            for coarse in (0, *self._bounds)
            for brief in (0, *COARSE_WIDTHS)
            if brief < fine
            and (brief <= coarse <= fine if coarse else brief)
            and not (self._meets_near and 0 < brief < min(fine * 3 // 4, 192) - 8)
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

    def _near_misses(self, basis: Basis) -> float:
        """Pairs that pass a fine sketch, yet are too rare for the sample to hold."""
        kept = 1.0 if basis.axes is None else self._kept[basis.fine]
        return min(self._n / 16, tuning.NEAR_MISSES * self._k / kept**tuning.NEAR_DIMENSIONS)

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
        if len(self._candidates) == 1:
            return self._unprojected
        n, width, limits = self._n, self._unprojected.fine, self._limits(distances)

        @functools.cache
        def left(size: int | None, byte_scale: float = 0) -> float:
            """The share of pairs that pass a sketch; with no size, one of all the columns."""
            bounds = self._bounds[size] if size else self._exact
            margin = 0.72 * (size or width) ** 0.5 / byte_scale if byte_scale else 0
            return np.count_nonzero(bounds <= (np.sqrt(limits) + margin) ** 2) / bounds.size

        # Where a few axes rule out nothing, boxes are no help, and a small gain is seldom real.
        penalty = tuning.UNPROJECTED_PENALTY * (1 - 0.3 * left(min(self._bounds, default=None)))

        def cycles(basis: Basis) -> float:
            fine, is_whole = basis.fine, basis.axes is None
            briefs = [basis.brief] if is_whole else COARSE_WIDTHS
            stages = [
                (cost_of(size, True), left(None if is_whole else size, basis.byte_scale))
                for size in briefs
                if 0 < size <= basis.brief
            ]
            if coarse := min(basis.coarse, fine):
                stages.append((cost_of(coarse, False), left(None if is_whole else coarse)))
            rest = np.inf
            for at in range(
                len(stages) - 1, -1, -1
            ):  # a panel's nodes are alike, so they survive together
                cost, share = stages[at]
                checking = share * 2 * check_cycles(fine)
                onward = 1.5 * rest * (1 - (1 - share) ** PANEL**0.6) if rest < np.inf else rest
                rest = min(rest, cost / (2 * self._rate) + min(checking, onward))
            settled = n * left(None if is_whole else fine) + self._near_misses(basis)
            total = n * rest + settled * self._distance_cycles
            total += 4 * (basis.brief + 4 * basis.coarse)
            total = total * penalty if is_whole else total + width * fine / (1.5 * self._rate)
            return total * tuning.INCUMBENT_SHARE ** (
                basis.has_sketches_of(incumbent) / 2 + basis.has_fine_sketches_of(incumbent)
            )

        best, usual = min(self._candidates, key=cycles), np.sqrt(np.quantile(limits, 0.7))
        if incumbent and best.has_sketches_of(incumbent):
            return incumbent
        return replace(best, byte_reach=usual * best.byte_scale)


def _byte_scale(rows: np.ndarray, coordinates: np.ndarray) -> float:
    """So large that a few of the rows are clipped, or pulled into the bytes' ball."""
    needed = np.maximum(
        np.sqrt(np.einsum("ij,ij->i", rows, rows)) / BYTE_RADIUS,
        np.maximum(coordinates.max(axis=1), -coordinates.min(axis=1)) / MOST_BYTE,
    )
    return 1 / max(np.sort(needed)[int(len(needed) * tuning.UNCLIPPED_SHARE)], 4.0)
