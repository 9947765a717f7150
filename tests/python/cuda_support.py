"""What the tests of the CUDA runtime share: a few models, and the driver as users call it."""

import ctypes
import os
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest
from onnx import parser

import eaves
from helpers import assert_same_bits

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def model_of(text):
    header = '<ir_version: 8, opset_import: ["": 17]> main'
    return parser.parse_model(header + text).SerializeToString()


# Several launches, with weights and a workspace, that neither fault nor read anything back.
CHAIN = model_of("""(float[n, 4] x) => (float[n, 4] y, float[4] z) <float[4] w = {1, -2, 3, 0.5}> {
    a = Mul(x, w)
    top = ReduceMax<axes = [0], keepdims = 0>(a)
    y = Sub(a, top)
    z = ReduceMin<axes = [0], keepdims = 0>(y)
}""")

LOOKUP = model_of("""(float[r, 4] table, int64[n] i, int64[n] j) => (float[n, 4] a, float[n, 4] b) {
    a = Gather(table, i)
    b = Gather(a, j)
}""")

NONZERO = model_of("(float[n] x) => (int64[1, ?] where) { where = NonZero(x) }")


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 4), np.float32)


def on_gpu(array):
    return eaves.OrtValue.ortvalue_from_numpy(array, "cuda")


def interpreted(model, feed):
    return eaves.InferenceSession(model, engine="interpreter").run(None, feed)


def check(outputs, model, feed):
    for actual, expected in zip(outputs, interpreted(model, feed), strict=True):
        assert_same_bits(np.asarray(actual), expected)


def need_toolkit(*paths):
    for path in paths:
        if not (TOOLKIT / path).exists():
            pytest.skip(f"{TOOLKIT / path} is not installed")


class Driver:
    """Another library in the process: the primary context is current inside a `with`."""

    def __init__(self):
        self.library = ctypes.CDLL(os.environ.get("EAVES_LIBCUDA", "libcuda.so.1"))
        self.undo = []

    def call(self, name, *arguments):
        assert getattr(self.library, name)(*arguments) == 0, name

    def __enter__(self):
        context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)
        return self

    def __exit__(self, *_):
        self.call("cuCtxSynchronize")
        for step in self.undo:
            self.call(*step)
        self.call("cuCtxPopCurrent_v2", byref(c_void_p()))
        self.call("cuDevicePrimaryCtxRelease_v2", 0)

    def stream(self):
        """One that keeps no order with the default stream."""
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), 1)
        self.undo.append(("cuStreamDestroy_v2", stream))
        return stream

    def queue_copy(self, to, source, size, stream):
        self.call("cuMemcpyDtoDAsync_v2", c_uint64(to), c_uint64(source), c_size_t(size), stream)
