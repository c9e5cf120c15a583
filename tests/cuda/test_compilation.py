"""NVRTC, which needs no GPU, compiles every kernel as CuPy would."""

import re

import pytest
from cuda.bindings import nvrtc

from gpu_sfinch.search.cuda.source import FOLDER, OPTIONS, signatures, source
from tests.cuda import emulator

FILES = sorted(path.stem for path in FOLDER.glob("*.cu"))


def compiled(file, architecture):
    """The assembler's report, and the PTX."""
    options = [*OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source(file).encode(), f"{file}.cu".encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    ptx = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode(), ptx.decode()


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"])
@pytest.mark.parametrize("file", FILES)
def test_compiles_with_no_warning_and_no_spill(file, architecture):
    report, ptx = compiled(file, architecture)
    assert "warning" not in report
    assert set(re.findall(r"entry function '(\w+)'", report)) == set(signatures(file))
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
    assert "cvt.ftz.f64.f32" not in ptx, "a float32 subnormal would be read as zero: use widen()"


@pytest.mark.parametrize("file", FILES)
def test_the_launcher_reads_signatures_as_a_compiler_does(file):
    for name, parameters in signatures(file).items():
        codes = emulator.parameter_codes(source(file), name)
        assert [code[0] == "*" for code in codes] == [found.is_pointer for found in parameters]
