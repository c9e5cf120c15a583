"""Choosing a device, and saying what is wrong with one."""

import re
import subprocess
import sys

import pytest

import gpu_sfinch as gs
from gpu_sfinch.doctor import diagnose
from gpu_sfinch.search import device, tuning
from gpu_sfinch.search.cuda import gpu as launcher
from gpu_sfinch.search.cuda.check import Lap, least_work
from gpu_sfinch.search.cuda.source import FOLDER, signatures
from tests import oracle
from tests.cuda import stand_in
from tests.samples import blobs, sample

X = sample(blobs, 450, 10)
NO_DRIVER = stand_in.CUDARuntimeError("cudaErrorInsufficientDriver: CUDA driver version is old")


def on_auto(rows):
    """Through a stream, since `cluster` gives a table this small to the CPU without asking."""
    stream = gs.Stream()
    stream.insert(rows)
    return stream.hierarchy()


@pytest.fixture
def low_thresholds(monkeypatch):
    """Returns the laps that the card is said to have run."""
    laps = [Lap(4, 1, 2), Lap(16, 2, 1)]
    monkeypatch.setenv("SFINCH_THREADS", "2")
    monkeypatch.setattr(tuning, "NOTABLE_WORK", 1e3)
    monkeypatch.setattr(tuning, "START_WORK", 5e4)
    monkeypatch.setattr(device, "race", lambda gpu: laps)
    return laps


@pytest.fixture
def no_cupy(emulated, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


@pytest.fixture
def wrong_card(emulated, monkeypatch):
    """Its distances are off in the last place."""
    source = launcher.source
    wrong = "return warp_sum(sums[0], LANES) * (1 + 3e-16);"
    monkeypatch.setattr(
        launcher,
        "source",
        lambda file: source(file).replace("return warp_sum(sums[0], LANES);", wrong),
    )


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", "cuda:0\n", 0, None])
def test_a_bad_name(name):
    with pytest.raises(ValueError, match="device must be one of"):
        gs.Stream(device=name)


@pytest.mark.parametrize(
    ("machine", "name", "message"),
    [
        ({"error": NO_DRIVER}, "cuda", "install a driver"),
        ({"error": stand_in.CUDARuntimeError("cudaErrorNoDevice")}, "cuda", "no GPU is visible"),
        ({"major": 7, "minor": 2}, "cuda", "too old"),
        ({}, "cuda:2", "there is no cuda:2"),
    ],
)
def test_an_unusable_card_says_what_to_do(machine, name, message, emulated):
    vars(emulated).update(machine)
    with pytest.raises(RuntimeError, match=message):
        gs.Stream(device=name)
    lines, is_well = diagnose(name)
    assert message in lines[-1] and not is_well


def test_without_cupy(no_cupy, low_thresholds, recwarn):
    with pytest.raises(RuntimeError, match=r"pip install 'gpu-sfinch\[cuda12\]'"):
        gs.cluster(X, device="cuda")
    oracle.assert_is_finch(on_auto(X), X)
    assert not recwarn
    assert [diagnose(name)[1] for name in ("auto", "cpu", "cuda")] == [True, True, False]


def test_cupy_for_another_cuda(emulated, monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart.so.12: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy")
    with pytest.raises(RuntimeError, match=r"does not load: install CuPy for.*libcudart"):
        gs.Stream(device="cuda")
    assert not diagnose()[1]


def test_auto_is_quiet_without_a_driver(emulated, low_thresholds, recwarn):
    emulated.error = NO_DRIVER
    oracle.assert_is_finch(on_auto(X), X)
    assert not recwarn


def test_small_work_never_looks_for_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    program = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import numpy as np, gpu_sfinch as gs
gs.Stream().insert(np.random.default_rng(0).normal(size=(50, 20)))
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_number_picks_the_card(emulated):
    stream = gs.Stream(device="cuda:1")
    stream.insert(X[:30])
    assert emulated.used[0] == 0 < emulated.used[1]


def test_auto_checks_once_and_then_gives_the_card_only_blocks(emulated, low_thresholds):
    stream, rows, seen = gs.Stream(), sample(blobs, 902, 10), 0
    for count, uses_card in [
        (20, False),
        (280, True),
        (1, False),
        (300, True),
        (1, False),
        (300, True),
    ]:
        emulated.kernels.clear()
        stream.insert(rows[seen : seen + count])
        seen += count
        assert bool(emulated.kernels) == uses_card
        assert ("search_spheres" in emulated.kernels) == (count == 280)  # only the check runs it
        oracle.assert_is_finch(stream.hierarchy(), rows[:seen])


def test_searches_add_up_until_a_look_is_worthwhile(emulated, low_thresholds):
    for has_looked in (False, False, True):
        gs.nearest_neighbors(X[:60], 2)
        assert bool(emulated.kernels) == has_looked


def test_auto_leaves_a_slower_card_alone(emulated, low_thresholds):
    low_thresholds.append(Lap(64, 8, 9))
    on_auto(X)
    emulated.kernels.clear()
    oracle.assert_is_finch(on_auto(X), X)
    assert not emulated.kernels


def test_only_the_last_run_of_wins_counts():
    laps = [Lap(1, 2, 1), Lap(4, 2, 3), Lap(16, 5, 4), Lap(64, 9, 5)]
    assert least_work(laps) == 16**2 * tuning.RACE_WIDTH


def test_auto_distrusts_a_card_that_disagrees(wrong_card, emulated, low_thresholds):
    with pytest.warns(RuntimeWarning, match="different neighbours") as warned:
        on_auto(X)
        emulated.kernels.clear()
        oracle.assert_is_finch(on_auto(X), X)
    assert len(warned) == 1 and not emulated.kernels
    assert not diagnose()[1]


def test_auto_carries_on_when_the_card_fails(emulated, low_thresholds):
    stream = gs.Stream()
    stream.insert(X[:150])
    emulated.error = stand_in.CUDARuntimeError("cudaErrorLaunchFailure")
    with pytest.warns(RuntimeWarning, match="using the CPU instead"):
        stream.insert(X[150:])
    oracle.assert_is_finch(stream.hierarchy(), X)


def test_doctor_names_and_times_a_working_card(gpu):
    lines, is_well = diagnose("cuda")
    assert is_well and "bit for bit" in lines[-1]
    assert gpu.name in lines[5] and re.fullmatch(r"First neighbours .* GPU [\d,.]+ ms", lines[6])


def test_doctor_runs_every_kernel(emulated):
    diagnose("cuda")
    assert set(emulated.kernels) == {
        name for path in FOLDER.glob("*.cu") for name in signatures(path.stem)
    }


def test_doctor_notices_wrong_paths(emulated, monkeypatch):
    source = launcher.source
    monkeypatch.setattr(
        launcher, "source", lambda file: source(file).replace("(path, weight);", "(path, 1);")
    )
    lines, is_well = diagnose("cuda")
    assert "different paths" in lines[-1] and not is_well


def test_auto_uses_the_cpu_whatever_cupys_import_raises(
    emulated, low_thresholds, monkeypatch, tmp_path
):
    (tmp_path / "cupy.py").write_text("raise PermissionError('/home/.cupy')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy")
    oracle.assert_is_finch(on_auto(X), X)
    assert "/home/.cupy" in diagnose()[0][-1]


@pytest.mark.parametrize(
    "error", [OSError(30, "Read-only file system"), RuntimeError("no toolkit")]
)
def test_auto_uses_the_cpu_whatever_compilation_raises(
    emulated, low_thresholds, monkeypatch, error
):
    def fail(*_arguments, **_options):
        raise error

    monkeypatch.setattr(sys.modules["cupy"], "RawKernel", fail)
    with pytest.warns(RuntimeWarning, match="using the CPU instead"):
        oracle.assert_is_finch(on_auto(X), X)
    lines, is_well = diagnose()
    assert str(error) in lines[-1] and not is_well
