"""Seeded inputs for any model, and the check that results are right before they are timed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eaves import NodeArg

TOLERANCE = 1e-4


class WrongResult(Exception):
    pass


def example_feed(
    inputs: Sequence[NodeArg], batch: int = 1, length: int = 128
) -> dict[str, NDArray[Any]]:
    """A symbolic extent is `batch` on the first axis, and `length` on any other."""
    random = np.random.default_rng(0)
    feed = {}
    for port in inputs:
        shape = [
            extent if isinstance(extent, int) else length if axis else batch
            for axis, extent in enumerate(port.shape)
        ]
        element = port.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype("float32" if element == "float" else element)
        values: NDArray[Any]
        if "mask" in port.name:
            values = np.ones(shape)
        elif dtype.kind == "f":
            values = random.standard_normal(shape)
        else:
            # Any vocabulary has a thousand tokens, but other tables may have only two rows.
            values = random.integers(1000 if port.name == "input_ids" else 2, size=shape)
        feed[port.name] = values.astype(dtype)
    return feed


def check_results(actual: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> float:
    """The largest error, relative to its output's largest magnitude. Raises if it is too large."""
    worst = 0.0
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if ours.shape != theirs.shape:
            raise WrongResult(f"output {index} has shape {ours.shape}, not {theirs.shape}")
        wanted = theirs.astype(np.float64)
        error = np.abs(ours - wanted).max(initial=0) / np.abs(wanted).max(initial=1e-30)
        if not error <= TOLERANCE:  # as NaN is not
            raise WrongResult(f"output {index} has a relative error of {error:.1e}")
        worst = max(worst, float(error))
    return worst
