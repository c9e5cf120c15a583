"""How points are shortened: a centre, a scale, principal axes, and the sketches' widths.

Any choice gives valid lower bounds, so a poor or stale one costs time and never correctness.
"""

from dataclasses import dataclass

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.runtime import simd
from gpu_sfinch.runtime.memory import zeros
from gpu_sfinch.search import tuning

# Points are pulled into a ball of this radius, in which squared distances fit an int32.
RADIUS = 22_000.0
_MAX_SCALE = 1e140
# And their bytes into this one: with rounding, three quarters of its square fit an int16.
BYTE_RADIUS, WIDEST_BRIEF = 194.0, 512

PANEL = simd.TILE_BYTES // 4  # nodes that one SIMD step of the scan covers
BRIEF_WIDTHS = (8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256)
COARSE_WIDTHS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
FINE_WIDTHS = (32, 64, 128, 192, 256)

SAMPLE_VALUES = 1 << 22
_WIDEST_PROJECTED = 100_000  # wider, fitting and holding axes costs too much


@dataclass(frozen=True, eq=False)
class Basis:
    """A point maps to ``scale * (point - center)``, pulled into the ball, then onto the ``axes``.

    With axes, the last of the ``fine`` numbers is the norm of what they leave out. A coarse sketch
    is the first ``coarse - 1`` numbers and the norm of the rest. A brief one is up to ``brief``
    numbers, times ``byte_scale``, as bytes. One of the two widths may be 0, for none.
    """

    center: np.ndarray
    scale: float
    axes: np.ndarray | None  # (width, fine - 1), orthonormal
    fine: int
    coarse: int
    brief: int = 0
    byte_scale: float = 1.0
    byte_reach: float = BYTE_RADIUS / 2  # a usual neighbour distance, in bytes

    @property
    def margin(self) -> float:
        return rounding_margin(len(self.center)) + (0 if self.axes is None else self.fine**0.5)

    def has_fine_sketches_of(self, other: Basis | None) -> bool:
        if other is None or self.center is not other.center or self.fine != other.fine:
            return False
        if self.axes is None or other.axes is None:
            return self.axes is other.axes
        return np.may_share_memory(self.axes, other.axes)

    def has_sketches_of(self, other: Basis | None) -> bool:
        return (
            other is not None
            and self.has_fine_sketches_of(other)
            and (self.coarse, self.brief, self.byte_scale)
            == (other.coarse, other.brief, other.byte_scale)
        )


def rounding_margin(width: int) -> float:
    """The most that rounding adds to a distance between sketches. See docs/exactness.md."""
    return width**0.5 + 2


def fit_ball(sample: np.ndarray, earlier: Basis | None) -> tuple[np.ndarray, float]:
    """A centre and a scale that outliers do not sway; the earlier ones if they still suit.

    The sample is centred, scaled and pulled into the ball, in place.
    """
    few = sample[:: 1 + len(sample) // 16]
    center = np.sort(few, axis=0)[len(few) // 2]
    sample -= center
    squares = np.einsum("ij,ij->i", sample, sample)
    radii = np.sqrt(squares)
    ranked = np.sort(radii)
    radius = min(1.5 * ranked[len(radii) * 99 // 100], 100 * ranked[len(radii) * 9 // 10])
    radius = max(radius, RADIUS / _MAX_SCALE)
    kept = None
    if earlier and (old_radius := RADIUS / earlier.scale) < 2 * radius:
        shift = center - earlier.center
        along = np.einsum("ij,j->i", sample, shift)
        if np.mean(squares + 2 * along + np.square(shift).sum() > old_radius**2) < 0.02:
            kept, radius = earlier, old_radius
    sample *= (RADIUS / np.maximum(radii, radius))[:, np.newaxis]
    mean = sample.mean(axis=0)
    sample -= mean
    if kept:
        return kept.center, kept.scale
    return center + mean * (radius / RADIUS), RADIUS / radius


class SharedAxes:
    """The principal axes of a hierarchy's rows, which serve its centroids as well."""

    def __init__(self, once: bool) -> None:
        self._fewest_to_fit = tuning.FEWEST_TO_FIT * (3 if once else 1)
        self._fitted_share = 12 if once else 3  # a stream fits well early, so as to fit seldom
        self.fewest_to_project = self._fewest_to_fit if once else tuning.FEWEST_TO_PROJECT
        self.numbers_a_cycle = min(2 * PANEL, 64) if once else 16  # a lone query waits for memory
        self.axes: np.ndarray | None = None
        self._owner: Points | None = None
        self._n_fitted, self._missed = 0, 0.0

    def rows_to_fit(self, points: Points, n_nodes: int) -> int:
        """How many of these nodes new axes would be fitted to; 0 if that is not for them."""
        may_project = COARSE_WIDTHS[0] < points.width <= _WIDEST_PROJECTED
        if not may_project or n_nodes < self._fewest_to_fit or self._owner not in (None, points):
            return 0
        wanted = min(
            max(tuning.FITTED_ROWS // 3, n_nodes // self._fitted_share), tuning.FITTED_ROWS
        )
        return min(wanted, max(128, SAMPLE_VALUES // points.width))

    def is_due(self, n_rows: int, tried: np.ndarray) -> bool:
        """Whether a fit would have far more rows than the last, or the data has turned since."""
        return (
            n_rows > 2 * self._n_fitted or self._share_missed(tried) > tuning.STALE * self._missed
        )

    def fit(self, points: Points, sample: np.ndarray, tried: np.ndarray) -> None:
        """Axes flatter the rows that they were fitted to, so they are ``tried`` on others."""
        self.axes, self._owner = _principal_axes(sample), points
        self._n_fitted, self._missed = len(sample), self._share_missed(tried)

    def _share_missed(self, rows: np.ndarray) -> float:
        assert self.axes is not None
        leading = rows @ self.axes[:, : 1 + self.axes.shape[1] // 8]
        return 1.01 - float(np.vdot(leading, leading) / (np.vdot(rows, rows) + 1))


def _principal_axes(sample: np.ndarray) -> np.ndarray:
    """The leading axes, by subspace iteration. QR makes them orthonormal whatever the sample."""
    rows = np.divide(sample, RADIUS, out=zeros(sample.shape, np.float32), casting="same_kind")
    count = min(*rows.shape, FINE_WIDTHS[-1] - 1, max(FINE_WIDTHS[2] - 1, len(rows) // 6))
    span = np.linalg.qr((rows.T @ (rows @ rows[:count].T)).astype(np.float64))[0]
    inside = rows @ span.astype(np.float32)
    return span @ np.linalg.eigh((inside.T @ inside).astype(np.float64))[1][:, ::-1]
