"""Batch fits past memory, and past one process."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpu_sfinch as gs
from bench import data, peers
from bench.checks import check_level, check_links
from bench.harness import Config, Result, timed
from bench.processes import Peaks, in_fresh_process


def _fit_file(path: Path, budget: int | None, device: str) -> float:
    X, found = np.load(path, mmap_mode="r" if budget else None), []
    gs.cluster(X[:5000], device=device)
    seconds = timed(lambda: found.append(gs.cluster(X, device=device, memory=budget)))
    np.save(path.with_name("labels.npy"), found[0].labels)
    return seconds


def _fit(
    folder: str, X: np.ndarray, budget: int | None, device: str
) -> tuple[float, Peaks, np.ndarray]:
    path = Path(folder, "X.npy")
    np.save(path, X)
    seconds, peaks = in_fresh_process(_fit_file, path, budget, device)
    return seconds, peaks, np.load(path.with_name("labels.npy"))


def past_memory(config: Config) -> Iterator[Result]:
    X = data.clustered(config.size(250_000, 30_000), 1024)
    budget = X.nbytes // 2
    with tempfile.TemporaryDirectory() as folder:
        in_memory, _, expected = _fit(folder, X, None, config.device)
        mapped, peaks, labels = _fit(folder, X, budget, config.device)
    np.testing.assert_array_equal(labels, expected)
    figures = {
        "file MB": X.nbytes / 1e6,
        "budget MB": budget / 1e6,
        "peak anonymous MB": peaks.anonymous,
    }
    yield Result(f"memory map, {len(X):,} x 1,024", mapped, "in memory", in_memory, 0.5, figures)


def narrow(config: Config) -> Iterator[Result]:
    n = config.size(10_000_000, 200_000)
    for rows in (n // 10, n):
        X = data.clustered(rows, 3)
        with tempfile.TemporaryDirectory() as folder:
            seconds, peaks, labels = _fit(folder, X, None, config.device)
        check_level(X, labels[:, 0])
        figures = {"rows MB": X.nbytes / 1e6, "peak MB, with the rows": peaks.resident}
        yield Result(f"clustered, {rows:,} x 3", seconds, figures=figures)


def _bytes_received(dask_worker: Any) -> int:
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)


def workers(config: Config) -> Iterator[Result]:
    distributed = peers.require("distributed")
    X, seconds, found = data.isotropic(config.size(400_000, 30_000), 128), {}, []
    for n_workers in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            distributed.LocalCluster(n_workers=n_workers, **options) as cluster,
            distributed.Client(cluster) as client,
        ):
            client.run(gs.cluster, X[:5000], device=config.device)
            gs.cluster(X[:5000], device=config.device, client=client)
            seconds[n_workers] = timed(
                lambda: found.append(gs.cluster(X, device=config.device, client=client))
            )
            moved = sum(client.run(_bytes_received).values())
    alone = timed(lambda: found.append(gs.cluster(X, device=config.device)))
    check_links(found[0], X)
    for hierarchy in found[1:]:
        np.testing.assert_array_equal(hierarchy.labels, found[0].labels)
    work = f"isotropic {len(X):,} x 128, two one-thread workers"
    figures = {"rows MB": X.nbytes / 1e6, "MB between workers": moved / 1e6}
    yield Result(work, seconds[2], "one worker", seconds[1], 1.6, figures)
    yield Result(work, seconds[2], "one process, all cores", alone)


MEASUREMENTS = [past_memory, narrow, workers]
