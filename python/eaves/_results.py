"""What `verify` returns. None of it can be changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

Agreement = Literal["bit-exact", "under-1e-5", "under-1e-3", "tensor-cores", "failed"]


@dataclass(frozen=True)
class Difference:
    """How one tensor departs from another: `differing` of its `count` elements do.

    The other fields describe the first element with the largest `error`, which is
    |actual - expected| / max(1, |expected|). They are zero, or empty, if none differs.

    If `shapes_differ`, as shapes that depend on data may, `index` holds the first axis on which
    they do, and `actual` and `expected` are the extents there.
    """

    agreement: Agreement
    count: int
    differing: int
    error: float
    actual: float
    expected: float
    index: tuple[int, ...]
    shapes_differ: bool = False


@dataclass(frozen=True)
class OutputResult:
    name: str
    reference: Literal["interpreter", "expected", "onnxruntime"]
    difference: Difference


@dataclass(frozen=True)
class Mismatch:
    """Where a level departs from its reference. `output` is the first of those that agree least.

    If `located`, `node` is the first that differs: from ONNX Runtime if `matches_interpreter`, and
    otherwise from the interpreter. If not, it only produces `output`. Where it differs only while
    it shares a kernel, `fused` has all the nodes of that kernel.
    """

    output: str
    matches_interpreter: bool
    located: bool
    node: str
    difference: Difference
    fused: tuple[str, ...]


@dataclass(frozen=True)
class LevelResult:
    """One optimisation level. `mismatch` is None if it is bit-exact."""

    name: str
    agreement: Agreement
    seconds: float
    outputs: tuple[OutputResult, ...]
    mismatch: Mismatch | None


@dataclass(frozen=True, eq=False)
class Verification:
    """`agreement` is the worst of the levels'. The result is true unless that is "failed"."""

    agreement: Agreement
    levels: tuple[LevelResult, ...]
    inputs: Mapping[str, NDArray[Any]] = field(repr=False)

    @property
    def mismatch(self) -> Mismatch | None:
        """That of the first level that agrees least."""
        return next(level.mismatch for level in self.levels if level.agreement == self.agreement)

    def __bool__(self) -> bool:
        return self.agreement != "failed"
