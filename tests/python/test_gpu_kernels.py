"""Kernels on the GPU have the interpreter's bits, and NVIDIA's compiler keeps them."""

import subprocess

import ml_dtypes
import numpy as np
import pytest

import eaves
import gpu_cases
from gpu_cases import CASES, Model
from gpu_support import (
    ARCHITECTURES,
    EXHAUSTIVE,
    Compiled,
    compile_for_real,
    emit,
    expect_bits,
    runs,
    toolkit,
)
from helpers import assert_close
from test_same_bits import FEED, MODEL, PINNED, hashes

# Strict differs only in its sums.
IN_STRICT = CASES if EXHAUSTIVE else [gpu_cases.symbolic_matmuls, gpu_cases.symbolic_rows]
MODES = [
    pytest.param(case, math, id=f"{case.__name__}-{math}")
    for math, cases in [("repro", CASES), ("strict", IN_STRICT)]
    for case in cases
]


@pytest.mark.parametrize(("case", "math"), MODES)
def test_bits(gpu, case, math):
    model = case()
    expect_bits(gpu, model.serialize(), model.feeds(), math=math)


def test_loose_instructions_are_noticed():
    source = """extern "C" __global__ void k(float *x) {
        x[0] = __expf(x[0]); x[1] *= x[2]; x[3] = __fadd_rn(x[3], x[4]); }"""
    found = compile_for_real(source, "sm_80").loose_instructions
    assert "mul.f32" in found and any("approx" in name for name in found)
    assert not any(name.startswith("add") for name in found)


def test_no_instruction_depends_on_whether_nvrtc_may_fuse():
    source = emit(gpu_cases.float_arithmetic().serialize(), isa="sm_80")
    allowed, forbidden = (
        compile_for_real(source, "sm_80", f"--fmad={x}") for x in ["true", "false"]
    )
    assert allowed.ptx == forbidden.ptx


def test_nvcc_compiles_the_emitted_file_alone(tmp_path):
    (tmp_path / "kernels.cu").write_text(emit(gpu_cases.symbolic_rows().serialize(), isa="sm_80"))
    command = [toolkit() / "bin" / "nvcc", "-arch=sm_80", "-cubin", "-Werror=all-warnings"]
    process = subprocess.run([*command, "kernels.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("math", ["repro", "strict"] if EXHAUSTIVE else ["repro"])
def test_the_hashes_that_every_cpu_gives(gpu, math):
    for outputs in runs(gpu, eaves.InferenceSession(MODEL, device="cuda", math=math), FEED):
        assert hashes(outputs) == PINNED[math]


@pytest.mark.parametrize("optimize", ["none", "tiling"] if EXHAUSTIVE else ["none"])
def test_bits_with_fewer_optimisations(gpu, optimize):
    model = gpu_cases.convolutions()
    expect_bits(gpu, model.serialize(), model.feeds(), optimize=optimize)


def test_an_index_out_of_range_is_an_error_and_the_next_run_is_sound(gpu):
    m = Model()
    m.add("Softmax", m.add("Gather", m.weights(9, 40), m.input(300, dtype=np.int64)))
    session = eaves.InferenceSession(m.serialize(), device="cuda")
    indices = np.arange(300) % 9
    (expected,) = session.run(None, {"x0": indices})
    with pytest.raises(eaves.Error, match="12345678901"):
        session.run(None, {"x0": np.where(indices == 4, 12345678901, indices)})
    np.testing.assert_array_equal(session.run(None, {"x0": indices})[0], expected)


def product_model(dtype):
    m = Model([{"m": 70, "k": 300, "n": 41}, {"m": 16, "k": 8, "n": 64}, {"m": 9, "k": 0, "n": 8}])
    m.add("MatMul", m.input(96, 128, dtype=dtype), m.input(128, 80, dtype=dtype))
    m.add("MatMul", m.input("m", "k", dtype=dtype), m.input("k", "n", dtype=dtype))
    weights = m.weights(40, 72, dtype=dtype), m.weights(40, dtype=dtype)
    m.add("Gemm", m.input(72, 50, dtype=dtype), *weights, transA=1, transB=1)
    weights = m.weights(24, 16, 3, 3, dtype=dtype)
    m.add("Conv", m.input(2, 16, 9, 7, dtype=dtype), weights, pads=[1] * 4)
    return m


# Tensor cores round their operands to tf32, or else the result is rounded to its type.
TENSOR_CORES = [(np.float16, "f16", 1e-3), (ml_dtypes.bfloat16, "bf16", 8e-3), ("f", "tf32", 1e-3)]


@pytest.mark.parametrize(("dtype", "name", "tolerance"), TENSOR_CORES)
def test_fast_uses_tensor_cores_and_is_close(gpu, dtype, name, tolerance):
    def compare(actual, expected):
        assert_close(actual.astype("f"), expected.astype("f"), tolerance)

    model = product_model(dtype)
    expect_bits(gpu, model.serialize(), model.feeds(), compare, math="fast")
    kernels = emit(model.serialize(), "fast").split("__global__")[1:]
    assert sum(f"multiply_{name}(" in kernel for kernel in kernels) >= 2


@pytest.mark.parametrize(("dtype", "name"), [row[:2] for row in TENSOR_CORES[:2]])
def test_a_half_models_weights_and_padded_images_reach_the_tensor_cores_as_halves(gpu, dtype, name):
    m = Model()
    x = m.add("Relu", m.input(1, 16, 6, 6, dtype=dtype))
    for _ in range(2):
        x = m.add("Relu", m.add("Conv", x, m.weights(16, 16, 3, 3, dtype=dtype), pads=[1] * 4))
    m.add("MatMul", m.add("Reshape", x, m.constant([18, 32])), m.weights(32, 24, dtype=dtype))
    expect_bits(gpu, m.serialize(), m.feeds())
    kernels = emit(m.serialize(), "fast").split("__global__")[1:]
    products = [kernel for kernel in kernels if "multiply_" in kernel]
    assert len(products) >= 2
    assert all(f"multiply_{name}(" in kernel for kernel in products)
    assert not any("load_wide(" in kernel.split("multiply_")[0] for kernel in products)
    assert all("copy_async(&lhs" in kernel for kernel in products[:2])  # channels-last


def benchmarked(math):
    m = Model()
    for dtype in [np.float32] if math == "repro" else [np.float32, np.float16]:
        m.add("MatMul", *(m.input(4096, 4096, dtype=dtype) for _ in range(2)))
    if math == "repro":
        m.add("Add", m.input(65536, 4096), m.input(65536, 4096))
        m.add("Softmax", m.input(65536, 4096))
        m.add("LayerNormalization", m.input(65536, 4096), m.weights(4096), m.weights(4096))
    return m.serialize()


@pytest.mark.parametrize("math", ["repro", "fast"])
def test_the_tuned_kernels_do_not_spill(math):
    for architecture in ARCHITECTURES:
        compiled = compile_for_real(emit(benchmarked(math), math, architecture), architecture)
        assert len(compiled.local_bytes) >= 2 and not any(compiled.local_bytes.values())
        assert ("wgmma" in compiled.ptx) == (math == "fast" and architecture == "sm_90a")
        assert not compiled.wgmma_faults


@pytest.mark.parametrize("terms", [64, "k"])
def test_nvrtc_leaves_the_sums_of_a_wgmma_alone(terms):
    """Where a loop has one turn, or may have none, it likes to put off zeroing them."""
    m = Model([{"k": 1}])
    m.add("MatMul", m.input(256, terms, dtype=np.float16), m.input(terms, 128, dtype=np.float16))
    schedule = (
        "tile(b=1, m=256, n=128, k=64) stage(lhs, rhs) register(m=128, n=128) matrix(stages=3) "
        "group(warps=4) shrink()"
    )
    source = emit(m.serialize(), "fast", schedules={"k0_MatMul_0": schedule})
    assert not compile_for_real(source, "sm_90a").wgmma_faults


def test_a_use_of_a_wgmmas_sums_is_noticed():
    ptx = """mov.f32 %f1, 0; \n wgmma.fence.sync.aligned; \n mov.f32 %f2, 0; \n mov.f32 %f3, 0;
        wgmma.mma_async {%f1, %f2}; \n wgmma.wait_group.sync.aligned 0; \n neg.f32 %f4, %f1;"""
    assert Compiled(ptx, "").wgmma_faults == [" mov.f32 %f2, 0; "]
