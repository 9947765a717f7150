"""Descriptions of a model's inputs and outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A symbolic extent in `shape` is its name or formula."""

    name: str
    type: str
    shape: list[int | str]


def type_name(dtype: np.dtype[Any]) -> str:
    """ONNX's spelling of a tensor type, such as "tensor(float)"."""
    element = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    return f"tensor({element})"
