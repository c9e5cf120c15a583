"""Steady groups on 35 days of messages, and the cost of keeping groups current."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

import gpu_sfinch as gs
from bench import data
from bench.harness import Config, Result, latencies, side_by_side, timed

_DAYS, _FIRST_WATCHED, _HELD_BACK, _SPREAD, _PATIENCE, _DELETED = 35, 10, 20, 5, 3, 41
_PIPED = 1000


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
    """The mean over five seeds, and in brackets the least and the most."""
    X, topics = (data.load(config, name, key) for key in "Xy")
    for asks, window in product([1] if config.quick else [1, 10], [None, 5000]):
        if len(np.unique(topics)) > _HELD_BACK:
            seeds = range(config.size(5, 1))
            runs = [watch(X, topics, seed, window, asks, config.device) for seed in seeds]
            figures = {key: _spread([run[key] for run in runs]) for key in runs[0]}
            yield Result(f"{name}, asked {asks} a day, window {window}", figures=figures)


def _spread(values: list[float]) -> str:
    return f"{np.mean(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def upkeep(config: Config) -> Iterator[Result]:
    """The first of six steps. A review, which takes longer, comes with every second or third."""
    X = data.load_large(config, "sentences", 4)
    n = len(X) * 4 // 5
    afresh, stream = (
        partial(gs.groups, metric="cosine", device=config.device),
        gs.Stream("cosine", config.device),
    )
    for block in np.split(X[: n // 10], [n // 11]):
        stream.insert(block)
        stream.groups()
    stream.insert(X[n // 10 : n])
    stream.groups()
    seconds_afresh = timed(lambda: afresh(X[:n]))
    blocks = iter(np.split(X[n : n + 12 * (n // 100)], 12))
    for work, n_leaving, target in (("1% join", 0, 10), ("1% join and 1% leave", n // 100, 5)):
        times = []
        for _ in range(6):
            stream.insert(next(blocks))
            stream.remove(stream.ids[:n_leaving])
            times.append(timed(stream.groups))
        figures = {"mean of six steps, s": np.mean(times), "slowest, s": max(times)}
        work = f"s.groups(), {n:,} sentences, {work}"
        yield Result(work, times[0], "gs.groups", seconds_afresh, target, figures)


def command(config: Config) -> Iterator[Result]:
    """In a new process, with its start, reading, journal and output."""
    X = data.shuffled(data.load(config, "CLINC150")).astype(float)
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).round(6)
    lines = [json.dumps({"embedding": row}) + "\n" for row in X.tolist()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.jsonl").write_text("".join(lines[:-_PIPED]))
        np.save(Path(folder, "rows.npy"), X[:-_PIPED].astype(np.float32))
        sfinch = [sys.executable, "-m", "gpu_sfinch.cli", "stream", "--metric", "cosine"]
        sfinch += ["--device", config.device, "--state", state := str(Path(folder, "state"))]

        def run(*words: str) -> None:
            shutil.rmtree(state, ignore_errors=True)
            subprocess.run([*sfinch, *words], check=True, capture_output=True)

        run(str(Path(folder, "rows.npy")), "--groups")
        for name in ("rows.npy", "rows.jsonl"):
            on_file = partial(run, str(Path(folder, name)))
            plain, ours = side_by_side(on_file, partial(on_file, "--groups"), budget=45)
            yield Result(
                f"sfinch stream --groups, CLINC150's {name}", ours, "without groups", plain, 0.5
            )

        pipes: Any = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
        }
        with subprocess.Popen([*sfinch, "--groups"], text=True, **pipes) as process:
            times = latencies(partial(_ask, process), lines[-_PIPED:])[1:]
        figures = {"slowest, s": times.max(), "over 0.1 s": int((times > 0.1).sum())}
        yield Result(
            f"each of {_PIPED:,} more rows, from a pipe; median",
            float(np.median(times)),
            figures=figures,
        )


def _ask(process: Any, line: str) -> None:
    print(line, end="", file=process.stdin, flush=True)
    while json.loads(process.stdout.readline())["kind"] != "row":
        pass


MEASUREMENTS = [partial(steadiness, "CLINC150"), partial(steadiness, "banking77"), upkeep, command]
