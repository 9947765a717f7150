"""Outside `strict`, f16 and bf16 values go from node to node in f32."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper

import eaves
from helpers import assert_close, assert_same_bits, make_model, node, run_onnxruntime
from specified import run, run_both

X = np.float16([300, 45.3])  # the square of one overflows f16, and that of the other rounds
CONSTANTS = {"k": np.float16(1000), "shape": np.int64([1, 2]), "order": np.int64([1, 0])}
CONSTANTS |= {"yes": np.array(True), "three": np.int64(3), "pads": np.int64([1, 0])}
SQUARES = X.astype(np.float32) ** 2


def layer_norm():
    nodes = [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x mean", "centred"),
        node("Pow", "centred two", "square"),
        node("ReduceMean", "square", "variance", axes=[-1]),
        node("Add", "variance epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "centred deviation", "y"),
    ]
    x = np.random.default_rng(0).standard_normal((2, 768)).astype(np.float16)
    x[0, 5] = 300
    constants = {"two": np.float16(2), "epsilon": np.float16(1e-5)}
    return make_model(nodes, {"x": x}, ["y"], constants), {"x": x}


def test_a_layer_norm_that_is_spelt_out_survives_an_outlier():
    model, feed = layer_norm()
    (y,) = run_both(model, feed)
    assert y[0, 5] > 27
    np.testing.assert_allclose(y, run_onnxruntime(model, feed)[0], rtol=1e-3, strict=True)
    assert not run(model, feed, math="strict", engine="interpreter")[0][0].any()


@pytest.mark.parametrize("math", ["repro", "fast"])
def test_so_does_one_on_a_gpu(gpu, math):
    model, feed = layer_norm()
    assert_same_bits(run(model, feed, device="cuda", math=math)[0], run(model, feed)[0])


def graph(nodes, inputs, outputs):
    ports = ([ValueInfoProto(name=name) for name in names.split()] for names in (inputs, outputs))
    return helper.make_graph(nodes, "inner", *ports)


def branch(name):
    return graph([node("Identity", "s", name)], "", name)


BODY = graph(
    [node("Identity", "go", "more"), node("Add", "sum s", "next")], "i go sum", "more next"
)
BETWEEN = {
    "nothing": ([node("Identity", "s", "t")], SQUARES),
    "reshape": ([node("Reshape", "s shape", "r"), node("Transpose", "r", "t")], SQUARES[:, None]),
    "gather": ([node("Gather", "s order", "t")], SQUARES[::-1]),
    "concat": ([node("Concat", "s x", "t", axis=0)], np.append(SQUARES, X)),
    "pad": ([node("Pad", "s pads", "t")], np.append(np.float32(0), SQUARES)),
    "where": ([node("Less", "x k", "c"), node("Where", "c s x", "t")], SQUARES),
    "if": ([node("If", "flag", "t", then_branch=branch("a"), else_branch=branch("b"))], SQUARES),
    "loop": ([node("Loop", "three yes x", "t", body=BODY)], X + SQUARES + SQUARES + SQUARES),
}


def squared(between, outputs):
    nodes = [node("Mul", "x x", "s"), *between, node("Div", "t k", "y")]
    feed = {"x": X, "flag": np.array(True)}
    return make_model(nodes, feed, outputs, CONSTANTS), feed


@pytest.mark.parametrize("name", BETWEEN)
def test_moving_a_value_does_not_round_it_but_giving_it_out_does(name):
    between, wide = BETWEEN[name]
    y, s = (run_both if name in ("if", "loop") else interpret)(*squared(between, ["y", "s"]))
    assert_same_bits(y, np.float16(wide / 1000))
    assert_same_bits(s, np.float16([np.inf, SQUARES[1]]))


def interpret(model, feed):
    return run(model, feed, engine="interpreter")


def test_a_cast_rounds_only_to_its_own_type():
    to_single = node("Cast", "s", "single", to=TensorProto.FLOAT)
    to_half = node("Cast", "single", "t", to=TensorProto.FLOAT16)
    y, single = interpret(*squared([to_single, to_half], ["y", "single"]))
    assert_same_bits(single, SQUARES)
    assert_same_bits(y, np.float16([np.inf, SQUARES[1]]) / np.float16(1000))


def test_a_cache_that_is_given_out_is_read_as_it_will_be_fed_back():
    model, feed = squared(BETWEEN["concat"][0], ["y", "t"])
    for got, wanted in zip(interpret(model, feed), run_onnxruntime(model, feed), strict=True):
        assert_same_bits(got, wanted)


def test_small_terms_add_up_in_bf16():
    x = np.ones(3, ml_dtypes.bfloat16)
    nodes = [node("Add", f"s{i} small", f"s{i + 1}") for i in range(8)]
    model = make_model(nodes, {"s0": x}, ["s8"], {"small": ml_dtypes.bfloat16(2**-9)})
    assert_close(interpret(model, {"s0": x})[0].astype(float), np.full(3, 1 + 2**-6), 0)


def test_the_text_of_a_model_keeps_its_values_wide(cli, tmp_path):
    model, feed = layer_norm()
    (tmp_path / "model.onnx").write_bytes(model)
    text = cli("-emit=mlir", tmp_path / "model.onnx").stdout
    session = eaves.InferenceSession(text.encode(), engine="interpreter")
    assert_same_bits(session.run(None, feed)[0], interpret(model, feed)[0])
