"""A session that goes to another process or machine: by pickle, or as a .eaves file."""

import copy
import io
import lzma
import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import eaves
from helpers import assert_same_bits, make_model, need, node, runs_here

X = np.arange(12, dtype=np.float32).reshape(3, 4)
W = X[1] * np.float32(0.3)
ROWS = (np.float32, ["rows", 4])
SCALE = make_model([node("Mul", "x w", "y")], {"x": ROWS}, {"y": ROWS}, {"w": W})
SUM = make_model(
    [node("Mul", "x w", "t"), node("ReduceSum", "t axes", "y", keepdims=0)],
    {"x": ROWS, "axes": (np.int64, [1])},
    ["y"],
    {"w": np.full(4, 2, np.float32)},
)


def written(folder, model):
    (folder / "model.onnx").write_bytes(model)
    return folder / "model.onnx"


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Unpickles where there are no files, no cache and no C compiler."""

    def send(session, protocol=None):
        pickled = pickle.dumps(session, protocol)
        for file in tmp_path.iterdir():
            file.unlink()
        monkeypatch.setenv("CC", "no-such-cc")
        monkeypatch.setenv("EAVES_CACHE_DIR", "/dev/null/cache")
        return pickle.loads(pickled)

    return send


def assert_scales(session):
    assert_same_bits(session.run(None, {"x": X})[0], X * W)


def assert_sums(session, axis):
    assert_same_bits(session.run(None, {"x": X, "axes": [axis]})[0], (2 * X).sum(axis))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_the_receiver_needs_no_file_and_no_compiler(tmp_path, send, protocol):
    options = eaves.SessionOptions(intra_op_num_threads=3, logid="mine")
    options.add_free_dimension_override_by_name("rows", 3)
    session = eaves.InferenceSession(written(tmp_path, SCALE), options, math="strict")
    received = send(send(session, protocol), protocol)
    assert_scales(received)
    assert received.get_session_options() == options
    assert received.get_inputs() == [eaves.NodeArg("x", "tensor(float)", [3, 4])]
    assert received.get_overridable_initializers() == []
    with pytest.raises(eaves.Error, match="no input 'z'"):
        received.run(None, {"x": X, "z": X})


class Labelled(eaves.InferenceSession):
    def __init__(self, label):
        super().__init__(SCALE)
        self.label = label


def test_a_subclass_keeps_its_type_and_attributes(send):
    session = Labelled("mine")
    for received in copy.copy(session), copy.deepcopy(session), send(session):
        assert (type(received), received.label) == (Labelled, "mine")
        assert_scales(received)


def test_the_interpreter_takes_its_model_along(tmp_path, send):
    assert_scales(send(eaves.InferenceSession(written(tmp_path, SCALE), engine="interpreter")))


def test_variants_go_too_and_the_receiver_can_make_more(tmp_path, send, monkeypatch):
    session = eaves.InferenceSession(written(tmp_path, SUM))
    assert_sums(session, 0)
    received = send(session)
    assert_sums(received, 0)
    with pytest.raises(eaves.Error, match="no-such-cc"):
        assert_sums(received, 1)
    monkeypatch.delenv("CC")
    monkeypatch.setenv("EAVES_CACHE_DIR", str(tmp_path))
    assert_sums(received, 1)


def test_weights_in_other_files_go_with_the_code(tmp_path, send):
    path, model = tmp_path / "model.onnx", onnx.load_from_string(SCALE)
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    assert_scales(send(eaves.InferenceSession(path)))


def test_a_variant_that_needs_the_absent_file_says_so(tmp_path, send):
    model = make_model([node("Add", "x z", "y")], {"x": ROWS, "z": ROWS}, ["y"])
    received = send(eaves.InferenceSession(written(tmp_path, model)))
    with pytest.raises(eaves.Error, match=r"'rows'.*model\.onnx' must be read again") as caught:
        received.run(None, {"x": X, "z": X[:1]})
    assert caught.value.status == "io"


def test_the_default_thread_count_is_the_receivers(monkeypatch):
    by_default, given = (pickle.dumps(eaves.InferenceSession(SCALE, threads=n)) for n in (None, 2))
    monkeypatch.setenv("EAVES_THREADS", "many")
    assert_scales(pickle.loads(given))
    with pytest.raises(eaves.Error, match="EAVES_THREADS is 'many'"):
        pickle.loads(by_default)


def test_another_version_and_damaged_code_are_refused():
    state = eaves.InferenceSession(SCALE).__getstate__()
    blank = eaves.InferenceSession.__new__(eaves.InferenceSession)
    with pytest.raises(eaves.Error, match=r"has version 2, but .* reads version 1"):
        blank.__setstate__({"version": 2})
    with pytest.raises(eaves.Error, match=r"cut short|damaged"):
        blank.__setstate__({**state, "code": state["code"][:-100]})
    with pytest.raises(eaves.Error, match="has no model"):
        pickle.dumps(blank)


def test_the_state_names_no_class_that_a_release_might_move():
    class BuiltInsOnly(pickle.Unpickler):
        def find_class(self, module, name):
            raise AssertionError(f"{module}.{name}")

    session = eaves.InferenceSession(SUM)
    assert_sums(session, 0)
    BuiltInsOnly(io.BytesIO(pickle.dumps(session.__getstate__()))).load()


def test_a_session_saves_itself(tmp_path, monkeypatch):
    eaves.InferenceSession(SCALE).save(tmp_path / "saved.eaves")
    with pytest.raises(eaves.Error, match="'axes'"):
        eaves.InferenceSession(SUM).save(tmp_path / "sum.eaves")
    with pytest.raises(eaves.Error, match="interpret"):
        eaves.InferenceSession(SCALE, engine="interpreter").save(tmp_path / "slow.eaves")
    with pytest.raises(eaves.Error, match="path of a model"):
        eaves.compile(SCALE, tmp_path / "bytes.eaves")
    assert os.listdir(tmp_path) == ["saved.eaves"]
    monkeypatch.setenv("CC", "no-such-cc")
    assert_scales(eaves.InferenceSession(tmp_path / "saved.eaves"))


@pytest.mark.parametrize("as_path", [False, True])
def test_the_state_that_the_first_release_pickled(tmp_path, as_path):
    path = written(tmp_path, SUM)
    stamp = path.stat().st_size, path.stat().st_mtime_ns
    session = eaves.InferenceSession.__new__(eaves.InferenceSession)
    path.unlink()
    session.__setstate__(
        {
            "version": 1,
            "code": None,
            "origin": (str(path), stamp) if as_path else (SUM, None),
            "contents": SUM,
            "settings": [("threads", "0"), ("engine", "interpreter")],
            "variants": {"survey": None, "kept": []},
            "waits_for_inputs": True,
            "options": {"logid": "old"},
            "attributes": {},
        }
    )
    assert_sums(session, 1)


ON_AN_OLD_CPU = """
import pickle, sys, eaves
for session, feed in pickle.load(sys.stdin.buffer):
    try:
        print(pickle.loads(session).run(None, feed)[0].tobytes().hex())
    except eaves.Error as error:
        print(error.status, error)
"""


def test_a_cpu_that_lacks_the_instructions_takes_other_code_or_compiles_or_refuses(
    tmp_path, monkeypatch
):
    if not runs_here("avx2"):
        pytest.skip("this CPU lacks avx2")
    need("qemu-x86_64")
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # NumPy must suit the old CPU too
    path, both = written(tmp_path, SCALE), tmp_path / "both.eaves"
    eaves.compile(path, both, isa="avx2,generic")
    sums, sum_feed = eaves.InferenceSession(SUM), {"x": X, "axes": [0]}
    assert_sums(sums, 0)
    sent = [(pickle.dumps(eaves.InferenceSession(x)), {"x": X}) for x in (both, SCALE, path)]
    path.unlink()
    both.unlink()
    chosen, compiled, refused, variant = (
        subprocess.check_output(
            ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", ON_AN_OLD_CPU],
            input=pickle.dumps([*sent, (pickle.dumps(sums), sum_feed)]),
        )
        .decode()
        .splitlines()
    )
    assert chosen == compiled == (X * W).tobytes().hex()
    assert variant == (2 * X).sum(0).tobytes().hex()
    assert refused.startswith("unsupported") and "this CPU lacks" in refused


@pytest.fixture(scope="module")
def released():
    """Sessions that version 0.1.0 pickled on x86-64, with isa="generic".

    "sum" is SUM, and has run with axes=[0]. "biased" is x + bias, and has been fed its initializer.
    "add" is x + z with symbolic rows, and has not run.
    """
    if platform.machine() != "x86_64":
        pytest.skip("they hold x86-64 code")
    return lzma.decompress(Path(__file__).with_name("sessions-0.1.0.pickle.xz").read_bytes())


def test_the_variants_in_a_released_pickle_need_no_compiler(released, send):
    for sessions in (first := pickle.loads(released), send(first)):
        assert_sums(sessions["sum"], 0)
        assert_same_bits(sessions["biased"].run(None, {"x": X, "bias": W})[0], X + W)
        with pytest.raises(eaves.Error, match="no-such-cc"):
            assert_sums(sessions["sum"], 1)


def test_released_code_still_gets_a_variant_to_broadcast(released):
    (y,) = pickle.loads(released)["add"].run(None, {"x": X, "z": X[:1]})
    assert_same_bits(y, X + X[:1])
