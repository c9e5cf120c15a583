"""How far groups stand out from their rows, against the pieces of one Gaussian.

Noise in many columns blurs a graph, but averages out along the line to a group's centre. On any
line, a share p of a Gaussian lies no further out than its outer tail of that share does. A group's
*standing* is how far out it lies, over that.
"""

from statistics import NormalDist

import numpy as np

from gpu_sfinch.core.metric import Points
from gpu_sfinch.grouping.result import ranks_within
from gpu_sfinch.runtime.threads import single_threaded_blas

_CHANCE = 0.7  # what n rows may add to a standing, times the root of n
_GROUPS = 32  # that are measured
_SAMPLE_ROWS, _SAMPLE_VALUES = (1024, 8192), 1 << 22


def standing(rows: Points, slots: np.ndarray, labels: np.ndarray) -> float:
    """Its mean over the rows, less what chance may add. ``labels`` has each slot's group."""
    n = len(labels)
    evenly = (2 * np.arange(_GROUPS) + 1) * n // (2 * _GROUPS)
    measured, votes = np.unique(np.sort(labels)[evenly], return_counts=True)
    if len(measured) == 1:
        return 0.0
    strata = np.where(np.isin(labels, measured), np.searchsorted(measured, labels), len(measured))
    sizes = np.bincount(strata)
    most = np.clip(_SAMPLE_VALUES // rows.width, *_SAMPLE_ROWS) // len(sizes)
    is_sampled = ranks_within(strata, slots) % -(-sizes // most)[strata] == 0
    strata, shares = strata[is_sampled], sizes / n
    weights = (shares / np.bincount(strata))[strata]
    inside = (strata == np.arange(len(measured))[:, None]) * weights / shares[strata]
    with single_threaded_blas():
        reaches = _reaches(rows.coordinates(slots[is_sampled]), weights, inside)
    normal = NormalDist()
    tails = [normal.pdf(normal.inv_cdf(share)) / share for share in shares[: len(measured)]]
    return float(np.average(reaches / tails, weights=votes)) - _CHANCE / n**0.5


def _reaches(table: np.ndarray, weights: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """How many standard deviations each group's centre lies from that of all, on their line.

    ``weights`` average all rows, and each row of ``inside`` a group's. ``table`` is overwritten.
    """
    table -= weights @ table
    table /= max(table.max(), -table.min(), 1e-300)
    lines = inside - weights
    along = lines @ table @ table.T
    along -= lines * np.einsum("ij,ij->i", table, table)  # a row has no say in its own line
    along -= (along @ weights)[:, None]
    return (along * inside).sum(axis=1) / np.sqrt(along**2 @ weights + 1e-300)
