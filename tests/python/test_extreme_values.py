"""No value of an input, and no dimension, makes a kernel or the compiler leave its buffers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import eaves
from helpers import assert_same_bits, make_model, node, run_onnxruntime

ENGINES = pytest.mark.parametrize("engine", ["compiler", "interpreter"])


def parsed(graph):
    header = '<ir_version: 8, opset_import: ["" : 18]>'
    return onnx.parser.parse_model(f"{header} g {graph}").SerializeToString()


def test_operators_that_take_indices_or_extents():
    script = Path(__file__).with_name("extreme_values.py")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert process.returncode == 0, f"{process.stdout.splitlines()[-1:]}\n{process.stderr}"


@ENGINES
def test_a_remainder_is_not_below_a_divisor_of_zero(engine):
    model = parsed("""(float[n] x) => (y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] k = {7}> {
        n = Shape(x)
        last = Mod<fmod = 1>(k, n)
        end = Add(last, one)
        y = Slice(x, zero, end)
    }""")
    session = eaves.InferenceSession(model, engine=engine)
    for length, kept in ((0, 0), (1, 1), (5, 3), (9, 8)):
        x = np.arange(length, dtype=np.float32)
        assert_same_bits(session.run(None, {"x": x})[0], x[:kept])


@ENGINES
def test_a_broadcast_with_more_elements_than_a_position_can_count(engine):
    model = parsed("""(float[1] x, int64[3] shape) => (y) {
        wide = Expand(x, shape)
        y = ReduceMax<keepdims = 0>(wide)
    }""")
    session, x = eaves.InferenceSession(model, engine=engine), np.float32([5])
    assert session.run(None, {"x": x, "shape": np.int64([2, 3, 4])})[0] == 5
    with pytest.raises(eaves.Error, match=r"too large|larger than"):
        session.run(None, {"x": x, "shape": np.int64([2**30, 2**30, 16])})


@ENGINES
def test_a_position_in_such_a_broadcast_does_not_wrap(engine):
    model = parsed("""(float[3, 1, 1, 1] x, int64[4] shape) => (y)
        <int64[4] back = {3, 2, 1, 0}, int64[3] last = {-1, -1, -1}> {
        wide = Expand(x, shape)
        extents = Shape(wide)
        reversed = Gather(extents, back)
        turned = Reshape(wide, reversed)
        y = GatherND(turned, last)
    }""")
    session, x = (
        eaves.InferenceSession(model, engine=engine),
        np.float32([[[[1]]], [[[2]]], [[[3]]]]),
    )
    assert session.run(None, {"x": x, "shape": np.int64([3, 2, 2, 2])})[0].tolist() == [3, 3, 3]
    with pytest.raises(eaves.Error, match=r"too large|larger than"):
        session.run(None, {"x": x, "shape": np.int64([3, 2**31 - 1, 2**31 - 1, 12])})


def test_folding_meets_an_index_that_no_run_can_reach():
    model = parsed("""(float[n] x) => (y) <float[3] c = {1, 2, 3}, int64 far = {2000000000}> {
        n = Shape(x)
        same = Reshape(c, n)
        picked = Gather(same, far)
        y = Exp(picked)
    }""")
    session = eaves.InferenceSession(model)
    with pytest.raises(eaves.Error, match="index 2000000000 is out of range"):
        session.run(None, {"x": np.zeros(3, np.float32)})


def test_packing_meets_an_index_that_no_run_can_reach():
    x, y = "tensor<?x2xf32>", "tensor<?x2x2xf32>"
    view = 'shape = "[n, 2, 2]", index = "[i1, i2 + 2000000000]"'
    session = eaves.InferenceSession(
        f"""func.func @main(%x: {x} {{dlc.dims = ["n"]}}) -> {x} {{
          %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
          %a = dlc.view %x {{shape = "[n, 2, 2]", index = "[i0, i2]"}} : ({x}) -> {y}
          %b = dlc.view %w {{{view}}} : (tensor<2x2xf32>) -> {y}
          %y = dlc.contract %a, %b {{axes = 1}} : ({y}, {y}) -> {x}
          return %y : {x}
        }}""".encode()
    )
    assert session.run(None, {"x": np.zeros((0, 2), np.float32)})[0].shape == (0, 2)
    with pytest.raises(eaves.Error, match="must stay within"):
        session.run(None, {"x": np.zeros((1, 2), np.float32)})


def test_an_empty_sum_reads_none_of_its_terms():
    """The views stray far, which is allowed while they are empty."""
    bodies, results = [], []
    for i, (rows, index) in enumerate([(1, "0"), (3, "i0"), (40, "i0"), (40, "i0 + i2")]):
        terms, sums = f"tensor<{rows}x40x?xf32>", f"tensor<{rows}x40xf32>"
        for name, position in (("a", index), ("b", "i1")):
            view = f'shape = "[{rows}, 40, n]", index = "[{position} + 9000000000000]"'
            bodies += [f"%{name}{i} = dlc.view %x {{{view}}} : (tensor<?xf32>) -> {terms}"]
        bodies += [
            f'%r{i} = dlc.reduce %a{i} {{op = "add", axes = 1}} : ({terms}) -> {sums}',
            f'%s{i} = dlc.reduce %b{i} {{op = "add", axes = 1}} : ({terms}) -> {sums}',
            f"%t{i} = dlc.contract %a{i}, %b{i} {{axes = 1}} : ({terms}, {terms}) -> {sums}",
        ]
        results += [(f"%{name}{i}", sums) for name in "rst"]
    names, types = (", ".join(column) for column in zip(*results, strict=True))
    program = f"""func.func @main(%x: tensor<?xf32> {{dlc.dims = ["n"]}}) -> ({types}) {{
      {" ".join(bodies)}
      return {names} : {types}
    }}"""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", "cc -O0")  # which drops no load
        sums = eaves.InferenceSession(program.encode()).run(None, {"x": np.zeros(0, np.float32)})
    assert not any(one.any() for one in sums)


@pytest.mark.parametrize("op", ["Pad", "CenterCropPad"])
@pytest.mark.parametrize("from_data", [False, True])
def test_padding_eight_axes_that_are_all_symbolic(op, from_data):
    x = np.arange(2**7 * 3, dtype=np.float32).reshape(2, 2, 3, 2, 2, 2, 2, 2)
    sizes = np.int64([1, 1, -1, 1, 1, 1, 2, 1] + [0, 1] * 4 if op == "Pad" else [3, 4, 1, 3] * 2)
    given = {"sizes": sizes} if from_data else {}
    inputs, nodes = {"x": (np.float32, list("abcdefgh")), **given}, [node(op, "x sizes", "y")]
    model = make_model(nodes, inputs, ["y"], {} if from_data else {"sizes": sizes}, opset=18)
    feed = {"x": x, **given}
    actual = eaves.InferenceSession(model).run(None, feed)[0]
    assert_same_bits(actual, run_onnxruntime(model, feed)[0])


def test_a_formula_that_outgrows_its_limit_late_is_blamed_on_a_node():
    shape = "[" + ", ".join(f"{name} + 1" for name in "abcdefgh") + "]"
    wide, dims = f"tensor<{'?x' * 8}i64>", str(list("abcdefgh")).replace("'", '"')
    program = f"""func.func @main(%x: {wide} {{dlc.dims = {dims}}}) -> ({wide}, {wide}) {{
      %y = dlc.neg %x : {wide} loc("innocent")
      %z = dlc.iota {{value = "i0", shape = "{shape}"}} : {wide} loc("culprit")
      return %y, %z : {wide}, {wide}
    }}"""
    with pytest.raises(eaves.Error, match="of node 'culprit' are too large or too intricate"):
        eaves.InferenceSession(program.encode())
