"""The GPU benchmark, rehearsed in the emulator at tiny size. Its timings mean nothing here."""

import json
import os
import subprocess
from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bench import gpu_peers, report
from bench.harness import Config, Result, Unavailable
from bench.suites import geodesic
from bench.suites import gpu as suite
from tests import oracle
from tests.cuda import stand_in
from tests.samples import blobs, sample


def a_third_wrong(array, X, card):
    found = oracle.distances(X.astype(float)).argmin(axis=1)
    found[::3] = cdist(X[::3], X).argmax(axis=1)
    return lambda: found


@pytest.fixture
def config(emulated, monkeypatch, tmp_path):
    np.savez(tmp_path / "mnist70k.npz", X=np.abs(sample(blobs, 90, 40)).astype(np.uint8))
    np.save(tmp_path / "sift.npy", sample(blobs, 110, 40))
    monkeypatch.setattr(suite, "FULLY_CHECKED_ROWS", 100)
    monkeypatch.setattr(suite, "BLOCK", 32)
    monkeypatch.setattr(gpu_peers, "PEERS", {"a peer": (a_third_wrong, 2.0)})
    return Config(data=tmp_path, quick=True)


def test_timings_reach_the_results_file_under_the_cards_name(config, tmp_path):
    measurements = (
        suite.mnist_batch,
        partial(suite.large_batch, "SIFT", 1),
        suite.mnist_stream,
        suite.mnist_features,
    )
    results = [result for measurement in measurements for result in measurement(config)]
    path = report.write(tmp_path, "gpu", config, results)
    rows = json.loads(path.read_text())["results"]
    assert [bool(row["ratio"]) for row in rows] == [False, False, False, True] * 2 + [False] + [
        True
    ] * len(suite.FEATURES)
    assert rows[3]["figures"]["its share of right neighbours"] == pytest.approx(2 / 3, abs=0.01)
    assert {row["figures"]["card"] for row in rows} == {"CPU emulator (not a GPU)"}
    assert "rows a second" in report.tables(path)


def test_wrong_labels_are_not_timed(config, monkeypatch):
    monkeypatch.setattr(suite, "_agrees_with_cpu", lambda *_: False)
    (result,) = suite.mnist_batch(config)
    assert result.seconds is None and "FAILED" in result.figures["outcome"]


def test_checks_record_each_outcome(config, monkeypatch, tmp_path):
    (tmp_path / "compute-sanitizer").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    run = subprocess.run

    def pretend(command, **options):
        if "pytest" not in command:
            return run(command, **options)
        return subprocess.CompletedProcess(command, "racecheck" in command, "output", "")

    monkeypatch.setattr(subprocess, "run", pretend)
    outcomes = [result.figures["outcome"] for result in suite.checks(config)]
    assert outcomes == ["passed", "passed", "passed", "FAILED"]


def test_other_suites_join_in_and_may_fail_alone(config, monkeypatch):
    def broken(cause, config):
        raise AssertionError(cause)

    measurements = [partial(broken, "wrong labels"), lambda config: [Result(config.device)]]
    monkeypatch.setattr(geodesic, "GPU_MEASUREMENTS", measurements)
    failed, passed = suite.other_suites(config)
    assert "wrong labels" in failed.figures["outcome"] and passed.work == "cuda:0"


def test_without_a_card_nothing_is_reported(config, emulated):
    emulated.error = stand_in.CUDARuntimeError("cudaErrorNoDevice")
    for measurement in suite.MEASUREMENTS:
        with pytest.raises(Unavailable, match="no GPU is visible"):
            list(measurement(config))
