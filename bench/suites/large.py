"""A million real rows, exactly and with `recall=`, against the approximate tools."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from sklearn.metrics import pairwise_distances_chunked

import gpu_sfinch as gs
from bench import data, peers
from bench.checks import check_level
from bench.harness import Config, Result, timed
from bench.processes import in_fresh_process

_RECALL, _WARMING, _CHECKED = 0.95, 40_000, 2000
_METRICS = {"sentences": "cosine", "SIFT": "euclidean"}


class Run(NamedTuple):
    seconds: float
    recall: float | None  # of the rows' first neighbours, on a sample of our own


def _share_right(X: np.ndarray, first: np.ndarray) -> float:
    """By scikit-learn's brute force. The rows are shuffled, and have unit length under cosine."""

    def nearest(gaps: np.ndarray, start: int) -> np.ndarray:
        gaps[np.arange(len(gaps)), start + np.arange(len(gaps))] = np.inf
        return gaps.argmin(axis=1)

    true = np.concatenate(list(pairwise_distances_chunked(X[:_CHECKED], X, reduce_func=nearest)))
    return float(np.mean(true == first[:_CHECKED]))


def _warm_and_time(fit: Callable[[np.ndarray], Any], X: np.ndarray) -> tuple[float, Any]:
    found = [fit(X[:_WARMING])]
    return timed(lambda: found.append(fit(X))), found[-1]


def _ours(config: Config, name: str, recall: float | None, share: int = 1) -> float:
    X = data.load_large(config, name, share)
    fit = partial(gs.cluster, metric=_METRICS[name], device=config.device, recall=recall)
    seconds, hierarchy = _warm_and_time(fit, X)
    if not hierarchy.approximate:
        check_level(X, hierarchy.labels[:, 0], _METRICS[name])
    return seconds


def _our_recall(config: Config, name: str) -> dict[str, float]:
    X = data.load_large(config, name)
    found = gs.nearest_neighbors(X, 1, _METRICS[name], config.device, recall=_RECALL)
    return {"recall": _share_right(X, found.indices[:, 0]), "as reported": found.recall}


def _finch_clust(config: Config, name: str) -> Run:
    X, finch, graphs = data.load_large(config, name), peers.require("finch.finch"), {}
    descent = peers.require("pynndescent").NNDescent

    def recorded(rows: np.ndarray, **options: Any) -> Any:
        index = descent(rows, **options)
        graphs.setdefault(len(rows), index.neighbor_graph[0][:, 1])
        return index

    with patch.object(finch, "NNDescent", recorded):
        seconds, _ = _warm_and_time(partial(finch.FINCH, distance=_METRICS[name], verbose=False), X)
    return Run(seconds, _share_right(X, graphs[len(X)]))


def hierarchies(name: str, exact_target: float, config: Config) -> Iterator[Result]:
    peer = _finch_clust(config, name)
    for how, recall, target in (("recall=0.95", _RECALL, 2), ("exact", None, exact_target)):
        seconds, peaks = in_fresh_process(_ours, config, name, recall)
        figures = _our_recall(config, name) if recall else {"recall": 1, "as reported": 1}
        figures |= {"its recall": peer.recall, "peak MB, with the rows": peaks.resident}
        if recall:
            tenth = in_fresh_process(_ours, config, name, recall, 10)[0]
            figures["times a tenth of the rows"] = seconds / tenth
        yield Result(f"{name}, {how}", seconds, "finch-clust", peer.seconds, target, figures)


def groups(config: Config) -> Iterator[Result]:
    X, evoc = data.load_large(config, "sentences"), peers.require("evoc")
    ours = partial(gs.groups, metric="cosine", device=config.device, recall=_RECALL)
    seconds, found = _warm_and_time(ours, X)
    peer_seconds, _ = _warm_and_time(lambda rows: evoc.EVoC().fit_predict(rows), X)
    figures = {"as reported": found.recall}
    yield Result("groups, sentences, recall=0.95", seconds, "EVoC", peer_seconds, 4, figures)


MEASUREMENTS = [partial(hierarchies, "SIFT", 0.7), partial(hierarchies, "sentences", 0.4), groups]
