"""Running on buffers that the caller keeps."""

import numpy as np
import onnxruntime
import pytest

import eaves
from helpers import assert_same_bits, make_model, node

VECTOR = (np.float32, ["n"])
MODEL = make_model(
    [node("Neg", "x", "negated"), node("Mul", "x x", "squared")],
    {"x": VECTOR},
    {"negated": VECTOR, "squared": VECTOR},
)
X = np.array([1, -2, 3, 4], np.float32)


@pytest.fixture(scope="module")
def session():
    return eaves.InferenceSession(MODEL)


@pytest.mark.parametrize("ort", [eaves, onnxruntime], ids=lambda module: module.__name__)
class TestLikeOnnxRuntime:
    def test_values_are_read_and_written_in_place(self, ort):
        session = ort.InferenceSession(MODEL)
        x = ort.OrtValue.ortvalue_from_numpy(X.copy())
        y = ort.OrtValue.ortvalue_from_shape_and_type([4], np.float32, "cpu", 0)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", x)
        binding.bind_ortvalue_output("squared", y)
        for scale in 1, 2:
            x.update_inplace(X * scale)
            session.run_with_iobinding(binding)
            assert_same_bits(y.numpy(), np.square(X * scale))
        assert binding.get_outputs()[0].data_ptr() == y.data_ptr()
        assert (y.shape(), y.data_type(), y.device_name()) == ([4], "tensor(float)", "cpu")

    def test_raw_memory_and_new_arrays_come_in_the_order_of_binding(self, ort):
        session = ort.InferenceSession(MODEL)
        squared = np.zeros_like(X)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
        binding.bind_output("squared", "cpu", 0, np.float32, X.shape, squared.ctypes.data)
        binding.bind_output("negated")
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_same_bits(squared, X * X)
        assert_same_bits(np.stack(binding.copy_outputs_to_cpu()), np.stack([X * X, -X]))

    @pytest.mark.parametrize("view", [np.transpose, np.flip, lambda x: x[:, ::2]])
    def test_the_address_of_a_strided_array(self, ort, view):
        x = view(np.arange(12, dtype=np.float32).reshape(3, 4))
        session = ort.InferenceSession(make_model([node("Neg", "x", "y")], {"x": x}, {"y": x}))
        given, result = (
            ort.OrtValue.ortvalue_from_numpy(a) for a in (x, view(np.zeros((3, 4), x.dtype)))
        )
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, given.data_ptr())
        binding.bind_output("y", "cpu", 0, np.float32, x.shape, result.data_ptr())
        session.run_with_iobinding(binding)
        assert_same_bits(result.numpy(), -x)

    def test_one_value_as_input_and_output(self, ort):
        session, state = ort.InferenceSession(MODEL), ort.OrtValue.ortvalue_from_numpy(X.copy())
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", state)
        binding.bind_ortvalue_output("squared", state)
        session.run_with_iobinding(binding)
        session.run_with_iobinding(binding)
        assert_same_bits(state.numpy(), X**4)


@pytest.mark.parametrize(
    "value",
    [
        lambda x: eaves.OrtValue.from_dlpack(np.repeat(x, 2)[::2]),
        lambda x: eaves.OrtValue.ortvalue_from_numpy(x.astype(x.dtype.newbyteorder())),
        lambda x: eaves.OrtValue.ortvalue_from_numpy(
            np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1)
        ),
    ],
)
def test_the_address_of_any_value_holds_plain_elements(session, value):
    value, binding = value(X), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, value.data_ptr())
    binding.bind_output("negated")
    session.run_with_iobinding(binding)
    assert_same_bits(binding.copy_outputs_to_cpu()[0], -X)


# Each output reads elements that it, or the other, would already have overwritten.
CROSSED = make_model(
    [node("Transpose", "a", "y"), node("MatMul", "a b", "z")],
    dict.fromkeys("ab", (np.float32, [40, 40])),
    ["y", "z"],
)


def check_outputs_within_inputs(place, **settings):
    memory = np.random.default_rng(0).integers(-9, 9, (100, 40)).astype(np.float32)
    value = eaves.OrtValue.ortvalue_from_numpy(memory.copy(), place)
    session = eaves.InferenceSession(CROSSED, **settings)
    binding = session.io_binding()
    for name, row in {"a": 0, "b": 40, "y": 50, "z": 0}.items():
        bind_raw = binding.bind_input if name in "ab" else binding.bind_output
        bind_raw(name, place, 0, np.float32, (40, 40), value.data_ptr() + row * memory[0].nbytes)
    session.run_with_iobinding(binding)
    memory[50:90], memory[:40] = memory[:40].T.copy(), memory[:40] @ memory[40:80]
    np.testing.assert_array_equal(value.numpy(), memory)


@pytest.mark.parametrize("engine", ["compiler", "interpreter"])
def test_outputs_may_overlap_inputs(engine):
    check_outputs_within_inputs("cpu", engine=engine)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_outputs_may_overlap_inputs_on_a_gpu(gpu, place):
    check_outputs_within_inputs(place, device="cuda")


def bind(session, x, **buffers):
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    for name, buffer in buffers.items():
        binding.bind_ortvalue_output(name, eaves.OrtValue.ortvalue_from_numpy(buffer))
    return binding


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (np.zeros(3, np.float32), r"has shape \(3,\), but these inputs give \(4,\)"),
        (np.zeros((4, 1), np.float32), r"has shape \(4, 1\)"),
        (np.zeros(4, np.int32), "has type int32, but the model needs float32"),
        (np.frombuffer(bytes(16), np.float32), "must be a writable"),
    ],
)
def test_an_unfit_buffer_is_refused_and_left_alone(session, buffer, message):
    with pytest.raises(eaves.Error, match=f"output 'squared' {message}"):
        session.run_with_iobinding(bind(session, X, squared=buffer))
    assert not buffer.any()


def test_outputs_may_touch_but_not_overlap(session):
    memory = np.tile(X, 3)
    x, negated, squared = np.split(memory, 3)
    with pytest.raises(eaves.Error, match="output 'squared' overlaps output 'negated'"):
        session.run_with_iobinding(bind(session, x, negated=negated, squared=memory[7:11]))
    session.run_with_iobinding(bind(session, x, negated=negated, squared=squared))
    assert_same_bits(memory, np.concatenate([X, -X, X * X]))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: b.bind_cpu_input("y", X), "no input 'y'"),
        (lambda b: b.bind_output("y"), "no output 'y'"),
        (lambda b: b.bind_output("squared", "cuda"), "not 'cuda'"),
        (lambda b: b.bind_output("squared", buffer_ptr=64), "needs an element_type and a shape"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [4], 0), "null"),
        (lambda b: b.get_outputs(), "no outputs yet"),
        (lambda b: eaves.OrtValue(X.copy()).update_inplace(X[:1]), r"shape \(1,\)"),
    ],
)
def test_misuse_is_named(session, misuse, message):
    with pytest.raises(eaves.Error, match=message):
        misuse(session.io_binding())


def test_cleared_bindings_are_forgotten(session):
    binding = bind(session, X, squared=np.zeros_like(X))
    binding.clear_binding_inputs()
    with pytest.raises(eaves.Error, match=r"missing: \['x'\]"):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    with pytest.raises(eaves.Error, match="no output is bound"):
        session.run_with_iobinding(binding)
