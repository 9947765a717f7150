"""Running a model on buffers that the caller keeps between runs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from eaves import _core
from eaves._core import DeviceArray
from eaves._cuda import open_gpu
from eaves._error import Error
from eaves._options import RunOptions
from eaves._ports import type_name

if TYPE_CHECKING:
    from eaves._session import InferenceSession


Array = NDArray[Any] | DeviceArray


def _gpu(device_type: str, device_id: int) -> int | None:
    """The number of the GPU, or None for the CPU."""
    if device_type not in ("cpu", "cuda", "gpu"):
        raise Error(f"buffers must be on the device 'cpu' or 'cuda', not {device_type!r}")
    return None if device_type == "cpu" else device_id


def _array_at(
    gpu: int | None, address: int, element_type: DTypeLike | None, shape: Sequence[int] | None
) -> Array:
    if element_type is None or shape is None:
        raise Error("a buffer_ptr needs an element_type and a shape")
    dtype = np.dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise Error("buffer_ptr is null")
    if gpu is not None:
        return _core.gpu_view(gpu, address, np.empty(0, dtype), tuple(map(int, shape)))
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


class OrtValue:
    """A NumPy array or a `DeviceArray`, under the methods that `onnxruntime` gives its tensors."""

    def __init__(self, array: Array) -> None:
        # A user of `data_ptr` knows only the shape, so the elements must be laid out plainly.
        if isinstance(array, np.ndarray):
            array = np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Shares the array's memory. It copies a strided array, and any array to a GPU."""
        gpu = _gpu(device_type, device_id)
        return cls(numpy_obj if gpu is None else _core.gpu_upload(open_gpu(gpu), numpy_obj))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, element_type), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Shares the memory of another library's tensor, on the CPU or a GPU."""
        on_gpu = _core.gpu_borrow(data, "the argument", "data")
        return cls(np.from_dlpack(data) if on_gpu is None else on_gpu)

    def __dlpack__(self, **request: Any) -> Any:
        return self._array.__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def numpy(self) -> NDArray[Any]:
        """The array itself, or a copy of what is on a GPU."""
        return self._array.numpy() if isinstance(self._array, DeviceArray) else self._array

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        if np_arr.shape != self._array.shape or np_arr.dtype.name != self._array.dtype.name:
            raise Error(
                f"a value of type {self._array.dtype} and shape {self._array.shape} cannot be "
                f"updated from one of type {np_arr.dtype} and shape {np_arr.shape}"
            )
        if isinstance(self._array, DeviceArray):
            self._array._write(np_arr)
        else:
            self._array[...] = np_arr

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def data_ptr(self) -> int:
        array = self._array
        return array.data_ptr() if isinstance(array, DeviceArray) else array.ctypes.data

    def device_name(self) -> str:
        return "cuda" if isinstance(self._array, DeviceArray) else "cpu"

    def is_tensor(self) -> bool:
        return True


class IOBinding:
    """The inputs and outputs for `run_with_iobinding`. It serves one thread at a time.

    Buffers are held by reference, so each run sees what the inputs hold at that time. Types and
    shapes are checked by the run.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._input_names = [port.name for port in session.get_inputs()]
        self._output_names = [port.name for port in session.get_outputs()]
        self._feed: dict[str, ArrayLike] = {}
        # None stands for a new NumPy array at each run, and True for a new one on the GPU.
        self._buffers: dict[str, Array | bool | None] = {}
        self._results: list[Array] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: ArrayLike) -> None:
        if name not in self._input_names:
            others = [port.name for port in self._session.get_overridable_initializers()]
            self._check_name(name, self._input_names + others, "input")
        self._feed[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._array)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds raw memory, which the caller keeps alive."""
        gpu = _gpu(device_type, device_id)
        self.bind_cpu_input(name, _array_at(gpu, buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue._array)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds raw memory, which the caller keeps alive. With none, each run makes a new array."""
        gpu, own = _gpu(device_type, device_id), self._session._gpu_number()
        if gpu not in (None, own):
            where = "'cpu'" if own is None else f"'cpu' or 'cuda' {own}"
            raise Error(f"this session's outputs must be on {where}, not 'cuda' {gpu}")
        if buffer_ptr is None:
            self._bind_output(name, None if gpu is None else True)
        else:
            self._bind_output(name, _array_at(gpu, buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order in which they were bound."""
        if self._results is None:
            raise Error("there are no outputs yet: call run_with_iobinding first")
        return [OrtValue(array) for array in self._results]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(value._array) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._feed.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """Waits for every stream of the session's GPU. A run itself follows the default one."""
        if (gpu := self._session._gpu_number()) is not None:
            _core.gpu_wait(open_gpu(gpu))

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for, as a run is complete when it returns."""

    def _bind_output(self, name: str, buffer: Array | bool | None) -> None:
        self._check_name(name, self._output_names, "output")
        self._buffers[name] = buffer
        self._results = None

    def _run(self, session: InferenceSession, options: RunOptions | None) -> None:
        self._results = None
        if not self._buffers:
            raise Error("no output is bound: call bind_output first")
        self._results = session._run_into(tuple(self._buffers), self._feed, self._buffers, options)

    @staticmethod
    def _check_name(name: str, names: list[str], role: str) -> None:
        if name not in names:
            raise Error(f"the model has no {role} {name!r}; its {role}s are {names}")
