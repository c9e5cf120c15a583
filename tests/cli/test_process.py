import contextlib
import os
import select
import signal
import time

import numpy as np
import pytest

from gpu_sfinch.runtime import progress


def without(*modules):
    return f"sys.modules.update(dict.fromkeys({modules}))"


@pytest.mark.parametrize("line", ["--help", "fit --help"])
def test_help_imports_nothing_heavy(spawn, line):
    process = spawn(line, without("numpy", "numba", "duckdb", "tqdm"))
    assert "usage: sfinch" in process.communicate()[0] and process.returncode == 0


def test_a_small_fit_from_a_pipe_imports_only_the_engine(spawn, tmp_path):
    process = spawn("fit - -o out.npy", without("sklearn", "duckdb", "matplotlib", "tqdm"))
    process.communicate("x;y\n0;0,5\n0;1\n7;7\n7;8\n")
    assert np.array_equal(np.load(tmp_path / "out.npy"), [[0], [0], [1], [1]])


def test_a_stream_without_groups_imports_none_of_their_code(spawn):
    process = spawn("stream --state s", without("gpu_sfinch.geodesic", "scipy.sparse", "sklearn"))
    assert process.communicate("0,1\n")[0] and process.returncode == 0


def test_parquet_needs_neither_pandas_nor_pyarrow(spawn, tmp_path):
    (tmp_path / "t.csv").write_text("name,x\na,0\nb,1\nc,7\nd,8\n")
    plain = without("pandas", "pyarrow", "polars")
    assert spawn("fit t.csv -o a.parquet", plain).wait() == 0
    assert spawn("fit a.parquet -o b.npy", plain).wait() == 0
    assert np.array_equal(np.load(tmp_path / "b.npy"), [[0], [0], [1], [1]])


def test_plot_without_matplotlib_fails_before_reading(spawn):
    process = spawn("fit absent.csv --plot p.png", without("matplotlib"))
    assert "gpu-sfinch[plot]" in process.communicate()[1] and process.returncode == 1


def test_a_missing_file_is_one_line(refused):
    assert refused("fit absent.csv") == "sfinch: absent.csv: No such file or directory\n"


def test_progress_is_drawn_on_a_terminal_only(capsys, monkeypatch):
    import pty
    import termios

    from gpu_sfinch.runtime.progress import report

    def work():
        with progress.showing_progress(is_eager=True):
            report("neighbours", 1, 2)

    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(progress, "REFRESH", 0)
    work()
    assert capsys.readouterr() == ("", "")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with open(terminal, "w") as stderr, contextlib.redirect_stderr(stderr):
        work()
        stderr.flush()
        shown = b""
        while b"50%" not in shown and select.select([screen], [], [], 5)[0]:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert b"neighbours:  50%" in shown


def test_demo(sfinch):
    status, out, _ = sfinch("demo")
    assert status == 0 and " 1797  397, 89, 21, 7\n" in out and "0.831" in out


@pytest.mark.parametrize("ok", [True, False])
def test_doctor_prints_the_diagnosis_and_exits_by_it(sfinch, monkeypatch, ok):
    monkeypatch.setattr("gpu_sfinch.cli.doctor.diagnose", lambda device: (["found", device], ok))
    assert sfinch("doctor --device cuda:1") == (int(not ok), "found\ncuda:1\n", "")


@pytest.mark.parametrize("module", ["argparse", "numpy", "numba.core.types", "llvmlite.binding"])
def test_ctrl_c_during_start_up_gives_no_traceback(spawn, module):
    hook = f"lambda e, of: e == 'import' and of[0] == {module!r} and os.kill(os.getpid(), 2)"
    process = spawn("fit -", f"import os; sys.addaudithook({hook})")
    assert process.communicate("1\n2\n")[1] == "sfinch: interrupted\n" and process.returncode == 130


def test_after_compile_no_feature_compiles(spawn, tmp_path):
    assert spawn("compile").wait() == 0
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(300, 9)))
    forbid = "import numba.core.compiler as c; c.CompilerBase.compile_extra = None"
    for line in (
        "fit x.npy --groups",
        "fit x.npy --linkage frechet",
        "stream x.npy --state s --groups --block 50",
    ):
        process = spawn(line, forbid)
        assert process.communicate()[0] and process.returncode == 0


def test_ctrl_c_that_wakes_no_one_still_ends_the_wait_for_a_quiet_pipe(spawn):
    """A signal that lands on another thread is like one that lands just before the wait."""
    bystander = "threading.Thread(target=threading.Event().wait, daemon=True).start()"
    deaf = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])"
    process = spawn("stream --state s", f"import signal, threading; {bystander}; {deaf}")
    process.stdin.write("1,2\n")
    process.stdin.flush()
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=20) == 130
