"""The simulated GPU is the only judge of GPU code in CI, so it must catch what it claims to."""

import ctypes
import subprocess
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from gpu_support import toolkit

KERNELS = {
    "reverse": "s[t] = x[t]; __syncthreads(); x[t] = s[63 - t];",
    "unwritten": "x[t] = s[t];",
    "past_global": "x[t] = x[t ? t : 512];",
    "past_shared": "s[t + 193] = 0;",
    "host_pointer": "x[t] = y[t];",
    "misaligned": "if (!t) *(Four *)(x + 2) = *(Four *)(x + 8);",
    "no_barrier": "s[t] = x[t]; if (t == 5) x[0] = s[40];",
    "same_place": "s[t / 2] = 0;",
    "two_blocks": "if (!t) x[1 + blockIdx.x] = x[1];",
    "early_exit": "if (t == 40) return; __syncthreads();",
    "two_barriers": "if (t < 32) __syncthreads();\n else __syncthreads();",
    "overflow": "x[t] = (int)(t + 1) * (1 << 30) + (int)x[t];",
    "early_read": """copy_async(s + 4 * t, x + 4 * t, true); copy_commit(); copy_wait<1>();
        x[256 + t] = s[4 * t];""",
    "unshared_copy": """copy_async(s + 4 * t, x + 4 * t, true); copy_commit(); copy_wait<0>();
        x[256 + t] = s[4 * (63 - t)];""",
    "half_warp": "unsigned m[4]; if (t % 2) load_matrices(m, s);",
    # C[16][8] = A[16][16] B[16][8], with A and B in shared memory as rows of 16-bit elements.
    "product": """if (t < 48) copy_async(s + 4 * t, x + 4 * t, true);
        copy_commit(); copy_wait<0>(); __syncthreads();
        if (t >= 32) return;
        unsigned a[4], b[4]; float c[4] = {};
        load_matrices(a, s + t % 16 * 8 + t / 16 * 4);
        load_matrices_transposed(b, s + 128 + t % 16 * 4);
        if (y) multiply_bf16(c, a, b[0], b[1]);
        else multiply_f16(c, a, b[0], b[1]);
        for (int i = 0; i < 4; i++) x[256 + (t / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = c[i];""",
    "halves": "for (int i = t; i < 512; i += 64) x[i] = widen_f16(narrow_f16(x[i]));",
}
SOURCE = """namespace eaves {
extern __shared__ __align__(16) char shared[];
struct __align__(16) Four { float lanes[4]; };
}
""" + "".join(
    f"""namespace eaves {{ extern "C" __global__ void __launch_bounds__(64)
    {name}(float *x, float *y) {{
    float *s = (float *)shared; unsigned t = threadIdx.x; {body} }} }}\n"""
    for name, body in KERNELS.items()
)


class Device:
    def __init__(self, simulator, source=SOURCE, architecture=b"sm_90a"):
        self.simulator, self.cuda, nvrtc = simulator, simulator.cuda, simulator.nvrtc
        program, size = c_void_p(), c_size_t()
        nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"", 0, None, None)
        failed = nvrtc.nvrtcCompileProgram(
            program, 1, byref(c_char_p(b"--gpu-architecture=" + architecture))
        )
        kind = "ProgramLog" if failed else "CUBIN"
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, byref(size))
        self.image = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, self.image)
        nvrtc.nvrtcDestroyProgram(byref(program))
        assert not failed, self.image.value.decode()

        context, self.module, self.memory = c_void_p(), c_void_p(), c_uint64()
        assert self.cuda.cuInit(0) == 0
        assert self.cuda.cuMemAlloc_v2(byref(self.memory), c_size_t(2048)) == 201
        assert self.cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
        assert self.cuda.cuCtxPushCurrent_v2(context) == 0
        assert self.cuda.cuModuleLoadData(byref(self.module), self.image) == 0
        assert self.cuda.cuMemAlloc_v2(byref(self.memory), c_size_t(2048)) == 0

    def close(self):
        self.simulator.configure()
        assert self.cuda.cuMemFree_v2(self.memory) == 0
        assert self.cuda.cuModuleUnload(self.module) == 0
        assert self.cuda.cuCtxPopCurrent_v2(None) == 0
        assert self.cuda.cuDevicePrimaryCtxRelease_v2(0) == 0

    def launch(self, name, blocks=1, threads=64, shared=1024, y=0):
        function, second = c_void_p(), c_uint64(y)
        assert self.cuda.cuModuleGetFunction(byref(function), self.module, name.encode()) == 0
        parameters = (c_void_p * 2)(*map(ctypes.addressof, [self.memory, second]))
        sizes = blocks, 1, 1, threads, 1, 1, shared
        return self.cuda.cuLaunchKernel(function, *sizes, None, parameters, None)

    def queue(self, name, x, **keywords):
        """Queues a kernel that changes the 512 floats of `x`."""
        host, size = c_void_p(x.ctypes.data), c_size_t(2048)
        assert self.cuda.cuMemcpyHtoDAsync_v2(self.memory, host, size, None) == 0
        assert self.launch(name, **keywords) == 0
        assert self.cuda.cuMemcpyDtoHAsync_v2(host, self.memory, size, None) == 0

    def run(self, name, x, **keywords):
        self.queue(name, x, **keywords)
        return self.cuda.cuStreamSynchronize(None)


@pytest.fixture
def device(simulator):
    before = simulator.count("objects")
    opened = Device(simulator)
    assert simulator.count("objects") == before + 3
    yield opened
    opened.close()
    assert simulator.count("objects") == before


def test_work_is_done_when_it_is_waited_for(device):
    x = np.arange(512, dtype=np.float32)
    device.queue("reverse", x)
    assert x[0] == 0
    assert device.cuda.cuStreamSynchronize(None) == 0
    assert x[:65].tolist() == [*range(63, -1, -1), 64]


def test_shared_memory_starts_as_poison(device):
    x = np.zeros(512, np.float32)
    assert device.run("reverse", x) == 0 and device.run("unwritten", x) == 0
    assert np.isnan(x[:64]).all()


@pytest.mark.parametrize(
    "name, words",
    [
        ("past_global", "reads 4 bytes at 2048 in an allocation of 2048 bytes"),
        ("past_shared", "writes 4 bytes at 1024 in shared memory of 1024 bytes"),
        ("host_pointer", "not device memory"),
        ("misaligned", "misaligned"),
        ("no_barrier", "race: reads byte 160 of shared memory, which thread 40 writes"),
        ("same_place", "race: writes"),
        ("two_blocks", "another block writes"),
        ("early_exit", "ends while"),
        ("two_barriers", "does not reach"),
        ("overflow", "signed overflow"),
        ("early_read", "may not have landed"),
        ("unshared_copy", "race: reads"),
        ("half_warp", "does not reach"),
    ],
)
def test_a_faulty_kernel_fails_in_one_order_or_the_other(device, simulator, name, words):
    x = np.zeros(512, np.float32)
    complaints = ""
    for backwards in [0, 1]:
        simulator.configure(f"backwards={backwards}")
        if device.run(name, x, blocks=1 + (name == "two_blocks"), y=x.ctypes.data):
            assert device.cuda.cuCtxSynchronize() == 700
            complaints += simulator.complaint
    assert words in complaints


@pytest.mark.parametrize("sizes", [{"blocks": 0}, {"threads": 65}, {"shared": 48 * 1024 + 1}])
def test_a_launch_beyond_the_limits_is_refused(device, sizes):
    assert device.launch("reverse", **sizes) == 1


def test_code_for_another_architecture_is_refused(device, simulator):
    simulator.configure("capability=80")
    assert device.cuda.cuModuleLoadData(byref(c_void_p()), device.image) == 209


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_tensor_cores_multiply_what_ldmatrix_loads(device, dtype):
    values = np.random.default_rng(0).integers(-9, 10, 1024)
    x = values.astype(dtype).view(np.float32)
    assert device.run("product", x, y=int(dtype != np.float16)) == 0
    expected = values[:256].reshape(16, 16) @ values[256:384].reshape(16, 8)
    np.testing.assert_array_equal(x[256:384].reshape(16, 8), expected)


def test_f16_conversions_are_numpys(device):
    random = np.random.default_rng(0)
    x = np.ldexp(random.integers(-4096, 4096, 512), random.integers(-38, 7, 512)).astype("f")
    x[:5] = np.inf, np.nan, -0.0, 65519.996, 65520
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16).astype(np.float32)
    assert device.run("halves", x) == 0
    np.testing.assert_array_equal(x, expected)


def test_its_constants_are_those_of_the_real_headers():
    """Its prototypes are those of runtime/cuda/api.h, which has a test of its own."""
    root = Path(__file__).parents[2]
    source = """#include <cuda.h>
        #include <nvrtc.h>
        #include "gpu/driver.h"
        #define SAME(name, value) _Static_assert(name == value, #name);
        SIM_CONSTANTS(SAME)"""
    folders = [f"-I{folder}" for folder in (toolkit() / "include", root / "src", root / "tests")]
    command = ["cc", "-fsyntax-only", "-xc", "-", *folders]
    process = subprocess.run(command, input=source, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
