"""Groups against other tools' default answers: AMI and ARI with the publishers' classes, and time.

Rows are distinct. A peer's noise rows get the label of their nearest clustered row.
"""

import random
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize, scale

import gpu_sfinch as gs
from bench import data, peers
from bench.harness import Config, Result, Unavailable, side_by_side
from bench.processes import in_fresh_process

Labelled = tuple[str, np.ndarray, np.ndarray, str]  # a name, rows, classes and a metric

_COSINE = ("banking77", "CLINC150", "tweets", "AG News", "Mice Protein")
_EUCLIDEAN = ("MNIST", "pendigits", "COIL-20", "isolet", "satimage", "texture", "PBMC")
_NOISE = 0.3  # times the columns' own spread, and the fourth root of their number
_HDBSCAN_ROWS, _HDBSCAN_COLUMNS = 25_000, 50  # it is slow, so it gets a sample, on principal axes


def _distinct(name: str, X: np.ndarray, classes: np.ndarray, metric: str) -> Labelled:
    rows = np.sort(np.unique(X, axis=0, return_index=True)[1])
    rows = rows[classes[rows] != -1]
    return name, X[rows], classes[rows], metric


def _tuning_sets(config: Config) -> Iterator[Labelled]:
    for name in _EUCLIDEAN + _COSINE:
        metric = "cosine" if name in _COSINE else "euclidean"
        yield _distinct(name, data.load(config, name), data.load(config, name, "y"), metric)
    yield _distinct("digits", *datasets.load_digits(return_X_y=True), "euclidean")


def _other_sets(config: Config) -> Iterator[Labelled]:
    """Small tables, video frames, and samples of the tuning sets with very unequal classes."""
    for name in ("iris", "wine", "breast_cancer"):
        X, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield _distinct(name, X if name == "iris" else scale(X), classes, "euclidean")
    frames, actions = (data.load(config, "Weizmann", key) for key in "Xy")
    yield _distinct("Weizmann frames", frames, actions, "cosine")
    rng = np.random.default_rng(0)
    for name, X, classes, metric in _tuning_sets(config):
        if name in ("MNIST", "pendigits", "texture", "banking77", "CLINC150", "AG News"):
            ranks = np.unique(classes, return_inverse=True)[1]
            shares = rng.permutation(np.geomspace(0.05, 1, ranks.max() + 1))
            rows = rng.random(len(X)) < shares[ranks] * min(1, 25_000 / len(X))
            yield f"{name}, unequal", X[rows], classes[rows], metric


def _noisy_sets(config: Config) -> Iterator[Labelled]:
    """Samples of the tuning sets under Gaussian noise, and Gaussians that lie close together."""
    rng = np.random.default_rng(1)
    for name, X, classes, metric in _tuning_sets(config):
        if name in ("MNIST", "isolet", "satimage", "texture", "banking77", "AG News"):
            rows = rng.permutation(len(X))[:8000]
            X = normalize(X[rows]) if metric == "cosine" else X[rows]
            spread = np.sqrt(X.var(axis=0).mean()) * _NOISE * X.shape[1] ** 0.25
            yield f"{name}, noisy", rng.normal(X, spread), classes[rows], "euclidean"
    for count in (2, 10):
        classes = np.arange(4000) % count
        yield f"{count} Gaussians", rng.normal(3.5 * np.eye(128)[classes]), classes, "euclidean"


def _without_noise(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    is_noise = labels < 0
    if is_noise.any() and not is_noise.all():
        nearest = NearestNeighbors(n_neighbors=1).fit(X[~is_noise]).kneighbors(X[is_noise])[1]
        labels[is_noise] = labels[~is_noise][nearest[:, 0]]
    return labels


def _evoc(X: np.ndarray) -> np.ndarray:
    return _without_noise(X, peers.require("evoc").EVoC(random_state=0).fit_predict(X))


def _leiden(X: np.ndarray) -> np.ndarray:
    near = gs.nearest_neighbors(X, 15).indices
    edges = np.column_stack([np.arange(len(X)).repeat(15), near.ravel()])
    random.seed(0)
    graph = peers.require("igraph").Graph(len(X), edges).simplify()
    return np.array(graph.community_leiden("modularity", n_iterations=-1).membership)


def _hdbscan(X: np.ndarray) -> np.ndarray:
    if X.shape[1] > _HDBSCAN_COLUMNS:
        X = PCA(_HDBSCAN_COLUMNS, random_state=0).fit_transform(X)
    step = 1 + len(X) // _HDBSCAN_ROWS
    labels = np.full(len(X), -1)
    labels[::step] = HDBSCAN(copy=True, algorithm="brute" if len(X) < 8000 else "auto").fit_predict(
        X[::step]
    )
    return _without_noise(X, labels)


def _answers(
    config: Config, X: np.ndarray, k: int, metric: str
) -> dict[str, Callable[[], np.ndarray]]:
    plain = normalize(X.astype(np.float32)) if metric == "cosine" else X.astype(np.float32)
    return {
        "groups": lambda: gs.groups(X, None, metric, config.device).labels,
        "Leiden": partial(_leiden, plain),
        "EVoC": partial(_evoc, plain),
        "HDBSCAN": partial(_hdbscan, plain),
        "groups, told k": lambda: gs.groups(X, k, metric, config.device).labels,
        "cut(k)": lambda: gs.cluster(X, metric, config.device).cut(k),
        "k-means, told k": partial(KMeans(k, random_state=0).fit_predict, plain),
    }


def _agreement(sets: Callable[[Config], Iterator[Labelled]], config: Config) -> Iterator[Result]:
    scores: dict[str, list[tuple[float, float]]] = {}
    for name, X, classes, metric in sets(config):
        for tool, answer in _answers(config, X, len(set(classes)), metric).items():
            try:
                labels = answer()
            except Unavailable:
                continue
            both = adjusted_mutual_info_score(classes, labels), adjusted_rand_score(classes, labels)
            scores.setdefault(tool, []).append(both)
        yield Result(name, figures={t: "{:.2f} / {:.2f}".format(*s[-1]) for t, s in scores.items()})
    means = {tool: "{:.3f} / {:.3f}".format(*np.mean(all, axis=0)) for tool, all in scores.items()}
    yield Result("mean", figures=means)


def outliers(config: Config) -> Iterator[Result]:
    X, classes = (data.load(config, "CLINC150", key) for key in "Xy")
    scores = gs.groups(X, metric="cosine", device=config.device).outlier_scores
    yield Result("CLINC150, out of scope", figures={"AUROC": roc_auc_score(classes < 0, scores)})


def _fit(config: Config, is_groups: bool) -> None:
    (gs.groups if is_groups else gs.geodesic.cluster)(
        data.load(config, "MNIST"), device=config.device
    )


def speed(config: Config) -> Iterator[Result]:
    X = data.load(config, "MNIST")
    ours = partial(gs.groups, X, device=config.device)
    theirs = partial(peers.require("evoc").EVoC().fit_predict, X.astype(np.float32))
    ours(), theirs(), _fit(config, False)
    seconds, peer_seconds = side_by_side(ours, theirs, repeats=3, budget=60)
    peaks = {
        name: in_fresh_process(_fit, config, name == "peak MB")[1].resident
        for name in ("peak MB", "geodesic.cluster's")
    }
    yield Result("groups, MNIST", seconds, "EVoC", peer_seconds, 3, peaks)


MEASUREMENTS = [
    partial(_agreement, _tuning_sets),
    partial(_agreement, _other_sets),
    partial(_agreement, _noisy_sets),
    outliers,
    speed,
]
