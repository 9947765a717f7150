"""A model's own functions."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper

import eaves
from helpers import assert_close, make_model, message_of, node, run_onnxruntime

X = np.float32([[1, -2, 3], [-4, 5, -6]])


def function(name, inputs, outputs, *nodes, opset=17, overload=None, takes=(), **defaults):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    defaults = [helper.make_attribute(*item) for item in defaults.items()]
    return helper.make_function(
        "local", name, inputs.split(), outputs.split(), nodes, opsets, takes, defaults, "", overload
    )


def call(op, inputs="x", outputs="y", **attributes):
    return node(op, inputs, outputs, domain="local", **attributes)


def referring(one, name, to, kind=AttributeProto.FLOAT):
    one.attribute.add(name=name, ref_attr_name=to, type=kind)
    return one


def model_of(nodes, *functions, outputs="y", constants=None):
    model = onnx.load_from_string(make_model(nodes, {"x": X}, outputs.split(), constants))
    model.ir_version = 10
    model.opset_import.add(domain="local", version=1)
    model.functions.extend(functions)
    return model.SerializeToString()


def run(model):
    return eaves.InferenceSession(model, engine="interpreter").run(None, {"x": X})


def refusal(model, status):
    return message_of(status, lambda: run(model))


def leaky(alpha):
    return np.where(X < 0, np.float32(alpha) * X, X)


def test_attributes_come_from_the_call_then_the_function_then_the_operator():
    body = referring(node("LeakyRelu", "x", "y"), "alpha", "slope")
    passing = referring(call("Default"), "slope", "outer")
    model = model_of(
        [
            call("Default", "x", "a", slope=2.0),
            call("Default", "x", "b"),
            call("Bare", "x", "c"),
            call("Outer", "x", "d", outer=4.0),
            call("Outer", "x", "e"),
        ],
        function("Default", "x", "y", body, slope=3.0),
        function("Bare", "x", "y", body, takes=["slope"]),
        function("Outer", "x", "y", passing, takes=["outer"]),
        outputs="a b c d e",
    )
    np.testing.assert_array_equal(run(model), [leaky(a) for a in (2, 3, 0.01, 4, 3)])


def test_a_subgraph_sees_its_function_s_attributes_and_names():
    inner = referring(node("LeakyRelu", "v", "r"), "alpha", "slope")
    branch = helper.make_graph([inner], "branch", [], [onnx.ValueInfoProto(name="r")])
    choice = node("If", "c", "w", then_branch=branch, else_branch=branch)
    model = model_of(
        [call("F", "yes x", slope=2.0)],
        function("F", "c v", "w", choice, takes=["slope"]),
        constants={"yes": np.array(True)},
    )
    np.testing.assert_array_equal(run(model)[0], leaky(2))


def test_overloads_optional_inputs_and_unused_outputs():
    clip = [node("Clip", "v low high", "r"), node("Neg", "r", "s")]
    model = model_of(
        [
            call("F", ["x", "", "two"], "a", overload="clip"),
            call("F", "x two", ["", "b"], overload="clip"),
            call("F", "x", "c"),
        ],
        function("F", "v low high", "r s", *clip, overload="clip"),
        function("F", "v", "r", node("Abs", "v", "r")),
        outputs="a b c",
        constants={"two": np.float32(2)},
    )
    np.testing.assert_array_equal(run(model), [np.minimum(X, 2), -np.maximum(X, 2), abs(X)])


def test_a_function_has_its_own_opset():
    # Softmax changed its meaning at opset 13.
    nodes = [node("Softmax", "x", "y", axis=0)]
    old = run_onnxruntime(make_model(nodes, {"x": X}, ["y"], opset=11), {"x": X})[0]
    assert_close(run(model_of([call("F")], function("F", "x", "y", *nodes, opset=11)))[0], old)
    too_old = model_of([call("F")], function("F", "x", "y", node("Add", "x x", "y"), opset=6))
    assert "its function uses opset 6" in refusal(too_old, "unsupported")


def test_problems_are_named_by_the_path_of_calls():
    model = model_of(
        [node("Unheard", "x", "a", name="before"), call("Outer", "a", name="block")],
        function("Outer", "x", "y", call("Inner", name="attention")),
        function("Inner", "x", "y", node("Relu", "x", "r"), node("Unknown", "r", "y")),
    )
    assert refusal(model, "unsupported").splitlines()[1:] == [
        "  Unheard node 'before': unsupported operator",
        "  Unknown node 'block/attention/Unknown_1': unsupported operator",
    ]


@pytest.mark.parametrize(
    ("one", "functions", "message"),
    [
        (call("F"), [function("F", "v", "y", node("Neg", "x", "y"))], "nothing defines its input"),
        (call("F"), [function("F", "x", "y")], "nothing defines the output 'y' of its function"),
        (call("F", "x x"), [function("F", "x", "x")], "it has 2 inputs and 1 outputs"),
        (call("F"), [function("F", "x", "y", call("F"))], "the function 'F' calls itself"),
        (
            call("F"),
            [function("F", "x", "y", call("G")), function("G", "x", "y", call("F"))],
            "the function 'F' calls itself",
        ),
        (referring(node("Elu", "x", "y"), "alpha", "a"), [], "of a function, and is in none"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_functions(one, functions, message):
    assert message in refusal(model_of([one], *functions), "model")


def chain(depth, calls):
    """Functions that each call the next `calls` times."""
    names = ["x", *(f"v{i}" for i in range(1, calls)), "y"]
    functions = [
        function(f"F{d}", "x", "y", *(call(f"F{d + 1}", *names[i : i + 2]) for i in range(calls)))
        for d in range(1, depth)
    ]
    return model_of(
        [call("F1")], *functions, function(f"F{depth}", "x", "y", node("Neg", "x", "y"))
    )


def test_the_limits_of_nesting_and_size():
    np.testing.assert_array_equal(run(chain(100, 1))[0], -X)
    np.testing.assert_array_equal(run(chain(10, 2))[0], X)
    for depth in (101, 5000):
        assert "nested more than 100 deep" in refusal(chain(depth, 1), "unsupported")
    assert "more than 1048576 nodes" in refusal(chain(90, 2), "unsupported")
