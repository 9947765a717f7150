"""More threads than cores: how much of its speed each engine keeps.

A crowded run is sometimes stalled for a whole time slice, so these rows use means, not medians.
"""

import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import onnxruntime

import eaves
from bench import timing
from bench.inputs import check_results, model_feed, tolerance_of
from bench.peers import open_session
from bench.report import Row

# The sessions that run at once, and the threads of each as a multiple of the cores.
CROWDS = [(1, 2), (1, 8), (4, 1)]


def seconds_per_run(runs: Sequence[Callable[[], object]]) -> float:
    """The inverse of their joint rate, when each is repeated by a thread of its own."""

    def rate(run: Callable[[], object]) -> float:
        timing.repeat(run, timing.WARM_UP_SECONDS, 1)
        return 1 / statistics.mean(timing.repeat(run, timing.BLOCK_SECONDS, timing.BLOCK_CALLS))

    timing.wait_until_idle()
    with ThreadPoolExecutor(len(runs)) as callers:
        return 1 / sum(callers.map(rate, runs))


def sides(name: str, path: Path, sessions: int, threads: int) -> list[Callable[[], float]]:
    """What measures Eaves, and what measures ONNX Runtime."""
    ours, theirs = (
        [open_session(engine, path, threads) for _ in range(sessions)]
        for engine in (eaves, onnxruntime)
    )
    feed = model_feed(name, ours[0].get_inputs(), 1, None)
    check_results(ours[0].run(None, feed), theirs[0].run(None, feed), tolerance_of(name))
    return [
        partial(seconds_per_run, [partial(session.run, None, feed) for session in side])
        for side in (ours, theirs)
    ]


def measure_crowd(name: str, path: Path, sessions: int, factor: int, rounds: int) -> Row:
    cores = len(os.sched_getaffinity(0))
    alone, crowded = sides(name, path, 1, cores), sides(name, path, sessions, factor * cores)
    ours_alone, theirs_alone, ours, theirs = timing.interleave(alone + crowded, rounds)
    kept = [
        timing.median(timing.Comparison(*pair).speed_ratios)
        for pair in ((ours, ours_alone), (theirs, theirs_alone))
    ]
    work = name + (f", {sessions} at once" if sessions > 1 else "")
    detail = f"Eaves keeps {kept[0]:.0%} of its speed, and ONNX Runtime {kept[1]:.0%}"
    ratios = timing.Comparison(ours, theirs).speed_ratios
    return Row(work, factor * cores, ratios, "x", detail, at_least=1.0)


def measure(name: str, path: Path, rounds: int) -> Iterator[Row]:
    return (measure_crowd(name, path, *crowd, rounds) for crowd in CROWDS)
