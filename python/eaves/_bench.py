"""Benchmarks that time only what is correct."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from eaves import _core
from eaves._error import Error
from eaves._request import Isa, Listener, Math, as_keyword_options, as_settings

Path = str | os.PathLike[str]


def bench(
    model: Path | None = None,
    *,
    inputs: Mapping[str, Path] | None = None,
    expect: Mapping[str, Path] | None = None,
    threads: int | None = None,
    math: Math | None = None,
    isa: Isa | None = None,
    device: str | None = None,
    dims: Mapping[str, int] | None = None,
    schedules: Mapping[str, str] | None = None,
    seed: int | None = None,
    **flags: float | Path | Sequence[str] | None,
) -> dict[str, Any]:
    """Does what `eaves bench` does, and returns its JSON document.

    Each of `flags` is one of the command's, with underscores for its dashes. A list gives it once
    for each item. `inputs` and `expect` name files. A sample that fails raises nothing: it is in
    the document's "failures".
    """
    if not isinstance(model, str | os.PathLike | None):
        raise Error(f"a benchmark takes a model's path, not {type(model).__name__}")
    settings = [
        (key, os.fsencode(f"{name}={os.fspath(path)}"))
        for key, files in (("input", inputs), ("expect", expect))
        for name, path in (files or {}).items()
    ]
    settings += as_keyword_options(flags)
    options = as_settings(
        dims, schedules, threads=threads, math=math, isa=isa, device=device, seed=seed
    )
    with Listener() as listener:
        text = _core.bench(os.fspath(model or ""), options, listener, settings)
    document: dict[str, Any] = json.loads(text)
    return document
