"""The ``sfinch`` command: reading a CSV, streaming from a file, and starting."""

import contextlib
import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np

import gpu_sfinch as gs
from bench import data, runs
from bench.checks import check_stream
from bench.harness import Config, Result, side_by_side
from gpu_sfinch.cli import stream as stream_command
from gpu_sfinch.cli.arguments import build_parser
from gpu_sfinch.cli.state import SAVED
from gpu_sfinch.io.sources import read_rows


def read_csv(config: Config) -> Iterator[Result]:
    for width in (2, 16):
        X = data.clustered(config.size(1_000_000, 200_000), width).astype(np.float64).round(6)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.csv")
            data.write_csv(path, X)

            def library(path: Path = path) -> dict:
                return duckdb.read_csv(str(path)).fetchnumpy()

            for rows in (read_rows(path), np.column_stack(list(library().values()))):
                if not np.array_equal(rows, X):
                    raise AssertionError("the rows that were read differ from those written")
            ours, theirs = side_by_side(lambda path=path: read_rows(path), library)
        yield Result(f"read a CSV of {len(X):,} x {width}", ours, "DuckDB alone", theirs, 0.5)


def stream_from_file(config: Config) -> Iterator[Result]:
    """The command's time includes parsing, the journal with its flushes, and saving."""
    ordered = data.load(config, "GeoNames")
    for order, X in [("as ordered", ordered), ("shuffled", data.shuffled(ordered))]:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = _stream_both_ways(Path(folder), X, config.device)
        work, rate = f"sfinch stream, GeoNames CSV {order}, output aside", len(X) / ours
        yield Result(work, ours, "Stream.insert, same blocks", theirs, 0.5, {"rows a second": rate})


def _stream_both_ways(folder: Path, X: np.ndarray, device: str) -> list[float]:
    data.write_csv(folder / "rows.csv", X)
    line = ["stream", str(folder / "rows.csv"), "--state", str(folder), "--device", device]
    arguments = build_parser().parse_args(line)

    def command() -> None:
        arguments.state = Path(tempfile.mkdtemp(dir=folder))
        with contextlib.redirect_stderr(io.StringIO()):
            stream_command.run(arguments, answer=lambda *_: None)

    def library() -> gs.Stream:
        return runs.feed(gs.Stream(device=device), X, stream_command.BLOCK)

    command()
    saved = gs.Stream.load(arguments.state / SAVED)
    check_stream(saved, X)
    if not np.array_equal(saved.clusters_of(saved.ids), library().clusters_of(np.arange(len(X)))):
        raise AssertionError("the command's cluster ids differ from the library's")
    return side_by_side(command, library)


def starting(config: Config) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        data.write_csv(Path(folder, "small.csv"), data.clustered(200, 4))
        for words, limit in [(["--help"], 0.5), (["fit", str(Path(folder, "small.csv"))], 2.0)]:

            def run(words: list[str] = words) -> None:
                command = [sys.executable, "-m", "gpu_sfinch.cli", *words]
                subprocess.run(command, check=True, capture_output=True)

            run()
            (seconds,) = side_by_side(run)
            work = f"sfinch {words[0]}{' of 200 rows' * (len(words) > 1)}, in a new process"
            yield Result(work, seconds, figures={"limit, s": limit})


MEASUREMENTS = [read_csv, stream_from_file, starting]
