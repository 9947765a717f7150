"""A compiled model."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from eaves import _core
from eaves._error import Error
from eaves._io_binding import IOBinding
from eaves._options import CPU_PROVIDER, RunOptions, SessionOptions
from eaves._ports import NodeArg, type_name
from eaves._progress import progress_line

Provider = str | tuple[str, Mapping[str, Any]]


def _warn_of_unmet_requests(options: SessionOptions, providers: Sequence[Provider]) -> None:
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    remarks = [
        f"Eaves has no provider {name!r}, and runs on the CPU"
        for name in names
        if name != CPU_PROVIDER
    ]
    remarks += [
        f"Eaves writes no file for SessionOptions.{name}"
        for name in ("enable_profiling", "optimized_model_filepath")
        if getattr(options, name)
    ]
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)


class InferenceSession(_core.Model):
    """Compiles an ONNX model, given as a path or as the file's bytes, or takes it from the cache.

    `threads` and `dims` take precedence over `sess_options`. `dims` binds symbolic dimensions by
    name, and `schedules` gives kernels, by name, a schedule written by hand.
    """

    # `run` is inherited from C, so that a call passes through no Python frame.

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        threads: int | None = None,
        math: Literal["strict", "repro", "fast"] | None = None,
        isa: Literal["native", "generic", "avx2", "avx512", "neon"] | None = None,
        device: str | None = None,
        dims: Mapping[str, int] | None = None,
        engine: Literal["compiler", "interpreter"] | None = None,
        schedules: Mapping[str, str] | None = None,
        optimize: str | None = None,
    ) -> None:
        if isinstance(path_or_bytes, os.PathLike):
            path_or_bytes = os.fsdecode(path_or_bytes)
        if not isinstance(path_or_bytes, str | bytes | bytearray | memoryview):
            raise Error(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self._options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(self._options, SessionOptions):
            raise Error(f"sess_options must be an eaves.SessionOptions, not {type(sess_options)}")
        _warn_of_unmet_requests(
            self._options, [providers] if isinstance(providers, str) else providers or []
        )

        if threads is None:
            threads = self._options.intra_op_num_threads
        plain = {"threads": threads, "math": math, "isa": isa, "device": device, "engine": engine}
        plain["optimize"] = optimize
        settings = [(key, str(value)) for key, value in plain.items() if value is not None]
        named = {"dim": {**self._options._dims, **(dims or {})}, "schedule": schedules or {}}
        for key, values in named.items():
            settings += [(key, f"{name}={value}") for name, value in values.items()]
        with progress_line() as progress:
            super().__init__(path_or_bytes, settings, progress)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(name, type_name(dtype), shape) for name, dtype, shape in self._inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(name, type_name(dtype), shape) for name, dtype, shape in self._outputs()]

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_session_options(self) -> SessionOptions:
        return self._options

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs the model on the bound inputs, and writes the bound outputs in place."""
        iobinding._run(self)
