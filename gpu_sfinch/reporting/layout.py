"""A map on which no two groups overlap, and similar ones tend to lie near each other."""

import numpy as np

_FILL = 0.88  # of its cell, for a group's disc
_ASPECT = 1.35
_FITTED_ROWS = 500


def discs(centroids: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each group's x, y and radius. The groups are halved along their main axis, as is the page."""
    areas, found = sizes**0.7, np.empty((len(sizes), 3))  # small groups must be seen too
    cells = [(np.arange(len(sizes)), np.zeros(2), np.array([_ASPECT, 1.0]))]
    while cells:
        members, corner, extent = cells.pop()
        if len(members) == 1:
            found[members] = *(corner + extent / 2), _FILL * extent.min() / 2
            continue
        members = members[np.argsort(_along_axes(centroids[members], 1)[:, 0], kind="stable")]
        shares = areas[members].cumsum() / areas[members].sum()
        split = np.abs(shares[:-1] - 0.5).argmin()
        step = np.where(np.arange(2) == extent.argmax(), extent * shares[split], 0)
        cells.append((members[: split + 1], corner, np.where(step > 0, step, extent)))
        cells.append((members[split + 1 :], corner + step, extent - step))
    return found


def within_disc(rows: np.ndarray) -> np.ndarray:
    """One group's rows along its own two main axes, with the far ones drawn in to the unit disc."""
    places = _along_axes(rows, 2)
    places -= np.median(places, axis=0)
    radii = np.hypot(*places.T)
    usual = np.quantile(radii, 0.9) or 1
    return places * (np.tanh(1.1 * radii / usual) / np.maximum(radii, 1e-300))[:, np.newaxis]


def _along_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Coordinates along the leading principal axes, from a few steps of subspace iteration."""
    few = rows[:: 1 + len(rows) // _FITTED_ROWS]
    center = few.mean(axis=0)
    few = (few - center) / (np.abs(few - center).max() or 1)
    axes = np.random.default_rng(0).normal(size=(rows.shape[1], count))
    for _ in range(4):
        axes = np.linalg.qr(few.T @ (few @ axes))[0]
    return np.pad((rows - center) @ axes, ((0, 0), (0, count - axes.shape[1])))
