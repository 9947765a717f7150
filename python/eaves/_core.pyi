from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, NDArray

from eaves._options import RunOptions
from eaves._request import Listener, Settings

_Port: TypeAlias = tuple[str, str, list[int | str]]
_Ports: TypeAlias = tuple[_Port, ...]

version: str

def verify(
    source: str | bytes | bytearray | memoryview,
    settings: Settings,
    listener: Listener,
    levels: str | None,
    inputs: list[tuple[bytes, NDArray[Any]]],
    expected: list[tuple[bytes, NDArray[Any]]],
    /,
) -> dict[str, Any]: ...
def analyze(
    source: str | bytes | bytearray | memoryview,
    settings: Settings,
    listener: Listener,
    device: bytes,
    /,
) -> bytes: ...
def compare(actual: NDArray[Any], expected: NDArray[Any], /) -> dict[str, Any]: ...
def survey(
    source: str | bytes | bytearray | memoryview, settings: Settings, listener: Listener, /
) -> tuple[_Ports, _Ports, _Ports, tuple[tuple[int, str, int, str | None], ...], bool]: ...
def compile(
    path: str, settings: Settings, listener: Listener, isas: str | None, output: bytes, /
) -> None: ...
def as_input(value: ArrayLike, name: str, type: str, /) -> NDArray[Any]: ...
def bench(
    path: str, options: Settings, listener: Listener, settings: list[tuple[str, bytes]], /
) -> str: ...
def median(samples: Sequence[float], /) -> float: ...
def balanced_turn(count: int, round: int, turn: int, /) -> int: ...
def operators() -> list[tuple[str, str, int]]: ...
def trace_open(path: bytes, settings: list[tuple[str, bytes]], /) -> object: ...
def trace_report(trace: object, format: str, /) -> str: ...
def trace_next_batch(trace: object, /) -> tuple[dict[str, bytes], bool, str]: ...

class Model:
    def __init__(
        self,
        source: str | bytes | bytearray | memoryview,
        settings: Settings,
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
    def _model_for(self, feed: Mapping[str, ArrayLike], /) -> Model: ...
    def _model_instead(
        self, feed: Mapping[str, ArrayLike], error: BaseException, /
    ) -> Model | None: ...
    def _save(self, path: str, /) -> None: ...
    def _code(self) -> bytes | None: ...
    def _inputs(self) -> _Ports: ...
    def _outputs(self) -> _Ports: ...
