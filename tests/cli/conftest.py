import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import gpu_sfinch
from gpu_sfinch.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def sfinch(tmp_path, monkeypatch, capsys):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def refused(sfinch):
    """Run a command that must fail briefly, and return its message."""

    def run(line):
        status, _, err = sfinch(line)
        err = re.sub(r"sfinch: (\d+ columns?\b|left out).*\n", "", err)  # a stream's report
        assert status != 0 and 1 <= len(err.splitlines()) <= 2 and "unexpected" not in err
        return err

    return run


@pytest.fixture
def spawn(tmp_path):
    """Start the command in a process of its own, with pipes for its three streams."""
    started = []
    environment = os.environ | {"PYTHONPATH": str(Path(gpu_sfinch.__file__).parents[1])}

    def start(line, prelude="pass", **streams):
        program = f"import sys; {prelude}; from gpu_sfinch.cli import main; sys.exit(main())"
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        command = [sys.executable, "-c", program, *line.split()]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
