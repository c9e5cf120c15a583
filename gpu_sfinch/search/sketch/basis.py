"""Choose, from a sample, how to shorten points: the centre, the scale, the axes and how many.

Any choice gives valid lower bounds, so a poor or stale one costs time and never correctness.
"""

from dataclasses import dataclass

import numpy as np

from gpu_sfinch.metric import Points
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.runtime.threads import single_threaded_blas

# Points are pulled into a ball of this radius, in which squared distances fit an int32.
RADIUS = 22_000.0
_MAX_SCALE = 1e140

PANEL = simd.TILE_BYTES // 4  # nodes that one SIMD step of the scan covers

FEWEST_TO_FIT = 2048  # nodes; fewer never repay the fit, even in a stream
FEWEST_TO_PROJECT = 512  # with axes that are already there
UNPROJECTED_PENALTY = 1.1  # boxes prune better along principal axes, which the cycles leave out
_FITTED_ROWS, _SAMPLE_VALUES, _PROBES = 2048, 1 << 22, 64
_WIDEST_PROJECTED = 100_000  # as far as the rounding margin is proven
_TRIAL_ROWS = 1024
_GUESSED_SHARE = 0.8  # of the distance to the nearest row of the sample
_INCUMBENT_SHARE = 0.8
_CROWD = 16  # nodes that a sketch cannot tell from a query's neighbour
_BRIEF_WIDTHS = (8, 16, 24, 32, 48, 64)
_COARSE_WIDTHS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_FINE_WIDTHS = (32, 64, 128, 192, 256)


@dataclass(frozen=True, eq=False)
class Basis:
    """A point maps to ``scale * (point - center)``, pulled into the ball, then onto the ``axes``.

    With axes, the last of the ``fine`` numbers is the norm of what they leave out. The scan reads
    the first ``coarse - 1`` numbers and the norm of the rest, and before those, if ``brief`` is not
    0, that many in the same way.
    """

    center: np.ndarray
    scale: float
    axes: np.ndarray | None  # (width, fine - 1), orthonormal
    fine: int
    coarse: int
    brief: int = 0


class SharedAxes:
    """The latest principal axes of a hierarchy's rows, which serve its centroids as well."""

    def __init__(self, once: bool) -> None:
        self._fewest_to_fit = FEWEST_TO_FIT * (3 if once else 1)
        self.fewest_to_project = self._fewest_to_fit if once else FEWEST_TO_PROJECT
        self.numbers_a_cycle = min(2 * PANEL, 64) if once else 16  # a lone query waits for memory
        self.axes: np.ndarray | None = None
        self.owner: object = None

    def is_due(self, points: Points, n_nodes: int) -> bool:
        """Whether an index over these nodes should fit the axes anew."""
        may_project = _COARSE_WIDTHS[0] < points.width <= _WIDEST_PROJECTED
        return may_project and n_nodes >= self._fewest_to_fit and self.owner in (None, points)


def rounding_margin(fine: int) -> float:
    """The most that rounding adds to a distance between sketches. See docs/exactness.md."""
    return fine**0.5 + 2


class Trial:
    """Bases for some nodes, tried on a sample of them. Without ``shared``, columns are kept.

    How much a basis prunes depends on how near neighbours are, which a sample does not show. So
    the methods take the squared distances from the ``probes`` to their neighbours among all nodes,
    infinite or 0 where they are not known.
    """

    def __init__(self, points: Points, slots: np.ndarray, shared: SharedAxes | None) -> None:
        n, width = len(slots), points.width
        self._n = n
        self._distance_cycles = points.distance_cycles()
        self._margin = rounding_margin(min(width, _FINE_WIDTHS[-1]))
        # Axes flatter the rows that they were fitted to, so they are tried on others.
        most = max(2 * _PROBES, _SAMPLE_VALUES // width)
        n_tried = min(n, most, max(4 * _PROBES, min(n // 16, _TRIAL_ROWS)))
        fits = shared is not None and shared.is_due(points, n)
        n_tried = min(n_tried, n // 2) if fits else n_tried
        n_fitted = min(n - n_tried, most, max(_FITTED_ROWS // 3, min(n // 12, _FITTED_ROWS))) * fits
        chosen = np.random.default_rng(0).choice(slots, n_tried + n_fitted, replace=False)
        self.probes = chosen[: min(_PROBES, n_tried // 2)]
        sample = points.coordinates(chosen)
        self._unprojected = Basis(*_fit_ball(sample), None, width, width + width % 2)
        self._candidates = [self._unprojected]
        self._bounds: dict[int, np.ndarray] = {}  # by width: from the probes to the other rows
        if shared is None or n < FEWEST_TO_PROJECT:
            return
        self._rate = shared.numbers_a_cycle
        with single_threaded_blas():
            self._exact = self._from_probes(sample[:n_tried])
            if fits:
                shared.axes, shared.owner = _principal_axes(sample[n_tried:]), points
            if shared.axes is not None and n >= shared.fewest_to_project:
                self._try_axes(sample[:n_tried], shared.axes)

    def _try_axes(self, sample: np.ndarray, axes: np.ndarray) -> None:
        projected, norms = sample @ axes, np.einsum("ij,ij->i", sample, sample)
        widest = axes.shape[1] + 1
        for size in {min(size, widest) for size in _COARSE_WIDTHS}:
            head = projected[:, : size - 1]
            rest = np.sqrt(np.maximum(norms - np.einsum("ij,ij->i", head, head), 0))
            self._bounds[size] = self._from_probes(np.column_stack([head, rest]))
        center, scale = self._unprojected.center, self._unprojected.scale
        self._candidates += [
            Basis(center, scale, axes[:, : fine - 1], fine, coarse + coarse % 2, brief)
            for fine in {min(size, widest) for size in _FINE_WIDTHS}
            for coarse in self._bounds
            for brief in (0, *_BRIEF_WIDTHS)
            if 2 * brief <= coarse <= fine
        ]

    def _from_probes(self, table: np.ndarray) -> np.ndarray:
        norms, n = np.einsum("ij,ij->i", table, table), len(self.probes)
        return norms[:n, np.newaxis] + norms[n:] - 2 * table[:n] @ table[n:].T

    def _limits(self, distances: np.ndarray) -> np.ndarray:
        reaches = np.sqrt(distances) * self._unprojected.scale
        guesses = _GUESSED_SHARE * np.sqrt(np.maximum(self._exact.min(axis=1), 0))
        known = np.isfinite(reaches) & (reaches > 0)
        reaches = np.where(known, reaches, np.median(reaches[known]) if known.any() else guesses)
        return (reaches[:, np.newaxis] + self._margin) ** 2

    def is_blurred(self, distances: np.ndarray) -> bool:
        """Whether neighbours are so near, for the data's range, that rounding hides them."""
        limits = self._limits(distances)
        is_near = limits[:, 0] < (3 * self._margin) ** 2
        crowds = (self._exact <= limits)[is_near]
        return bool(is_near.mean() > 0.9 and crowds.sum() >= 8 and self._n * crowds.mean() > _CROWD)

    def cheapest(self, distances: np.ndarray, incumbent: Basis | None = None) -> Basis:
        """The basis that needs the fewest cycles a query; ``incumbent`` if it is close."""
        if not self._bounds:
            return self._unprojected
        n, width, limits = self._n, self._unprojected.fine, self._limits(distances)
        left = {size: n * np.mean(bounds <= limits) for size, bounds in self._bounds.items()}
        tied = n * np.mean(self._exact <= limits)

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
            total = total * UNPROJECTED_PENALTY if basis.axes is None else total + width * fine / 12
            return total * (_INCUMBENT_SHARE if basis is incumbent else 1)

        return min(self._candidates, key=cycles)


def _fit_ball(sample: np.ndarray) -> tuple[np.ndarray, float]:
    """A centre and a scale that outliers do not sway. The sample is mapped by them, in place."""
    few = sample[:: 1 + len(sample) // 16]
    center = np.sort(few, axis=0)[len(few) // 2]
    sample -= center
    radii = np.sqrt(np.einsum("ij,ij->i", sample, sample))
    ranked = np.sort(radii)
    radius = min(1.5 * ranked[len(radii) * 99 // 100], 100 * ranked[len(radii) * 9 // 10])
    radius = max(radius, RADIUS / _MAX_SCALE)
    sample *= (RADIUS / np.maximum(radii, radius))[:, np.newaxis]
    mean = sample.mean(axis=0)
    sample -= mean
    return center + mean * (radius / RADIUS), RADIUS / radius


def _principal_axes(sample: np.ndarray) -> np.ndarray:
    """The leading axes, by subspace iteration. QR makes them orthonormal whatever the sample."""
    rows = np.divide(sample, RADIUS, out=zeros(sample.shape, np.float32), casting="same_kind")
    count = min(*rows.shape, _FINE_WIDTHS[-1] - 1, max(_FINE_WIDTHS[2] - 1, len(rows) // 6))
    span = np.linalg.qr((rows.T @ (rows @ rows[:count].T)).astype(np.float64))[0]
    inside = rows @ span.astype(np.float32)
    return span @ np.linalg.eigh((inside.T @ inside).astype(np.float64))[1][:, ::-1]
