from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eaves._options import RunOptions
from eaves._request import Listener

_Port: TypeAlias = tuple[str, np.dtype[Any], list[int | str]]

version: str

def verify(
    source: str | bytes | bytearray | memoryview,
    settings: list[tuple[str, str]],
    listener: Listener,
    levels: str | None,
    inputs: list[tuple[bytes, NDArray[Any]]],
    expected: list[tuple[bytes, NDArray[Any]]],
    /,
) -> dict[str, Any]: ...
def compare(actual: NDArray[Any], expected: NDArray[Any], /) -> dict[str, Any]: ...

class Model:
    def __init__(
        self,
        source: str | bytes | bytearray | memoryview,
        settings: list[tuple[str, str]],
        listener: Listener,
    ) -> None: ...
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]: ...
    def _run_into(
        self,
        output_names: tuple[str, ...],
        input_feed: Mapping[str, ArrayLike],
        buffers: dict[str, NDArray[Any] | None],
        /,
    ) -> list[NDArray[Any]]: ...
    def _inputs(self) -> tuple[_Port, ...]: ...
    def _outputs(self) -> tuple[_Port, ...]: ...
