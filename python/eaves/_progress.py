"""Shows a compile's progress on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ERASE_LINE = "\r\x1b[K"


@contextmanager
def progress_line() -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function that redraws one line of stderr, if that is a terminal; erases it after."""
    stream = sys.stderr
    on_terminal = stream is not None and hasattr(stream, "isatty") and stream.isatty()
    drawn = False

    def draw(phase: str, done: int, total: int) -> None:
        nonlocal drawn
        if on_terminal:
            count = f" {done}/{total}" if total > 1 else ""
            print(f"{ERASE_LINE}eaves: {phase}{count}", end="", file=stream, flush=True)
            drawn = True

    try:
        yield draw
    finally:
        if drawn:
            print(ERASE_LINE, end="", file=stream, flush=True)
