"""Everything that needs a card: the GPU tests, compute-sanitizer and the timings.

Another suite lists its own in ``GPU_MEASUREMENTS``, which `other_suites` runs.
"""

import shutil
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpu_sfinch as gs
from bench import data, gpu_peers
from bench.checks import check_links
from bench.harness import Config, Measurement, Result, Unavailable, side_by_side
from bench.suites import geodesic
from gpu_sfinch.core.metric import squared_distances
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.doctor import diagnose
from gpu_sfinch.runtime.cuda import DeviceError
from gpu_sfinch.search.cuda.gpu import Gpu, open_gpu
from gpu_sfinch.search.device import parse_device

ROOT = Path(__file__).parents[2]
BLOCK = 4096
FULLY_CHECKED_ROWS = 100_000
FEATURES: dict[str, Callable[[np.ndarray, str], np.ndarray]] = {
    "whole hierarchy": lambda X, device: gs.cluster(X, device=device).labels,
    "15 neighbours": lambda X, device: gs.nearest_neighbors(X, 15, device=device).indices,
    "recall=0.95": lambda X, device: gs.cluster(X, device=device, recall=0.95).labels,
    "duplicates": lambda X, device: gs.duplicates(X, 500, device=device),
    "groups": lambda X, device: gs.groups(X, device=device).labels,
}
_SANITIZED = "wide_rows or split_among or overflow or widens or rows_land or (it_meets and blobs)"


def _card(config: Config) -> Gpu:
    try:
        return open_gpu(parse_device(config.device).index)
    except DeviceError as error:
        raise Unavailable(str(error)) from error


def _on_card(gpu: Gpu, X: np.ndarray) -> Any:
    with gpu.active():
        return gpu.upload(X)


def _pytest(work: str, limit: int, *options: str, under: tuple[str, ...] = ()) -> Result:
    command = [*under, sys.executable, "-m", "pytest", "-q", "tests/cuda", *options]
    try:
        done = subprocess.run(command, cwd=ROOT, timeout=limit, capture_output=True, text=True)
    except subprocess.TimeoutExpired:
        return Result(work, figures={"outcome": f"NOT FINISHED in {limit} s"})
    if done.returncode:
        print(done.stdout[-8000:], done.stderr[-2000:], file=sys.stderr)
    outcome = "FAILED" if done.returncode else "passed"
    return Result(work, figures={"outcome": outcome, "said": done.stdout.strip().split("\n")[-1]})


def checks(config: Config) -> Iterator[Result]:
    lines, is_well = diagnose(f"cuda:{_card(config).index}")
    outcome = "passed" if is_well else "FAILED"
    yield Result("doctor", figures={"outcome": outcome, "said": "; ".join(lines)})
    yield _pytest("GPU tests", 120, "-m", "card")
    if not shutil.which("compute-sanitizer"):
        yield Result("compute-sanitizer", figures={"outcome": "NOT RUN: it is not on the PATH"})
        return
    for tool in ("memcheck", "racecheck"):
        sanitizer = "compute-sanitizer", "--tool", tool, "--error-exitcode", "1"
        selection = "-m", "card", "-k", f"({_SANITIZED}) and not backward"
        yield _pytest(f"compute-sanitizer {tool}", 50, *selection, under=sanitizer)


def _agrees_with_cpu(X: np.ndarray, hierarchy: gs.Hierarchy) -> bool:
    """All labels; or, where that would take the CPU minutes, a sample's links on every level."""
    if len(X) <= FULLY_CHECKED_ROWS:
        return np.array_equal(hierarchy.labels, gs.cluster(X, device="cpu").labels)
    check_links(hierarchy, X)
    return True


def _share_right(X: np.ndarray, found: np.ndarray, exact: np.ndarray) -> float:
    """A neighbour as near as the exact one is right."""
    points, rows = as_points(X, False), np.arange(len(X))
    return np.mean(squared_distances(points, rows, found) == squared_distances(points, rows, exact))


def _batch(config: Config, name: str, X: np.ndarray, most_seconds: float) -> Iterator[Result]:
    gpu = _card(config)
    array, device = _on_card(gpu, X), f"cuda:{gpu.index}"
    work, figures = f"{name} {len(X):,} x {X.shape[1]}", {"card": gpu.name}
    if not _agrees_with_cpu(X, gs.cluster(array, device=device)):
        yield Result(work, figures={"outcome": "FAILED: the labels are not the CPU's"})
        return
    seconds, from_host, searching = side_by_side(
        lambda: gs.cluster(array, device=device),
        lambda: gs.cluster(X, device=device),
        lambda: gs.nearest_neighbors(array, device=device),
        budget=8,
    )
    target = {"H100 target, s": None if config.quick else most_seconds}
    yield Result(f"{work}, whole hierarchy", seconds, figures=figures | target)
    yield Result(f"{work}, whole hierarchy, from the host", from_host, figures=figures)
    yield Result(f"{work}, first neighbours", searching, figures=figures)
    exact = gs.nearest_neighbors(array, device=device).indices[:, 0]
    for peer, (prepare, least) in gpu_peers.PEERS.items():
        try:
            search = prepare(array, X, gpu.index)
            right = {"its share of right neighbours": _share_right(X, search(), exact)}
            (theirs,) = side_by_side(search, budget=2)
        except Exception as error:  # a peer's trouble must not cost the other results
            print(f"gpu: {peer} is left out: {error!r}", file=sys.stderr)
        else:
            peer = f"{peer}, first neighbours only"
            yield Result(f"{work}, whole hierarchy", seconds, peer, theirs, least, figures | right)


def mnist_batch(config: Config) -> Iterator[Result]:
    yield from _batch(config, "MNIST", data.load(config, "MNIST").astype(np.float32), 0.1)


def large_batch(name: str, most_seconds: float, config: Config) -> Iterator[Result]:
    _card(config)
    yield from _batch(config, name, data.load_large(config, name), most_seconds)


def mnist_features(config: Config) -> Iterator[Result]:
    """Rows come from the host, as for the CPU."""
    gpu, X = _card(config), data.load(config, "MNIST").astype(np.float32)
    for name, find in FEATURES.items():
        there, here = (partial(find, X, device) for device in (f"cuda:{gpu.index}", "cpu"))
        if not np.array_equal(there(), here()):
            raise AssertionError(f"{name}: the result is not the CPU's")
        seconds, cpu_seconds = side_by_side(there, here, budget=3)
        figures = {"card": gpu.name}
        yield Result(f"MNIST {len(X):,}, {name}", seconds, "the CPU", cpu_seconds, None, figures)


def mnist_stream(config: Config) -> Iterator[Result]:
    gpu, X = _card(config), data.load(config, "MNIST").astype(np.float32)
    array, work = _on_card(gpu, X), f"MNIST {len(X):,} in blocks of {BLOCK:,}"

    def stream() -> gs.Stream:
        made = gs.Stream(device=f"cuda:{gpu.index}")
        for start in range(0, len(X), BLOCK):
            made.insert(array[start : start + BLOCK])
        return made

    if not _agrees_with_cpu(X, stream().hierarchy()):
        yield Result(work, figures={"outcome": "FAILED: the labels are not the CPU's"})
        return
    (seconds,) = side_by_side(stream, budget=3)
    figures = {"card": gpu.name, "rows a second": len(X) / seconds, "H100 target": 100_000}
    yield Result(work, seconds, figures=figures)


def other_suites(config: Config) -> Iterator[Result]:
    config = replace(config, device=f"cuda:{_card(config).index}")
    for measurement in geodesic.GPU_MEASUREMENTS:
        try:
            yield from _recording_failure(measurement)(config)
        except Unavailable as reason:
            print(f"gpu: left out, because {reason}", file=sys.stderr)


def _recording_failure(measurement: Measurement) -> Measurement:
    """Time on a card is scarce, so one that fails there does not cost the results file."""

    def measure(config: Config) -> Iterator[Result]:
        try:
            yield from measurement(config)
        except Unavailable:
            raise
        except Exception as error:
            traceback.print_exc()
            name = getattr(measurement, "func", measurement).__name__
            yield Result(name, figures={"outcome": f"FAILED: {error!r}"})

    return measure


MEASUREMENTS = [
    _recording_failure(measurement)
    for measurement in (
        checks,
        mnist_batch,
        partial(large_batch, "SIFT", 1.5),
        partial(large_batch, "sentences", 2.5),
        mnist_stream,
        mnist_features,
        other_suites,
    )
]
