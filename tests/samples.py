"""Seeded data with the features that break clustering code."""

import numpy as np


def gaussian(rng, n, width):
    return rng.normal(size=(n, width))


def blobs(rng, n, width):
    """Clusters near a space of few dimensions, where projection prunes."""
    inner = rng.normal(size=(8, 5))[rng.integers(8, size=n)] * 4 + rng.normal(size=(n, 5))
    return inner @ rng.normal(size=(5, width)) + rng.normal(size=(n, width)) / 20


def lattice(rng, n, width):
    """Ties and duplicates everywhere."""
    return rng.integers(1, 3 + 8 // width, size=(n, width)).astype(float)


def tied_fractions(rng, n, width):
    """The same ties, in values whose sums round."""
    return lattice(rng, n, width) * 37 / 255


def copies(rng, n, width):
    return gaussian(rng, 1 + n // 8, width)[rng.integers(1 + n // 8, size=n)]


def rays(rng, n, width):
    """Multiples and opposites: identical under cosine, with centroids that cancel."""
    return lattice(rng, 4, width)[rng.integers(4, size=n)] * rng.choice([-2, -1, 1, 2, 3], (n, 1))


def line(rng, n, width):
    return np.arange(1.0, n + 1)[:, None] * lattice(rng, 1, width)


def shifted(rng, n, width):
    return gaussian(rng, n, width) + 1e9


def wide_range(rng, n, width):
    """Sums that need many terms, and outliers far beyond any fitted scale."""
    return gaussian(rng, n, width) * 10.0 ** rng.integers(-40, 40, size=(n, width))


def underflowing(rng, n, width):
    """Rows that differ, by so little that their distance is 0."""
    table = lattice(rng, n, width) * 1e-170
    table[:, 0] = rng.integers(1, 4, size=n)
    return table


KINDS = [
    gaussian,
    blobs,
    lattice,
    tied_fractions,
    copies,
    rays,
    line,
    shifted,
    wide_range,
    underflowing,
]
SEARCHES = ["auto", "spheres", "projected", "exhaustive"]
METRICS = ["euclidean", "cosine"]


def sample(kind, n, width, seed=0):
    return kind(np.random.default_rng(seed), n, width)


def topics(n):
    """Rows that mix two of 60 topics, so that a neighbour is often in another cell."""
    rng = np.random.default_rng(0)
    themes = rng.integers(-40, 41, (60, 24))
    mixed = (themes[rng.integers(60, size=(2, n))] * rng.integers(1, 9, (2, n, 1))).sum(axis=0)
    return (mixed + rng.integers(-90, 91, (n, 24))).astype(float)
