"""`device`, `analyze`, `profile`, `bench` and `tune` with --device=cuda. No time is judged, but for
what a real GPU's own figures must agree on."""

import json
import re

import numpy as np
import pytest

import eaves
from analysis_models import counted_loop, floats, matmul_text, write
from bench_support import DOUBLE, HOT, PROGRAM, ROOT, VECTOR, build_rivals, case, run
from browser import open_page
from gpu_support import ARCHITECTURES, compile_for_real, rough
from helpers import assert_same_bits, make_model, node

PROBES = ROOT / "src/tools/machine/gpu_probes.cu"
CUDA = "--device=cuda"
BRIEF = "--seconds=0.01"
L2 = 1 << 16
# A GPU that takes little to simulate, and complains of whatever is not freed.
SMALL = f"multiprocessors=2 l2={L2} leaks=1"


@pytest.fixture
def small(gpu):
    if gpu:
        gpu.configure(SMALL)
    return gpu


@pytest.fixture
def model(tmp_path):
    weights = {"w": rough(np.random.default_rng(0), (32, 32))}
    nodes = [node("MatMul", "x w", "h", name="product"), node("Softmax", "h", "y", name="softmax")]
    return write(tmp_path / "model.onnx", make_model(nodes, {"x": floats(32, 32)}, ["y"], weights))


@pytest.fixture
def program(tmp_path):
    return write(tmp_path / "program.mlir", PROGRAM)


def report(cli, *arguments):
    return json.loads(cli(*arguments, "--format=json").stdout)


# Devices and analyses.


def test_a_gpu_is_measured_once_and_kept(cli, small, tmp_path):
    device = report(cli, "device", "cuda")
    assert device["peak_gflops"].keys() == {"f32", "f64", "f16", "bf16", "tf32"}
    assert device["bandwidth_GBps"].keys() == {"shared", "l2", "dram"}
    assert set(device["tensor_core_types"]) == {"f16", "bf16", "tf32"}
    assert (device["kind"], device["launch_ns"] > 0) == ("gpu", True)
    assert report(cli, "device", "--device=cuda:0") == device
    assert report(cli, "device", write(tmp_path / "card.json", device)) == device
    text = cli("device", "cuda").stdout
    assert f"compute capability {device['compute_capability']:.1f}" in text and "mma.sync" in text
    if small:
        assert (device["threads"], device["cache_bytes"]["l2"]) == (2, L2)
        assert report(cli, "device", "cuda", "--measure")["peak_gflops"] != device["peak_gflops"]
    else:
        assert 0.6 < device["peak_gflops"]["f32"] / device["derived_peak_gflops"]["f32"] < 1.15
        assert device["bandwidth_GBps"]["dram"] < device["bandwidth_GBps"]["l2"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nvidias_compiler_keeps_the_work_of_the_probes(architecture):
    compiled = compile_for_real(PROBES.read_text(), architecture)
    assert not any(compiled.local_bytes.values())
    assert compiled.ptx.count("fma.rn.f32") == compiled.ptx.count("fma.rn.f64") == 64 * 8
    for instruction in ("f32.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32", "ld.global.cg.v4"):
        assert instruction in compiled.ptx


def test_nvidias_compiler_overlaps_the_products_of_the_wgmma_probes(cli, tmp_path):
    product = write(tmp_path / "product.mlir", matmul_text(4096, 4096, 4096, dtype="f16"))
    code = cli("-emit=cuda", product, "-O2", "--math=fast", "--isa=sm_90a").stdout
    helpers = re.search(
        r"#ifdef __CUDACC__\n#ifdef __CUDA_ARCH_FEAT.*?describe.*?\n}\n", code, re.DOTALL
    )
    opening = "#define WARPGROUPS\n#define HELPER static __device__ __forceinline__\n"
    compiled = compile_for_real(opening + helpers[0] + PROBES.read_text(), "sm_90a")
    assert compiled.ptx.count("wgmma.mma_async") == 2 * 2
    assert not any(compiled.local_bytes.values()) and "serialized" not in compiled.log


@pytest.mark.parametrize("command", ["device", "analyze", "profile", "bench", "tune"])
def test_a_gpu_that_is_not_there_is_named(cli, simulator, model, tmp_path, command):
    more = {"device": [], "tune": [model, "--tuning", tmp_path / "t.json"]}.get(command, [model])
    assert "no cuda:3" in cli(command, *more, "--device=cuda:3", status=1).stderr


def test_the_estimate_prefers_the_schedule_that_the_scheduler_chose(cli, tmp_path):
    device = report(cli, "device", "h100") | {"measured": "2026-01-01", "launch_ns": 1000}
    (tmp_path / "device.json").write_text(json.dumps(device))
    product = write(tmp_path / "product.mlir", matmul_text(1024, 1024, 1024))
    analyze = ["analyze", product, f"--device={tmp_path}/device.json"]
    (chosen,) = report(cli, *analyze)["kernels"]
    tiny = "tile(m=16, n=16, k=8) stage(lhs, rhs) register(m=2, n=2)"
    (other,) = report(cli, *analyze, f"--schedule={chosen['name']}={tiny}")["kernels"]
    assert chosen["roof_time"] < chosen["estimated_time"] < other["estimated_time"] / 2


def test_a_measured_gpus_estimate_adds_the_launch(cli, small, model):
    analysis = eaves.analyze(model, "cuda")
    device = report(cli, "device", "cuda")
    assert analysis.threads == device["threads"]
    assert analysis.expected_tflops == pytest.approx(device["peak_gflops"]["f32"] / 1000)
    for kernel in analysis.kernels:
        assert kernel.estimate_parts["launch"] == pytest.approx(device["launch_ns"] / 1e9)
        assert kernel.estimated_time == pytest.approx(sum(kernel.estimate_parts.values()))
        assert kernel.estimated_time > kernel.roof_time > 0
    assert "cuda:N" in cli("analyze", model, "--device=cuda:first", status=1).stderr


# Profiles.


def test_a_profile_has_both_clocks_and_a_trace(cli, small, model, tmp_path):
    profile = report(cli, "profile", model, CUDA, BRIEF, "--trace", tmp_path / "run.json")
    assert profile["wall_time"] > 0 and profile["device_time"] > 0
    assert (profile["overhead"], profile["counters"]) == (None, None)
    for kernel, planned in zip(
        profile["kernels"], eaves.analyze(model, "cuda").kernels, strict=True
    ):
        assert (kernel["tasks"], kernel["launches"]) == (planned.tasks, 1)
        assert 0 < kernel["least_time"] <= kernel["measured_time"]
        assert kernel["roof_fraction"] == pytest.approx(planned.roof_time / kernel["measured_time"])
        assert kernel["registers_per_thread"] > 0
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    first, second = (event for event in events if event["ph"] == "X")
    assert (first["name"], second["name"]) == ("product", "softmax")
    assert second["ts"] == pytest.approx(first["ts"] + first["dur"])
    assert "GPU time:" in cli("profile", model, CUDA, BRIEF).stdout


def test_a_profile_counts_more_launches_than_the_stopwatch_has_laps(cli, small, tmp_path):
    np.save(tmp_path / "n.npy", np.int64(150))
    loop = write(tmp_path / "loop.onnx", counted_loop())
    kernels = report(cli, "profile", loop, CUDA, BRIEF, f"--input=n={tmp_path}/n.npy")["kernels"]
    (root,) = (kernel for kernel in kernels if any("root" in name for name in kernel["origins"]))
    assert root["launches"] == 150 and root["measured_time"] >= 150 * 1e-7


@pytest.mark.parametrize("flag", ["--cachegrind", "--cpu-clock", "--spe", "--perf-data=x"])
def test_a_profile_refuses_what_is_for_a_cpu(cli, model, flag):
    assert "does not go with --device=cuda" in cli("profile", model, CUDA, flag, status=2).stderr


def test_the_pages(cli, small, model, tmp_path):
    cli("profile", model, CUDA, BRIEF, "--output", tmp_path / "profile.html")
    with open_page(tmp_path / "profile.html") as page:
        assert "__global__" in page.texts("#detail .code")[0]
        assert "Imbalance" not in page.texts("#kernels th")
    flags = CUDA, *HOT, "--min-time-ms=1", "--compare=default,math=strict", "--repetitions=2"
    cli("bench", model, *flags, "--output", tmp_path / "bench.html")
    with open_page(tmp_path / "bench.html") as page:
        assert {"GPU p50", "GPU ratio"} <= set(page.texts("th"))


# Benchmarks.


def test_a_benchmark_keeps_the_clocks_apart(cli, small, model):
    result = run(cli, model, CUDA, HOT[0], "--batch-size=3", "--profile-final-batch=true")
    (item,) = result["work_items"]
    assert (result["device"]["driver"], item["device"], item["state"]) == ("cuda", "cuda:0", "ok")
    score = item["measurement"]
    device = score["device_timing"]
    assert device["operation_timing_ns"] != score["operation_timing_ns"]
    assert device["gflops"] == pytest.approx(score["flops"] / device["operation_timing_ns"]["p50"])
    analysis = eaves.analyze(model, "cuda")
    assert score["roof_time"] == pytest.approx(analysis.roof_time)
    for launch, kernel in zip(item["launches"], analysis.kernels, strict=True):
        config = launch["launch_config"]
        assert config["workgroup_count"] == kernel.tasks
        assert config["workgroup_size"] == kernel.threads_per_block
        assert config["shared_bytes"] == kernel.shared_bytes_per_block
    replay = item["profile_replay"]
    assert replay["dispatch_timing"]["clock"] == "device"
    assert replay["dispatch_timing"]["dispatch_count"] == 3 * 2
    assert 0 < replay["comparison"]["dispatch_sum_ns"] <= replay["host_interval_ns"]
    assert "GPU p50" in cli("bench", model, CUDA, "--min-time-ms=1").stdout


def test_the_ring_outgrows_the_l2_or_says_why_not(cli, simulator, program):
    simulator.configure(SMALL.replace(str(L2), str(20 << 20)) + " memory=100000000")
    flags = program, CUDA, HOT[0], "--benchmark=@one"
    cache = run(cli, *flags)["work_items"][0]["benchmark_result"]["data_cache"]
    assert cache["ring_bytes"] > 2 * cache["last_level_cache_bytes"] == 40 << 20
    assert (
        "lower --input-ring-count"
        in cli("bench", *flags, "--input-ring-count=200000", status=1).stderr
    )


@pytest.mark.parametrize("measure", ["dispatch_complete", "case_end_to_end"])
def test_timed_calls_copy_no_input(simulator, model, measure):
    simulator.configure(SMALL)
    eaves.analyze(model, "cuda")
    copies, graphs = [], []
    for samples in (3, 13):
        simulator.configure(SMALL)
        result = eaves.bench(
            model, device="cuda", measure=measure, min_time_ms=0, min_samples=samples
        )
        assert result["summary"]["ok_count"] == 1
        copies.append(simulator.count("cuMemcpyHtoDAsync"))
        graphs.append(simulator.count("cuGraphLaunch"))
    assert copies[0] == copies[1]
    assert graphs[1] - graphs[0] == 2 * 10  # by each clock


def test_cases_run_where_they_require(cli, small, tmp_path):
    lines = [
        "%x = check.generate.iota : tensor<5xf32>",
        f"%y = func.call @double(%x) : ({VECTOR}) -> {VECTOR}",
        f"%z = func.call @double(%y) : ({VECTOR}) -> {VECTOR}",
    ]

    def expecting(name, device, step):
        return case(
            name,
            f'check.requires<device> {{name = "{device}"}}',
            *lines,
            f"%e = check.generate.iota offset(0.0) step({step}) : tensor<5xf32>",
            f"check.expect.bitwise actual(%z) expected(%e) : {VECTOR}",
        )

    cases = [("right", "cuda", 4.0), ("wrong", "cuda", 2.0), ("elsewhere", "cpu", 4.0)]
    path = write(tmp_path / "p.mlir", DOUBLE + "".join(expecting(*each) for each in cases))
    for flags in ([], [HOT[0], "--input-ring-count=3", "--batch-size=2"]):
        result = run(cli, path, CUDA, *flags, status=1)
        assert [item["state"] for item in result["work_items"]] == ["ok", "failed", "skipped"]
        assert result["failed_samples"][0]["first_difference"]["index"] == [1]
        assert "measurement" not in result["work_items"][1]


def test_a_result_whose_shape_depends_on_data(cli, small, tmp_path):
    nodes = [node("Relu", "x", "r"), node("NonZero", "r", "at")]
    path = write(tmp_path / "m.onnx", make_model(nodes, {"x": floats(9)}, ["r", "at"]))
    assert run(cli, path, CUDA, *HOT)["summary"]["ok_count"] == 1


def test_tensor_cores_pass_the_gate_unless_a_tolerance_forbids(cli, small, tmp_path):
    path = write(tmp_path / "product.mlir", matmul_text(16, 16, 512))
    assert run(cli, path, CUDA, "--math=fast", *HOT)["summary"]["ok_count"] == 1
    exact = "--atol=1e-5", "--rtol=1e-5"
    assert run(cli, path, CUDA, "--math=fast", *exact, status=1)["summary"]["failed_count"] == 1


def test_a_gpu_is_compared_with_the_cpu_and_a_library(cli, small, program, tmp_path):
    rivals = f"default,math=strict,device=cpu,library={build_rivals(tmp_path)}:right"
    result = run(
        cli, program, CUDA, *HOT, "--benchmark=@one", "--compare", rivals, "--repetitions=2"
    )
    assert [item["device"] for item in result["work_items"]] == ["cuda:0"] * 2 + ["cpu"] * 2
    assert [each["same_bits"] for each in result["comparisons"]] == [True] * 3
    assert ["device_ratio_p50" in each for each in result["comparisons"]] == [True, False, False]
    roofs = [item["measurement"]["roof_time"] for item in result["work_items"]]
    assert roofs[0] == roofs[1] != roofs[2] == roofs[3]


def test_a_bundle_has_the_cuda_source_and_replays_on_the_gpu(cli, small, program, tmp_path):
    bundle = tmp_path / "bundle"
    keep = f"--artifact-bundle-dir={bundle}", "--artifact-bundle-policy=full"
    run(cli, program, CUDA, "--benchmark=@one", *keep)
    assert "__global__" in (bundle / "artifacts" / "0" / "model.cu").read_text()
    assert run(cli, "--replay", bundle)["work_items"][0]["device"] == "cuda:0"


def test_a_dry_run_needs_no_gpu_and_a_sanitizer_is_refused(cli, simulator, program):
    assert "compute-sanitizer" in cli("bench", program, CUDA, "--sanitizer=ubsan", status=1).stderr
    simulator.configure("devices=0")
    assert run(cli, program, CUDA, "--dry-run")["device"]["name"] == "cuda:0"


# Tuning. tests/c/tools/tune/test_cuda.c has whole searches with made-up times.


def test_a_search_stores_under_the_gpus_name(cli, small, model, tmp_path):
    file = tmp_path / "tuning.json"
    search = report(cli, "tune", model, CUDA, "--tuning", file, "--budget=3")
    (form,) = search["forms"]
    assert form["target"] == "cuda " + report(cli, "device", "cuda")["name"]
    assert json.loads(file.read_text())["targets"].keys() <= {form["target"]}

    signature = form["kernels"][0]["signature"]
    own, other = ({signature: {"schedule": f"tile(m={m}, n=32, k=8)"}} for m in (16, 2))
    targets = {form["target"]: own, "cuda Another": other, "avx2": other}
    write(file, {"format": "eaves-tuning", "version": 1, "targets": targets})
    tuned = report(cli, "profile", model, CUDA, BRIEF, "--tuning", file)["kernels"][0]
    assert "m=16, n=32, k=8" in tuned["schedule"]
    feed = {"x": rough(np.random.default_rng(1), (32, 32))}
    on_gpu = eaves.InferenceSession(model, device="cuda", tuning=file).run(None, feed)
    assert_same_bits(on_gpu[0], eaves.InferenceSession(model).run(None, feed)[0])

    # Without the GPU, a file must leave no doubt about which is meant.
    assert "no entries" in cli("analyze", model, "--device=h100", "--tuning", file).stderr
    del targets[form["target"]]
    write(file, {"format": "eaves-tuning", "version": 1, "targets": targets})
    elsewhere = report(cli, "analyze", model, "--device=h100", "--tuning", file)["kernels"][0]
    assert "m=2, n=32, k=8" in elsewhere["schedule"]


# Failures.


@pytest.mark.parametrize("command", ["device", "profile", "bench"])
@pytest.mark.parametrize(
    "failure",
    [
        "in=cuMemAlloc fail=1 with=2",
        "in=cuEventCreate fail=4",
        "in=cuEventRecord fail=64",
        "in=cuLaunchKernel fail=40 with=700",
        "in=cuEventElapsedTime fail=33",
    ],
)
def test_a_failed_call_is_reported_and_leaks_nothing(cli, simulator, model, command, failure):
    simulator.configure(SMALL)
    cli("device", "cuda")
    simulator.configure(f"{SMALL} {failure}")
    more = {"device": ["--measure"], "profile": [model, BRIEF], "bench": [model, *HOT]}[command]
    message = cli(command, CUDA, *more, status=1).stderr
    assert "error: " in message and "simulated GPU:" not in message
