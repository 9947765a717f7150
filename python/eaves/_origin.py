"""Where a session's model came from, for the compiles that it may need later."""

import os
from pathlib import Path
from typing import NamedTuple

from eaves._error import Error
from eaves._request import Source

Stamp = tuple[int, int] | None


def _stamp(path: str) -> Stamp:
    try:
        about = os.stat(path)
    except (OSError, ValueError):
        return None
    return about.st_size, about.st_mtime_ns


class Origin(NamedTuple):
    source: str | bytes  # an absolute path, or the file's contents
    stamp: Stamp = None

    @classmethod
    def of(cls, source: Source) -> "Origin":
        if isinstance(source, str):
            return cls(str(Path(source).absolute()), _stamp(source))
        return cls(bytes(source))

    def is_at_hand(self) -> bool:
        return isinstance(self.source, bytes) or _stamp(self.source) == self.stamp

    def unchanged(self) -> str | bytes:
        if not self.is_at_hand():
            raise Error(
                f"{self.source!r} must be read again, but has changed or gone since the session "
                "was made",
                "io",
            )
        return self.source

    def contents(self) -> bytes:
        source = self.unchanged()
        return Path(source).read_bytes() if isinstance(source, str) else source
