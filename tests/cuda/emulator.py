"""Compile a kernel file for the CPU with `emulator.h`, and run its kernels."""

import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("emulator.h")
BUILDS = Path(__file__).with_name("__pycache__")
FLAGS = "-std=c++17 -O2 -shared -fPIC -w -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique "
FLAGS += "-D__CUDA_ARCH__=900 "
FLAGS += "-U_FORTIFY_SOURCE -fcf-protection=none"  # both object to a jump between stacks
KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)")
ASM = re.compile(r'\basm(?: volatile)?\(((?:\s*"[^"]*")+)(.*?)\);', re.DOTALL)
DYNAMIC = re.compile(r"extern __shared__ (\w+) (\w+)\[\];")


class KernelFault(AssertionError):
    """A kernel did what would hang a card or corrupt its memory."""


def _call_for_ptx(match):
    text = "".join(re.findall(r'"([^"]*)"', match[1]))
    operands = re.findall(r'"[=+]?\w"\(([^()]*)\)', match[2])
    arguments = ", ".join(operands[int(number)] for number in re.findall(r"%(\d+)", text))
    return f"ptx_{text.split()[0].replace('.', '_')}({arguments});"


@functools.cache
def build(source):
    exports = "".join(f"EXPORT_KERNEL({name})\n" for name in KERNEL.findall(source))
    source = DYNAMIC.sub(r"auto \2 = (\1*)emulator::dynamic_shared;", source)
    program = f"{HEADER.read_text()}\n{ASM.sub(_call_for_ptx, source)}\n{exports}"
    path = BUILDS / f"kernels-{hashlib.sha256((FLAGS + program).encode()).hexdigest()[:20]}.so"
    if not path.exists():
        if not shutil.which("g++"):
            raise AssertionError("the CUDA emulator needs g++: install it (apt install g++)")
        BUILDS.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["g++", *FLAGS.split(), "-x", "c++", "-", "-o", draft]
        done = subprocess.run(command, input=program, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        draft.replace(path)
    library = ctypes.PyDLL(path)  # keeps the GIL, since the emulator's state is global
    library.emulate.restype = ctypes.c_char_p
    return library


@functools.cache
def parameter_codes(source, name):
    """The kernel's parameter types, as the C++ compiler sees them."""
    describe = getattr(build(source), f"describe_{name}")
    describe.restype = ctypes.c_char_p
    return describe().decode().split()


def run(source, name, grid, block, arguments, shared, backward, dot_error):
    """``arguments`` are the bytes of each parameter."""
    library = build(source)
    shape = np.array([(*extent, 1, 1)[:3] for extent in (grid, block)], np.uint32)
    pointers = (ctypes.c_char_p * len(arguments))(*arguments)
    kernel = getattr(library, f"call_{name}")
    if failure := library.emulate(
        kernel, pointers, shape.tobytes(), shared, int(backward), dot_error
    ):
        raise KernelFault(f"{name}: {failure.decode()}")
