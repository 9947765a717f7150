"""Convolutions by Winograd's method. `pytest -s` shows the errors of whole models."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import eaves
from bench.models import fetch
from helpers import assert_close, assert_same_bits, make_model, node, run_onnxruntime

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def convolve(x, w, pad):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w, optimize=True)


def layer(w, shape, **attributes):
    nodes = [node("Conv", "x w", "y", **attributes)]
    return make_model(nodes, {"x": (np.float32, shape)}, ["y"], {"w": w})


@pytest.fixture
def uses_winograd(cli, tmp_path):
    def ask(model, *options):
        (tmp_path / "layer.onnx").write_bytes(model)
        return "fallback" in cli("-emit=kernels", tmp_path / "layer.onnx", *options).stdout

    return ask


@pytest.mark.parametrize(("channels", "outputs", "pad"), [(29, 35, 1), (32, 48, 0), (190, 177, 1)])
def test_every_size_of_image_is_right_and_keeps_its_bits(uses_winograd, channels, outputs, pad):
    w = floats(outputs, channels, 3, 3)
    model = layer(w, ["n", channels, "h", "w"], pads=[pad] * 4)
    session = eaves.InferenceSession(model)
    assert uses_winograd(model)
    for n, height, width in (1, 3, 3), (2, 4, 9), (3, 13, 6), (0, 5, 5), (1, 8, 8):
        x = floats(n, channels, height, width)
        (y,) = session.run(None, {"x": x})
        assert_close(y, convolve(x, w, pad).astype(np.float32), 3e-6)
        if n == 1:
            bound = eaves.InferenceSession(model, dims={"n": n, "h": height, "w": width})
            assert_same_bits(bound.run(None, {"x": x})[0], y)
        if n == 3:
            assert_same_bits(session.run(None, {"x": x[1:2]})[0], y[1:2])


@pytest.mark.parametrize(
    ("filters", "attributes", "options"),
    [
        ((32, 32, 3, 3), {}, ["--math=strict"]),
        ((32, 32, 3, 3), {"strides": [1, 2]}, []),
        ((32, 32, 3, 3), {"dilations": [2, 1]}, []),
        ((64, 16, 3, 3), {"group": 2}, []),
        ((32, 32, 3, 2), {}, []),
        ((16, 32, 3, 3), {}, []),
    ],
)
def test_other_convolutions_stay_direct(uses_winograd, filters, attributes, options):
    model = layer(floats(*filters), [1, 32, 7, 7], **attributes)
    assert not uses_winograd(model, *options)


def with_one_filter(change):
    w = floats(32, 32, 3, 3)
    w[17] = change(w[17])
    return w


@pytest.mark.parametrize(
    "change",
    [
        lambda w: np.round(w * 50),
        lambda w: np.round(w * 1e6),
        lambda w: np.round(w * 50) / 64,
        np.abs,
        lambda w: w * (np.arange(9) < 5).reshape(3, 3),
        lambda w: w * (np.arange(32) == 3).reshape(32, 1, 1),
        lambda w: np.where(w == w.max(), np.inf, w),
    ],
    ids=["integers", "large", "dyadic", "one sign", "causal", "one channel", "infinite"],
)
def test_a_filter_that_counts_or_selects_stays_direct(uses_winograd, change):
    assert not uses_winograd(layer(with_one_filter(change), [1, 32, 7, 7]))


def test_a_filter_of_zeros_or_with_a_stray_zero_keeps_the_method(uses_winograd):
    w = with_one_filter(np.zeros_like)
    w[3, 4, 1, 2] = 0
    assert uses_winograd(layer(w, [1, 32, 7, 7]))


def test_a_filter_of_ones_finds_the_holes_in_a_mask():
    mask = np.ones((1, 32, 16, 16), np.float32)
    mask[..., 5:11, 5:11] = 0
    model = layer(np.ones((32, 32, 3, 3), np.float32), mask.shape, pads=[1] * 4)
    assert (eaves.InferenceSession(model).run(None, {"x": mask})[0] == 0).sum() == 512


def hard_images(channels, height, width):
    """One batch: an ordinary image, and others with an outlier, a hole, or little in them."""
    outliers = [np.inf, -np.inf, np.nan, 1e9, -1e5, 3e36]
    x = floats(len(outliers) + 4, channels, height, width)
    for image, value in zip(x[1:], outliers, strict=False):
        image[tuple(RANDOM.integers(image.shape))] = value
    x[-3, :, 1:5, 2:6] = 0
    x[-2] = 0
    x[-2, 4, height // 2, width // 2] = 3
    x[-1] *= 1e36
    return x


def check_hard_images(w, size, symbolic, **options):
    x = hard_images(w.shape[1], *size)
    model = layer(w, ["n", w.shape[1], "h", "w"] if symbolic else x.shape, pads=[1] * 4)
    session = eaves.InferenceSession(model, **options)
    (y,) = session.run(None, {"x": x})
    with np.errstate(invalid="ignore"):
        largest = np.broadcast_to(np.abs(w).max(axis=(2, 3), keepdims=True), w.shape)
        exact, terms = convolve(x, w, 1), convolve(np.abs(x), largest, 1)
        np.testing.assert_array_equal(y[-2] == 0, exact[-2] == 0)
        finite = np.isfinite(exact)
        np.testing.assert_array_equal(y[~finite], exact[~finite])
        assert (np.abs(y - exact) <= 1e-5 * terms)[finite].all()
    oracle = eaves.InferenceSession(model, engine="interpreter")
    assert_same_bits(y, oracle.run(None, {"x": x})[0])
    if symbolic:
        assert_same_bits(session.run(None, {"x": x[4:5]})[0], y[4:5])


def stray_zeros(w):
    w[::5, 4, 0, 1] = 0
    return w


@pytest.mark.parametrize(
    ("w", "size", "symbolic"),
    [
        (floats(32, 32, 3, 3), (12, 8), False),
        (stray_zeros(floats(35, 29, 3, 3)), (9, 7), True),
        (floats(177, 190, 3, 3) / 4, (5, 6), False),
    ],
)
def test_an_output_feels_only_its_own_window(w, size, symbolic):
    check_hard_images(w, size, symbolic)


@pytest.mark.parametrize("size", [(8, 8), (7, 6)])
def test_a_gpu_makes_the_same_choices(gpu, size):
    check_hard_images(stray_zeros(floats(28, 28, 3, 3)), size, False, device="cuda")


def test_an_output_of_a_dense_image_is_seldom_summed_directly():
    """The two methods round differently, so most outputs of the quick one differ from the other."""
    model = layer(floats(32, 32, 3, 3), [1, 32, 9, 10], pads=[1] * 4)
    x = np.maximum(floats(1, 32, 9, 10), 0)
    session = eaves.InferenceSession(model, engine="interpreter")
    quick, direct = (session.run(None, {"x": x * scale})[0] / scale for scale in (1, 2.0**110))
    assert (quick != direct).any(axis=1).all()


def test_the_text_of_a_model_keeps_the_method(cli, tmp_path):
    model, x = layer(floats(30, 25, 3, 3), [1, 25, 5, 6]), floats(1, 25, 5, 6)
    (tmp_path / "model.onnx").write_bytes(model)
    text = cli("-emit=mlir", tmp_path / "model.onnx").stdout

    def run(source):
        session = eaves.InferenceSession(source, engine="interpreter")
        return session.run(None, {session.get_inputs()[0].name: x})[0]

    assert_same_bits(run(text.encode()), run(model))
    direct = run(text.replace(", convolution", "").encode())
    assert_close(direct, run(model))
    assert not np.array_equal(direct, run(model))


def in_f64(path):
    model = onnx.load(path)
    del model.graph.value_info[:]
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            wide = numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for port in [*model.graph.input, *model.graph.output]:
        port.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    return model.SerializeToString()


@pytest.mark.models
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_whole_model_has_at_most_four_times_the_error_of_onnxruntime(name):
    session = eaves.InferenceSession(fetch(name))
    (port,) = session.get_inputs()
    x = floats(1, *port.shape[1:])
    (exact,) = eaves.InferenceSession(in_f64(fetch(name))).run(None, {port.name: x.astype(float)})
    (ours,), (theirs,) = (
        session.run(None, {port.name: x}),
        run_onnxruntime(fetch(name), {port.name: x}),
    )
    ratio = np.linalg.norm(ours - exact) / np.linalg.norm(theirs - exact)
    print(f"\n{name}: {ratio:.2f} times ONNX Runtime's error")
    assert ratio <= 4
