"""A session outlives the files that it was made from, even if it compiles again."""

import gc
import json
import os
import pickle
import shutil

import numpy as np
import onnx
import pytest

import eaves
from eaves import _origin
from helpers import assert_same_bits, make_model, message_of, node

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def save(folder, scale=2, axes=None):
    """With its weights in another file. Unless `axes` are a default, each needs a variant."""
    constants = {"w": np.full(4, scale, np.float32), **({"axes": np.int64(axes)} if axes else {})}
    nodes = [node("Mul", "x w", "t"), node("ReduceSum", "t axes", "y", keepdims=0)]
    model = make_model(nodes, {"x": X, "axes": (np.int64, [1])}, ["y"], constants)
    folder.mkdir(exist_ok=True)
    onnx.save(
        onnx.load_from_string(model),
        folder / "m.onnx",
        save_as_external_data=True,
        size_threshold=0,
        location="m.data",
    )
    return folder / "m.onnx"


def assert_sums(session, axis):
    assert_same_bits(session.run(None, {"x": X, "axes": [axis]})[0], (2 * X).sum(axis))


@pytest.fixture(params=["copied", "kept open"])
def holding(request, monkeypatch):
    if request.param == "kept open":  # as large files are
        monkeypatch.setattr(_origin, "MOST_COPIED", 0)
        monkeypatch.setattr(_origin, "TINY", 0)
    return request.param


def replace(folder):
    shutil.rmtree(folder)
    save(folder, scale=3)


@pytest.mark.parametrize("axes", [None, [1]])
@pytest.mark.parametrize(
    "change",
    [
        shutil.rmtree,
        replace,
        lambda folder: (folder / "m.data").unlink(),
        lambda f: f.rename(f"{f}2"),
    ],
)
def test_variants_and_pickles(tmp_path, holding, change, axes):
    session = eaves.InferenceSession(save(tmp_path / "model", axes=axes))
    change(tmp_path / "model")
    assert [port.name for port in session.get_overridable_initializers()] == ["axes"] * bool(axes)
    received = pickle.loads(pickle.dumps(session))
    assert_sums(session, 0)
    assert_sums(received, 1)


def test_an_unpickled_interpreter_holds_the_files_too(tmp_path, holding):
    session = eaves.InferenceSession(save(tmp_path / "model"), engine="interpreter")
    session = pickle.loads(pickle.dumps(session))
    shutil.rmtree(tmp_path / "model")
    assert_sums(session, 0)


def test_a_write_into_a_file_is_never_read(tmp_path, holding):
    session = eaves.InferenceSession(save(tmp_path), engine="interpreter")
    (tmp_path / "m.data").write_bytes(bytes(20))
    if holding == "copied":
        assert_sums(session, 0)
    else:
        assert "m.data' must be read again" in message_of("io", lambda: assert_sums(session, 0))


def test_a_tuning_file(tmp_path):
    tuning = tmp_path / "tuning.json"
    tuning.write_text(json.dumps({"format": "eaves-tuning", "version": 1, "targets": {}}))
    session = eaves.InferenceSession(save(tmp_path), tuning=tuning)
    tuning.unlink()
    assert_sums(session, 0)


def test_the_files_are_closed_with_the_session(tmp_path, holding):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    session = eaves.InferenceSession(save(tmp_path / "model"), engine="interpreter")
    shutil.rmtree(tmp_path / "model")
    assert_sums(session, 0)
    del session
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before
