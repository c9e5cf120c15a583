"""The main features through every door, at three sizes, to find what outgrows its job."""

import contextlib
import io
import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpu_sfinch as gs
from bench import data, runs
from bench.checks import check_stream
from bench.harness import Config, Result, side_by_side, timed
from bench.report import duration
from gpu_sfinch import cli, geodesic
from gpu_sfinch.compat import FINCH

Works = Iterator[tuple[str, Callable[[], Any]]]

# The usual number of rows. Small is 500, and large is ten times the usual.
_TABLES = (("tied", 2, 100_000), ("drifting", 64, 10_000), ("sorted sheet", 2048, 2000))
_SMALL = 500
_SLOW = 0.5  # seconds; such work is timed only once


def _functions(config: Config, X: np.ndarray) -> Works:
    fit = partial(gs.cluster, X, device=config.device)
    yield "cluster", runs.batch(config, X)
    yield "cluster, cosine", runs.batch(config, X + 100, "cosine")
    yield "cluster, prune_links", partial(fit, prune_links=True)
    yield "compat.FINCH", partial(FINCH, X, distance="euclidean", device=config.device)
    hierarchy = fit()
    yield 'cut(10, "centroid")', partial(hierarchy.cut, 10, "centroid")
    yield "the same, at half the rows", partial(hierarchy.cut, len(X) // 2, "centroid")
    yield "to_linkage", hierarchy.to_linkage


def _stream(config: Config, X: np.ndarray) -> Works:
    stream = runs.primed(config, X)
    check_stream(stream, X)
    yield "Stream, one block", lambda: gs.Stream(device=config.device).insert(X)
    yield "Stream, blocks of 1,000", lambda: runs.feed(gs.Stream(device=config.device), X, 1000)
    yield "hierarchy().labels", lambda: stream.hierarchy().labels
    yield "cluster_ids", stream.cluster_ids
    yield "clusters_of a row", partial(stream.clusters_of, 7)
    yield "rows_of a fine cluster", partial(stream.rows_of, stream.clusters_of(7)[0])
    yield "predict a row", partial(stream.predict, X[7] * 1.01)
    yield "predict 500 rows", partial(stream.predict, X[:: len(X) // 500] * 1.01)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "saved")
        yield "save", partial(stream.save, path)
        yield "load", partial(gs.Stream.load, path, config.device)
    ids = stream.ids

    def replace(places: np.ndarray) -> None:
        stream.remove(ids[places])
        ids[places] = stream.insert(X[places])
        stream.changes()

    singles = itertools.cycle(data.shuffled(np.arange(len(X)))[:, np.newaxis])
    yield "remove, insert and changes: a row", lambda: replace(next(singles))
    yield "the same: every tenth row", partial(replace, np.arange(0, len(X), 10))


def _geodesic(config: Config, X: np.ndarray) -> Works:
    fit = partial(geodesic.cluster, X, device=config.device)
    yield "geodesic.cluster", fit
    yield "its cut(10)", partial(fit().cut, 10)
    yield "geodesic.cluster, frechet", partial(fit, linkage="frechet")
    graph = geodesic.AlphaGraph(X, device=config.device)
    graph.distances(0)  # the first call also drops the edges that no shortest path takes
    yield "AlphaGraph.distances from a row", partial(graph.distances, 7)


def _estimator(config: Config, X: np.ndarray) -> Works:
    model = gs.SFINCH(level="auto", device=config.device).fit(X)
    np.testing.assert_array_equal(model.labels_, gs.cluster(X).labels[:, model.level_])
    queries, singles = X[:: len(X) // 500] * 1.01, itertools.cycle(X[:, np.newaxis] * 1.01)
    yield 'SFINCH(level="auto").fit_predict', partial(model.fit_predict, X)
    yield "fit, then predict 500 rows", lambda: model.fit(X).predict(queries)
    yield "partial_fit a row", lambda: model.partial_fit(next(singles))
    yield "the same, then labels_", lambda: model.partial_fit(next(singles)).labels_


def _command(config: Config, X: np.ndarray) -> Works:
    def sfinch(*words: Any) -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            status = cli.main([*map(str, words), "--device", config.device])
        assert status == 0, f"sfinch {words} failed"

    with tempfile.TemporaryDirectory() as folder:
        npy, csv, labels = (Path(folder, name) for name in ("X.npy", "X.csv", "labels.npy"))
        np.save(npy, X)
        data.write_csv(csv, X.astype(np.float64))
        sfinch("fit", csv, "-o", labels)
        np.testing.assert_array_equal(np.load(labels), gs.cluster(X).labels)
        yield "sfinch fit, npy to npy", partial(sfinch, "fit", npy, "-o", labels)
        yield "sfinch fit, CSV to CSV", partial(sfinch, "fit", csv, "-o", csv.with_stem("labels"))
        yield (
            "sfinch stream, CSV",
            lambda: sfinch("stream", csv, "--state", tempfile.mkdtemp(dir=folder)),
        )


def _seconds(config: Config, X: np.ndarray) -> Iterator[tuple[str, float]]:
    for door in (_functions, _stream, _geodesic, _estimator, _command):
        for name, work in door(config, X):
            first = timed(work)
            yield name, first if first > _SLOW else side_by_side(work, repeats=25, budget=0.1)[0]


def features(config: Config) -> Iterator[Result]:
    """The command runs in this process, so its start-up is left out."""
    columns: dict[str, dict[str, float]] = {}
    for kind, width, usual in _TABLES:
        dict(_seconds(config, data.KINDS[kind](_SMALL, width)))  # compiles, and imports
        for n in (_SMALL, usual // 2) if config.quick else (_SMALL, usual, 10 * usual):
            columns[f"{n:,} x {width:,}"] = dict(_seconds(config, data.KINDS[kind](n, width)))
    for name in next(iter(columns.values())):
        yield Result(name, figures={size: duration(times[name]) for size, times in columns.items()})


MEASUREMENTS = [features]
