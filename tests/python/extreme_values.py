"""Feeds extreme values to the operators whose indices or extents come from data.

Each input lies against a page that may not be touched, and undefined behaviour in a kernel traps.
A stray access that reaches no such page shows as a difference from the interpreter. This is a
program of its own, so that a crash has a name: test_extreme_values.py runs it.

    python tests/python/extreme_values.py [PATTERN] [--draws N]
"""

import argparse
import ctypes
import mmap
import os
import re
import resource

import numpy as np

import eaves
from helpers import assert_same_bits
from operator_cases import Fed, case, floats, i64, model_of

rng = np.random.default_rng(int(os.environ.get("EAVES_TEST_SEED", "0")))

# Each is small, or else too large to allocate: one between would only take long.
INTEGERS = [*range(-8, 9), 2**31 - 1, 2**31, -(2**31), 2**32 + 1, 2**62, 2**63 - 1, -(2**63)]
REALS = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**63, 1e-45, 0, -1, 1, 7]
MEMORY = 2**29  # beyond what the process has at first


def given(*values, dtype=np.int64, shape=None):
    """An input of a fixed shape."""
    array = np.array(values, dtype).reshape(len(values) if shape is None else shape)
    return Fed(array, tuple(range(array.ndim)))


def scalar(value, dtype=np.int64):
    return given(value, dtype=dtype, shape=())


def zeros(*shape, dtype=np.int64, fixed=()):
    return Fed(np.zeros(shape, dtype), fixed)


def cases():
    x, image, f4 = floats(3, 5), floats(2, 3, 4, 5), np.float32
    yield case("Gather", x, zeros(2, 9), axis=1)
    yield case("Gather", np.ones((3, 40), f4), zeros(9, dtype=np.int32))
    yield case("GatherElements", x, zeros(3, 19), axis=1)
    yield case("GatherND", image, zeros(2, 6, 2, fixed=(2,)), batch_dims=1)
    yield case("ScatterElements", x, zeros(2, 4), floats(2, 4), axis=1, reduction="add")
    yield case("ScatterND", image, zeros(6, 3, fixed=(1,)), floats(6, 5))
    for mode in ("linear", "circular"):
        yield case("TensorScatter", image, floats(2, 3, 6, 5), zeros(2), mode=mode, opset=24)
    yield case("OneHot", zeros(6), scalar(4), given(0, 1, dtype=f4))
    yield case("Compress", x, zeros(4, dtype=bool), axis=1)
    yield case("ReverseSequence", x, zeros(5))
    yield case("Trilu", x, scalar(1))
    yield case("TopK", x, given(2), outputs=2)
    yield case("Unique", floats(9), outputs=4)
    yield case("NonZero", x)
    for step in (1, -2):
        yield case("Slice", x, given(0, 1), given(2, 4), i64([0, 1]), i64([step, 3]))
    yield case("Split", x, given(2, 3), axis=1, outputs=2)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", x, given(1, 2, -1, 2), mode=mode)
    yield case("CenterCropPad", x, given(4, 2))
    yield case("Reshape", x, given(5, -1))
    yield case("Expand", floats(3, 1), given(1, 4))
    yield case("Tile", x, given(2, 1))
    yield case("ConstantOfShape", given(2, 3))
    yield case("Range", scalar(1), scalar(7), scalar(2))
    yield case("Range", scalar(1, f4), scalar(7, f4), scalar(2, f4))
    for mode in ("nearest", "cubic"):
        yield case("Resize", x, None, None, given(4, 3), mode=mode)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    yield case("Resize", x, given(0, 0, 1, 1, dtype=f4), None, i64([4, 3]), **crop)
    grid = floats(2, 6, 7, 2, fixed=(3,))
    for mode, padding in (("nearest", "zeros"), ("linear", "border"), ("cubic", "reflection")):
        yield case("GridSample", image, grid, mode=mode, padding_mode=padding)
    yield case("AffineGrid", given(*range(6), dtype=f4, shape=(1, 2, 3)), given(1, 1, 2, 3))
    boxes = floats(6, 4, fixed=(1,))
    yield case("RoiAlign", image, boxes, zeros(6), output_height=2, sampling_ratio=2)
    yield case("MaxRoiPool", image, floats(6, 5, fixed=(1,)), pooled_shape=[2, 2])
    offsets = floats(2, 8, 3, 4, fixed=(1, 2, 3))
    yield case("DeformConv", floats(2, 1, 4, 5, fixed=(2, 3)), np.ones((2, 1, 2, 2), f4), offsets)
    pooled = floats(1, 2, 3)
    yield case("MaxUnpool", pooled, zeros(1, 2, 3), given(1, 2, 6), kernel_shape=[2], strides=[2])
    limits = given(3), given(0.5, dtype=f4), given(0, dtype=f4)
    yield case("NonMaxSuppression", floats(1, 6, 4, fixed=(2,)), floats(1, 2, 6), *limits)
    yield case("NegativeLogLikelihoodLoss", x, zeros(3), floats(5), ignore_index=2)
    tables = floats(9, 2, fixed=(1,)), floats(9, 2, fixed=(1,))
    heads = floats(3, 5, 6, 4, fixed=(1, 3))
    yield case("RotaryEmbedding", heads, *tables, zeros(3, 6), opset=23)
    yield case("Attention", heads, heads, heads, None, None, None, zeros(3), opset=24)
    weights = np.ones((2, 2, 2), f4)
    steps, lengths = floats(4, 3, 2, fixed=(2,)), zeros(3, dtype=np.int32)
    both = {"hidden_size": 2, "direction": "bidirectional", "outputs": 2}
    yield case("RNN", steps, weights, weights, None, lengths, **both)
    signal = floats(2, 9, 1)
    yield case("STFT", signal, scalar(2), None, scalar(4))
    yield case("DFT", signal, scalar(4), onesided=1)
    yield case("Col2Im", floats(1, 4, 6, fixed=(1,)), given(3, 4), i64([2, 2]))
    yield case("Multinomial", x, sample_size=3)
    counting = {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_int64s": [1, 7], "mode": "TF"}
    grams = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    yield case("TfIdfVectorizer", zeros(3, 5), **counting, **grams)


def guarded(array, at_end):
    """A copy between two pages that may not be touched, and against one of them."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for start in (0, page + size):
        address = ctypes.c_void_p(pages.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (size - array.nbytes) * at_end
    copy = np.ndarray(array.shape, array.dtype, pages, start)
    copy[...] = array
    return copy


def draw(feed, ports):
    """The feed with a few values changed, and sometimes a dimension that is 0 or 1."""
    names = sorted({name for port in ports for name in port.shape if isinstance(name, str)})
    changed = rng.choice(names) if names and rng.random() < 0.3 else None
    extent, drawn = rng.choice([0, 0, 1]), {}
    for port in ports:
        old = feed[port.name]
        shape = [extent if a == changed else b for a, b in zip(port.shape, old.shape, strict=True)]
        new = drawn[port.name] = np.resize(old, shape)
        values = np.array(REALS if old.dtype.kind == "f" else INTEGERS)
        for _ in range(rng.choice([0, 1, 1, 2, 5]) if new.size else 0):
            new.flat[rng.integers(new.size)] = rng.choice(values).astype(old.dtype)
    return drawn


def attempt(session, feed):
    try:
        return session.run(None, feed)
    except eaves.Error as error:
        assert error.status in ("argument", "memory"), error
        return error


def check(one, draws):
    model, feed = model_of([one], symbolic=True)
    eaves.set_seed(None)  # so that both sessions start again at each later call
    compiled = eaves.InferenceSession(model, threads=1)
    interpreted = eaves.InferenceSession(model, engine="interpreter")
    ran = 0
    for number in range(draws):
        drawn = draw(feed, compiled.get_inputs())
        eaves.set_seed(number)
        actual = attempt(compiled, {name: guarded(x, number % 2) for name, x in drawn.items()})
        expected = attempt(interpreted, drawn)
        errors = [x for x in (actual, expected) if isinstance(x, eaves.Error)]
        try:
            # Either may need memory for a tensor that the other never stores.
            assert len(errors) != 1 or re.search("memory|too large|larger than", str(errors[0]))
            for pair in () if errors else zip(actual, expected, strict=True):
                assert_same_bits(*pair)
        except AssertionError as error:
            raise AssertionError(f"{drawn} gives {actual}, and not {expected}") from error
        ran += not errors
    assert ran, f"every run failed: {actual}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args()
    os.environ["CC"] = "cc -O1 -fsanitize=undefined -fsanitize-undefined-trap-on-error"
    with open("/proc/self/statm") as file:
        most = int(file.read().split()[0]) * mmap.PAGESIZE + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    for one in cases():
        if re.search(options.pattern, one.op):
            print(one.op, one.attributes, flush=True)
            check(one, options.draws)


if __name__ == "__main__":
    main()
