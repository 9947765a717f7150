"""The compiles of a model that depend on what it is fed.

An input may set a rank, an axis or a scale, which the compiler has to know, and an initializer is a
constant until the caller feeds it. Code also assumes that axes of one name are equal, that a
symbolic extent is not 1 where it would broadcast, and so on, and a run fails if that is not so. A
variant is a compile for one such case.
"""

import os
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import IntEnum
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

# What exporters write for an extent that has no name.
_PLACEHOLDERS = ("?", "-1", "None")


class _Surprise(IntEnum):
    """What a run has met that its compile did not allow for. As `Surprise` in the library."""

    NONE = 0
    NAMES = 1
    ONE = 2
    EXTENT = 3
    RANK = 4


def _key(need: Need, array: NDArray[Any] | _core.DeviceArray) -> Hashable:
    """As much of the input as a variant that meets the need is compiled for."""
    if need.kind == NeedKind.VALUE:
        return array.shape, np.asarray(array).tobytes()
    return array.shape if need.kind == NeedKind.SHAPE else array.shape[need.axis : need.axis + 1]


class _Case(NamedTuple):
    """What a variant is compiled for, besides its needs."""

    initializers: frozenset[str]
    shapes: tuple[str, ...]  # values of the option "shape"
    options: tuple[tuple[str, str], ...] = ()  # those that failures have asked for


class _Failure(NamedTuple):
    surprise: int
    message: str
    next_case: _Case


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

    def model_for(
        self, feed: Mapping[str, ArrayLike], usual: _core.Model | None = None
    ) -> _core.Model:
        """The first variant to try on a feed. `usual` is the compile that knew nothing of it."""
        inputs = [port.name for port in self.survey.inputs]
        for name in feed:
            if name not in self._ports:
                raise Error(f"the model has no input {name!r}; its inputs are {list(self._ports)}")
        if missing := [name for name in inputs if name not in feed]:
            raise Error(f"these inputs are missing: {missing}")
        case = self._case_of(feed)
        if usual is None or case.initializers:
            return self._model_of(feed, case)
        try:
            return self._model_of(feed, case) if case.shapes else usual
        except Error:
            return usual  # it takes one element as a scalar, and explains any other mismatch

    def model_instead(
        self, feed: Mapping[str, ArrayLike], error: BaseException, tried: list[_Failure]
    ) -> _core.Model | None:
        """The next variant to try on a feed whose run has failed, or None to let the error stand.

        `tried` starts empty, and is handed back with each further failure of that run.
        """
        if not isinstance(error, Error):
            return None
        surprise, key, value = _core.remedy(str(error).encode(errors="replace"))
        mendable = error.status == "argument" and surprise != _Surprise.NONE
        try:
            for case in self._cases_after(feed, surprise, (key, value), tried) if mendable else ():
                tried.append(_Failure(surprise, str(error), case))
                if model := self._model_if_valid(feed, case):
                    return model
        except Error as refusal:
            raise Error(
                f"{error}. A variant for these inputs cannot be made: {refusal}", refusal.status
            ) from None
        first = tried[0] if tried else None
        if first and first.surprise == _Surprise.NAMES and first.message != str(error):
            raise Error(f"{first.message}. Compiled so, it fails too: {error}", error.status)
        return None

    def run(self, names: list[str], feed: Mapping[str, ArrayLike]) -> list[Any]:
        """Runs whichever variant takes the feed."""
        model = self.model_for(feed)
        tried: list[_Failure] = []
        while True:
            try:
                return model.run(names, feed)
            except Error as error:
                if not (other := self.model_instead(feed, error, tried)):
                    raise
                model = other

    def _cases_after(
        self,
        feed: Mapping[str, ArrayLike],
        surprise: int,
        option: tuple[str, str],
        tried: list[_Failure],
    ) -> list[_Case]:
        """Those that may mend a failure and have not been tried, with the fastest code first."""
        plain = self._case_of(feed)
        last = tried[-1].next_case if tried else plain
        lifted = last._replace(options=tuple(dict([*last.options, option]).items()))
        cases = [lifted if surprise == _Surprise.RANK else lifted._replace(shapes=plain.shapes)]
        if surprise == _Surprise.NAMES and plain.shapes:
            cases.insert(0, plain)
        if surprise == _Surprise.ONE and ("extents", "any") not in last.options:
            ones = self._case_of(feed, fix_ones=True).shapes
            cases[:0] = [last._replace(shapes=ones)] if ones != last.shapes else []
        return [case for case in cases if all(case != failure.next_case for failure in tried)]

    def _model_if_valid(self, feed: Mapping[str, ArrayLike], case: _Case) -> _core.Model | None:
        try:
            return self._model_of(feed, case)
        except Error as refusal:
            if refusal.status in ("argument", "model"):
                return None
            raise

    def _case_of(self, feed: Mapping[str, ArrayLike], fix_ones: bool = False) -> _Case:
        """Axes of one name stay one dimension as far as the feed has them equal."""
        bound = {str(value).rpartition("=")[0] for key, value in self.settings if key == "dim"}
        renamed: dict[str, dict[int, str]] = {}  # by name and extent
        shapes = []
        for number, port in enumerate(port for port in self._ports.values() if port.name in feed):
            given = self._array(feed, port.name).shape
            items = ["1"] * len(given) if not port.shape and set(given) == {1} else []
            for axis, (dim, extent) in enumerate(zip(port.shape, given, strict=False)):
                if isinstance(dim, int) or dim in bound:
                    items.append("?")
                elif fix_ones and extent == 1:
                    items.append("1")
                elif dim is None or dim in _PLACEHOLDERS:
                    items.append("?")
                else:
                    names = renamed.setdefault(dim, {extent: "?"})
                    items.append(names.setdefault(extent, f"input{number}_axis{axis}"))
            if set(items) - {"?"}:
                shapes.append(f"{port.name}={','.join(items)}")
        inputs = (port.name for port in self.survey.inputs)
        return _Case(frozenset(feed).difference(inputs), tuple(shapes))

    def _model_of(self, feed: Mapping[str, ArrayLike], case: _Case) -> _core.Model:
        variant = self._find(feed, case)
        if not variant:
            with self._compiling.setdefault(os.getpid(), threading.Lock()):
                variant = self._find(feed, case) or self._compile(feed, case)
        variant.last_use = next(self._clock)
        return variant.model

    def _array(self, feed: Mapping[str, ArrayLike], name: str) -> NDArray[Any] | _core.DeviceArray:
        on_gpu = _core.gpu_borrow(feed[name], "input", name)
        return on_gpu or _core.as_input(feed[name], name, self._ports[name].type)

    def _find(self, feed: Mapping[str, ArrayLike], case: _Case) -> _Variant | None:
        for variant in sorted(self._kept, key=lambda kept: -len(kept.conditions)):
            if variant.case == case and all(
                _key(need, self._array(feed, need.input)) == key for need, key in variant.conditions
            ):
                return variant
        return None

    def _compile(self, feed: Mapping[str, ArrayLike], case: _Case) -> _Variant:
        settings = [*self.settings, *(("feed", name) for name in sorted(case.initializers))]
        settings += [("shape", shape) for shape in case.shapes]
        # An extent that sets a rank has changed once, so it may take any number of values.
        if any(need.kind == NeedKind.DIM for kept in self._kept for need, _ in kept.conditions):
            settings.append(("ranks", "usual"))
        settings += case.options
        conditions = []
        needs = (self._survey(settings) if settings != self.settings else self.survey).needs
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
