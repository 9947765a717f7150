"""The narrow types: their casts, their arithmetic, and their ways in and out."""

import platform
import shutil
import subprocess
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import eaves
import mlir_runner
from helpers import assert_same_bits, make_model, node, runs_here

f16, bf16, e8m0 = np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e8m0fnu
FLOAT8 = [getattr(ml_dtypes, f"float8_{x}") for x in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
FINITE = [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn, ml_dtypes.float4_e2m1fn]
FLOATS = [f16, bf16, *FLOAT8, *FINITE]
INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
NARROW = [*FLOATS, e8m0, *INTEGERS]
ENGINES = [{"engine": "interpreter"}, {}, {"isa": "generic"}]

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in cast:RuntimeWarning")


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every(dtype):
    """An array of all the type's bit patterns."""
    bits = (ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    assert_same_bits(actual.astype(np.float64), expected.astype(np.float64))


def magnitudes(dtype):
    """The finite values from 0 up, and the one that a wider exponent would put after them."""
    values = every(dtype).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    step = 2.0 ** (np.floor(np.log2(values[-1])) - ml_dtypes.finfo(dtype).nmant)
    return np.append(values, values[-1] + step)


def boundaries(dtype, wide):
    """Every value and midpoint, their neighbours in `wide`, and the special values."""
    values = magnitudes(dtype)
    x = np.concatenate([values, (values[1:] + values[:-1]) / 2, [1e38, np.inf]]).astype(wide)
    x = np.concatenate([x, np.nextafter(x, wide(0)), np.nextafter(x, wide(np.inf))])
    return np.concatenate([x, -x, np.array([] if dtype in FINITE else [np.nan], wide)])


def nearest(x, dtype):
    """One rounding, by search. ml_dtypes rounds an f64 twice, by way of f32."""
    values = magnitudes(dtype)
    above = np.searchsorted(values, np.abs(x)).clip(1, len(values) - 1)
    middle = (values[above - 1] + values[above]) / 2
    up = (np.abs(x) > middle) | ((np.abs(x) == middle) & (above % 2 == 0))
    return np.where(np.isnan(x), x, np.copysign(values[above - 1 + up], x)).astype(dtype)


def cast_model(cases, **attributes):
    """A model with a Cast for each (array, type), and its feed."""
    feed = {f"x{i}": x for i, (x, _) in enumerate(cases)}
    nodes = [
        node("Cast", f"x{i}", f"y{i}", to=code(to), **attributes) for i, (_, to) in enumerate(cases)
    ]
    return make_model(nodes, feed, [n.output[0] for n in nodes], opset=28), feed


def casts(cases, options, **attributes):
    model, feed = cast_model(cases, **attributes)
    return eaves.InferenceSession(model, **options).run(None, feed)


def plain_casts():
    whole = np.arange(-300, 300, dtype=np.int32)
    return [
        *((every(dtype), np.float32) for dtype in NARROW),
        *((boundaries(dtype, np.float32), dtype) for dtype in FLOATS),
        *((x, dtype) for dtype in INTEGERS for x in (whole, np.float32(whole / 8))),
    ]


@pytest.mark.parametrize("options", ENGINES, ids=str)
def test_casts_from_every_value_and_at_every_boundary(options):
    cases = plain_casts()
    for (x, to), y in zip(cases, casts(cases, options, saturate=0), strict=True):
        assert_same(y, x.astype(to))


@pytest.mark.parametrize("options", ENGINES[:2], ids=str)
def test_f64_is_rounded_once(options):
    cases = [(boundaries(dtype, np.float64), dtype) for dtype in FLOATS]
    for (x, to), y in zip(cases, casts(cases, options, saturate=0), strict=True):
        assert_same(y, nearest(x, to))


@pytest.mark.parametrize("options", ENGINES[:2], ids=str)
def test_wide_integers_are_rounded_once(options):
    def rounded(n):
        step = Fraction(2) ** max(abs(n).bit_length() - 8, 0)
        return float(round(n / step) * step)

    ties = [(m << e) + d for m in (257, 259, 511) for e in range(56) for d in (-1, 0, 1)]
    cases = []
    for dtype in (np.int32, np.uint32, np.int64, np.uint64):
        limits = np.iinfo(dtype)
        numbers = [n for t in ties for n in (t, -t) if limits.min <= n <= limits.max]
        cases.append((np.array([limits.min, limits.max, *numbers], dtype), bf16))
    for (x, _), y in zip(cases, casts(cases, options), strict=True):
        assert y.astype(np.float64).tolist() == [rounded(n) for n in x.tolist()]


def test_casts_between_narrow_types_and_others():
    cases = [(every(f16), to) for to in (bf16, np.bool_, np.float64, FLOAT8[0])]
    cases += [(every(ml_dtypes.int4), to) for to in (np.int8, np.uint8, f16, np.int64)]
    cases += [(np.array([False, True]), to) for to in (f16, bf16, ml_dtypes.uint2)]
    for (x, to), y in zip(cases, casts(cases, {}, saturate=0), strict=True):
        assert_same(y, x.astype(np.int32 if x.dtype == ml_dtypes.int4 else np.float32).astype(to))


def test_saturation():
    cases = [(boundaries(dtype, np.float32), dtype) for dtype in FLOAT8]
    for (x, to), y in zip(cases, casts(cases, {}), strict=True):
        assert_same(y, numpy_helper.saturate_cast(x, to))


@pytest.mark.parametrize("options", ENGINES[:2], ids=str)
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_rounding_to_powers_of_two(mode, options):
    x = np.append(boundaries(e8m0, np.float32), np.float32([0, 1e-45]))
    inside = np.clip(np.abs(x), 2.0**-127, 2.0**127)
    expected = numpy_helper.to_float8e8m0(inside, round_mode=mode)
    assert_same(casts([(x, e8m0)], options, round_mode=mode)[0], expected)
    expected[inside != np.abs(x)] = np.nan
    assert_same(casts([(x, e8m0)], ENGINES[0], round_mode=mode, saturate=0)[0], expected)


def test_bitcast_keeps_every_bit():
    pairs = [(f16, np.int16), (bf16, f16), (FLOAT8[2], np.uint8), (ml_dtypes.int4, FINITE[2])]
    feed = {f"x{i}": every(dtype) for i, (dtype, _) in enumerate(pairs)}
    nodes = [node("BitCast", f"x{i}", f"y{i}", to=code(to)) for i, (_, to) in enumerate(pairs)]
    model = make_model(nodes, feed, [n.output[0] for n in nodes], opset=26)
    for options in ENGINES[:2]:
        results = eaves.InferenceSession(model, **options).run(None, feed)
        for x, (_, to), y in zip(feed.values(), pairs, results, strict=True):
            assert (y.dtype, y.tobytes()) == (to, x.tobytes())
    wrong = make_model([node("BitCast", "x3", "y", to=code(np.int8))], feed, ["y"], opset=26)
    with pytest.raises(eaves.Error, match="i4 and i8 differ in size"):
        eaves.InferenceSession(wrong)


def layers(dtype, as_f32):
    """A few operators on `dtype`, or the same on f32 with each result rounded by hand."""
    random = np.random.default_rng(0)
    shapes = {"x": (2, 3, 9, 20), "w": (5, 3, 3, 3), "m": (18, 19), "g": (19,)}
    arrays = {name: random.normal(size=shape).astype(dtype) for name, shape in shapes.items()}
    steps = [("Conv", "w"), ("Gelu", ""), ("MatMul", "m"), ("LayerNormalization", "g")]
    steps += [("Mul", "g"), ("Add", "g"), ("Transpose", ""), ("Softmax", ""), ("ReduceSum", "")]
    nodes, last = [], "x"
    for i, (op, operand) in enumerate(steps):
        nodes.append(node(op, f"{last} {operand}", last := f"y{i}"))
        if as_f32:
            nodes.append(node("Cast", last, f"r{i}", to=code(dtype)))
            nodes.append(node("Cast", f"r{i}", last := f"z{i}", to=code(np.float32)))
    arrays = {name: x.astype(np.float32 if as_f32 else dtype) for name, x in arrays.items()}
    feed = {"x": arrays.pop("x")}
    outputs = [f"{'r' if as_f32 else 'y'}{i}" for i in (5, 7, 8)]
    return make_model(nodes, feed, outputs, arrays, opset=21), feed


@pytest.mark.parametrize("dtype", [f16, bf16])
def test_in_strict_each_node_computes_in_f32_and_rounds_once(dtype):
    model, feed = layers(dtype, as_f32=True)
    expected = eaves.InferenceSession(model, engine="interpreter", math="strict").run(None, feed)
    model, feed = layers(dtype, as_f32=False)
    results = eaves.InferenceSession(model, math="strict").run(None, feed)
    for y, wanted in zip(results, expected, strict=True):
        assert_same(y, wanted)


def test_results_of_mixed_types():
    feed = {"h": np.ones((2, 3), f16), "g": np.ones(3, f16), "s": np.ones(3, np.float32)}
    nodes = [
        node("LayerNormalization", "h g", "y mean"),
        node("BatchNormalization", "h s s s s", "normal"),
        node("Pow", "s g", "power"),
        node("Less", "h g", "less"),
    ]
    outputs = {"y": f16, "mean": np.float32, "normal": f16, "power": np.float32, "less": np.bool_}
    session = eaves.InferenceSession(make_model(nodes, feed, list(outputs)), engine="interpreter")
    assert [y.dtype for y in session.run(None, feed)] == list(outputs.values())


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", NARROW, ids=lambda dtype: dtype.__name__)
def test_stored_constants(dtype, raw):
    x = every(dtype)[-7:-1][::-1][: 5 if dtype not in INTEGERS[2:] else 3]
    tensor = numpy_helper.from_array(x)
    if not raw:
        packed = dtype in [*INTEGERS, FINITE[2]]
        tensor.int32_data.extend(tensor.raw_data if packed else x.view(f"u{x.itemsize}").tolist())
        tensor.ClearField("raw_data")
    model = make_model([node("Constant", "", "y", value=tensor)], {}, ["y"], opset=28)
    (y,) = eaves.InferenceSession(model, engine="interpreter").run(None, {})
    assert (y.dtype, y.tobytes()) == (dtype, x.tobytes())
    tensor.dims[0] += 4
    with pytest.raises(eaves.Error, match="the shape needs"):
        eaves.InferenceSession(make_model([node("Constant", "", "y", value=tensor)], {}, ["y"]))


def test_python_checks_and_converts_inputs():
    model, _ = cast_model([(np.zeros(2, bf16), np.float32)])
    session = eaves.InferenceSession(model, engine="interpreter")
    assert session.get_inputs()[0].type == "tensor(bfloat16)"
    assert session.run(None, {"x0": [1.5, 2]})[0].tolist() == [1.5, 2]
    assert session.run(None, {"x0": np.arange(4).astype(bf16)[::2]})[0].tolist() == [0, 2]
    for other in (f16, np.uint16, FLOAT8[0]):
        with pytest.raises(eaves.Error, match="the model needs bfloat16"):
            session.run(None, {"x0": np.zeros(2, other)})


def test_npy_files_through_the_command_and_a_deployed_model(eaves_exe, tmp_path):
    kinds = [f16, bf16, FLOAT8[0], FLOAT8[2], ml_dtypes.int4]
    cases = [(np.arange(-3, 4).astype(a), b) for a, b in zip(kinds, kinds[::-1], strict=True)]
    model, feed = cast_model(cases)
    (tmp_path / "m.onnx").write_bytes(model)
    for name, x in feed.items():
        np.save(tmp_path / name, x)
    (tmp_path / "deployed").mkdir()
    for line in (
        [eaves_exe, "run", "m.onnx", "--output-dir=run", *(f"--input={x}={x}.npy" for x in feed)],
        [eaves_exe, "compile", "m.onnx", "-o", ".", "--main"],
        ["cc", "net.c", "net_main.c", "-o", "net", "-lm", "-pthread"],
        ["./net", "net.weights", "deployed", *(f"{x}.npy" for x in feed)],
    ):
        subprocess.run(line, cwd=tmp_path, check=True, capture_output=True)
    for i, (x, to) in enumerate(cases):
        for folder in ("run", "deployed"):
            y = np.load(tmp_path / folder / f"output_{i}.npy").view(to)
            assert_same(y, x.astype(np.float32).astype(to))


def emit(eaves_exe, stage, path):
    line = [eaves_exe, f"-emit={stage}", "-vectorize", "-fuse", path]
    return subprocess.run(line, check=True, capture_output=True, text=True).stdout


def test_constants_survive_the_text_format(eaves_exe, tmp_path):
    constants = {
        f"c{i}": every(dtype)[:: 1 + len(every(dtype)) // 90] for i, dtype in enumerate(NARROW)
    }
    constants |= {f"all{i}": every(dtype) for i, dtype in enumerate(NARROW)}
    (tmp_path / "m.onnx").write_bytes(make_model([], {}, list(constants), constants, opset=28))
    (tmp_path / "m.mlir").write_text(emit(eaves_exe, "mlir", tmp_path / "m.onnx"))
    results = eaves.InferenceSession(tmp_path / "m.mlir", engine="interpreter").run(None, {})
    for x, y in zip(constants.values(), results, strict=True):
        assert (y.dtype, y.tobytes()) == (x.dtype, x.tobytes())


def test_a_scheduled_f16_matmul_sums_in_f32(tmp_path):
    a, b, c = "tensor<40x3000xf16>", "tensor<3000x24xf16>", "tensor<40x24xf16>"
    (tmp_path / "m.mlir").write_text(f"""
        func.func @main(%a: {a}, %b: {b}) -> {c} {{
          %c = "dlc.matmul"(%a, %b) {{schedule = "tile(m=16) stage(lhs, rhs)"}} : ({a}, {b}) -> {c}
          return %c : {c}
        }}""")
    random = np.random.default_rng(0)
    x, y = random.integers(0, 4, (40, 3000)), random.integers(0, 4, (3000, 24))
    feed = {"a": x.astype(f16), "b": y.astype(f16)}
    for options in ({}, {"optimize": "none"}):
        (product,) = eaves.InferenceSession(tmp_path / "m.mlir", **options).run(None, feed)
        assert_same(product, (x @ y).astype(f16))


@pytest.mark.skipif(not mlir_runner.TOOLS.exists(), reason="MLIR's tools are not installed")
def test_casts_in_lowered_mlir(eaves_exe, tmp_path):
    cases = plain_casts()
    model, feed = cast_model(cases, saturate=0)
    (tmp_path / "m.onnx").write_bytes(model)
    expected = [x.astype(to) for x, to in cases]
    module = emit(eaves_exe, "mlir-memref", tmp_path / "m.onnx")
    results = mlir_runner.run(module, list(feed.values()), expected, tmp_path)
    for y, wanted in zip(results, expected, strict=True):
        assert_same(y, wanted)


@pytest.mark.parametrize(
    ("isa", "compiler", "runner"),
    [
        ("avx2", "clang", []),
        ("avx512", "gcc", []),
        ("neon", "aarch64-linux-gnu-gcc", ["qemu-aarch64"]),
    ],
)
def test_the_conversion_instructions_of_each_target(isa, compiler, runner, eaves_exe, tmp_path):
    if not all(map(shutil.which, [compiler, *runner])) or platform.machine() != "x86_64":
        pytest.skip(f"this needs x86-64, and {' and '.join([compiler, *runner])}")
    cases = [case for case in plain_casts() if {case[0].dtype.type, case[1]} & {f16, FLOAT8[0]}]
    model, feed = cast_model(cases, saturate=0)
    (tmp_path / "m.onnx").write_bytes(model)
    for name, x in feed.items():
        np.save(tmp_path / name, x)
    for line in (
        [eaves_exe, "compile", "m.onnx", "-o", ".", "--main", f"--isa={isa}"],
        [compiler, "-O1", "-static", "net.c", "net_main.c", "-o", "net", "-lm", "-pthread"],
    ):
        subprocess.run(line, cwd=tmp_path, check=True)
    if not runs_here(isa):
        pytest.skip(f"the code compiles, but this CPU lacks {isa}")
    line = [*runner, "./net", "net.weights", ".", *(f"{name}.npy" for name in feed)]
    subprocess.run(line, cwd=tmp_path, check=True, capture_output=True)
    for i, (x, to) in enumerate(cases):
        assert_same(np.load(tmp_path / f"output_{i}.npy").view(to), x.astype(to))
