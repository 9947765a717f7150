"""How an operator is decomposed must not show in its zeros, infinities or exact integers."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from helpers import assert_same_bits, make_model, node, run_onnxruntime
from operator_cases import case, f32, i64, model_of
from specified import run, run_both

LOWEST = np.finfo(np.float32).min
SPECIAL = f32([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 4, -4, 0.25])


def results(cases, compiled=True):
    model, feed = model_of(cases, symbolic=False)
    return run_both(model, feed) if compiled else run(model, feed, engine="interpreter")


@pytest.mark.parametrize("scale", [LOWEST, -1, 0.1, 1e-44, np.inf])
def test_a_scale_applies_to_the_finished_sum(scale):
    x, w = f32([[0, 0, 0], [0, 1, 0], [1, 1, 1]]), f32([[1, 2], [0, 1], [-1, -3]])
    nodes = [node("MatMul", "x w", "p"), node("Mul", "p scale", "y")]
    model = make_model(nodes, {"x": x}, ["y"], {"w": w, "scale": f32(scale)})
    with np.errstate(invalid="ignore"):
        assert_same_bits(run(model, {"x": x}, engine="interpreter")[0], x @ w * f32(scale))


def test_a_transposed_convolution_spreads_an_infinity_only_by_its_taps():
    random, cases = np.random.default_rng(0), []
    geometries = itertools.product([1, 3, 4], [1, 2, 5, 6], [1, 2, 3], [False, True])
    for kernel, stride, dilation, in_weights in geometries:
        x, w = f32(random.normal(size=(1, 4, 3, 4))), f32(random.normal(size=(4, 2, kernel, 2)))
        (w if in_weights else x)[0, 1, 0, 1] = np.inf
        attributes = {"strides": [stride, 2], "dilations": [dilation, 1], "group": 1 + kernel % 2}
        attributes |= {"pads": [1, 0, 0, 1], "output_padding": [stride - 1, 0]}
        cases.append(case("ConvTranspose", x, w, **attributes))
    expected = run_onnxruntime(*model_of(cases, symbolic=False))
    for one, got, wanted in zip(cases, results(cases, compiled=False), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5, err_msg=repr(one))
    run_both(*model_of(cases[::17], symbolic=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_exponents_give_the_special_values_of_pow(dtype):
    x, exponents = SPECIAL.astype(dtype), [0.5, -0.5, 1, 2, 3, 4, -1, -2, 0]
    powers = results([case("Pow", x, dtype(y)) for y in exponents])
    for got, y in zip(powers, exponents, strict=True):
        with np.errstate(all="ignore"):
            assert_same_bits(got, np.power(x, np.full_like(x, y)))


def test_an_exponent_keeps_the_precision_of_its_own_type():
    x = f32([-1, -0.0, -np.inf, -2])
    odd, even = f32([-1, -0.0, -np.inf, -np.inf]), f32([1, 0, np.inf, np.inf])
    answers = [(np.int64(2**24 + 1), odd), (np.int64(2**62 + 1), odd), (np.int32(2**24 + 2), even)]
    answers += [(np.uint64(2**64 - 1), odd), (np.float64(2**24 + 1), odd)]
    answers += [(np.int64(-(2**53) - 1), f32([-1, -np.inf, -0.0, -0.0]))]
    answers += [(np.float64(2 + 1e-9), f32([np.nan, 0, np.inf, np.nan]))]
    cases = [case("Pow", x, each) for y, _ in answers for each in (y, np.full(4, y))]
    for i, got in enumerate(results(cases)):
        assert_same_bits(got, answers[i // 2][1])


def test_powers_of_integers_are_exact():
    pairs = [(3, 39), (-7, 21), (2, 62), (-2, 63), (2**53 + 1, 1), (0, 0), (-1, 2**60 + 1), (1, 99)]
    x, y = i64([*pairs, (-1, -3), (2, -1)]).T
    assert results([case("Pow", x, y)])[0].tolist() == [*(a**b for a, b in pairs), -1, 0]


@pytest.mark.parametrize(("dtype", "x"), [(np.float32, [-87, -89, -100]), (np.float64, [-720])])
def test_a_sigmoid_is_zero_only_where_it_rounds_to_zero(dtype, x):
    (y,) = results([case("Sigmoid", dtype(x))])
    np.testing.assert_allclose(y, dtype(np.exp(np.float64(x))), rtol=1e-6)


@pytest.mark.parametrize("opset", [6, 11, 13])
def test_clip_has_the_largest_finite_numbers_for_bounds(opset):
    x = f32([np.inf, -np.inf, np.nan, 2])
    cases = [case("Clip", x.astype(dtype), opset=opset) for dtype in (np.float32, np.float16)]
    cases += [
        case("Clip", x, min=1.0, opset=6) if opset == 6 else case("Clip", x, f32(1), opset=opset)
    ]
    expected = run_onnxruntime(*model_of(cases, symbolic=False))
    for got, wanted in zip(results(cases, compiled=False), expected, strict=True):
        assert_same_bits(got, wanted)


@pytest.mark.parametrize("opset", [21, 23])
def test_f16_is_quantised_in_the_precision_of_its_opset(opset):
    x = np.linspace(0, 25, 2000, dtype=np.float16)
    steps = [(np.float16(0.1), np.uint8(0)), (np.float16(0.001), np.uint16(0))]
    cases = [case("QuantizeLinear", x, *step, opset=opset) for step in steps]
    expected = run_onnxruntime(*model_of(cases, symbolic=False))
    for got, wanted in zip(results(cases, compiled=False), expected, strict=True):
        assert_same_bits(got, wanted)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_reductions_do_not_wrap_on_the_way_to_a_result_that_fits(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = np.random.default_rng(0).integers(low, high, (40, 300), dtype, endpoint=True)
    rows[0], rows[1], rows[2:20] = low, high, rows[2:20] >> (8 * rows.itemsize - 4)
    sides = np.array([[3, 4], [4, 0]], dtype) * dtype(min(high // 5, 10**9))
    over_rows = {"axes": [1], "keepdims": 0, "opset": 13}
    cases = [case("ReduceMean", rows, **over_rows), case("ReduceL2", sides, **over_rows)]
    means, lengths = results(cases, compiled=dtype in (np.int32, np.int64))
    assert means.tolist() == [int(Fraction(sum(row), len(row))) for row in rows.tolist()]
    assert lengths.tolist() == [math.isqrt(a * a + b * b) for a, b in sides.tolist()]
