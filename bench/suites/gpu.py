"""Everything that needs a card: the GPU tests, compute-sanitizer and the timings.

Another suite lists its own in ``GPU_MEASUREMENTS``, which `other_suites` runs.
"""

import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gpu_sfinch as gs
from bench import data, gpu_peers
from bench.harness import Config, Measurement, Result, Unavailable, side_by_side, timed
from bench.suites import geodesic
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.runtime.cuda import DeviceError
from gpu_sfinch.search.cuda.gpu import Gpu, open_gpu
from gpu_sfinch.search.device import Device, parse_device
from gpu_sfinch.search.doctor import diagnose
from gpu_sfinch.search.knn import Exact, nearest_neighbors

ROOT = Path(__file__).parents[2]
BLOCK = 4096
SYNTHETIC_ROWS = 1_000_000, 20_000
FULLY_CHECKED_ROWS = 100_000
_SANITIZED = "wide_rows or split_among or overflow or widens or rows_land"
_CHECKED_ROWS = 200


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


def _agrees_with_cpu(X: np.ndarray, hierarchy: gs.Hierarchy, gpu: Gpu) -> bool:
    """All labels, or where that would take the CPU minutes, a sample's first neighbours."""
    if len(X) <= FULLY_CHECKED_ROWS:
        return np.array_equal(hierarchy.labels, gs.cluster(X, device="cpu").labels)
    found = nearest_neighbors(as_points(X, False), 1, Exact(Device("cuda", gpu.index)))[0][:, 0]
    rows, wide = np.arange(0, len(X), 1 + len(X) // _CHECKED_ROWS), X.astype(np.float64)
    apart = np.einsum("ij,ij->i", wide, wide) - 2 * wide[rows] @ wide.T
    apart[np.arange(len(rows)), rows] = np.inf
    finest = hierarchy.labels[:, 0]
    return np.array_equal(found[rows], apart.argmin(axis=1)) and (finest[found] == finest).all()


def _batch(config: Config, name: str, X: np.ndarray, most_seconds: float) -> Iterator[Result]:
    gpu = _card(config)
    array, device = _on_card(gpu, X), f"cuda:{gpu.index}"
    work = f"{name} {len(X):,} x {X.shape[1]}, whole hierarchy"
    if not _agrees_with_cpu(X, gs.cluster(array, device=device), gpu):
        yield Result(work, figures={"outcome": "FAILED: the labels are not the CPU's"})
        return
    (seconds,) = side_by_side(lambda: gs.cluster(array, device=device), budget=4)
    figures = {"card": gpu.name, "H100 target, s": None if config.quick else most_seconds}
    yield Result(work, seconds, figures=figures)
    for peer, (prepare, target) in gpu_peers.PEERS.items():
        try:
            search = prepare(array, X, gpu.index)
            search(BLOCK)
            (theirs,) = side_by_side(lambda search=search: search(len(X)), budget=2)
        except Exception as error:  # a peer's trouble must not cost the other results
            print(f"gpu: {peer} is left out: {error!r}", file=sys.stderr)
        else:
            yield Result(work, seconds, f"{peer}, first neighbours only", theirs, target, figures)


def mnist_batch(config: Config) -> Iterator[Result]:
    yield from _batch(config, "MNIST", data.load(config, "MNIST").astype(np.float32), 0.1)


def synthetic_batches(config: Config) -> Iterator[Result]:
    _card(config)
    for make in (data.clustered, data.isotropic):
        yield from _batch(config, make.__name__, make(config.size(*SYNTHETIC_ROWS), 128), 3)


def mnist_stream(config: Config) -> Iterator[Result]:
    gpu, X = _card(config), data.load(config, "MNIST").astype(np.float32)
    array, work = _on_card(gpu, X), f"MNIST {len(X):,} in blocks of {BLOCK:,}"

    def stream() -> gs.Stream:
        made = gs.Stream(device=f"cuda:{gpu.index}")
        for start in range(0, len(X), BLOCK):
            made.insert(array[start : start + BLOCK])
        return made

    if not _agrees_with_cpu(X, stream().hierarchy(), gpu):
        yield Result(work, figures={"outcome": "FAILED: the labels are not the CPU's"})
        return
    seconds = timed(stream)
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
    for measurement in (checks, mnist_batch, synthetic_batches, mnist_stream, other_suites)
]
