"""What decides the random numbers of each run: seeds, processes, and the ways to run a model."""

import os
import pickle
import subprocess

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import eaves
from cuda_support import model_of, on_gpu
from helpers import assert_same_bits, make_model, message_of, need, node
from test_random import split_mix

X = np.zeros((2, 9), np.float32)
NODES = [node("RandomUniformLike", "x", "free"), node("RandomUniformLike", "x", "own", seed=5.0)]
NOISE = make_model(NODES, {"x": (np.float32, ["n", 9])}, ["free", "own"])


def interpreter(**options):
    return eaves.InferenceSession(NOISE, engine="interpreter", **options)


def draws(session, count=3):
    """By output, and then by run."""
    return np.stack([session.run(None, {"x": X}) for _ in range(count)], 1)


def assert_all_differ(*arrays):
    rows = np.concatenate([np.reshape(array, (-1, X.size)) for array in arrays])
    assert len(np.unique(rows, axis=0)) == len(rows)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "noise.onnx").write_bytes(NOISE)
    np.save("x.npy", X)
    return "noise.onnx"


@pytest.fixture
def set_seed():
    yield eaves.set_seed
    eaves.set_seed(None)


@pytest.mark.parametrize("ort", [eaves, onnxruntime], ids=lambda module: module.__name__)
class TestLikeOnnxRuntime:
    def test_sampling_reaches_every_class(self, ort):
        feed = {"x": np.zeros((1, 4), np.float32)}
        session = ort.InferenceSession(make_model([node("Multinomial", "x", "y")], feed, ["y"]))
        assert {session.run(None, feed)[0].item() for _ in range(400)} == {0, 1, 2, 3}

    def test_a_seed_of_the_node_repeats_the_sequence(self, ort):
        first, second = (draws(ort.InferenceSession(NOISE))[1] for _ in range(2))
        assert_same_bits(first, second)
        assert_all_differ(first)

    def test_a_session_keeps_the_seed_that_was_set_when_it_was_made(self, ort, set_seed):
        sessions = []
        for seed in 1, 2, 1:
            ort.set_seed(seed)
            sessions.append(ort.InferenceSession(NOISE))
        one, two, again = (draws(session)[0] for session in sessions)
        assert_same_bits(one, again)
        assert_all_differ(one, two)


def test_each_run_takes_the_next_stream():
    uniform = node("RandomUniform", "", "y", shape=[4], seed=7.0, dtype=TensorProto.DOUBLE)
    session = eaves.InferenceSession(make_model([uniform], {}, ["y"]))
    states = split_mix(int(np.float32(7).view(np.uint32)))
    for _ in range(3):
        stream = split_mix(next(states))
        assert (session.run(None, {})[0] * 2**53).tolist() == [next(stream) >> 11 for _ in range(4)]


def test_a_seed_gives_the_same_sequence_everywhere(model, cli):
    expected = draws(interpreter(seed=-3))
    assert_all_differ(expected)
    eaves.compile(model, "seeded.eaves", seed=-3)
    for session in (
        eaves.InferenceSession(model, seed=2**64 - 3, threads=3),
        eaves.InferenceSession(model, seed=np.int64(-3), isa="generic"),
        eaves.InferenceSession(cli("-emit=mlir", model).stdout.encode(), seed=-3),
        eaves.InferenceSession("seeded.eaves"),
    ):
        assert_same_bits(draws(session), expected)
    other = draws(eaves.InferenceSession("seeded.eaves", seed=4))
    assert_all_differ(other[0], expected[0])
    assert_same_bits(other[1], expected[1])


def test_a_gpu_draws_the_same_when_it_replays_a_graph(gpu):
    session, x = eaves.InferenceSession(NOISE, device="cuda", seed=2**63 + 9), on_gpu(X)
    runs = [[y.numpy() for y in session.run(None, {"x": x})] for _ in range(5)]
    assert_same_bits(np.stack(runs, 1), draws(interpreter(seed=2**63 + 9), 5))


def test_within_loops_and_branches(gpu, cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(
        model_of("""(int64 n, bool heads) => (float[?, 5] y) {
        always = Equal(n, n)
        y = Loop(n, always) <body = step (int64 i, bool go) => (bool more, float[5] drawn) {
            more = Identity(go)
            drawn = If(heads) <
                then_branch = a () => (float[5] u) { u = RandomUniform<shape = [5]>() },
                else_branch = b () => (float[5] v) { v = RandomUniform<shape = [5], seed = 1.0>() }>
        }>
    }""")
    )
    printed = cli("-emit=mlir", tmp_path / "m.onnx").stdout.encode()
    sessions = [
        eaves.InferenceSession(tmp_path / "m.onnx", engine="interpreter", seed=2),
        eaves.InferenceSession(tmp_path / "m.onnx", device="cuda", seed=2),
        eaves.InferenceSession(printed, seed=2),
    ]
    feeds = [{"n": 20, "heads": np.array(heads)} for heads in (True, False, True, False)]
    expected, *others = (np.stack([each.run(None, f)[0] for f in feeds]) for each in sessions)
    assert len(np.unique(expected.reshape(-1, 5), axis=0)) == 80
    for actual in others:
        assert_same_bits(actual, expected)


def test_set_seed_restarts_the_sessions_that_have_none(set_seed):
    session, seeded = interpreter(), interpreter(seed=8)
    for _ in range(2):
        set_seed(7)
        assert_same_bits(draws(session), draws(interpreter(seed=7)))
    assert_same_bits(draws(seeded), draws(interpreter(seed=8)))
    set_seed(None)
    assert_all_differ(draws(session)[0], draws(interpreter(seed=7))[0], draws(interpreter())[0])


def test_variants_share_one_sequence():
    nodes = [*NODES, node("ReduceSum", "x axes", "sum")]
    inputs = {"x": X, "axes": (np.int64, [1])}
    session = eaves.InferenceSession(
        make_model(nodes, inputs, ["free", "own", "sum"]), engine="interpreter", seed=1
    )
    runs = [session.run(["free", "own"], {"x": X, "axes": [axis]}) for axis in (0, 1, 0)]
    assert_same_bits(np.stack(runs, 1), draws(interpreter(seed=1)))


def in_a_child(session):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, pickle.dumps(draws(session)))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        result = pickle.load(pipe)
    os.waitpid(child, 0)
    return result


@pytest.mark.parametrize("copy", [in_a_child, lambda s: draws(pickle.loads(pickle.dumps(s)))])
def test_copies_of_a_session_differ_unless_it_has_a_seed(copy):
    session, seeded = eaves.InferenceSession(NOISE), eaves.InferenceSession(NOISE, seed=1)
    assert_all_differ(draws(session)[0], copy(session)[0], copy(session)[0], draws(session)[0])
    draws(seeded)
    assert_same_bits(copy(seeded), draws(interpreter(seed=1), 6)[:, 3:])


def test_the_command_and_a_deployed_program(model, cli):
    def by_command(*options):
        cli("run", model, "--input=x=x.npy", "--output-dir=out", *options)
        return np.load("out/output_0.npy")

    def deployed(*options):
        subprocess.run(["./net", *options, "net.weights", "out", "x.npy"], check=True)
        return np.load("out/output_0.npy")

    need("cc")
    three, four = (draws(interpreter(seed=seed), 1)[0, 0] for seed in (3, -4))
    assert_same_bits(by_command("--seed", 3), three)
    assert_same_bits(by_command("--seed=-4", "--engine=interpreter"), four)
    assert_all_differ(by_command(), by_command())
    for options in [], ["--seed=3"]:
        cli("compile", model, "-o", ".", "--main", "--isa=generic", *options)
        subprocess.run(["cc", "net.c", "net_main.c", "-lm", "-lpthread", "-o", "net"], check=True)
        assert_same_bits(deployed("--seed", "-4"), four)
        assert_same_bits(deployed(), three) if options else assert_all_differ(
            deployed(), deployed()
        )


def test_the_tools_pin_the_seed(model, cli):
    np.save("three.npy", draws(interpreter(seed=3), 1)[0, 0])
    given = [model, "--input=x=x.npy"]
    assert eaves.verify(model, levels=["naive", "O2"]).agreement == "bit-exact"
    cli("verify", *given, "--levels=O2", "--expect=free=three.npy", "--seed=3")
    cli("verify", *given, "--levels=O2", "--expect=free=three.npy", status=1)
    cli("bench", *given, "--expect=free=three.npy", "--seed=3", "--min-time-ms=1")
    cli("tune", *given, "--tuning=tuning.json", "--budget=0.5", "--seed=3")


def test_a_random_number_cannot_be_compiled_for():
    nodes = [
        node("RandomUniform", "", "u", shape=[1], high=2.0),
        node("Cast", "u", "axes", to=TensorProto.INT64),
        node("ReduceSum", "x axes", "y", keepdims=0),
    ]
    model = make_model(nodes, {"x": X}, ["y"])
    assert "only known at run time" in message_of(
        "unsupported", lambda: eaves.InferenceSession(model)
    )


@pytest.mark.parametrize("seed", [2**64, -(2**63) - 1, 1.5, "1 "])
def test_a_bad_seed(model, cli, seed):
    assert "fits 64 bits" in message_of("argument", lambda: interpreter(seed=seed))
    assert "fits 64 bits" in message_of("argument", lambda: eaves.set_seed(seed))
    assert "fits 64 bits" in cli("run", model, f"--seed={seed}", status=2).stderr
