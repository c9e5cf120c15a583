"""Choose a basis, by trying many on a sample."""

import functools
import math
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
    RADIUS,
    SAMPLE_VALUES,
    WIDEST_BRIEF,
    Basis,
    SharedAxes,
    fit_ball,
    rounding_margin,
)
from gpu_sfinch.search.sketch.stages import check_cycles, cost_of

_FIRST_COLUMNS = (16, 64)  # as brief sketches, which tell clusters apart without axes


class Trial:
    """Bases for some nodes, tried on a sample of them. Without ``shared``, columns are kept.

    How much a basis prunes depends on how near neighbours are, which a sample does not show. So
    the methods take the squared distances from the ``probes`` to their neighbours among all nodes,
    infinite or 0 where they are not known. ``gap`` is how far off any queries from outside will be.
    """

    def __init__(
        self,
        points: Points,
        slots: np.ndarray,
        shared: SharedAxes | None,
        earlier: Basis | None = None,
        k: int = 1,
        meets_near: bool = False,
        gap: float = 0,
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
        center, scale = fit_ball(sample, earlier)
        self.is_far = gap * scale > RADIUS
        if self.is_far:  # in the nodes' own ball, such queries would look alike
            scale = RADIUS / (gap + RADIUS / scale)
        self._unprojected = Basis(center, scale, None, width, width + width % 2)
        self._candidates = [self._unprojected]
        # By whether they are projected, and by width: from the probes to the other rows.
        self._bounds: dict[bool, dict[int, np.ndarray]] = {}
        if shared is None or self.is_far or n < tuning.FEWEST_TO_PROJECT:
            return
        tried, self._rate = sample[:n_tried], shared.numbers_a_cycle
        self._norms = norms = np.einsum("ij,ij->i", tried, tried)
        with single_threaded_blas():
            self._try_columns(tried, norms)
            if n_fitted and shared.is_due(n_fitted, tried):
                shared.fit(points, sample[n_tried:], tried)
            if shared.axes is not None and n >= shared.fewest_to_project:
                self._try_axes(tried, norms, shared.axes)

    def _try_columns(self, sample: np.ndarray, norms: np.ndarray) -> None:
        whole, byte_scale = self._unprojected, _byte_scale(sample, norms)
        sizes = [size for size in _FIRST_COLUMNS if 2 * size <= whole.fine]
        self._exact = self._from_probes(sample)
        self._bounds[False] = self._shortened(sample, norms, sizes) | {whole.fine: self._exact}
        widths = [(whole.coarse, size) for size in sizes]
        if whole.fine <= WIDEST_BRIEF:
            widths += [(coarse, whole.fine + -whole.fine % 8) for coarse in (0, whole.coarse)]
        self._candidates += [
            replace(whole, coarse=coarse, brief=brief, byte_scale=byte_scale)
            for coarse, brief in widths
        ]

    def _try_axes(self, sample: np.ndarray, norms: np.ndarray, axes: np.ndarray) -> None:
        projected, widest = sample @ axes, min(axes.shape[1] + 1, len(axes))
        sizes = sorted({min(size, widest) for size in COARSE_WIDTHS})
        self._bounds[True] = self._shortened(projected, norms, sizes)
        center, scale = self._unprojected.center, self._unprojected.scale
        byte_scale = _byte_scale(projected, norms)
        is_crowded = self._meets_near and self._k > 1  # then even the last bytes repay their room
        for fine in {min(size, widest) for size in FINE_WIDTHS}:
            briefs = [size for size in COARSE_WIDTHS if size < fine + is_crowded]
            self._candidates += [
                Basis(
                    center, scale, axes[:, : fine - 1], fine, coarse + coarse % 2, brief, byte_scale
                )
                # The sample has no pairs as near as those of neighbouring cells, which need it all.
                for brief in (0, *(briefs[-1:] if self._meets_near else briefs))
                for coarse in (0, *sizes)
                if (brief <= coarse <= fine if coarse else brief)
            ]

    def _shortened(
        self, table: np.ndarray, norms: np.ndarray, sizes: list[int]
    ) -> dict[int, np.ndarray]:
        bounds = {}
        for size in sizes:
            head = table[:, : size - 1]
            rest = np.sqrt(np.maximum(norms - np.einsum("ij,ij->i", head, head), 0))
            bounds[size] = self._from_probes(np.column_stack([head, rest]))
        return bounds

    def _from_probes(self, table: np.ndarray) -> np.ndarray:
        norms, n = np.einsum("ij,ij->i", table, table), len(self.probes)
        return norms[:n, np.newaxis] + norms[n:] - 2 * table[:n] @ table[n:].T

    def _limits(self, distances: np.ndarray) -> np.ndarray:
        reaches = np.sqrt(distances) * self._unprojected.scale
        guesses = tuning.GUESSED_SHARE * np.sqrt(np.maximum(self._exact.min(axis=1), 0))
        known = np.isfinite(reaches) & (reaches > 0)
        reaches = np.where(known, reaches, np.median(reaches[known]) if known.any() else guesses)
        return (reaches[:, np.newaxis] + self._margin) ** 2

    def _near_misses(self, bounds: np.ndarray, limits: np.ndarray) -> float:
        """Pairs that pass a fine sketch, yet are too rare for the sample to hold."""
        nearest = np.arange(len(self.probes)), self._exact.argmin(axis=1)
        kept = np.clip(bounds[nearest].sum() / (self._exact[nearest].sum() + 1), 0.01, 1)
        # A limit far inside the usual neighbourhood, as for duplicates, has next to none around it.
        nearness = min(1.0, limits.sum() / (tuning.NEAR_SHARE * self._exact[nearest].sum() + 1))
        crowding = (nearness / kept) ** tuning.NEAR_DIMENSIONS
        return min(self._n * tuning.RARE_SHARE, tuning.NEAR_MISSES * self._k * crowding)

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
        def left(is_projected: bool, size: int, byte_scale: float = 0) -> float:
            """The share of pairs that pass a sketch."""
            margin = (size / 3) ** 0.5 / byte_scale if byte_scale else 0
            passed = self._bounds[is_projected][size] <= (np.sqrt(limits) + margin) ** 2
            crushed = np.mean(self._norms * byte_scale**2 > (2 * BYTE_RADIUS) ** 2)  # pass anything
            return min(1.0, np.count_nonzero(passed) / passed.size + crushed)

        @functools.cache
        def measuring(is_projected: bool, fine: int) -> float:
            count = n * left(is_projected, fine) + self._near_misses(
                self._bounds[is_projected][fine], limits
            )
            return count * self._distance_cycles

        def cycles(basis: Basis) -> float:
            is_projected, fine = basis.axes is not None, basis.fine
            stages = [
                (cost_of(size, True), left(is_projected, size, basis.byte_scale))
                for size in self._bounds[is_projected]
                if size <= basis.brief
            ]
            if coarse := min(basis.coarse, fine):
                stages.append((cost_of(coarse, False), left(is_projected, coarse)))
            total = n * _cycles_a_pair(stages, fine, self._rate) + measuring(is_projected, fine)
            total += 4 * (basis.brief + 4 * basis.coarse)
            if is_projected:
                total += width * fine / (1.5 * self._rate)
            elif True in self._bounds:  # boxes gain from axes, if a few of those rule out anything
                total *= tuning.UNPROJECTED_PENALTY * (
                    1 - 0.3 * left(True, min(self._bounds[True]))
                )
            return total * tuning.INCUMBENT_SHARE ** (
                basis.has_sketches_of(incumbent) / 2 + basis.has_fine_sketches_of(incumbent)
            )

        best, usual = min(self._candidates, key=cycles), np.sqrt(np.quantile(limits, 0.7))
        if incumbent and best.has_sketches_of(incumbent):
            return incumbent
        return replace(best, byte_reach=usual * best.byte_scale)


def _cycles_a_pair(stages: list[tuple[int, float]], fine: int, rate: int) -> float:
    """By the best way through some stages, each of which has a cost and leaves a share."""
    least = math.inf
    for cost, share in reversed(stages):
        after = share * 2 * check_cycles(fine)
        if least < math.inf:  # a panel's nodes are alike, so they survive together
            after = min(after, 1.5 * least * (1 - (1 - share) ** PANEL**0.6))
        least = min(least, cost / (2 * rate) + after)
    return least


def _byte_scale(coordinates: np.ndarray, norms: np.ndarray) -> float:
    """So large that a few of the rows are clipped, or pulled into the bytes' ball."""
    needed = np.maximum(
        np.sqrt(norms) / BYTE_RADIUS,
        np.maximum(coordinates.max(axis=1), -coordinates.min(axis=1)) / MOST_BYTE,
    )
    return 1 / max(np.sort(needed)[int(len(needed) * tuning.UNCLIPPED_SHARE)], 4.0)
