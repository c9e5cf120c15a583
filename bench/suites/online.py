"""Other online clusterers: speed, and NMI against the published classes.

They are told the number of classes. FINCH is cut to that number, and also shown at its best level.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.cluster import Birch, MiniBatchKMeans
from sklearn.metrics import normalized_mutual_info_score

from bench import data, peers, runs
from bench.harness import Config, Result, timed

_BLOCK = 256


def _in_blocks(estimator: object, X: np.ndarray) -> object:
    for start in range(0, len(X), _BLOCK):
        estimator.partial_fit(X[start : start + _BLOCK])
    return estimator


def _spacing(X: np.ndarray) -> float:
    """A radius for the tools that need one: the median distance to the tenth neighbour."""
    return float(
        np.median([np.partition(np.linalg.norm(X - row, axis=1), 10)[10] for row in X[:100]])
    )


def _birch(X: np.ndarray, k: int) -> Callable[[], np.ndarray]:
    birch = _in_blocks(Birch(threshold=0.8 * _spacing(X), n_clusters=None), X)
    birch.set_params(n_clusters=k).partial_fit()
    return lambda: birch.predict(X)


def _k_means(X: np.ndarray, k: int) -> Callable[[], np.ndarray]:
    return partial(_in_blocks(MiniBatchKMeans(k, random_state=0), X).predict, X)


def _river(name: str, X: np.ndarray, k: int) -> Callable[[], np.ndarray]:
    cluster, center, spread = peers.require("river.cluster"), X.mean(), X.std()
    model = {
        "KMeans": lambda: cluster.KMeans(k, halflife=0.05, mu=center, sigma=spread / 10, seed=0),
        "STREAMKMeans": lambda: cluster.STREAMKMeans(
            100, k, halflife=0.2, mu=center, sigma=spread / 10, seed=0
        ),
        "DBSTREAM": lambda: cluster.DBSTREAM(
            2 * _spacing(X), fading_factor=1e-4, cleanup_interval=500
        ),
    }[name]()
    rows = [dict(enumerate(row)) for row in X.tolist()]
    for row in rows:
        model.learn_one(row)
    return lambda: np.array([model.predict_one(row) for row in rows])


def _compare(name: str, metric: str, config: Config) -> Iterator[Result]:
    n = config.size(10_000, 1000)
    X, classes = (data.shuffled(data.load(config, name, key)[-n:]) for key in "Xy")
    X, k, score = (
        X.astype(np.float64),
        len(set(classes)),
        partial(normalized_mutual_info_score, classes),
    )
    for how, block in (("rows", 1), (f"blocks of {_BLOCK}", _BLOCK)):
        seconds, stream = runs.streamed(config, X, block, metric=metric)
        hierarchy = stream.hierarchy()
        best = max(map(score, hierarchy.labels.T))
        nmi = f"{score(hierarchy.cut(k, 'centroid')):.3f} (best level {best:.3f})"
        yield Result(
            f"{name}: gs.Stream, {how}", figures={"rows a second": len(X) / seconds, "NMI": nmi}
        )
    others = {"MiniBatchKMeans, blocks": _k_means, "Birch, blocks": _birch}
    rivers = ("KMeans", "STREAMKMeans", *("DBSTREAM",) * (X.shape[1] < 100))
    for tool, learn in (
        others | {f"river {name}, rows": partial(_river, name) for name in rivers}
    ).items():
        models: list[Callable[[], np.ndarray]] = []
        learn(X[:600], 2)
        seconds = timed(lambda: models.append(learn(X, k)))  # noqa: B023
        figures = {"rows a second": len(X) / seconds, "NMI": f"{score(models[0]()):.3f}"}
        yield Result(f"{name}: {tool}", figures=figures)


MEASUREMENTS = [
    partial(_compare, "pendigits", "euclidean"),
    partial(_compare, "MNIST", "euclidean"),
    partial(_compare, "banking77", "cosine"),
]
