"""Large scans and scatters, for timing on a GPU: each model with its feed and NumPy's result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
SIZE = 1 << 24


@dataclass(frozen=True)
class Work:
    model: bytes
    feed: dict[str, Array]
    expected: Array
    in_pytorch: Callable[..., Any]  # the same, of the operands as tensors
    constants: dict[str, Array] = field(default_factory=dict)

    @property
    def operands(self) -> dict[str, Array]:
        """In the order of their names."""
        return dict(sorted((self.feed | self.constants).items()))


def one_node(
    op: str, feed: dict[str, Array], constants: dict[str, Array], order: str, **attributes: Any
) -> bytes:
    """`order` names the operands, from among the feed and the constants."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    stored = [numpy_helper.from_array(x, name) for name, x in constants.items()]
    node = helper.make_node(op, order.split(), ["y"], **attributes)
    graph = helper.make_graph([node], op, inputs, [onnx.ValueInfoProto(name="y")], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    return bytes(model.SerializeToString())


def cumsum(size: int = SIZE) -> Work:
    feed = {"x": np.random.default_rng(0).integers(-1000, 1000, size)}
    model = one_node("CumSum", feed, {"axis": np.array(0)}, "x axis")
    return Work(model, feed, feed["x"].cumsum(), lambda x: x.cumsum(0))


def nonzero(size: int = SIZE) -> Work:
    """Half of the flags are true."""
    feed = {"x": np.random.default_rng(0).random(size) < 0.5}
    model = one_node("NonZero", feed, {}, "x")
    return Work(model, feed, np.array(feed["x"].nonzero()), lambda x: x.nonzero().T)


def scatter(size: int = SIZE, *, constant: bool) -> Work:
    """Floats go to a quarter of the places, in random order.

    A compiler can prove constant indices distinct, while those of the feed might repeat.
    """
    random = np.random.default_rng(0)
    indices = {"indices": random.permutation(size)[: size // 4]}
    feed: dict[str, Array] = {"x": random.random(size, np.float32)}
    feed["updates"] = random.random(size // 4, np.float32)
    expected = feed["x"].copy()
    expected[indices["indices"]] = feed["updates"]
    feed, constants = (feed, indices) if constant else (feed | indices, {})
    model = one_node("ScatterElements", feed, constants, "x indices updates")
    return Work(model, feed, expected, lambda at, updates, x: x.scatter(0, at, updates), constants)


def histogram(size: int = SIZE, bins: int = 1 << 16) -> Work:
    indices = np.random.default_rng(0).integers(0, bins, size)
    feed: dict[str, Array] = {"x": np.zeros(bins, np.int32), "indices": indices}
    feed["updates"] = np.ones(size, np.int32)
    model = one_node("ScatterElements", feed, {}, "x indices updates", reduction="add")
    expected = np.bincount(indices, minlength=bins).astype(np.int32)
    return Work(model, feed, expected, lambda at, updates, x: x.scatter_add(0, at, updates))


WORKS: dict[str, Callable[..., Work]] = {
    "cumsum": cumsum,
    "nonzero": nonzero,
    "scatter-distinct": partial(scatter, constant=True),
    "scatter-any": partial(scatter, constant=False),
    "histogram": histogram,
}
