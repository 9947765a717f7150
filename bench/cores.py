"""The CPU's speed on many cores, against ONNX Runtime. A GPU's host is where those are at hand."""

import math
import os
import statistics
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import eaves
from bench.inputs import WrongResult, check_results, example_feed
from bench.peers import onnxruntime_run, open_session
from bench.report import Row, medians
from bench.speed import race
from bench.timing import median

MODELS = ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny", "minilm")
THREADS = (1, 4, 16)
BAR = 1.25  # for the geometric mean, at the most threads


def measure(paths: Mapping[str, Path], rounds: int, other_device: str) -> Iterator[Row | str]:
    """Every thread count must give the bits that `other_device` gives."""
    feeds, bits = {}, {}
    for name, path in paths.items():
        session = eaves.InferenceSession(path, device=other_device)
        feeds[name] = example_feed(session.get_inputs())
        bits[name] = [output.tobytes() for output in session.run(None, feeds[name])]
    for threads in THREADS:
        if threads > len(os.sched_getaffinity(0)):
            yield f"{threads} threads: skipped, since this machine has fewer cores"
            continue
        ratios = []
        for name, path in paths.items():
            ours = partial(open_session(eaves, path, threads).run, None, feeds[name])
            theirs = onnxruntime_run(path, feeds[name], threads)
            check_results(ours(), theirs())
            if [output.tobytes() for output in ours()] != bits[name]:
                raise WrongResult(f"{name} on {threads} threads lacks the bits of {other_device}")
            comparison, peer = race(ours, {"ONNX Runtime": theirs}, rounds)
            ratios.append(median(comparison.speed_ratios))
            yield Row(
                f"{name} on the CPU",
                threads,
                comparison.speed_ratios,
                "x",
                medians(comparison, peer),
            )
        bar = BAR if threads == THREADS[-1] else -math.inf
        mean = statistics.geometric_mean(ratios)
        yield Row("CPU: geometric mean", threads, [mean], "x", at_least=bar)
