"""Any schedule that the GPU's rules accept gives the same bits."""

import random
import re

import ml_dtypes
import numpy as np
import pytest

import eaves
from gpu_cases import Model
from gpu_support import emit, expect_bits, seeds
from helpers import assert_close, assert_same_bits

MOST_DRAWS = 200


def model_with(draw, **extents):
    """A model, and these extents for it. A symbolic one also takes a smaller value."""
    sizes = {name: draw.choice(options) for name, options in extents.items()}
    model = Model([sizes, {name: draw.randint(0, size) for name, size in sizes.items()}])
    return model, [name if draw.random() < 0.25 else size for name, size in sizes.items()]


def contraction(draw, dtype, constants=True):
    m, (rows, terms, columns) = model_with(
        draw, m=[1, 7, 32, 50, 67], k=[9, 16, 64, 100, 256, 300, 771, 1024], n=[3, 16, 36, 65]
    )
    if constants and draw.random() < 0.3:
        channels, side = draw.choice([3, 8, 30, 40]), draw.choice([1, 2, 3])
        weights = m.weights(draw.choice([5, 16, 28]), channels, side, 3, dtype=dtype)
        geometry = {"pads": [draw.randint(0, 1) for _ in range(4)], "strides": [1, side]}
        m.add(
            "Conv",
            m.input(rows if rows == "m" else 2, channels, 4, 6, dtype=dtype),
            weights,
            **geometry,
        )
        return m
    flips = {"transA": draw.randint(0, 1), "transB": draw.randint(0, 1)}
    first = m.input(*(rows, terms)[:: -1 if flips["transA"] else 1], dtype=dtype)
    shape = (terms, columns)[:: -1 if flips["transB"] else 1]
    is_constant = constants and not {"k", "n"} & {*shape} and draw.random() < 0.5
    second = (m.weights if is_constant else m.input)(*shape, dtype=dtype)
    m.add("Gemm", first, second, *[m.input(columns, dtype=dtype)] * draw.randint(0, 1), **flips)
    return m


def shrink(draw):
    return draw.choice(["shrink()", "shrink()", "shrink(blocks=3)", "shrink(blocks=99)"])


def shared_contraction(draw):
    def schedule():
        rows, columns = draw.choice([1, 2, 3, 4, 8]), draw.choice([1, 2, 4, 4, 8])
        m, n = (side * draw.choice([1, 2, 3, 4, 8, 16]) for side in (rows, columns))
        return (
            f"tile(b=1, m={m}, n={n}, k={draw.choice([4, 8, 12, 16, 32, 64])}) stage(lhs, rhs) "
            f"register(m={rows}, n={columns}) vector({draw.choice(['n', ''])}) "
            f"unroll(k={draw.choice([1, 4, 8, 32])}) {shrink(draw)} "
            + draw.choice(["", "", "split(k=2)", "split(k=3)", "split(k=4)"])
            + draw.choice(["", " shrink(blocks=4)"])
        )

    return contraction(draw, draw.choice([np.float32] * 4 + [np.float16, np.float64])), schedule


def lone_contraction(draw):
    def schedule():
        rows, columns = draw.choice([1, 2, 3]), draw.choice([1, 4, 8])
        return (
            f"tile(b=1, m={rows * draw.choice([1, 2])}, n={columns * draw.choice([1, 3])}) "
            f"stage({draw.choice(['rhs', ''])}) register(m={rows}, n={columns}) "
            f"vector({draw.choice(['n', ''])}) unroll(k={draw.choice([1, 3, 4])}) "
            f"block(threads={draw.choice([32, 96, 256])})"
        )

    return contraction(draw, np.float32), schedule


def tensor_cores(draw):
    def schedule():
        rows, columns = (draw.choice([16, 32, 48, 64]) for _ in range(2))
        m, n = (side * draw.choice([1, 2, 3]) for side in (rows, columns))
        return (
            f"tile(b=1, m={m}, n={n}, k={draw.choice([16, 32, 48, 64])}) stage(lhs, rhs) "
            f"register(m={rows}, n={columns}) matrix(stages={draw.randint(2, 5)}) "
            f"group() {shrink(draw)}" + draw.choice(["", " shrink(blocks=4)"])
        )

    return contraction(draw, draw.choice([np.float16, ml_dtypes.bfloat16, np.float32])), schedule


def warpgroups(draw):
    def schedule():
        rows, columns = draw.choice([64, 128]), draw.choice([64, 128, 256])
        m, n = (side * draw.choice([1, 2]) for side in (rows, columns))
        return (
            f"tile(b=1, m={m}, n={n}, k={draw.choice([64, 128])}) stage(lhs, rhs) {shrink(draw)} "
            f"register(m={rows}, n={columns}) matrix(stages={draw.randint(3, 5)}) group(warps=4)"
        )

    # Constants are stored as f32, which these cannot read.
    return contraction(draw, draw.choice([np.float16, ml_dtypes.bfloat16]), False), schedule


def shared_rows(draw):
    def schedule():
        return (
            f"tile(d0={draw.choice([1, 2, 3, 8])}) stage(row) register(d1={draw.choice([1, 4])}) "
            f"vector({draw.choice(['d0', 'd1', 'd1', ''])}) split(d1={2 ** draw.randint(2, 9)})"
        )

    m, shape = model_with(
        draw, count=[2, 5, 9], length=[17, 64, 333, 1024, 4095, 4100, 8200, 12289]
    )
    x = m.input(*shape, dtype=draw.choice([np.float32] * 3 + [np.float16]))
    # A long reduction alone would become three kernels, with other axes.
    alone = ["ReduceSum", "ReduceMax"] * (m.settings[0]["length"] < 4096 and shape[1] != "length")
    op = draw.choice(["Softmax", "LogSoftmax", "LpNormalization", *alone])
    m.add(op, x, *[m.constant([1])] * op.startswith("Reduce"))
    return m, schedule


def transposition(draw):
    def schedule():
        each = draw.choice([1, 2, 4, 8])
        return (
            f"tile(d0={each * draw.choice([1, 3, 4, 8])}, d1={draw.choice([4, 16, 20, 32, 64])}) "
            f"stage(loads) register(d0={each}) vector(d1)"
        )

    m, shape = model_with(draw, rows=[5, 32, 77], columns=[9, 64, 101])
    dtype = draw.choice([np.float32, np.float16, np.float64, np.int8])
    x = m.add("Transpose", m.input(*shape, dtype=dtype))
    m.add("Add", x, m.input(*shape[::-1], dtype=dtype))
    return m, schedule


def lone_map(draw):
    def schedule():
        lanes = draw.choice([1, 4, 8])
        return (
            f"tile(d0={draw.choice([1, 2, 4])}, d1={lanes * draw.choice([1, 2, 3])}) stage() "
            f"register(d1={lanes}) vector({draw.choice(['d1', ''])}) "
            f"threads({draw.choice(['d0, d1', 'd1, d0', 'd0'])}) "
            f"block(threads={draw.choice([32, 160, 1024])})"
        )

    m, (rows, columns) = model_with(draw, rows=[5, 32], columns=[9, 62, 64])
    dtype = draw.choice([np.float32, np.float16, np.float64, np.int8])
    m.add("Mul", m.input(rows, columns, dtype=dtype), m.input(columns, dtype=dtype))
    return m, schedule


IN_FAST = tensor_cores, warpgroups


def close(actual, expected):
    assert_close(actual.astype("f"), expected.astype("f"), 1e-2)


def main_kernel(model, math):
    """The name of the model's contraction, or else of its last kernel."""
    printed = emit(model, math, stage="kernels")
    return (re.findall(r"(\w+): contract,", printed) or re.findall(r"(k\d\w+): \w+,", printed))[-1]


@pytest.mark.parametrize("seed", seeds(3, 25))
@pytest.mark.parametrize(
    "kind",
    [shared_contraction, lone_contraction, *IN_FAST, shared_rows, transposition, lone_map],
)
def test_a_random_schedule(gpu, kind, seed):
    draw = random.Random(f"{kind.__name__} {seed}")
    math = "fast" if kind in IN_FAST else draw.choice(["repro"] * 3 + ["strict"])
    math = "repro" if kind is shared_rows else math  # in strict, a row's sum is one chain
    model, schedule = kind(draw)
    file = model.serialize()
    name = main_kernel(file, math)
    for _ in range(MOST_DRAWS):
        schedules = {name: schedule()}
        try:
            eaves.InferenceSession(file, device="cuda", math=math, schedules=schedules)
            break
        except eaves.Error as error:
            assert error.status == "argument", f"{schedules}: {error}"
            refusal = error
    else:
        pytest.fail(f"every schedule was refused: {refusal}")
    print(math, schedules, model.nodes[0].op_type, model.inputs, model.settings)
    compare = close if kind in IN_FAST else assert_same_bits
    expect_bits(gpu, file, model.feeds(), compare, math, schedules=schedules)
