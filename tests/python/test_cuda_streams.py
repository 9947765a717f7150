"""eaves_context_enqueue, as a C program calls it."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest

from cuda_support import CHAIN, LOOKUP, NONZERO, Driver, check, on_gpu, rows
from eaves import _core


class Tensor(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("rank", c_int), ("shape", c_int64 * 8), ("data", c_void_p))


def tensors(*values):
    """Of NumPy arrays and OrtValues."""
    result = (Tensor * max(len(values), 1))()
    for tensor, value in zip(result, values, strict=False):
        on_host = isinstance(value, np.ndarray)
        shape = value.shape if on_host else value.shape()
        tensor.dtype = 7 if "int64" in (str(value.dtype) if on_host else value.data_type()) else 1
        tensor.rank, tensor.shape[: len(shape)] = len(shape), shape
        tensor.data = value.ctypes.data if on_host else value.data_ptr()
    return result


class Context:
    def __init__(self, path, source, device):
        self.library = ctypes.CDLL(str(path))
        self.library.eaves_options_new.restype = c_void_p
        self.library.eaves_error_message.restype = c_char_p
        options = c_void_p(self.library.eaves_options_new())
        self.model, self.context = c_void_p(), c_void_p()
        assert not self.call("options_set", options, b"device", device)
        size = c_size_t(len(source))
        assert not self.call("model_load_bytes", source, size, options, byref(self.model))
        assert not self.call("context_new", self.model, byref(self.context))
        self.library.eaves_options_free(options)

    def call(self, name, *arguments):
        """The error's message, or ""."""
        function = getattr(self.library, f"eaves_{name}")
        function.restype = c_void_p
        error = c_void_p(function(*arguments))
        message = self.library.eaves_error_message(error).decode()
        self.library.eaves_error_free(error)
        return message

    def enqueue(self, inputs, outputs, stream):
        return self.call(
            "context_enqueue", self.context, tensors(*inputs), tensors(*outputs), stream
        )

    def close(self):
        self.library.eaves_context_free(self.context)
        self.library.eaves_model_free(self.model)
        self.context = self.model = None


@pytest.fixture
def load():
    made = []

    def make(source, device=b"cuda"):
        made.append(Context(_core.__file__, source, device))  # a wheel has no other library
        return made[-1]

    yield make
    for context in made:
        context.close()


def outputs_for(count):
    return [on_gpu(np.zeros(shape, np.float32)) for shape in [(count, 4), 4]]


def test_runs_follow_their_streams_and_each_other(gpu, load):
    context, count = load(CHAIN), 9
    sources = [on_gpu(rows(count, seed)) for seed in range(7)]
    inputs = [on_gpu(np.zeros((count, 4), np.float32)) for _ in sources]
    outputs = [outputs_for(count) for _ in sources]
    with Driver() as driver:
        first, second = driver.stream(), driver.stream()
        for i, stream in enumerate([first, second, second, None, first, second, first]):
            driver.queue_copy(inputs[i].data_ptr(), sources[i].data_ptr(), 16 * count, stream)
            assert not context.enqueue([inputs[i]], outputs[i], stream)
        assert not gpu or gpu.count("kernels") == 0
        driver.call("cuStreamSynchronize", first)
        for seed, results in enumerate(outputs):
            check(results, CHAIN, {"x": rows(count, seed)})


def test_memory_outlasts_the_runs_that_are_queued(gpu, load):
    context = load(CHAIN)
    cases = [(count, on_gpu(rows(count)), outputs_for(count)) for count in (2, 300, 2)]
    with Driver() as driver:
        for _, x, outputs in cases:
            assert not context.enqueue([x], outputs, driver.stream())
        context.close()
    for count, _, outputs in cases:
        check(outputs, CHAIN, {"x": rows(count)})


def test_host_tensors_and_checked_indices_make_it_wait(gpu, load):
    with Driver() as driver:
        z, y = np.zeros(4, np.float32), outputs_for(3)[0]
        assert not load(CHAIN).enqueue([on_gpu(rows(3))], [y, z], driver.stream())
        check([y, z], CHAIN, {"x": rows(3)})
        inputs = [on_gpu(x) for x in (rows(3), np.int64([1, 3]), np.int64([0, 0]))]
        refusal = load(LOOKUP).enqueue(inputs, [on_gpu(rows(2)), on_gpu(rows(2))], driver.stream())
        assert "index 3 is out of range [-3, 2]" in refusal


def test_a_data_dependent_output_stays_on_the_gpu(gpu, load):
    context, x, found = load(NONZERO), on_gpu(np.float32([0, 5, 0, 7])), Tensor()
    copy = on_gpu(np.zeros(2, np.int64))
    with Driver() as driver:
        stream = driver.stream()
        assert not context.enqueue([x], [], stream)
        assert not context.call("context_output", context.context, 0, byref(found))
        driver.queue_copy(copy.data_ptr(), found.data, 16, stream)
    assert found.shape[:2] == [1, 2] and copy.numpy().tolist() == [1, 3]


def test_a_stream_that_is_being_captured_is_refused(simulator, load):
    context, x, outputs = load(CHAIN), on_gpu(rows(3)), outputs_for(3)
    with Driver() as driver:
        stream = driver.stream()
        simulator.configure("capturing=1")
        assert "being captured" in context.enqueue([x], outputs, stream)
        simulator.configure()


def test_a_model_on_the_cpu_has_no_streams(load):
    assert "only a model on a GPU" in load(CHAIN, b"cpu").enqueue([rows(1)], [], None)
