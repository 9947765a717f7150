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
CROWDS = [(1, 1), (1, 2), (1, 8), (4, 1)]


def seconds_per_run(runs: Sequence[Callable[[], object]]) -> float:
    """The inverse of their joint rate, when each is repeated by a thread of its own."""

    def rate(run: Callable[[], object]) -> float:
        timing.repeat(run, timing.WARM_UP_SECONDS, 1)
        return 1 / statistics.mean(timing.repeat(run, timing.BLOCK_SECONDS, timing.BLOCK_CALLS))

    timing.wait_until_idle()
    with ThreadPoolExecutor(len(runs)) as callers:
        return 1 / sum(callers.map(rate, runs))


def measure(name: str, path: Path, rounds: int) -> Iterator[Row]:
    cores = len(os.sched_getaffinity(0))
    uncrowded: list[float] = []
    for sessions, factor in CROWDS:
        ours, theirs = (
            [open_session(engine, path, factor * cores) for _ in range(sessions)]
            for engine in (eaves, onnxruntime)
        )
        feed = model_feed(name, ours[0].get_inputs(), 1, None)
        check_results(ours[0].run(None, feed), theirs[0].run(None, feed), tolerance_of(name))
        mine, peer = (
            partial(seconds_per_run, [partial(session.run, None, feed) for session in side])
            for side in (ours, theirs)
        )
        comparison = timing.Comparison(*timing.interleave([mine, peer], rounds))
        seconds = [timing.median(comparison.ours), timing.median(comparison.theirs)]
        uncrowded = uncrowded or seconds
        detail = (
            f"Eaves keeps {uncrowded[0] / seconds[0]:.0%} of its speed, "
            f"ONNX Runtime {uncrowded[1] / seconds[1]:.0%}"
        )
        work = name + (f", {sessions} at once" if sessions > 1 else "")
        yield Row(work, factor * cores, comparison.speed_ratios, "x", detail, at_least=1.0)
