"""The compiles of a model that depend on what it is fed.

An input may set a rank, an axis or a scale, which the compiler has to know, and an initializer is a
constant until the caller feeds it. A symbolic extent broadcasts only if it is known to be 1. A
variant is a compile for one such case.
"""

import os
import re
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eaves import _core
from eaves._error import Error
from eaves._origin import Origin
from eaves._ports import Need, NeedKind, Port, Survey
from eaves._request import Listener, Settings

MOST_VARIANTS = 16

# The failures of a run in which an extent of 1 has met another.
_ONE_MEETS_OTHER = re.compile(
    r"broadcasting: .*, but they are (1 and \d+|\d+ and 1)\b"
    r"|^dimension .* is (1 in input .*, but \d+|\d+ in input .*, but 1) in input "
)


def _key(need: Need, array: NDArray[Any] | _core.DeviceArray) -> Hashable:
    """As much of the input as a variant that meets the need is compiled for."""
    if need.kind == NeedKind.VALUE:
        return array.shape, np.asarray(array).tobytes()
    return array.shape if need.kind == NeedKind.SHAPE else array.shape[need.axis : need.axis + 1]


class _Case(NamedTuple):
    """What a variant is compiled for, besides its needs."""

    initializers: frozenset[str]
    shapes: tuple[str, ...]  # values of the option "shape"


@dataclass
class _Variant:
    model: _core.Model
    case: _Case
    conditions: list[tuple[Need, Hashable]]
    last_use: int = 0


def code_settings(settings: Settings) -> Settings:
    """Those that still have an effect once a model is compiled."""
    return [setting for setting in settings if setting[0] in ("threads", "device")]


class Variants:
    """Compiles each variant when it is first needed, and keeps those used last. Thread-safe."""

    def __init__(self, origin: Origin, settings: Settings) -> None:
        self.origin = origin
        self.settings = settings
        self._surveyed: Survey | None = None  # cached_property would hold a lock across a fork
        self._by_name: Mapping[str, Port] = {}
        self._kept: tuple[_Variant, ...] = ()  # replaced whole, so that readers need no lock
        # By process, because a child of a fork may inherit a lock that nobody will release.
        self._compiling: dict[int, threading.Lock] = {}
        self._clock = count(1)

    @property
    def survey(self) -> Survey:
        """The model as the session's own options leave it."""
        self._surveyed = self._surveyed or self._survey(self.settings)
        return self._surveyed

    @property
    def _ports(self) -> Mapping[str, Port]:
        if not self._by_name:
            ports = (*self.survey.inputs, *self.survey.overridable)
            self._by_name = {port.name: port for port in ports}
        return self._by_name

    def export(self) -> dict[str, Any]:
        """What has been learnt and compiled, in built-in types alone."""
        survey = self.survey if self.origin.is_at_hand() else self._surveyed
        return {
            "survey": survey and (*([*map(tuple, rows)] for rows in survey[:4]), survey.compiled),
            "kept": [
                (code, tuple(kept.case), [(tuple(need), key) for need, key in kept.conditions])
                for kept in sorted(self._kept, key=lambda kept: kept.last_use)
                if (code := kept.model._code())
            ],
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        """Leaves out the variants that this machine cannot run, to be compiled again on demand."""
        self._surveyed = exported["survey"] and Survey.of(exported["survey"])
        for code, case, conditions in exported["kept"]:
            try:
                model = _core.Model(code, code_settings(self.settings), Listener())
            except Error as error:
                if error.status != "unsupported":
                    raise
                continue
            needs = [(Need(*need), key) for need, key in conditions]
            self._kept += (_Variant(model, _Case(*case), needs, next(self._clock)),)

    def model_for(self, feed: Mapping[str, ArrayLike], shapes: tuple[str, ...] = ()) -> _core.Model:
        inputs = [port.name for port in self.survey.inputs]
        for name in feed:
            if name not in self._ports:
                raise Error(f"the model has no input {name!r}; its inputs are {list(self._ports)}")
        if missing := [name for name in inputs if name not in feed]:
            raise Error(f"these inputs are missing: {missing}")
        case = _Case(frozenset(feed).difference(inputs), shapes)
        variant = self._find(feed, case)
        if not variant:
            with self._compiling.setdefault(os.getpid(), threading.Lock()):
                variant = self._find(feed, case) or self._compile(feed, case)
        variant.last_use = next(self._clock)
        return variant.model

    def model_that_broadcasts(
        self, feed: Mapping[str, ArrayLike], error: BaseException
    ) -> _core.Model | None:
        """The variant in which the feed's extents of 1 are fixed, if that may mend the error."""
        if not isinstance(error, Error) or not _ONE_MEETS_OTHER.search(str(error)):
            return None
        try:
            shapes = tuple(filter(None, (self._with_ones(feed, name) for name in sorted(feed))))
            return self.model_for(feed, shapes) if shapes else None
        except Error as refusal:
            if refusal.status in ("argument", "model"):
                return None
            raise Error(
                f"{error}. A variant in which the extent of 1 broadcasts cannot be made: {refusal}",
                refusal.status,
            ) from None

    def _with_ones(self, feed: Mapping[str, ArrayLike], name: str) -> str | None:
        axes = zip(self._ports[name].shape or (), self._array(feed, name).shape, strict=False)
        extents = ["1" if isinstance(dim, str) and extent == 1 else "?" for dim, extent in axes]
        return f"{name}={','.join(extents)}" if "1" in extents else None

    def _array(self, feed: Mapping[str, ArrayLike], name: str) -> NDArray[Any] | _core.DeviceArray:
        on_gpu = _core.gpu_borrow(feed[name], "input", name)
        return on_gpu or _core.as_input(feed[name], name, self._ports[name].type)

    def _find(self, feed: Mapping[str, ArrayLike], case: _Case) -> _Variant | None:
        for variant in self._kept:
            if variant.case == case and all(
                _key(need, self._array(feed, need.input)) == key for need, key in variant.conditions
            ):
                return variant
        return None

    def _compile(self, feed: Mapping[str, ArrayLike], case: _Case) -> _Variant:
        settings = [*self.settings, *(("feed", name) for name in sorted(case.initializers))]
        settings += [("shape", shape) for shape in case.shapes]
        conditions = []
        needs = (self._survey(settings) if any(case) else self.survey).needs
        while needs:  # meeting one may uncover more
            for need in needs:
                array = np.array(self._array(feed, need.input))
                settings.append((need, array))
                conditions.append((need, _key(need, array)))
            needs = self._survey(settings).needs
        with Listener() as listener:
            model = _core.Model(self.origin.unchanged(), settings, listener)
        variant = _Variant(model, case, conditions)
        latest = sorted(self._kept, key=lambda kept: -kept.last_use)
        self._kept = (variant, *latest[: MOST_VARIANTS - 1])
        return variant

    def _survey(self, settings: Settings) -> Survey:
        with Listener() as listener:
            return Survey.of(_core.survey(self.origin.unchanged(), settings, listener))
