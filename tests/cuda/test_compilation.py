"""NVRTC, which needs no GPU, compiles every kernel as CuPy would."""

import functools
import re
import subprocess
from importlib.metadata import files

import pytest
from cuda.bindings import nvrtc

from gpu_sfinch.search.cuda.source import FOLDER, OPTIONS, signatures, source
from tests.cuda import emulator
from tests.cuda.stand_in import STATIC_SHARED

FILES = sorted(path.stem for path in FOLDER.glob("*.cu"))
ARCHITECTURES = ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"]


@functools.cache
def compiled(file, architecture):
    """The assembler's report, the PTX, and the machine code."""
    options = [*OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source(file).encode(), f"{file}.cu".encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    ptx = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, ptx)
    cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode(), ptx.decode(), cubin


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("file", FILES)
def test_compiles_with_no_warning_and_no_spill(file, architecture):
    report, ptx, _ = compiled(file, architecture)
    assert "warning" not in report
    assert set(re.findall(r"entry function '(\w+)'", report)) == set(signatures(file))
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
    assert "cvt.ftz.f64.f32" not in ptx, "a float32 subnormal would be read as zero: use widen()"
    if "extern __shared__" in source(file):
        assert max(map(int, re.findall(r"(\d+) bytes smem", report))) <= STATIC_SHARED


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_inner_loops_have_at_most_two_instructions_a_product(architecture, tmp_path):
    (tool,) = (file.locate() for file in files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    (tmp_path / "cubin").write_bytes(compiled("sketches", architecture)[2])
    listing = subprocess.check_output([tool, "-c", tmp_path / "cubin"], text=True)
    kernels = [code for code in listing.split(".section") if "HMMA" in code]
    assert len(kernels) == 2
    for code in kernels:
        loops = [
            code[label.end() : back]
            for label in re.finditer(r"^(\.L_x_\d+):", code, re.MULTILINE)
            if (back := code.rfind(f"`({label[1]})")) > label.end()
        ]
        kept, passing = sorted((loop for loop in loops if "HMMA" in loop), key=len)[:2]
        assert kept not in passing
        assert all(loop.count(";") <= 2 * loop.count("HMMA") for loop in (kept, passing))


@pytest.mark.parametrize("file", FILES)
def test_the_launcher_reads_signatures_as_a_compiler_does(file):
    for name, parameters in signatures(file).items():
        codes = emulator.parameter_codes(source(file), name)
        assert [code[0] == "*" for code in codes] == [found.is_pointer for found in parameters]
