"""Holds a model on the GPU to the interpreter's bits, and its kernels to NVIDIA's compiler."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import eaves
from conftest import BUILD
from helpers import assert_same_bits

# By default the tests take a sample of their cases on the simulator, and all on a real GPU.
EXHAUSTIVE = os.environ.get("EAVES_TEST_ALL", os.environ.get("EAVES_TEST_GPU")) == "1"
FIRST_SEED = int(os.environ.get("EAVES_TEST_SEED", "0"))
NVCC = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
ARCHITECTURES = ("sm_80", "sm_90a")
# CUDA's own functions approximate on their way to a result: an exact one, in the case of fmod.
LIBRARY_CALL = re.compile(r"^[^/\n]*\b(fmodf?|exp|log|tanh|erf|sin|cos|pow)\(", re.MULTILINE)


def seeds(in_ci, in_all):
    return range(FIRST_SEED, FIRST_SEED + (in_all if EXHAUSTIVE else in_ci))


def rough(random, shape, dtype=np.float32):
    """Values with every bit in use, so that the order of a sum shows."""
    if np.issubdtype(dtype, np.integer):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    return np.asarray(random.standard_normal(shape) + 0.1).astype(dtype)


def runs(gpu, session, feed):
    """The outputs of several runs: with the simulated threads in each order, or replayed."""
    for backwards in (0, 1) if gpu else range(3):
        if gpu:
            gpu.configure(f"backwards={backwards}")
        yield session.run(None, feed)


def expect_bits(gpu, model, feeds, compare=assert_same_bits, math="repro", **options):
    """`model` is bytes. On the simulator, NVIDIA's compiler also gets its kernels."""
    reference = eaves.InferenceSession(model, engine="interpreter", math=math)
    session = eaves.InferenceSession(model, device="cuda", math=math, **options)
    for feed in feeds:
        expected = reference.run(None, feed)
        for outputs in runs(gpu, session, feed):
            for port, actual, wanted in zip(session.get_outputs(), outputs, expected, strict=True):
                try:
                    compare(actual, wanted)
                except AssertionError as error:
                    shapes = {name: np.shape(x) for name, x in list(feed.items())[:9]}
                    raise AssertionError(f"output {port.name}, for {shapes}: {error}") from None
    if gpu and NVCC:
        needs_hopper = "group(warps" in str(options)
        architectures = ARCHITECTURES[needs_hopper:]
        expect_exact_code({isa: emit(model, math, isa, **options) for isa in architectures})


def toolkit():
    """The folder of the CUDA toolkit."""
    if not NVCC:
        pytest.skip("the CUDA toolkit is not installed, so NVIDIA's compiler checks no kernel")
    return Path(NVCC).resolve().parents[1]


@functools.cache
def real_nvrtc():
    libraries = sorted(toolkit().glob("lib*/libnvrtc.so*"))
    if not libraries:
        pytest.skip("the CUDA toolkit has no NVRTC")
    for builtins in libraries[0].parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))  # which NVRTC opens by its name alone
    return ctypes.CDLL(str(libraries[0]))


@dataclass(frozen=True)
class Compiled:
    ptx: str
    log: str

    @property
    def local_bytes(self):
        """For each function: what a thread keeps in memory, be it spills or arrays."""
        found = re.findall(r"Function properties for (\w+)\D*(\d+) bytes stack frame", self.log)
        return {name: int(size) for name, size in found}

    @property
    def loose_instructions(self):
        """Those that approximate, flush subnormals, or may be fused, and so change an f32's bits.

        An add or a multiply with no rounding in its name may be fused.
        """
        pattern = r"\b(?:\w+\.[\w.]*(?:approx|ftz|full)[\w.]*|(?:add|sub|mul|mad))\.f32\b"
        return sorted(set(re.findall(pattern, self.ptx)))

    @property
    def wgmma_faults(self):
        """Uses of the sums between a wgmma.fence and the last wait, which the ISA leaves undefined,
        and ptxas's notes that it had to add fences or waits. The simulator can see neither."""
        faults = [line for line in self.log.splitlines() if re.search("wgmma\\.|GMMA", line)]
        for kernel in self.ptx.split(".entry"):
            lists = re.findall(r"wgmma\.mma_async[^{]*\{([^}]*)", kernel)
            sums = set(re.findall(r"%\w+", " ".join(lists)))
            for span in re.findall(
                r"wgmma\.fence.*?wait_group\.sync\.aligned 0", kernel, re.DOTALL
            ):
                others = [line for line in span.splitlines() if "wgmma" not in line]
                faults += [line for line in others if sums & set(re.findall(r"%\w+", line))]
        return faults


def compile_for_real(source, architecture, *more):
    """Without the options that Eaves gives, since the source must not need them."""
    nvrtc, program = real_nvrtc(), ctypes.c_void_p()

    def read(kind):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, text)
        return text.value.decode()

    options = [f"--gpu-architecture={architecture}", "--ptxas-options=-v", *more]
    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"test.cu", 0, None, None)
    try:
        failed = nvrtc.nvrtcCompileProgram(program, len(words), words)
        assert not failed, read("ProgramLog")
        return Compiled(read("PTX"), read("ProgramLog"))
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def expect_exact_code(sources):
    """Each compiles for its architecture. Equal ones share a PTX, which is most of the work."""
    ptx = {}
    for architecture, source in sources.items():
        if source in ptx:
            command = [toolkit() / "bin" / "ptxas", f"-arch={architecture}", "-o", os.devnull, "-"]
            process = subprocess.run(command, input=ptx[source], capture_output=True, text=True)
            assert process.returncode == 0, process.stderr
            continue
        compiled = compile_for_real(source, architecture)
        ptx[source] = compiled.ptx
        assert LIBRARY_CALL.search(source) or not compiled.loose_instructions
        assert not compiled.wgmma_faults


def emit(model, math="repro", isa="sm_90a", schedules=None, optimize="O2", stage="cuda"):
    """What the command prints for a model, which is given as bytes, on the GPU."""
    options = [f"--schedule={name}={text}" for name, text in (schedules or {}).items()]
    options += ["--device=cuda", f"--isa={isa}", f"--math={math}", f"--optimize={optimize}"]
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        Path(file.name).write_bytes(model)
        command = [BUILD / "eaves", f"-emit={stage}", file.name, *options]
        process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout
