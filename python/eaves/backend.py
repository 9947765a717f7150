"""Eaves as a standard ONNX backend, for `onnx.backend.test` and whatever else takes one.

outputs = eaves.backend.prepare(model).run([array])

The `onnx` package is imported only by `run_node`, which has to make a model.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from eaves._cuda import why_unusable
from eaves._error import Error
from eaves._request import ModelSource
from eaves._session import InferenceSession

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

__all__ = [
    "BackendRep",
    "Outputs",
    "is_compatible",
    "prepare",
    "run",
    "run_model",
    "run_node",
    "supports_device",
]

Inputs = Mapping[str, ArrayLike] | Sequence[ArrayLike] | NDArray[Any] | np.generic


class Outputs(tuple[NDArray[Any], ...]):
    """A model's outputs in order. A name works as an index too."""

    names: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.names:
                raise KeyError(key)
            key = self.names.index(key)
        return super().__getitem__(key)


class BackendRep:
    """A compiled model. `session` is the `InferenceSession` behind it."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [port.name for port in session.get_inputs()]
        self._output_names = tuple(port.name for port in session.get_outputs())

    def run(self, inputs: Inputs, **_: Any) -> Outputs:
        """`inputs` is a mapping by name, a list in the model's order, or its only input."""
        outputs = Outputs(self.session.run(None, _as_feed(self._input_names, inputs)))
        outputs.names = self._output_names
        return outputs


def _as_feed(names: Sequence[str], inputs: Inputs) -> Mapping[str, ArrayLike]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(values) != len(names):
        raise Error(f"the inputs are {list(names)}, but {len(values)} were given")
    return dict(zip(names, values, strict=True))


def _why_unsupported(device: str) -> Error | str | None:
    if gpu := re.fullmatch(r"CUDA(?::([0-9]{1,9}))?", device.upper()):
        return why_unusable(int(gpu[1] or 0))
    return None if device.upper() in ("CPU", "CPU:0") else "it runs on 'CPU' or 'CUDA[:N]'"


def supports_device(device: str) -> bool:
    return not _why_unsupported(device)


def prepare(model: ModelProto | ModelSource, device: str = "CPU", **options: Any) -> BackendRep:
    """Compiles a model. `options` are the keywords of `InferenceSession`."""
    if reason := _why_unsupported(device):
        raise Error(f"the backend has no device {device!r}: {reason}", "unsupported")
    if device.upper().startswith("CUDA"):
        options["device"] = device.lower()
    for tolerance in ("rtol", "atol"):  # ONNX's test runner passes its own settings on
        options.pop(tolerance, None)
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return BackendRep(InferenceSession(source, **options))


def is_compatible(model: ModelProto | ModelSource, device: str = "CPU", **options: Any) -> bool:
    """Whether Eaves has all that the model needs. It compiles nothing."""
    try:
        prepare(model, device, **{**options, "engine": "interpreter"})
    except Error as error:
        if error.status != "unsupported":
            raise
        return False
    return True


def run_model(
    model: ModelProto | ModelSource, inputs: Inputs, device: str = "CPU", **options: Any
) -> Outputs:
    return prepare(model, device, **options).run(inputs)


run = run_model  # its name in `onnxruntime.backend`


def run_node(
    node: NodeProto,
    inputs: Inputs,
    device: str = "CPU",
    outputs_info: Sequence[tuple[DTypeLike, Sequence[int]]] | None = None,
    opset_version: int | None = None,
    **options: Any,
) -> Outputs:
    """Runs one operator, at the newest opset of `onnx` unless `opset_version` is given.

    A list of inputs skips those that the node omits. `outputs_info` is not needed.
    """
    from onnx import ValueInfoProto, defs, helper

    given = _as_feed([name for name in node.input if name], inputs)
    feed = {name: np.asarray(value) for name, value in given.items()}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    results = [ValueInfoProto(name=name) for name in node.output if name]
    model = helper.make_model(
        helper.make_graph([node], node.op_type, ports, results),
        opset_imports=[helper.make_opsetid("", opset_version or defs.onnx_opset_version())],
    )
    return run_model(model, feed, device, **options)
