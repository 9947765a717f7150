"""Models that reach each kind of GPU kernel, at shapes that leave every tile ragged."""

import itertools
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from onnx import helper

from gpu_support import EXHAUSTIVE, rough
from helpers import make_model, node

FLOATS = (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)
INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)


@dataclass
class Model:
    """Many operations side by side. A string in a shape is a symbol, which each setting binds."""

    settings: list = field(default_factory=lambda: [{}])
    opset: int = 21

    def __post_init__(self):
        self.random = np.random.default_rng(0)
        self.nodes, self.inputs, self.constants, self.makers = [], {}, {}, {}

    def input(self, *shape, dtype=np.float32, values=rough):
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.makers[name] = (dtype, shape), values
        return name

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def weights(self, *shape, dtype=np.float32):
        return self.constant(rough(self.random, shape, dtype))

    def add(self, op, *operands, results=1, **attributes):
        names = [f"{op}{len(self.nodes)}_{i}" for i in range(results)]
        self.nodes.append(node(op, list(operands), names, **attributes))
        return names[0]

    def cast(self, x, dtype):
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def serialize(self):
        read = {name for one in self.nodes for name in one.input}
        outputs = [name for one in self.nodes for name in one.output if name not in read]
        return make_model(self.nodes, self.inputs, outputs, self.constants, self.opset)

    def feeds(self):
        return [
            {
                name: self.makers[name](self.random, [setting.get(n, n) for n in shape], dtype)
                for name, (dtype, shape) in self.inputs.items()
            }
            for setting in self.settings
        ]


def hard(random, shape, dtype):
    """Mostly the values at which machines disagree."""
    if np.issubdtype(dtype, np.integer):
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = np.array([0, 1, 2, 7, 31, 32, 64, least, least + 1, most, most - 1], dtype)
    else:
        kind = ml_dtypes.finfo(dtype)
        sizes = [0, 0.5, 1, 1.5, 2.5, 127.5, 255, 65504, 65520, 2**31, 2**32, 2**63, 2**64, np.inf]
        sizes += [np.nan, kind.max, kind.tiny, kind.smallest_subnormal, float(kind.tiny) * 0.75]
        with np.errstate(over="ignore"):
            edges = np.array(sizes, np.float64).astype(dtype)
    picked = random.choice(np.concatenate([edges, -edges]), shape)
    return np.where(random.random(shape) < 0.7, picked, rough(random, shape, dtype))


def tiny(random, shape, dtype):
    """Their products are subnormal, or zeros of either sign."""
    return np.ldexp(rough(random, shape, dtype), random.integers(-80, -65, shape))


def matmuls():
    m = Model()
    for rows, terms, columns in (67, 45, 131), (128, 64, 128), (5, 1030, 9), (3, 2, 5), (4, 0, 6):
        m.add("MatMul", m.input(rows, terms), m.input(terms, columns))
    m.add("Relu", m.add("Gemm", m.input(1, 777), m.weights(50, 777), m.weights(50), transB=1))
    m.add("Gemm", m.input(300, 35), m.input(21, 300), transA=1, transB=1)
    m.add("MatMul", m.input(2, 3, 17, 32), m.input(3, 32, 19))
    return m


def symbolic_matmuls():
    sizes = (33, 300, 70), (1, 256, 4), (130, 3, 1), (0, 5, 5), (5, 0, 5), (8, 513, 12)
    m = Model([dict(zip("mkn", size, strict=True)) for size in sizes])
    m.add("MatMul", m.input("m", "k"), m.input("k", "n"))
    m.add("Tanh", m.add("MatMul", m.input("n", "m", 24), m.weights(24, 38)))
    return m


def matmuls_of_edge_values():
    """A tile's padding must add nothing: not a NaN, and not even +0 to a sum of -0."""
    m = Model()
    m.add("MatMul", m.input(19, 11, values=hard), m.input(11, 37, values=hard))
    # Fused, each of these products rounds to -0, and so does their sum.
    first, second = m.constant(np.full((11, 37), -1e-30, "f")), m.input(19, 11, values=tiny)
    m.add("MatMul", m.add("Abs", second), first)
    m.add("MatMul", m.input(9, 261, values=tiny), m.input(261, 18, values=tiny))
    return m


def matmuls_of_other_types():
    m = Model()
    for dtype in [np.float16, np.float64] + [ml_dtypes.bfloat16, np.int32] * EXHAUSTIVE:
        m.add("MatMul", m.input(18, 270, dtype=dtype), m.input(270, 21, dtype=dtype))
    operands = m.input(19, 70, dtype=np.uint8), m.weights(70, 22, dtype=np.int8)
    m.add("MatMulInteger", *operands, m.constant(np.uint8(3)))
    return m


def convolutions():
    m = Model([{"batch": 2}, {"batch": 0}, {"batch": 1}])
    x = m.add("Conv", m.input("batch", 3, 29, 23), m.weights(34, 3, 7, 7), strides=[2, 2])
    x = m.add("MaxPool", m.add("Relu", x), kernel_shape=[3, 3], pads=[1] * 4)
    y = m.add("Conv", x, m.weights(34, 34, 3, 3), m.weights(34), pads=[1] * 4)
    x = m.add("Conv", m.add("Add", x, y), m.weights(34, 1, 3, 3), group=34, pads=[1] * 4)
    x = m.add("Conv", x, m.weights(20, 17, 1, 2), group=2, dilations=[1, 2])
    m.add("GlobalAveragePool", x)
    m.add("ConvTranspose", x, m.weights(20, 5, 3, 3), strides=[2, 1])
    return m


def winograd():
    m = Model()
    m.add("Conv", m.input(1, 64, 26, 27), m.weights(64, 64, 3, 3), m.weights(64), pads=[1] * 4)
    return m


def rows():
    m = Model()
    for count, length in (7, 5), (5, 33), (3, 384), (2, 4096), (3, 1031):
        m.add("Softmax", m.input(count, length))
    for count, length in (9, 384), (2, 2052):
        m.add("LayerNormalization", m.input(count, length), m.weights(length), m.weights(length))
    m.add("ReduceSum", m.input(70001))
    m.add("ReduceMean", m.input(300, 37), m.constant([0]))
    return m


def symbolic_rows():
    sizes = (3, 1), (1, 31), (5, 128), (2, 1025), (0, 7), (4, 0), (1, 9001)
    m = Model([{"count": count, "length": length} for count, length in sizes])
    x = m.input("count", "length")
    m.add("LogSoftmax", x)
    m.add("ReduceL2", x)
    m.add("ReduceSum", x, m.constant([0]))
    return m


def rows_of_edge_values():
    m, last = Model(), [-1]
    for op in "ReduceMax", "ReduceMin":
        m.add(op, m.input(40, 35, values=hard), m.constant(last))
    m.add("ArgMax", m.input(40, 70, dtype=np.int8, values=hard), axis=1)
    m.add("ReduceProd", m.input(30, 33), m.constant(last))
    m.add("ReduceSumSquare", m.input(3, 601, values=tiny), m.constant(last))
    for dtype in np.float16, np.float64, np.int64:
        m.add("ReduceSum", m.input(3, 601, dtype=dtype), m.constant(last))
    return m


def movements():
    m = Model([{"n": 37}, {"n": 64}, {"n": 1}, {"n": 0}])
    for dtype in np.uint8, np.float32, np.float64:
        m.add("Transpose", m.input(2, "n", 45, dtype=dtype), perm=[0, 2, 1])
    x = m.input("n", 13)
    m.add("Add", m.add("Transpose", x), m.input(13, "n"))
    # Runs that start off a vector's boundary.
    m.add("Concat", m.add("Neg", x), m.input("n", 8), x, axis=1)
    m.add("Slice", m.input("n", 32), *(m.constant([k]) for k in (1, 29, 1)))
    m.add("Pad", x, m.constant([1, 3, 0, 4]))
    return m


def lookups():
    def indices(random, shape, dtype):
        return random.integers(-13, 13, shape)

    m = Model([{"n": 37}, {"n": 0}])
    x, at = m.input("n", 13), m.input("n", 13, dtype=np.int64, values=indices)
    m.add("Gather", m.weights(13, 24), at)
    m.add("ScatterElements", x, at, m.input("n", 13), axis=1, reduction="add")
    rows = m.input("n", 1, dtype=np.int64, values=indices)  # some repeat, and the last one wins
    m.add("ScatterND", m.input(13, 24), rows, m.input("n", 24))
    m.add("TopK", m.input(3, 40, values=hard), m.constant([40]), results=2)
    m.add("CumSum", x, m.constant(0))
    m.add("TopK", x, m.constant([5]), results=2)
    m.add("NonZero", m.add("Relu", x))
    return m


def float_arithmetic():
    m = Model()
    unary = ["Neg", "Abs", "Sqrt", "Reciprocal", "Floor", "Ceil", "Round", "Sign", "Relu"]
    for dtype in FLOATS if EXHAUSTIVE else [np.float32]:
        x, y = (m.input(1001, dtype=dtype, values=hard) for _ in range(2))
        for op in unary + ["Exp", "Log", "Tanh", "Erf", "Sin", "Cos"] * (dtype != np.float64):
            m.add(op, x)
        for op in ["Add", "Sub", "Mul", "Div", "Min", "Max", "Less"] + ["Pow"] * (
            dtype != np.float64
        ):
            m.add(op, x, y)
        m.add("Add", m.add("Mul", x, y), x)
    return m


def remainders():
    """CUDA's fmod is exact, though it approximates on its way."""
    m = Model()
    for dtype in np.float32, np.float64:
        m.add("Mod", *(m.input(1001, dtype=dtype, values=hard) for _ in range(2)), fmod=1)
    return m


def integer_arithmetic():
    m = Model()
    for dtype in INTEGERS if EXHAUSTIVE else [np.int8, np.int32, np.uint64]:
        x, y = (m.input(1001, dtype=dtype, values=hard) for _ in range(2))
        for op in "Sub", "Mul", "Div", "Mod", "Max":
            m.add(op, x, y)
        if np.issubdtype(dtype, np.signedinteger):
            m.add("Abs", x)
        else:
            m.add("BitShift", x, y, direction="LEFT")
    return m


def casts():
    m = Model()
    types = [*FLOATS, *INTEGERS, ml_dtypes.float8_e4m3fn, np.bool_]
    inputs = {dtype: m.input(503, dtype=dtype, values=hard) for dtype in types[:-2]}
    for number, (source, target) in enumerate(itertools.product(inputs, types)):
        if source != target and (EXHAUSTIVE or source == np.float32 or number % 11 == 0):
            m.cast(inputs[source], target)
    return m


CASES = [
    *(matmuls, symbolic_matmuls, matmuls_of_edge_values, matmuls_of_other_types),
    *(convolutions, winograd, rows, symbolic_rows, rows_of_edge_values, movements, lookups),
    *(float_arithmetic, remainders, integer_arithmetic, casts),
]
