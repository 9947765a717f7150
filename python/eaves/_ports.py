"""Descriptions of a model's inputs and outputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A symbolic extent in `shape` is its name, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None]


class Port(NamedTuple):
    name: str
    type: str  # as the library spells it, such as "f32"
    shape: list[int | str | None]  # empty if the rank is not known

    def as_node_arg(self) -> NodeArg:
        words = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
        element = re.sub(r"^(b?f|i|u)(?=\d)", lambda found: words[found[0]], self.type)
        return NodeArg(self.name, _tensor_of(element), list(self.shape))


class Need(NamedTuple):
    """What must be known about an input before the model can compile."""

    kind: int  # an eaves_need_kind
    input: str
    axis: int
    dim: str | None


class Survey(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    overridable: list[Port]
    needs: list[Need]
    compiled: bool  # it is a .eaves file

    @classmethod
    def of(cls, found: Sequence[Any]) -> "Survey":
        """From the same in plain tuples."""
        inputs, outputs, overridable = ([Port(*port) for port in ports] for ports in found[:3])
        return cls(inputs, outputs, overridable, [Need(*need) for need in found[3]], found[4])


def _tensor_of(element: str) -> str:
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(element, element) })"


def type_name(dtype: np.dtype[Any]) -> str:
    """ONNX's spelling of a tensor type, such as "tensor(float)"."""
    return _tensor_of(re.sub(r"_|fnu$|(?<=e2m1|e2m3|e3m2)fn", "", dtype.name))
