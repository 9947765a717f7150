"""src/runtime/cuda/api.h against the headers and libraries of NVIDIA's toolkit."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

import eaves
from cuda_support import CHAIN, TOOLKIT, need_toolkit
from helpers import message_of

SOURCES = Path(__file__).resolve().parents[2] / "src"
FIELDS = "func gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes"
FIELDS += " kernelParams extra kern ctx"
REAL_HEADERS = "#include <cuda.h>\n#include <nvrtc.h>\n"

AGREEMENT = r"""
#include "runtime/cuda/api.h"
#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
#define SAME(a, b) _Static_assert(__builtin_types_compatible_p(a, b), #a);
#define CONSTANT(name, value) _Static_assert(name == value, #name);
#define DRIVER(name, suffix, parameters) SAME(__typeof__(name), CUresult parameters)
#define NVRTC(result, name, parameters) SAME(__typeof__(name), result parameters)
#define SYMBOL(name, suffix, parameters) printf("%s %s\n", #name #suffix, EXPANDED(name));
CUDA_CONSTANTS(CONSTANT) NVRTC_CONSTANTS(CONSTANT) CUDA_FUNCTIONS(DRIVER) NVRTC_FUNCTIONS(NVRTC)
SAME(CUresult, unsigned) SAME(nvrtcResult, unsigned)
int printf(const char *, ...);
int main(void) { CUDA_FUNCTIONS(SYMBOL) }
"""


def output_of(source, directory):
    include = [f"-I{SOURCES}", "-isystem", TOOLKIT / "include"]
    subprocess.run(
        ["cc", "-xc", "-", *include, "-o", directory / "a"], input=source.encode(), check=True
    )
    return subprocess.run([directory / "a"], capture_output=True, text=True, check=True).stdout


def test_functions_and_constants_are_the_real_ones(tmp_path):
    need_toolkit("include/cuda.h", "include/nvrtc.h")
    pairs = [line.split() for line in output_of(REAL_HEADERS + AGREEMENT, tmp_path).splitlines()]
    assert len(pairs) > 40
    # Drivers before 12.8 lack the later symbol, and all have the earlier.
    assert {ours for ours, real in pairs if ours != real} <= {"cuEventElapsedTime"}
    need_toolkit("lib64/stubs/libcuda.so")
    stub = ctypes.CDLL(str(TOOLKIT / "lib64/stubs/libcuda.so"))
    assert [ours for ours, _ in pairs if not hasattr(stub, ours)] == []


def test_a_graph_s_node_is_laid_out_as_the_real_one(tmp_path):
    need_toolkit("include/cuda.h", "include/nvrtc.h")
    places = [f"offsetof(CUDA_KERNEL_NODE_PARAMS, {field})" for field in FIELDS.split()]
    prints = "".join(f'printf("%zu ", {x});' for x in [*places, "sizeof(CUDA_KERNEL_NODE_PARAMS)"])
    source = f'#include <stdio.h>\n#include "runtime/cuda/api.h"\nint main(void) {{ {prints} }}'
    assert output_of(source, tmp_path) == output_of(REAL_HEADERS + source, tmp_path)


def test_the_toolkit_s_stub_is_told_from_a_driver(monkeypatch):
    need_toolkit("lib64/stubs/libcuda.so")
    monkeypatch.setenv("EAVES_LIBCUDA", str(TOOLKIT / "lib64/stubs/libcuda.so"))
    assert "stub" in message_of("device", lambda: eaves.InferenceSession(CHAIN, device="cuda"))


@pytest.mark.parametrize(("capability", "architecture"), [(86, "sm_86"), (90, "sm_90a")])
def test_the_real_nvrtc_is_found_and_its_cubins_are_kept_whole(
    simulator, cli, tmp_path, monkeypatch, capability, architecture
):
    need_toolkit("lib64/libnvrtc.so.13")
    monkeypatch.delenv("EAVES_LIBNVRTC")
    simulator.configure(f"capability={capability}")
    (tmp_path / "m.onnx").write_bytes(CHAIN)
    cli("compile", "m.onnx", "--device=cuda", "-o", "m.eaves", cwd=tmp_path)
    stored = (tmp_path / "m.eaves").read_bytes()
    assert architecture.encode() + b"\0" in stored
    starts = [found.start() for found in re.finditer(b"\x7fELF", stored)]
    cubins = [at for at in starts if stored[at + 18] == 190]  # the machine is EM_CUDA
    assert cubins and all(at % 64 == starts[0] % 64 for at in cubins)
    assert re.search(rb"-arch %s .*-fmad false" % architecture.encode(), stored[cubins[0] :])
