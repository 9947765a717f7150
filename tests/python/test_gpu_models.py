"""Whole models on the GPU have the CPU's bits, and the GPU's benchmark measures what it says."""

import numpy as np
import pytest

import eaves
from bench.inputs import WrongResult, example_feed
from bench.models import HEADLINE, cached_path
from gpu_cases import Model
from gpu_support import ARCHITECTURES, EXHAUSTIVE, compile_for_real, emit, runs
from helpers import assert_same_bits

pytestmark = pytest.mark.models


def model_path(name, folder):
    """The real model if it is at hand, and otherwise its architecture with seeded weights."""
    if cached_path(name).exists():
        return cached_path(name)
    from bench import gpu_models

    return gpu_models.save(*gpu_models.network(name, batch=1), folder)


def expect_cpu_bits(gpu, path, math, length=128):
    cpu = eaves.InferenceSession(path, math=math)
    feed = example_feed(cpu.get_inputs(), length=length)
    expected = cpu.run(None, feed)
    assert np.isfinite(expected[0]).all() and len(np.unique(expected[0])) > 900
    for outputs in runs(gpu, eaves.InferenceSession(path, device="cuda", math=math), feed):
        for pair in zip(outputs, expected, strict=True):
            assert_same_bits(*pair)
        if not EXHAUSTIVE:
            break


MODES = ["repro", "strict"] if EXHAUSTIVE else ["repro"]


@pytest.mark.parametrize("math", MODES)
@pytest.mark.parametrize("name", HEADLINE if EXHAUSTIVE else ["mobilenet_v2", "minilm"])
def test_a_model_has_the_cpus_bits(gpu, tmp_path, name, math):
    expect_cpu_bits(gpu, model_path(name, tmp_path), math, 128 if EXHAUSTIVE else 21)


@pytest.mark.parametrize("math", MODES)
def test_the_matmul_has_the_cpus_bits(gpu, math):
    size = 640 if gpu else 4096
    m = Model()
    m.add("MatMul", m.input(size, size), m.input(size, size))
    expect_cpu_bits(gpu, m.serialize(), math)


@pytest.mark.parametrize("name", HEADLINE if EXHAUSTIVE else ["minilm"])
def test_a_models_kernels_are_exact_and_do_not_spill(tmp_path, name):
    model = model_path(name, tmp_path).read_bytes()
    for architecture in ARCHITECTURES if EXHAUSTIVE else ARCHITECTURES[-1:]:
        compiled = compile_for_real(emit(model, isa=architecture), architecture)
        assert not compiled.loose_instructions
        assert not {name: size for name, size in compiled.local_bytes.items() if size}


@pytest.fixture
def bench(simulator, monkeypatch):
    """With PyTorch on the CPU, and one call for a block."""
    import torch

    from bench import gpu

    monkeypatch.setattr(gpu, "time_block", lambda call: (call(), 1.0)[1])
    monkeypatch.delitem(gpu.PRODUCTS, "bf16")  # DLPack on the CPU goes through NumPy
    with torch.no_grad():
        yield gpu.Bench(rounds=1, device="cpu")


def test_the_benchmark_runs_every_kind_of_row(bench, simulator):
    from bench.gpu_decoder import Config
    from bench.gpu_models import minilm

    rows = [*bench.matmul(32), *bench.bandwidth(4, 64)]
    rows += bench.network("minilm", *minilm(batch=1, layers=1, length=4))
    assert [row.samples for row in rows] == [[1]] * 3 + [[150], [100], [100], [1], [1]]
    assert simulator.count("cuGraphLaunch") > 0
    tiny = Config(layers=1, width=64, hidden=64, heads=2, kv_heads=1, vocabulary=32, past=3)
    rows = [*bench.integer_matmul(32), *bench.indexing(64), *bench.decoding(tiny, 16)]
    assert [row.samples for row in rows[:-1]] == [[1]] * 6 and rows[-1].unit == "%"


def test_the_benchmark_holds_estimates_to_the_counters(simulator, tmp_path, monkeypatch):
    from bench import gpu_estimates

    m = Model()
    m.add("Relu", m.input(4000))
    path, ncu = tmp_path / "relu.onnx", tmp_path / "ncu"
    path.write_bytes(m.serialize())
    # A stand-in, which counts twice the 32,000 bytes that the model moves.
    lines = ["==PROF== Connected", '"ID","Metric Value"', '"0","1,500"', '"1","500"']
    ncu.write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    time, moved = gpu_estimates.measure("relu", path, seconds=0.01)
    assert np.isfinite(time.samples[0])
    assert moved.samples == [50] and not moved.meets_bar


def test_the_benchmark_compares_bits_at_each_thread_count(simulator, tmp_path, monkeypatch):
    from bench import cores

    m = Model()
    m.add("Softmax", m.input(4, 40))
    (tmp_path / "softmax.onnx").write_bytes(m.serialize())
    monkeypatch.setattr(cores, "THREADS", (1, 1024))
    model, mean, too_many = cores.measure({"softmax": tmp_path / "softmax.onnx"}, 1, "cuda")
    assert mean.samples == pytest.approx(model.samples) and "skipped" in too_many


def test_the_benchmark_times_no_wrong_result(bench):
    import torch

    from bench.gpu_models import Function

    module = Function(lambda x: x + (1 if torch.jit.is_tracing() else 2))
    with pytest.raises(WrongResult):
        bench.prepare(module, {"x": torch.ones(4)})
