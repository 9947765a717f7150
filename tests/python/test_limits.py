"""Input past each limit of docs/limits.md is refused in a second of CPU and 2 GB of memory."""

import resource

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from helpers import make_model, node

X = {"x": (np.float32, [2])}
RELU = [node("Relu", "x", "y")]
ONE = numpy_helper.from_array(np.int64([1]))


def cap(seconds=1):
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)


@pytest.fixture
def capped(cli, tmp_path):
    """Compiles a model or a program to C, and gives the messages."""

    def run(content, status, seconds=1):
        path = tmp_path / ("model.mlir" if isinstance(content, str) else "model.onnx")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("-emit=c", "-O2", path, status=status, preexec_fn=lambda: cap(seconds)).stderr

    return run


def field(number, content):
    """A protobuf field that has a length."""
    return bytes([number << 3 | 2]) + onnx.TensorProto(raw_data=content).SerializeToString()[1:]


def with_functions(depth, calls, name="call", innermost=RELU):
    """Each function calls the next `calls` times."""
    model = onnx.load_from_string(make_model([node("F0", "x", "y", domain="own")], X, ["y"]))
    model.opset_import.add(domain="own", version=1)
    names = ["x", *map(str, range(1, calls)), "y"]
    for d in range(depth):
        body = [
            node(f"F{d + 1}", [names[i]], [names[i + 1]], domain="own", name=name)
            for i in range(calls)
        ]
        model.functions.add(name=f"F{d}", domain="own", input="x", output="y", node=body)
    model.functions.add(name=f"F{depth}", domain="own", input="x", output="y", node=innermost)
    return model.SerializeToString()


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return make_model(RELU, X, ["y"]) + field(7, graph)


def growing_loops(depth):
    """Each loop's value changes its shape, and so its body is built twice."""
    body = "w = Concat<axis = 0>(x, x)"
    for _ in range(depth):
        body = f'w = Loop(n, "", x) <body = b (i, c, v) => (c, w) {{ {body} }}>'
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(f"{header} g (int64 n, float[2] x) => (w) {{ {body} }}")
    return model.SerializeToString()


def growing_text_loops(depth):
    vector, any_vector = "tensor<2xf32>", "tensor<?xf32>"
    body = f"%w = dlc.concat %x, %x {{axis = 0}} : ({vector}, {vector}) -> tensor<4xf32>\n"
    for d in range(depth):
        body = f'%v{d} = dlc.loop %x {{trips = "n"}} : ({vector}) -> {any_vector}\n{body}'
        inner = f"%w{d - 1} : ({any_vector})" if d else "%w : (tensor<4xf32>)"
        body += f"%w{d} = dlc.end {inner} -> {any_vector}\n"
    arguments = f'%x: {vector}, %n: tensor<?xi1> {{dlc.dims = ["n"]}}'
    return f"func.func @main({arguments}) {{\n{body}return\n}}"


def costly_axes(size, count=1):
    """Each axis is 0, and comes from `size` exponentials."""
    nodes = []
    for i in range(count):
        nodes += [
            node("Range", f"zero size{i} one", f"r{i}"),
            node("Exp", f"r{i}", f"e{i}"),
            node("ArgMin", f"e{i}", f"a{i}"),
            node("ReduceSum", f"x a{i}", f"y{i}"),
        ]
    constants = {f"size{i}": np.float32(size + i) for i in range(count)}
    constants |= {"zero": np.float32(0), "one": np.float32(1)}
    return make_model(nodes, X, [f"y{i}" for i in range(count)], constants)


def sparse(size):
    values, places = numpy_helper.from_array(np.float32([1])), ONE
    tensor = helper.make_sparse_tensor(values, places, [size])
    return make_model([node("Constant", "", "y", sparse_value=tensor)], {}, ["y"])


def filled(*shape):
    return make_model([node("ConstantOfShape", "s", "y")], {}, ["y"], {"s": np.int64(shape)})


def program(body):
    return f"func.func @main(%x: tensor<2xf32>) {{\n{body}\nreturn\n}}"


def text_calls(depth, calls):
    bodies = [f"call @f{d + 1}() : () -> ()\n" * calls for d in range(depth)] + [""]
    functions = [f"func.func @f{d}() {{\n{body}return\n}}\n" for d, body in enumerate(bodies)]
    return "".join(functions).replace("@f0", "@main")


PAST = {
    "nodes": (lambda: make_model(RELU, X, ["y"]) + field(7, b"\n\0" * 2**20), "1048576 nodes"),
    "expanded nodes": (lambda: with_functions(20, 2), "more than 1048576 nodes"),
    "expanded names": (lambda: with_functions(17, 2, "n" * 60000), "more than 1048576 nodes"),
    "expanded operands": (
        lambda: with_functions(14, 2, innermost=[node("Sum", ["x"] * 10**4, "y")]),
        "more than 1048576 nodes",
    ),
    "fields": (lambda: make_model(RELU, X, ["y"]) + b"\x08\x08" * 2**24, "protobuf fields"),
    "name": (lambda: make_model([node("Relu", "x", "y", name="n" * 65537)], X, ["y"]), "65536"),
    "subgraphs": (lambda: nested_graphs(3000), "nested more than 100 deep"),
    "functions": (lambda: with_functions(100, 1), "nested more than 100 deep"),
    "loops": (lambda: growing_loops(24), "nested too deeply"),
    "input rank": (lambda: make_model(RELU, {"x": (np.float32, [1] * 9)}, ["y"]), "limit of 8"),
    "computed rank": (lambda: filled(*[1] * 9), "limit of 8"),
    "input bytes": (lambda: make_model(RELU, {"x": ("f4", [2**38 + 1])}, ["y"]), "1024 GiB"),
    "computed bytes": (lambda: filled(2**19, 2**19 + 1), "1024 GiB"),
    "sparse bytes": (lambda: sparse(2**30 + 1), "limit of 4 GiB"),
    "folding": (lambda: costly_axes(2**24), "limit on folding"),
    "folding in all": (lambda: costly_axes(2**16, 300), "limit on folding"),
    "text operations": (lambda: program("%y = dlc.concat " + "%x, " * 2**21), "2097152"),
    "text inlined": (lambda: text_calls(60, 2), "with its calls inlined"),
    "text calls": (lambda: text_calls(5000, 1), "calls nest deeper than the limit of 64"),
    "text loops": (lambda: growing_text_loops(30), "nested too deeply"),
    "text lists": (lambda: program("%y = arith.constant dense<" + "[" * 10**6), "nest deeper"),
    "text arrays": (lambda: program("%y = dlc.iota {a.b = " + "[" * 10**6), "nest deeper"),
    "text formula": (
        lambda: program(f'%y = dlc.iota {{value = "{"(" * 9999}"}} : tensor<i64>'),
        "nests deeper",
    ),
    "text name": (lambda: program("%" + "y" * 65537), "65536"),
    "text rank": (lambda: program(f"%y = tensor.empty() : tensor<{'1x' * 17}f32>"), "16"),
    "text splat": (
        lambda: program("%y = arith.constant dense<1> : tensor<9000000000xi8>"),
        "at most 1 GiB",
    ),
    "text short list": (
        lambda: program("%y = arith.constant dense<[1]> : tensor<9000000000xi8>"),
        "has 1 element,",
    ),
}


@pytest.mark.parametrize("name", PAST)
def test_a_model_past_a_limit_is_refused(capped, name):
    make, message = PAST[name]
    refusal = capped(make(), status=1)
    assert message in refusal
    assert max(map(len, refusal.splitlines())) < 600


def exponentials(count):
    nodes = [node("Range", "zero size one", "v0")]
    nodes += [node("Exp", f"v{i}", f"v{i + 1}") for i in range(count)]
    constants = {"zero": np.float32(0), "size": np.float32(2**17), "one": np.float32(1)}
    return make_model(nodes, {}, [f"v{count}"], constants)


def with_constant_filter(op, *shapes):
    nodes = [node("ConstantOfShape", "s", "w"), node(op, "x w", "y")]
    return make_model(nodes, {"x": (np.float32, shapes[0])}, ["y"], {"s": np.int64(shapes[1])})


def costly_shape():
    nodes = [
        node("ConstantOfShape", "s", "ones", value=ONE),
        node("ReduceMax", "ones", "count"),
        node("Tile", "x count", "y"),
    ]
    return make_model(nodes, X, ["y"], {"s": np.int64([2**30])})


WITHIN = {
    "functions": lambda: with_functions(99, 1, "n" * 60000),
    "loops": lambda: growing_loops(6),
    "text loops": lambda: growing_text_loops(6),
    "tensor bytes": lambda: filled(2**19, 2**19),
    "folding": lambda: costly_axes(2**18),
    "folding left to the run": lambda: exponentials(400),
    "an extent left to the run": costly_shape,
    "a vast matrix of one value": lambda: with_constant_filter("MatMul", [4, 2**17], [2**17] * 2),
    "a vast filter of one value": lambda: with_constant_filter(
        "Conv", [1, 4096, 8, 8], [4096, 4096, 3, 3]
    ),
}


@pytest.mark.parametrize("name", WITHIN)
def test_a_small_file_within_the_limits_is_quick_too(capped, name):
    assert capped(WITHIN[name](), status=0, seconds=4) == ""


def test_a_file_past_2_gb_is_not_read(cli, tmp_path):
    (tmp_path / "small.onnx").write_bytes(make_model(RELU, X, ["y"]))
    for name in ("large.onnx", "large.pb"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(2**31)  # with no blocks
    for line in ("run large.onnx", "run small.onnx --engine=interpreter --input x=large.pb"):
        process = cli(*line.split(), status=1, cwd=tmp_path, preexec_fn=cap)
        assert "large." in process.stderr
        assert "limited to 2 GB" in process.stderr


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1,) * 9, "more than 8 axes"), ((2**40,), "cut short"), ((2**40,) * 2, "too large")],
)
def test_a_tensor_file_is_not_trusted_for_its_size(cli, tmp_path, shape, message):
    (tmp_path / "model.onnx").write_bytes(make_model(RELU, X, ["y"]))
    with (tmp_path / "x.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    line = ["run", "model.onnx", "--engine=interpreter", "--input", "x=x.npy"]
    assert message in cli(*line, status=1, cwd=tmp_path, preexec_fn=cap).stderr
