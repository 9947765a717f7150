"""The text format: round trips of ONNX models, programs against NumPy, and damaged text."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import eaves
from bench.inputs import example_feed
from bench.models import fetch
from helpers import assert_same_bits, make_model, node
from operator_cases import FAMILIES, i64, model_of
from random_graphs import PLAIN, SETTINGS, branch, loop, random_graph, scatter, sort

MLIR_OPT = shutil.which("mlir-opt-19")
rng = np.random.default_rng(3)


@pytest.fixture(autouse=True)
def same_numbers():
    """A test draws the same numbers whichever tests ran before it."""
    rng.bit_generator.state = np.random.default_rng(4).bit_generator.state


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def interpreter(model, **options):
    model = model.encode() if isinstance(model, str) else model
    return eaves.InferenceSession(model, engine="interpreter", **options)


def assert_same_runs(first, second, feed):
    for got, wanted in zip(second.run(None, feed), first.run(None, feed), strict=True):
        assert_same_bits(got, wanted)


@pytest.fixture
def printed(cli, tmp_path):
    """The text that `-emit=mlir` gives for a model's bytes, or for a program."""

    def emit(model):
        path = tmp_path / ("model.mlir" if isinstance(model, str) else "model.onnx")
        path.write_bytes(model.encode() if isinstance(model, str) else model)
        return cli("-emit=mlir", path).stdout

    return emit


def operations(text):
    return [name for name in re.findall(r'"dlc\.(\w+)"\(', text) if name != "check"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
def test_every_operator_case_survives_a_round_trip(printed, family, symbolic):
    for opset in sorted({case.opset for case in FAMILIES[family]}):
        model, feed = model_of([c for c in FAMILIES[family] if c.opset == opset], symbolic)
        text = printed(model)
        for math in "strict", "repro", "fast":
            assert_same_runs(interpreter(model, math=math), interpreter(text, math=math), feed)
        # With extents that are not known, a view that cannot be proved safe is read as a gather.
        if not symbolic and "extent" not in operations(text):
            assert operations(printed(text)) == operations(text)


def test_graphs_with_control_flow_survive_a_round_trip(printed):
    makers = (*PLAIN, *[branch, loop, scatter, sort] * 4)
    seen = set()
    for seed in range(25):
        graph = random_graph(seed, makers)
        model = graph.model().SerializeToString()
        text = printed(model)
        seen.update(operations(text))
        for program in (text, printed(text)):
            for setting in range(len(SETTINGS)):
                assert_same_runs(interpreter(model), interpreter(program), graph.feed(setting))
    assert seen >= {"if", "else", "loop", "end", "extent", "scatter", "argsort"}


def test_a_variant_is_printed_with_its_value(cli, tmp_path):
    feed = {"x": normal(2, 3), "axes": i64(1)}
    (tmp_path / "m.onnx").write_bytes(make_model([node("ReduceSum", "x axes", "y")], feed, ["y"]))
    session = interpreter(cli("-emit=mlir", tmp_path / "m.onnx", "--value=axes=1").stdout)
    assert session.run(None, feed)[0].shape == (2, 1)
    with pytest.raises(eaves.Error, match="'axes' differs from the value"):
        session.run(None, {**feed, "axes": i64(0)})


def scaled_convolution():
    """Has scales to fold, a matmul, a relu, and names that need quoting."""
    constants = {name: normal(6) for name in ("scale", "bias", "mean")}
    constants |= {"w": normal(6, 3, 3, 3), "variance": normal(6) ** 2, "fc": normal(5, 4)}
    nodes = [
        node("Conv", ['in "put"\n', "w"], "c", pads=[1] * 4, name="conv\\é"),
        node("BatchNormalization", "c scale bias mean variance", "n"),
        node("Relu", "n", "r"),
        node("MatMul", "r fc", ["out/put"]),
    ]
    inputs = {'in "put"\n': (np.float32, ["it's big", 3, "i0", 5])}
    return make_model(nodes, inputs, ["out/put"], constants), {'in "put"\n': normal(2, 3, 4, 5)}


@pytest.mark.parametrize("dims", [{}, {"it's big": 2, "i0": 4}], ids=["free", "bound"])
def test_names_and_bits_survive_a_round_trip(printed, dims):
    model, feed = scaled_convolution()
    text = printed(model)
    assert {"matmul", "relu", "add"} <= set(operations(text))
    original, again = (
        interpreter(model, dims=dims),
        eaves.InferenceSession(text.encode(), dims=dims),
    )
    for ports in "get_inputs", "get_outputs":
        described = [[(x.name, x.shape) for x in getattr(s, ports)()] for s in (original, again)]
        assert described[0] == described[1]
    assert_same_runs(original, again, feed)
    (strict,) = interpreter(text, math="strict").run(None, feed)
    assert (strict != again.run(None, feed)[0]).any(), "the modes agree, so this tests little"


def test_a_models_checks_survive_a_round_trip(printed):
    inputs = {"x": (np.float32, ["n"]), "y": (np.float32, ["m", 2])}
    nodes = [node("Reshape", "y flat", "z"), node("Add", "x z", "sum")]
    session = interpreter(printed(make_model(nodes, inputs, ["sum"], {"flat": i64([-1])})))
    x, y = normal(6), normal(3, 2)
    assert_same_bits(session.run(None, {"x": x, "y": y})[0], x + y.ravel())
    with pytest.raises(eaves.Error, match=r"broadcasting: 2 \* m must equal n"):
        session.run(None, {"x": x, "y": y[:2]})


def constants_model():
    constants = {}
    for dtype in ["bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]:
        for count in 0, 1, 64, 131:
            raw = rng.integers(0, 2 if dtype == "bool" else 256, 8 * count, np.uint8)
            constants[f"{dtype}_{count}"] = raw.view(dtype)[:count]
        if dtype[0] != "b":
            limits = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
            special = [-0.0, np.inf, np.nan, limits.smallest_subnormal] if dtype[0] == "f" else []
            constants[f"{dtype}_ends"] = np.array([limits.min, limits.max, *special], dtype)
    nodes = [node("Identity", name, f"{name}_out") for name in constants]
    return make_model(nodes, {}, [f"{name}_out" for name in constants], constants), constants


def assert_gives_bytes(text, constants):
    for got, wanted in zip(interpreter(text).run(None, {}), constants.values(), strict=True):
        assert (got.dtype, got.tobytes()) == (wanted.dtype, wanted.tobytes())


def test_constants_of_every_type_keep_their_bytes(printed):
    model, constants = constants_model()
    assert_gives_bytes(printed(model), constants)


@pytest.mark.skipif(not MLIR_OPT, reason="mlir-opt-19 is not installed")
@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic", "--mlir-print-debuginfo"]])
def test_mlir_opt_reads_our_text_and_we_read_its(printed, flags):
    def through_mlir(model):
        command = [MLIR_OPT, "--allow-unregistered-dialect", *flags]
        return subprocess.check_output(command, input=printed(model), text=True)

    model, constants = constants_model()
    assert_gives_bytes(through_mlir(model), constants)
    sample = [case for cases in FAMILIES.values() for case in cases[::5] if case.opset == 21]
    for model, feed in scaled_convolution(), model_of(sample, symbolic=True):
        assert_same_runs(interpreter(model), interpreter(through_mlir(model)), feed)


@pytest.mark.models
@pytest.mark.parametrize("name", ["mobilenet_v2", "minilm"])
def test_a_real_model_survives_a_round_trip(eaves_exe, tmp_path, name):
    path = tmp_path / "model.mlir"
    with path.open("wb") as file:
        subprocess.run([eaves_exe, "-emit=mlir", fetch(name)], stdout=file, check=True)
    original = interpreter(fetch(name))
    assert_same_runs(original, interpreter(path), example_feed(original.get_inputs(), 1, 9))
    path.unlink()


PROGRAM = """// A layer, by way of a call.
#where = loc("layer")
module attributes {dlc.version = 1 : i64} {
  func.func private @layer(%x: tensor<?x3xf32>, %w: tensor<3x2xf32>) -> (tensor<?x2xf32>, tensor<3x2xf32>) {
    %0 = "dlc.matmul"(%x, %w) : (tensor<?x3xf32>, tensor<3x2xf32>) -> tensor<?x2xf32> loc(#where)
    %1 = dlc.relu %0 : tensor<?x2xf32>
    func.return %1, %w : tensor<?x2xf32>, tensor<3x2xf32>
  }
  func.func @main(%x: tensor<?x3xf32> {dlc.dims = ["n"]}, %c: tensor<?x2xf32>) -> (tensor<?x2xf32>, tensor<?xf32>) {
    %w = "dlc.constant"() <{value = dense<[[1.0, -2.], [5e-1, 4], [0x40000000, 0.25E+1]]> : tensor<3x2xf32>}> : () -> tensor<3x2xf32>
    %r:2 = call @layer(%x, %w) : (tensor<?x3xf32>, tensor<3x2xf32>) -> (tensor<?x2xf32>, tensor<3x2xf32>)
    %m = linalg.matmul ins(%x, %r#1 : tensor<?x3xf32>, tensor<3x2xf32>) outs(%c : tensor<?x2xf32>) -> tensor<?x2xf32>
    %s = linalg.add ins(%m, %r#0 : tensor<?x2xf32>, tensor<?x2xf32>) outs(%c : tensor<?x2xf32>) -> tensor<?x2xf32>
    %v = dlc.view %s {shape = "[2 * n]", index = "[n - 1 - i0 / 2, i0 % 2]"} : (tensor<?x2xf32>) -> tensor<?xf32>
    %t = dlc.scan %v {op = "add", axis = 0} : tensor<?xf32> loc("sums")
    return %s, %t : tensor<?x2xf32>, tensor<?xf32>
  }
}
"""  # noqa: E501
FEED = {"x": rng.integers(-9, 9, (5, 3)).astype("f"), "c": rng.integers(-9, 9, (5, 2)).astype("f")}


def check_program(session):
    product = FEED["x"] @ np.array([[1, -2], [0.5, 4], [2, 2.5]], "f")
    total = product + FEED["c"] + np.maximum(product, 0)
    for got, wanted in zip(session.run(None, FEED), [total, total[::-1].cumsum()], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_compiled_program_agrees_with_numpy(tmp_path):
    path = tmp_path / "a layer.mlir"
    path.write_text(PROGRAM)
    session = eaves.InferenceSession(path)
    assert [x.shape for x in session.get_inputs()] == [["n", 3], ["c_dim0", 2]]
    check_program(session)
    with pytest.raises(eaves.Error, match="c_dim0 must equal n"):
        session.run(None, {**FEED, "c": FEED["c"][:1]})  # which NumPy would broadcast


def test_a_program_may_be_saved_by_any_editor():
    check_program(interpreter("\ufeff" + PROGRAM.replace("  ", "\t").replace("\n", "\r\n")[:-2]))


def test_the_commands_take_a_program(cli, tmp_path):
    path = tmp_path / "layer.mlir"
    path.write_text(PROGRAM)
    assert "compiles: yes" in cli("inspect", path).stdout
    cli("compile", path, "--dim", "n=4", "-o", tmp_path / "out")
    assert (tmp_path / "out/net.c").exists()
    assert "no dimension 'rows'" in cli("inspect", path, "--dim", "rows=4", status=1).stderr


def random_index(depth):
    if depth == 0:
        return str(rng.choice(["i0", "i0", "i1", "n", "1", "2"]))
    x, y = random_index(depth - 1), random_index(rng.integers(depth))
    forms = ["({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})"]
    return str(rng.choice([*forms, "({} / 2)", "({} % 3)", "({} % n)"])).format(x, y)


@pytest.mark.parametrize("bound", [False, True], ids=["symbolic", "static"])
def test_a_view_gives_pythons_elements_or_an_error(bound):
    outcomes = set()
    for _ in range(300):
        index, n, m = random_index(3), int(rng.integers(1, 5)), int(rng.integers(0, 9))
        text = f"""func.func @f(%x: tensor<?xi64> {{dlc.dims = ["m"]}},
                                %y: tensor<?xi64> {{dlc.dims = ["n"]}}) -> tensor<?x3xi64> {{
          %0 = dlc.view %x {{shape = "[n, 3]", index = "[{index}]"}}
              : (tensor<?xi64>) -> tensor<?x3xi64>
          return %0 : tensor<?x3xi64>
        }}"""
        code = index.replace("/", "//")
        wanted = np.array(
            [[eval(code, {"i0": i, "i1": j, "n": n}) for j in range(3)] for i in range(n)]
        )
        feed = {"x": np.arange(m) + 100, "y": np.arange(n)}
        dims = {"n": n, "m": m} if bound else {}
        fits = wanted.min() >= 0 and wanted.max() < m
        outcomes.add(fits)
        if fits:
            assert_same_bits(interpreter(text, dims=dims).run(None, feed)[0], wanted + 100)
        else:
            with pytest.raises(eaves.Error, match=r"must stay within|out of range"):
                interpreter(text, dims=dims).run(None, feed)
    assert outcomes == {False, True}


@pytest.mark.parametrize("index", ["i0 % n", "n - 1 - 3 % n"])
def test_a_view_is_checked_where_a_dimension_is_zero(index):
    session = interpreter(f"""
      func.func @f(%x: tensor<?xf32> {{dlc.dims = ["n"]}}, %y: tensor<1xf32>) -> tensor<2xf32> {{
        %0 = dlc.concat %x, %y {{axis = 0}} : (tensor<?xf32>, tensor<1xf32>) -> tensor<?xf32>
        %1 = dlc.view %0 {{index = "[{index}]"}} : (tensor<?xf32>) -> tensor<2xf32>
        return %1 : tensor<2xf32>
      }}""")
    x, y = normal(1), normal(1)
    assert_same_bits(session.run(None, {"x": x, "y": y})[0], x.repeat(2))
    with pytest.raises(eaves.Error, match="must stay within"):
        session.run(None, {"x": x[:0], "y": y})


def test_mutated_programs_run_or_are_refused(printed):
    sample = [case for cases in FAMILIES.values() for case in cases[::40] if case.opset == 21]
    seeds = [(PROGRAM, FEED)]
    seeds += [(printed(model), feed) for model, feed in (model_of([c], True) for c in sample)]
    ran = 0
    for text, feed in seeds:
        tokens = re.findall(r"\d+|[A-Za-z_]+|\s+|.", text)
        numbers = [i for i, token in enumerate(tokens) if token.isdigit()]
        for _ in range(150):
            mutant = tokens.copy()
            if rng.random() < 0.5:
                mutant[rng.choice(numbers)] = str(rng.choice([0, 1, 2, 3, 7, -1, 2**63 - 1]))
            else:
                at = rng.integers(len(tokens))
                mutant[at : at + rng.choice([0, 1, 3, 9999])] = rng.choice(tokens, rng.integers(2))
            try:
                interpreter("".join(mutant)).run(None, feed)
                ran += 1
            except eaves.Error as error:
                assert "malformed" not in str(error), "the graph's verifier had to catch it"
    assert ran > 50
