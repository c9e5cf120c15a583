"""Steady groups on 35 days of messages, and the cost of keeping groups current."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.metrics import adjusted_rand_score

import gpu_sfinch as gs
from bench import data
from bench.harness import Config, Result, timed

_DAYS, _FIRST_WATCHED, _HELD_BACK, _SPREAD, _PATIENCE, _DELETED = 35, 10, 20, 5, 3, 41


def _moved(before: gs.Groups, after: gs.Groups) -> tuple[int, int]:
    """How many rows changed group, of those that are in both."""
    _, then, now = np.intersect1d(before.row_ids, after.row_ids, return_indices=True)
    return np.count_nonzero(before.labels[then] != after.labels[now]), len(now)


def watch(
    X: np.ndarray, topics: np.ndarray, seed: int, window: int | None, asks: int, device: str
) -> dict[str, float]:
    """The rows come at random over the days, but one held-back topic begins on each watched day."""
    rng = np.random.default_rng(seed)
    days = rng.integers(_DAYS, size=len(X))
    held = rng.choice(np.unique(topics[topics >= 0]), _HELD_BACK, replace=False)
    begins = dict(zip(held.tolist(), range(_FIRST_WATCHED, _DAYS), strict=False))
    for topic, day in begins.items():
        days[topics == topic] = day + rng.integers(_SPREAD, size=np.count_nonzero(topics == topic))
    order = np.lexsort((rng.random(len(X)), days))
    X, topics, days = X[order], topics[order], days[order]

    stream, churn, level_churn, are_right, caught = (
        gs.Stream("cosine", device, window=window),
        [],
        [],
        [],
        set(),
    )
    today, levels = stream.groups(), {}
    for day in range(_DAYS):
        yesterday, earlier_levels = today, levels
        for block in np.array_split(X[days == day], asks):
            stream.insert(block)
            today = stream.groups()
            for item in today.news if day >= _FIRST_WATCHED else ():
                if item.kind == "new":
                    own = topics[today.row_ids[today.labels == item.group]].tolist()
                    ((topic, count),) = Counter(own).most_common(1)
                    are_right.append(topic in begins and 2 * count > len(own))
                    caught |= (
                        {topic} if are_right[-1] and day < begins[topic] + _PATIENCE else set()
                    )
        levels = dict(
            zip(
                stream.ids.tolist(),
                stream.cluster_ids(min(2, len(stream.n_clusters) - 1)).tolist(),
                strict=True,
            )
        )
        if day >= _FIRST_WATCHED:
            churn.append(np.divide(*_moved(yesterday, today)))
            level_churn.append(
                np.mean(
                    [levels[row] != old for row, old in earlier_levels.items() if row in levels]
                )
            )
    truth, fresh = topics[today.row_ids], stream.groups(steady=False)
    stream.remove(rng.choice(today.row_ids, _DELETED, replace=False))
    return {
        "% of old rows moved, a day": 100 * np.mean(churn),
        "on the worst day": 100 * np.max(churn),
        "by level-2 cluster ids": 100 * np.mean(level_churn),
        "ARI": adjusted_rand_score(truth[truth >= 0], today.labels[truth >= 0]),
        "ARI afresh": adjusted_rand_score(truth[truth >= 0], fresh.labels[truth >= 0]),
        "new topics caught, of 20": len(caught),
        "% of reports right": 100 * np.sum(are_right) / max(1, len(are_right)),
        "moved by deleting 41": _moved(today, stream.groups())[0],
    }


def steadiness(name: str, config: Config) -> Iterator[Result]:
    X, topics = (data.load(config, name, key) for key in "Xy")
    for how, window, asks, seeds in (
        ("daily", None, 1, 5),
        ("window of 5,000", 5000, 1, 5),
        ("ten times a day", None, 10, 1),
    ):
        if len(np.unique(topics)) > _HELD_BACK and not (config.quick and asks > 1):
            runs = [
                watch(X, topics, seed, window, asks, config.device)
                for seed in range(config.size(seeds, 1))
            ]
            yield Result(
                f"{name}, {how}",
                figures={key: float(np.mean([run[key] for run in runs])) for key in runs[0]},
            )


def upkeep(config: Config) -> Iterator[Result]:
    """The mean of four steps, since a review comes with every second or third."""
    X = data.load_large(config, "sentences", 4)
    n = len(X) * 4 // 5
    afresh = partial(gs.groups, metric="cosine", device=config.device)
    afresh(X[:10_000])
    seconds_afresh, stream = timed(lambda: afresh(X[:n])), gs.Stream("cosine", config.device)
    stream.insert(X[: n - 1])
    stream.groups()
    stream.insert(X[n - 1])
    stream.groups()
    blocks = iter(np.split(X[n : n + 8 * (n // 100)], 8))
    for work, n_leaving, target in (("1% join", 0, 10), ("1% join and 1% leave", n // 100, 5)):
        times = []
        for _ in range(4):
            stream.insert(next(blocks))
            stream.remove(stream.ids[:n_leaving])
            times.append(timed(stream.groups))
        figures = {"first step, s": times[0], "slowest, s": max(times)}
        yield Result(
            f"s.groups(), {n:,} sentences, {work}",
            float(np.mean(times)),
            "gs.groups",
            seconds_afresh,
            target,
            figures,
        )


MEASUREMENTS = [partial(steadiness, "CLINC150"), partial(steadiness, "banking77"), upkeep]
