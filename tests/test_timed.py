import math

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components

import gpu_sfinch as gs
from tests import oracle
from tests.samples import KINDS, METRICS, gaussian, sample


def costs(sums, times, counts, metric):
    squared = oracle.distances(oracle.points_of(sums, counts, metric))
    means = times / counts
    np.fill_diagonal(squared, 0)
    table = (squared / 2 if metric == "cosine" else np.sqrt(squared)) * np.abs(
        means - means[:, None]
    )
    np.fill_diagonal(table, np.inf)
    return table


def summed(values, members):
    groups = (
        values[members == one].reshape(-1, values[0].size) for one in range(members.max() + 1)
    )
    return np.array([[math.fsum(column) for column in group.T] for group in groups])


def timed_finch(X, times, metric):
    """Each level's labels, and its clusters' sums, summed times and counts; the rows' first."""
    levels = [(np.arange(len(X)), X.astype(float), times.astype(float), np.ones(len(X)))]
    while True:
        labels, sums, times, counts = levels[-1]
        members = connected_components(
            np.eye(len(sums))[costs(sums, times, counts, metric).argmin(1)]
        )[1]
        if not members.any() and len(levels) > 1:
            return levels
        levels.append(
            (
                members[labels],
                summed(sums, members),
                summed(times, members)[:, 0],
                np.bincount(members, counts),
            )
        )


def timed_cut(levels, k, metric):
    labels, sums, times, counts = (
        one.copy() for one in [lv for lv in levels if len(lv[1]) >= k][-1]
    )
    while len(sums) > k:
        low, high = divmod(costs(sums, times, counts, metric).argmin(), len(sums))
        for values in (sums, times, counts):
            values[low] += values[high]
        sums, times, counts = (np.delete(values, high, 0) for values in (sums, times, counts))
        labels = np.where(labels == high, low, labels - (labels > high))
    return labels


TIMES = {
    "frames": lambda rng, n: np.arange(n),
    "shuffled and uneven": lambda rng, n: rng.lognormal(0, 2, n),
    "tied": lambda rng, n: rng.integers(2 * n, size=n) + 0.0,
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("clock", TIMES)
@pytest.mark.parametrize("kind", KINDS)
def test_levels_and_cuts_are_the_oracles(kind, clock, metric, eager_indexes):
    rng = np.random.default_rng(0)
    for n, width in [(1, 3), (2, 3), (120, 3), (120, 20)]:
        X, times = sample(kind, n, width).astype(float), TIMES[clock](rng, n)
        if n > 2:  # what comes back much later may still be the cheapest link
            X[100:110], X[110:] = X[:10] * (1 + 1e-4), X[5:15]
        levels, hierarchy = timed_finch(X, times, metric), gs.cluster(X, metric, times=times)
        np.testing.assert_array_equal(hierarchy.labels.T, [level[0] for level in levels[1:]])
        for k in {1, min(n, 5), max(1, n - 30)}:
            np.testing.assert_array_equal(hierarchy.cut(k), timed_cut(levels, k, metric))


def test_dates_and_large_whole_numbers_are_times():
    X, steps = sample(gaussian, 60, 3), np.random.default_rng(0).permutation(60)
    dates = pd.Series(pd.Timestamp("2024-01-01", tz="CET") + pd.to_timedelta(steps, "s"))
    for times in (dates, dates.dt.tz_localize(None), dates.tolist(), steps + 2**62):
        assert np.array_equal(gs.cluster(X, times=times).labels, gs.cluster(X, times=steps).labels)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2], "one value for each of 3"),
        ([1, np.nan, 2], "row 1 has the time nan"),
        ("abc", "one value"),
    ],
)
def test_bad_times_are_named(times, message):
    with pytest.raises(ValueError, match=message):
        gs.cluster(np.eye(3), times=times)
