"""The seed of the sessions that are given none."""

import operator
import weakref

from eaves import _core
from eaves._error import Error

_default: int | None = None
# The sessions that were made with no seed at all, by id, since a subclass may not be hashable.
_followers: weakref.WeakValueDictionary[int, _core.Model] = weakref.WeakValueDictionary()


def as_seed(seed: int | None) -> int | None:
    """As 64 bits, in which a negative seed stands for its two's complement."""
    if seed is None:
        return None
    if not hasattr(seed, "__index__") or not -(2**63) <= operator.index(seed) < 2**64:
        raise Error(f"seed must be an integer that fits 64 bits, not {seed!r}")
    return operator.index(seed) % 2**64


def set_seed(seed: int | None) -> None:
    """Makes random nodes repeatable, with the same bits on every machine. None undoes it.

    It is the default `seed` of the sessions made from now on, as in `onnxruntime`. A session that
    was made with no seed at all also starts its sequence of runs again, with this one.
    """
    global _default
    _default = as_seed(seed)
    for reference in _followers.valuerefs():
        if (session := reference()) is not None:
            session._set_generator(_default, 0)


def start_generator(session: _core.Model, seed: int | None, runs: int = 0) -> None:
    session._set_generator(_default if seed is None else seed, runs)
    if seed is None and _default is None:
        _followers[id(session)] = session
