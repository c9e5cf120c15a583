"""finch-clust's call and the estimator against finch-clust, and the quality of their labels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.preprocessing import scale

import gpu_sfinch as gs
from bench import data, peers
from bench.harness import Config, Result, side_by_side
from gpu_sfinch.compat import FINCH

_TOYS = ("Gestalt", "Aggregation")
_LEAST_AGREEMENT = 0.99  # finch-clust computes in float32, so it may turn a near tie


def _labelled(config: Config, name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "MNIST test":
        return data.load(config, "MNIST")[-10_000:], data.load(config, "MNIST", "y")[-10_000:]
    return data.load(config, name), data.load(config, name, "y")


def _timed_tables(config: Config) -> Iterator[tuple[str, np.ndarray, int]]:
    """Each with a number of clusters to ask for. All are float32, as finch-clust takes them."""
    yield "50 x 384", data.clustered(50, 384, n_centers=12), 6
    for name, k in (("Mice Protein", 8), ("MNIST test", 10), ("banking77", 77)):
        yield name, _labelled(config, name)[0].astype(np.float32), k


def _agreement(ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    agreement = adjusted_rand_score(ours, theirs)
    assert agreement >= _LEAST_AGREEMENT, f"the labels differ from finch-clust's: ARI {agreement}"
    return {"ARI with peer": round(agreement, 4)}


def _fit_predict(X: np.ndarray, device: str) -> np.ndarray:
    return gs.SFINCH(level="auto", metric="cosine", device=device).fit_predict(X)


def fits(config: Config) -> Iterator[Result]:
    """Cosine, which is finch-clust's default. The estimator's time includes choosing a level."""
    for name, X, _ in _timed_tables(config):
        peer = peers.finch_clust(X, "cosine")
        call = partial(FINCH, X, device=config.device)
        model = gs.SFINCH(level="auto", metric="cosine", device=config.device).fit(X)
        theirs = peer()[0]
        agreements = (
            _agreement(call()[0][:, 0], theirs[:, 0]),
            _agreement(model.labels_, theirs[:, model.level_]),
        )
        *ours, peer_seconds = side_by_side(
            call,
            partial(_fit_predict, X, config.device),
            peer,
            repeats=101,
            budget=config.size(20, 3),
        )
        for door, seconds, figures in zip(
            ("compat.FINCH", "SFINCH(level=auto)"), ours, agreements, strict=True
        ):
            yield Result(f"{door}, {name}", seconds, "finch-clust", peer_seconds, 5, figures)


def cuts(config: Config) -> Iterator[Result]:
    """The peer's step is timed alone: it is the function that its ``req_clust`` calls."""
    finch = peers.require("finch")
    for name, X, k in _timed_tables(config):
        hierarchy = gs.cluster(X, "cosine", config.device)
        labels, counts, requested = finch.FINCH(X, req_clust=k)
        start = labels[:, sum(count >= k for count in counts) - 1]
        cut = partial(hierarchy.cut, k, "centroid")
        step = partial(finch.finch.req_numclust, start, X, k, "cosine", 20_000, verbose=False)
        np.testing.assert_array_equal(step(), requested)
        figures = _agreement(cut(), requested) | {"merges": int(start.max()) + 1 - k}
        seconds, peer_seconds = side_by_side(cut, step, repeats=101, budget=config.size(5, 1))
        yield Result(f"cut({k}, centroid), {name}", seconds, "req_clust", peer_seconds, 10, figures)


def pruned_quality(config: Config) -> Iterator[Result]:
    """NMI after a cut at the number of classes, with and without the older rule."""
    for name, metric in (("Mice Protein", "cosine"), *((toy, "euclidean") for toy in _TOYS)):
        X, classes = _labelled(config, name)
        for prune_links in (True, False):
            hierarchy = gs.cluster(X, metric, config.device, prune_links=prune_links)
            nmi = partial(
                normalized_mutual_info_score, classes, hierarchy.cut(len(set(classes)), "centroid")
            )
            figures = {"levels": ", ".join(map(str, hierarchy.n_clusters))} | {
                f"NMI, {mean}": round(nmi(average_method=mean), 4)
                for mean in ("geometric", "arithmetic")
            }
            yield Result(f"{name}, prune_links={prune_links}", figures=figures)


def _choice(
    config: Config, name: str, X: np.ndarray, classes: np.ndarray, metric: str = "euclidean"
) -> Result:
    model = gs.SFINCH(level="auto", metric=metric, device=config.device).fit(X)
    counts = model.hierarchy_.n_clusters
    nmi = [normalized_mutual_info_score(classes, labels) for labels in model.hierarchy_.labels.T]
    figures = {
        "classes": len(np.unique(classes)),
        "chosen clusters": model.n_clusters_,
        "chosen NMI": round(nmi[model.level_], 3),
        "best clusters": counts[np.argmax(nmi)],
        "best NMI": round(max(nmi), 3),
        "coarsest NMI": round(nmi[-1], 3),
    }
    return Result(f"level choice, {name}", figures=figures)


def level_choice(config: Config) -> Iterator[Result]:
    """The level that the score picks, beside the one that agrees best with the classes."""
    yield _choice(config, "digits", *datasets.load_digits(return_X_y=True))
    yield _choice(config, "iris", *datasets.load_iris(return_X_y=True))
    for name in ("wine", "breast_cancer"):
        X, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield _choice(config, f"{name}, standardised", scale(X), classes)
    small = ["MNIST test", "pendigits", "banking77", "Mice Protein", *_TOYS]
    for name in small if config.quick else [*small, "MNIST", "skin", "GeoNames"]:
        metric = "cosine" if name in ("banking77", "Mice Protein") else "euclidean"
        yield _choice(config, name, *_labelled(replace(config, quick=False), name), metric)


MEASUREMENTS = [fits, cuts, pruned_quality, level_choice]
