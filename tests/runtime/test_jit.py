"""The compile cache, in fresh processes over a copy of the runtime."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpu_sfinch

CALLEE = (
    "from gpu_sfinch.runtime.jit import compiled\n@compiled\ndef callee(x: int): return x + {}\n"
)
CALLER = """from .exports import callee
from gpu_sfinch.runtime.jit import entry
@entry
def caller(x: int): return callee(x)
"""


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "gpu_sfinch"
    runtime = Path(gpu_sfinch.__file__).with_name("runtime")
    shutil.copytree(runtime, folder / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "__init__.py").touch()
    (folder / "exports.py").write_text("from .callee import *")
    (folder / "caller.py").write_text(CALLER)
    (folder / "callee.py").write_text(CALLEE.format(1))
    return folder


def run(package, **environment):
    done = subprocess.run(
        [sys.executable, "-B", "-c", "from gpu_sfinch.caller import caller; print(caller(1))"],
        cwd=package.parent,
        env=os.environ | {"NUMBA_CACHE_DIR": ""} | environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(done.stdout), "compiling" in done.stderr


def test_it_compiles_once_says_so_and_notices_an_edit_to_a_callee(package):
    assert run(package) == (2, True)
    assert run(package) == (2, False)
    (package / "callee.py").write_text(CALLEE.format(5))
    assert run(package) == (6, True)


def test_it_runs_with_no_writable_cache_folder(package):
    (package / "__pycache__").touch()
    blocked = str(package / "caller.py")
    assert run(package, HOME=blocked, XDG_CACHE_HOME=blocked) == (2, True)
