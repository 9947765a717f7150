"""Files that a release wrote still open whole. tests/released/make.py says how they were made."""

import json
import pickle
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import bench_support
import eaves
from bench.traces import ADDRESS, USUAL_PARTS, Event, Recording
from helpers import assert_close, assert_same_bits, run_onnxruntime, runs_here
from trace_helpers import report_of

RELEASE = Path(__file__).parents[1] / "released" / "0.1.0"
X = np.random.default_rng(1).standard_normal((5, 8), np.float32)
GENERIC = "--isa=generic", "--threads=1"
LOAD = 2  # as perf writes a data source

only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the file's code is x86-64")


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "released"))


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")


def read(name):
    return json.loads(Path(name).read_text())


def assert_is_layers(session):
    assert [(port.name, port.shape) for port in session.get_inputs()] == [("x", ["rows", 8])]
    assert [port.name for port in session.get_outputs()] == ["y", "power", "where"]
    for x in X, X[:1]:
        *floats, where = session.run(None, {"x": x})
        *expected, expected_where = run_onnxruntime("layers.onnx", {"x": x})
        for actual, wanted in zip(floats, expected, strict=True):
            assert_close(actual, wanted, 1e-5)
        assert_same_bits(where, expected_where)


def assert_holds(new, old):
    """Whatever the old document has, the new one has too."""
    for key, value in old.items():
        if isinstance(value, dict):
            assert_holds(new[key], value)
        else:
            assert new[key] == value, key


@only_x86
@pytest.mark.usefixtures("no_compiler")
def test_a_compiled_model(cli):
    session = eaves.InferenceSession("layers.eaves")
    assert_is_layers(session)
    session.save("again.eaves")
    assert_is_layers(eaves.InferenceSession("again.eaves"))
    compiled = json.loads(cli("inspect", "layers.eaves", "--format=json").stdout)["compiled"]
    assert compiled["settings"] == ["math=repro", "optimize=O2"]
    assert [(each["target"], each["runs_here"]) for each in compiled["builds"]] == [
        ("generic", True)
    ]


@only_x86
@pytest.mark.usefixtures("no_compiler")
def test_a_compiled_model_for_a_gpu(simulator):
    if not runs_here("avx2"):
        pytest.skip("this CPU lacks avx2, which the simulated GPU's kernels use")
    session = eaves.InferenceSession("layers-cuda.eaves")
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    for _ in range(2):  # the later runs replay a graph
        assert_is_layers(session)
    assert not simulator.complaint


@only_x86
@pytest.mark.usefixtures("no_compiler")
def test_a_pickle():
    session = pickle.loads(Path("layers.pickle").read_bytes())
    assert_is_layers(session)
    options = session.get_session_options()
    assert (options.intra_op_num_threads, options.logid) == (2, "released")
    assert_is_layers(pickle.loads(pickle.dumps(session)))


@only_x86
def test_a_pickle_runs_its_variant_and_compiles_others(monkeypatch):
    x = np.arange(16, dtype=np.float32).reshape(2, 8)
    with monkeypatch.context() as patch:
        patch.setenv("CC", "no-such-cc")
        session = pickle.loads(Path("sum.pickle").read_bytes())
        assert_same_bits(session.run(None, {"x": x, "axes": [0]})[0], x.sum(0))
    assert_same_bits(session.run(None, {"x": x, "axes": [1]})[0], x.sum(1))


def test_a_text_program():
    assert_is_layers(eaves.InferenceSession("layers.mlir"))


def test_a_weight_file(cli):
    """It names the code that it was written with. Given today's name, it serves today's code."""
    cli("compile", "scale.onnx", "-o", ".", "--main", "--isa=generic")
    subprocess.check_call(["cc", "net.c", "net_main.c", "-o", "net", "-lm", "-pthread"])
    old, new = (Path(name).read_bytes() for name in ("scale.weights", "net.weights"))
    Path("renamed.weights").write_bytes(old[:16] + new[16:32] + old[32:])
    np.save("x.npy", X)
    subprocess.check_call(["./net", "renamed.weights", ".", "x.npy"])
    weights = onnx.numpy_helper.to_array(onnx.load("scale.onnx").graph.initializer[0])
    assert_same_bits(np.load("output_0.npy"), X * weights)


def test_a_tuning_file(cli):
    entries = read("tuning.json")["targets"]["generic"].values()
    default = cli("-emit=kernels", "-O2", "products.onnx", *GENERIC)
    tuned = cli("-emit=kernels", "-O2", "products.onnx", "--tuning=tuning.json", *GENERIC)
    assert entries and not tuned.stderr and tuned.stdout != default.stdout
    assert all(entry["schedule"] in tuned.stdout for entry in entries)


@pytest.mark.parametrize("name", ["device.json", "device-cuda.json"])
def test_a_device_file(cli, name):
    assert_holds(json.loads(cli("device", name, "--format=json").stdout), read(name))
    assert read(name)["name"] in cli("analyze", "products.onnx", f"--device={name}").stdout


@pytest.mark.parametrize("name", ["analysis.json", "profile.json"])
def test_a_report_to_compare_with(cli, name):
    options = ["--device=device.json", "--optimize=none", "--format=json", *GENERIC]
    diff = json.loads(cli("analyze", "products.onnx", f"--diff={name}", *options).stdout)["diff"]
    assert not diff["added"] and not diff["removed"]
    before = [kernel["changes"]["schedule"]["old"] for kernel in diff["changed"]]
    assert sorted(before) == sorted(kernel["schedule"] for kernel in read(name)["kernels"])


def test_a_bench_result_and_its_bundle(cli):
    old = bench_support.parse(Path("bundle/results.json").read_text())
    for name in "products.onnx", "tuning.json":
        Path(name).unlink()
    new = bench_support.parse(cli("bench", "--replay=bundle", "--format=json").stdout)
    assert new["replay_of"] == "bundle"
    for again, first in zip(new["work_items"], old["work_items"], strict=True):
        for key in "state", "variant", "policy", "correctness":
            assert again[key] == first[key]


def test_a_trace_map(cli):
    """A made-up load falls within each launch of the first run, and on its result."""
    known = read("run.data.map.json")
    pid, timeline = known["pid"], known["timeline"]
    recording = Recording([Event("loads", 4, parts=USUAL_PARTS | ADDRESS, monotonic=True)])
    recording.process(pid, "eaves")
    code = [int(kernel["code"], 16) for kernel in known["kernels"]]
    recording.map(pid, min(code), max(code) - min(code) + 1, "/absent/code.so")
    for at in range(0, 16, 4):
        launch = known["launches"][timeline[at + 1]]
        pc, result = code[launch["kernel"]], int(launch["buffers"][0]["address"], 16)
        recording.sample(pc, pid=pid, tid=pid, time=timeline[at] + 1, address=result, source=LOAD)
    report = report_of(cli, recording.write(Path("run.data")))
    assert {row["node"] for row in report["nodes"]} == {"narrow", "short", "shallow", "odd"}
    assert {row["tensor"] for row in report["tensors"]} == {"ab", "cd", "ef", "gh"}
