"""The random operators: their generator, their distributions, and what decides their values."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import eaves
from helpers import assert_same_bits, make_model, node

COUNT = 100_000


def draw(op, *operands, options=None, opset=22, outputs="y", **attributes):
    feed = {f"x{i}": np.asarray(x) for i, x in enumerate(operands)}
    model = make_model(
        [node(op, list(feed), outputs, **attributes)], feed, outputs.split(), opset=opset
    )
    results = eaves.InferenceSession(model, seed=0, **(options or {"engine": "interpreter"})).run(
        None, feed
    )
    return results[0] if len(results) == 1 else results


def assert_distributed(x, cdf):
    """Kolmogorov's test, at a level of one in a thousand."""
    x = np.sort(x.astype(np.float64).ravel())
    assert np.abs(cdf(x) - (np.arange(x.size) + 0.5) / x.size).max() < 1.95 / math.sqrt(x.size)


def assert_frequency(happened, probability):
    spread = math.sqrt(probability * (1 - probability) / happened.size)
    assert abs(happened.mean() - probability) <= 4 * spread


def assert_independent(x, y):
    assert abs(np.corrcoef(x.ravel(), y.ravel())[0, 1]) < 4 / math.sqrt(x.size)


def split_mix(state):
    while True:
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        x = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        yield x ^ x >> 31


def test_the_generator_is_splitmix():
    assert next(split_mix(0)) == 0xE220A8397B1DCDAF  # its published first output
    stream = split_mix(next(split_mix(int(np.float32(7).view(np.uint32)))))
    u = draw("RandomUniform", shape=[2, 5], seed=7.0, dtype=TensorProto.DOUBLE)
    assert (u * 2**53).ravel().tolist() == [next(stream) >> 11 for _ in range(10)]


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_uniform(dtype):
    x = draw("RandomUniform", shape=[4, COUNT // 4], low=-1.0, high=3.0, seed=1.0, dtype=dtype)
    assert_distributed(x, lambda x: (x + 1) / 4)
    assert_independent(x[0], x[1])
    assert_independent(x[:, 1:], x[:, :-1])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_uniform_never_rounds_up_to_one(dtype):
    x = draw("RandomUniformLike", np.zeros(20_000, dtype))
    assert x.dtype == dtype
    assert 0.99 < x.astype(np.float32).max() < 1


def test_normal():
    x = draw("RandomNormal", shape=[COUNT], mean=2.0, scale=3.0, seed=1.0)
    assert_distributed(x, lambda x: (1 + np.vectorize(math.erf)((x - 2) / 3 / math.sqrt(2))) / 2)
    assert_frequency(np.abs(x - 2) > 9, 1 - math.erf(3 / math.sqrt(2)))
    assert_independent(x[1:], x[:-1])


def test_bernoulli():
    chances = [0, 0.1, 0.75, 1]
    x = draw("Bernoulli", np.tile(np.float32(chances), (COUNT // 4, 1)), dtype=TensorProto.BOOL)
    for column, chance in zip(x.T, chances, strict=True):
        assert_frequency(column, chance)


def test_multinomial():
    chances = np.array([[0, 0.2, 0.5, 0.3, 0], [0.6, 0, 0, 0.1, 0.3]])
    with np.errstate(divide="ignore"):
        logits = np.float32(np.log(chances) + 200)
    x = draw("Multinomial", logits, sample_size=COUNT // 4, options={"engine": "compiler"})
    assert (x.dtype, x.shape) == (np.int32, (2, COUNT // 4))
    for (row, kind), chance in np.ndenumerate(chances):
        assert_frequency(x[row] == kind, chance)


def test_dropout():
    x = np.arange(1, COUNT // 4, dtype=np.float32)
    y, kept = draw("Dropout", x, np.float32(0.75), True, outputs="y kept", seed=3)
    assert_frequency(kept, 0.25)
    assert_same_bits(y, 4 * x * kept)
    y, kept = draw("Dropout", x, np.float32(0.75), False, outputs="y kept")
    assert kept.all()
    assert_same_bits(y, x)


def test_the_seed_or_else_the_name_picks_the_values():
    seeds = {"a": {"seed": 1.0}, "b": {"seed": 1.0}, "c": {"seed": 2.0}, "d": {}, "e": {}}
    nodes = [node("RandomUniform", "", name, shape=[5000], **seed) for name, seed in seeds.items()]
    session = eaves.InferenceSession(
        make_model(nodes, {}, list(seeds)), engine="interpreter", seed=0
    )
    a, b, c, d, e = session.run(None, {})
    assert_same_bits(a, b)
    assert_independent(a, c)
    assert_independent(d, e)
    for before, after in zip((a, d), session.run(["a", "d"], {}), strict=True):
        assert_independent(before, after)


def test_each_iteration_and_each_call_draws_afresh():
    def loop(body, result, output):
        inputs = [onnx.ValueInfoProto(name=f"{name}_{output}") for name in ("i", "go")]
        graph = helper.make_graph(
            body, "body", inputs, [inputs[1], onnx.ValueInfoProto(name=result)]
        )
        return node("Loop", ["count", ""], output, body=graph)

    calls = [node("Noise", "", name, domain="local") for name in "ab"]
    inner = loop([*calls, node("Concat", "a b", "both", axis=0)], "both", "inner")
    made = make_model([loop([inner], "inner", "y")], {}, ["y"], {"count": np.int64(3)})
    model = onnx.load_from_string(made)
    noise = [node("RandomUniform", "", "u", shape=[40])]
    model.functions.append(
        helper.make_function("local", "Noise", [], ["u"], noise, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    (y,) = eaves.InferenceSession(model.SerializeToString(), seed=0).run(None, {})
    assert y.shape == (3, 3, 80)
    assert len(np.unique(y)) == y.size


def test_every_build_draws_the_same_bits():
    model = make_model(
        [node("RandomNormalLike", "x", "y")], {"x": (np.float32, ["n", 3, "t"])}, ["y"]
    )
    feed = {"x": np.zeros((2, 3, 1001), np.float32)}
    (expected,) = eaves.InferenceSession(model, engine="interpreter", seed=1).run(None, feed)
    for options in ({"threads": 3}, {"isa": "generic"}, {"dims": {"t": 1001}, "math": "strict"}):
        assert_same_bits(
            eaves.InferenceSession(model, seed=1, **options).run(None, feed)[0], expected
        )


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("RandomNormal", {}, "'shape' is missing"),
        ("RandomNormal", {"shape": [-1]}, "negative"),
        ("RandomUniform", {"shape": [1], "dtype": TensorProto.INT32}, "must be a float"),
    ],
)
def test_malformed_nodes(op, attributes, message):
    with pytest.raises(eaves.Error, match=message):
        draw(op, **attributes)
