"""Outputs whose shapes depend on data, by every way of running a model."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import eaves
from helpers import make_model, node

X = np.array([[0, 3, 0], [5, 0, 7]], np.float32)
# The data-dependent output stands between two that are not.
MODEL = make_model(
    [node("Neg", "x", "negated"), node("NonZero", "x", "found"), node("Abs", "x", "size")],
    {"x": (np.float32, ["rows", 3])},
    ["negated", "found", "size"],
)


def assert_outputs(outputs, x):
    for actual, expected in zip(outputs, [-x, np.array(x.nonzero()), abs(x)], strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(MODEL)
    np.save("x.npy", X)


@pytest.mark.parametrize("engine", ["compiler", "interpreter"])
def test_each_run_gives_arrays_of_its_own(engine):
    session = eaves.InferenceSession(MODEL, engine=engine)
    feeds = [X, 0 * X, np.ones((5000, 3), np.float32), X[:0], X + 5]
    for outputs, x in zip([session.run(None, {"x": x}) for x in feeds], feeds, strict=True):
        assert_outputs(outputs, x)
    assert session.get_outputs()[1].shape == [2, None]


def test_a_bound_buffer_must_have_the_shape_that_the_run_gives():
    session = eaves.InferenceSession(MODEL)
    binding, found = session.io_binding(), np.empty((2, 3), np.int64)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("found", eaves.OrtValue.ortvalue_from_numpy(found))
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(found, X.nonzero())

    overlapping = found.view(np.float32).reshape(-1)[:6].reshape(2, 3)
    binding.bind_ortvalue_output("size", eaves.OrtValue.ortvalue_from_numpy(overlapping))
    with pytest.raises(eaves.Error, match="output 'found' overlaps output 'size'"):
        session.run_with_iobinding(binding)

    binding.bind_cpu_input("x", X + 1)
    with pytest.raises(eaves.Error, match=r"has shape \(2, 3\), but these inputs give \(2, 6\)"):
        session.run_with_iobinding(binding)
    binding.bind_output("found")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], (X + 1).nonzero())


@pytest.mark.parametrize("x", [X, 0 * X], ids=["some", "none"])
def test_the_command_and_the_deployed_program(cli, x):
    np.save("x.npy", x)
    cli("run", "model.onnx", "--input=x=x.npy", "--output-dir=run")
    cli("compile", "model.onnx", "-o", ".", "--main")
    strict = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
    subprocess.run(["cc", *strict, "net.c", "net_main.c", "-lm", "-lpthread"], check=True)
    subprocess.run(["./a.out", "net.weights", "deployed", "x.npy"], check=True)
    for folder in ("run", "deployed"):
        assert_outputs([np.load(f"{folder}/output_{i}.npy") for i in range(3)], x)


def test_the_stage_driver(cli):
    printed = cli("-emit=jit", "model.onnx", "--input=x=x.npy").stdout
    assert "Result Shape: [ 2 3 ]\nData: [[0, 1, 1], [1, 0, 2]]" in printed
    assert "which node 'NonZero_1' needs" in cli("-emit=mlir-memref", "model.onnx", status=1).stderr


def test_verify_compares_the_shapes_after_the_run(cli):
    assert eaves.verify(MODEL, {"x": X}, {"found": np.array(X.nonzero())}, levels=["O2"])
    fewer = np.zeros((2, 2), np.int64)
    difference = eaves.verify(MODEL, {"x": X}, {"found": fewer}, levels=["O2"]).mismatch.difference
    assert difference.shapes_differ and difference.agreement == "failed"
    assert (difference.index, difference.actual, difference.expected) == ((1,), 3, 2)
    with pytest.raises(eaves.Error, match=r"i64\[3, 2\] is expected"):
        eaves.verify(MODEL, {"x": X}, {"found": np.zeros((3, 2), np.int64)})

    np.save("fewer.npy", fewer)
    line = "verify", "model.onnx", "--input=x=x.npy", "--expect=found=fewer.npy", "--levels=O2"
    assert "axis 1 has extent 3, not 2" in cli(*line, status=1).stdout
    (level,) = json.loads(cli(*line, "--format=json", status=1).stdout)["levels"]
    assert level["mismatch"]["difference"]["index"] is None
