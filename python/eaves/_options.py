"""The settings that programs written for `onnxruntime` pass.

Most of them steer machinery that a compiled model does not have. They are accepted, and ignored.
"""

from dataclasses import asdict, dataclass, field
from enum import IntEnum
from typing import Any

from eaves import _core


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """Of these, `intra_op_num_threads` and the dimension overrides have an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = ""
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _dims: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """Binds a symbolic dimension, as `dims` does in `InferenceSession`."""
        self._dims[name] = value

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def _export(self) -> dict[str, Any]:
        """In built-in types alone."""
        return {name: int(x) if isinstance(x, IntEnum) else x for name, x in asdict(self).items()}

    @classmethod
    def _restore(cls, exported: dict[str, Any]) -> "SessionOptions":
        options = cls()
        for name, value in exported.items():
            kind = type(getattr(options, name))
            setattr(options, name, kind(value) if issubclass(kind, IntEnum) else value)
        return options


@dataclass(slots=True, kw_only=True)
class RunOptions:
    """Of these, `terminate` has an effect.

    Any thread may set it, which stops the runs that were given these options. They raise an
    `eaves.Error` with the status "cancelled", and so do later ones, until it is cleared.
    """

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if name == "terminate" and value:
            _core.terminate_runs(self)


def set_default_logger_severity(severity: int) -> None:
    """Has no effect, since Eaves keeps no log."""
