"""Outputs in the memory of inputs: every overlap gives the bits that separate buffers do."""

import itertools

import numpy as np
import pytest
from onnx import parser

import eaves
from helpers import assert_close, assert_same_bits, run_onnxruntime

# The graph, in ONNX's text syntax, and the shapes of its inputs.
CASES = {
    "elementwise": (
        "(float[n] a, float[n] b) => (float[n] y) { s = Mul(a, b) y = Sub(s, a) }",
        [(70_001,), (70_001,)],
    ),
    "read_again": (
        "(float[n] a) => (float[n] y, float[n] z) { y = Neg(a) z = Abs(a) }",
        [(100,)],
    ),
    "read_elsewhere": (
        "(float[n, n] a) => (float[n, n] y) { t = Transpose(a) y = Add(a, t) }",
        [(20, 20)],
    ),
    "widened": ("(float[n] a) => (double[n] y) { y = Cast<to = 11>(a) }", [(100,)]),
    "recurrent": (
        """(float[n, n] h, float[n, n] w, float[n, n] u) => (float[n, n] y) {
            t = MatMul(h, w) y = MatMul(t, u) }""",
        [(20, 20)] * 3,
    ),
    "append": (
        """(float[b, s, 8] past, float[b, t, 8] x) => (float[b, ?, 8] y, float[b, ?, 8] z) {
            rows = Neg(x) y = Concat<axis = 1>(past, rows) z = Abs(y) }""",
        [(1, 5, 8), (1, 2, 8)],
    ),
    "prepend": (
        "(float[s] a, float[t] b) => (float[?] y) { y = Concat<axis = 0>(b, a, b) }",
        [(40,), (8,)],
    ),
    "append_to_a_part": (
        """(float[40] a) => (float[?] y) <int64[1] zero = {0}, int64[1] end = {16}> {
            head = Slice(a, zero, end) rest = Neg(a) y = Concat<axis = 0>(head, rest) }""",
        [(40,)],
    ),
    "append_to_a_map": (
        """(float[s] a, float[t] b) => (float[?] y) {
            head = Neg(a) y = Concat<axis = 0>(head, b) }""",
        [(40,), (8,)],
    ),
    "scatter": (
        """(float[s] a, float[2] b) => (float[s] y) <int64[2, 1] at = {3, 1}> {
            y = ScatterND(a, at, b) }""",
        [(40,), (2,)],
    ),
    "scatter_of_its_own_elements": (
        """(float[4] a, float[4] b) => (float[8] y) <int64[4, 1] at = {3, 2, 1, 0}> {
            whole = Concat<axis = 0>(a, b) y = ScatterND(whole, at, a) }""",
        [(4,), (4,)],
    ),
    "loop": (
        """(float[n] a) => (float[n] y, float[n] z) <int64 trips = {3}, bool yes = {1}> {
            y = Neg(a)
            z = Loop(trips, yes, y) <body = turn (int64 i, bool c, float[n] s)
                => (bool d, float[n] t) { d = Identity(c) t = Mul(s, a) }> }""",
        [(40,)],
    ),
}
# With several sequences, the old rows are not the start of the result.
CASES["append_to_a_batch"] = (CASES["append"][0], [(3, 5, 8), (3, 2, 8)])
CASES["append_to_nothing"] = (CASES["append"][0], [(1, 0, 8), (1, 2, 8)])


def model_of(text):
    header = '<ir_version: 8, opset_import: ["": 17]> main'
    return parser.parse_model(header + text).SerializeToString()


def feed_of(session, shapes):
    random = np.random.default_rng(0)
    return {
        port.name: random.integers(-9, 9, shape).astype(np.float32)
        for port, shape in zip(session.get_inputs(), shapes, strict=True)
    }


class Memory:
    """One block that holds all the tensors, each at the byte that `starts` gives it."""

    def __init__(self, session, place, feed, results, starts):
        self.tensors, self.starts = {**feed, **results}, starts
        end = max(starts[name] + tensor.nbytes for name, tensor in self.tensors.items())
        block = np.full(end, 0xA5, np.uint8)
        for name, tensor in feed.items():
            self.view(block, name)[...] = tensor
        self.value = eaves.OrtValue.ortvalue_from_numpy(block, place)
        self.binding = session.io_binding()
        for name, tensor in self.tensors.items():
            bind = self.binding.bind_input if name in feed else self.binding.bind_output
            bind(name, place, 0, tensor.dtype, tensor.shape, self.value.data_ptr() + starts[name])

    def view(self, block, name):
        tensor = self.tensors[name]
        return np.ndarray(tensor.shape, tensor.dtype, block, self.starts[name])

    def __getitem__(self, name):
        return self.view(self.value.numpy(), name)


def apart(tensors):
    """Starts that leave each tensor room to move."""
    gap = 64 * (max(tensor.nbytes for tensor in tensors.values()) // 16 + 1)
    return {name: gap * (number + 1) for number, name in enumerate(tensors)}


def results_of(session, feed):
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def check_every_overlap(case, place, **settings):
    text, shapes = CASES[case]
    session = eaves.InferenceSession(model_of(text), **settings)
    feed = feed_of(session, shapes)
    results = results_of(session, feed)
    for actual, wanted in zip(results.values(), run_onnxruntime(model_of(text), feed), strict=True):
        assert_close(actual, wanted)
    for source, target, shift in itertools.product(feed, results, (0, 16, -16, 0)):
        starts = apart({**feed, **results})
        starts[target] = starts[source] + shift
        memory = Memory(session, place, feed, results, starts)
        session.run_with_iobinding(memory.binding)
        for name, wanted in results.items():
            assert_same_bits(memory[name], wanted)


@pytest.mark.parametrize("case", CASES)
def test_every_overlap(case):
    check_every_overlap(case, "cpu", threads=2)


@pytest.mark.parametrize("case", ["append", "append_to_a_batch", "read_again", "scatter"])
def test_every_overlap_on_a_gpu(gpu, case):
    check_every_overlap(case, "cuda", device="cuda")


def test_an_empty_output_may_be_read():
    text = """(float[3, 0] x) => (float[3, 0] y, float[3] z) <int64[1] last = {1}> {
        y = Neg(x) z = ReduceSum<keepdims = 0>(y, last) }"""
    y, z = eaves.InferenceSession(model_of(text)).run(None, {"x": np.zeros((3, 0), np.float32)})
    assert y.shape == (3, 0)
    assert_same_bits(z, np.zeros(3, np.float32))


def test_new_rows_may_lie_in_the_spare_room():
    session = eaves.InferenceSession(model_of(CASES["append_to_a_map"][0]))
    feed = feed_of(session, [(40,), (8,)])
    results = results_of(session, feed)
    memory = Memory(session, "cpu", feed, results, {"a": 0, "b": 164, "y": 0})
    session.run_with_iobinding(memory.binding)
    assert_same_bits(memory["y"], results["y"])


def test_a_run_that_fails_a_check_leaves_its_inputs_for_the_next_variant():
    # That `y` has to broadcast is seen only in the middle of the run, after it is written.
    text = """(float[n] a, float[m] b) => (float[n] y, float z) {
        y = Neg(a) at = NonZero(b) found = Cast<to = 1>(at) sums = Add(found, y)
        z = ReduceSum<keepdims = 0>(sums) }"""
    session = eaves.InferenceSession(model_of(text))
    feed = {"a": np.float32([5]), "b": np.float32([0, 7, 7])}
    results = {"y": -feed["a"], "z": np.array(-7, np.float32)}
    memory = Memory(session, "cpu", feed, results, {"a": 0, "y": 0, "b": 64, "z": 128})
    session.run_with_iobinding(memory.binding)
    for name, wanted in results.items():
        assert_same_bits(memory[name], wanted)


def test_a_gpu_appends_with_no_copy(simulator):
    counted = "kernels", "cuMemcpyDtoDAsync"
    text, shapes = CASES["append"]
    session = eaves.InferenceSession(model_of(text), device="cuda")
    feed = feed_of(session, shapes)
    results = results_of(session, feed)

    def work(starts):
        memory = Memory(session, "cuda", feed, results, starts)
        before = [simulator.count(what) for what in counted]
        session.run_with_iobinding(memory.binding)
        return [simulator.count(what) - old for what, old in zip(counted, before, strict=True)]

    starts = apart({**feed, **results})
    kernels, copies = work(starts)
    assert work({**starts, "y": starts["past"]}) == [kernels - 1, copies]
