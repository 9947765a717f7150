"""The operators' cases and the random graphs of the CPU's tests, on the GPU."""

import numpy as np
import pytest

from gpu_support import EXHAUSTIVE, expect_bits, seeds
from helpers import assert_close, assert_same_bits
from operator_cases import CASES, OPSET, model_of
from random_graphs import PLAIN, SETTINGS, branch, loop, random_graph
from test_random_graphs import roughen

CASES_IN_A_MODEL = 24


def batches(every):
    for opset in sorted({case.opset for case in CASES if case.opset >= OPSET}):
        cases = [case for case in CASES if case.opset == opset][::every]
        for first in range(0, len(cases), CASES_IN_A_MODEL):
            yield pytest.param(cases[first : first + CASES_IN_A_MODEL], id=f"{opset}-{first}")


def same_but_for_f64_functions(actual, expected):
    if expected.dtype == np.float64:
        assert_close(actual, expected, 1e-12)
    else:
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("cases", list(batches(1 if EXHAUSTIVE else 13)))
def test_operators(gpu, cases):
    model, feed = model_of(cases, symbolic=False)
    expect_bits(gpu, model, [feed], same_but_for_f64_functions)


@pytest.mark.parametrize("cases", list(batches(1 if EXHAUSTIVE else 53)))
def test_operators_with_symbolic_shapes(gpu, cases):
    model, feed = model_of(cases, symbolic=True)
    expect_bits(gpu, model, [feed], same_but_for_f64_functions)


def check_graph(gpu, graph, seed):
    feeds = [roughen(graph.feed(setting), graph.numbers) for setting in range(len(SETTINGS))]
    model, math = graph.model().SerializeToString(), "strict" if seed % 4 == 3 else "repro"
    expect_bits(gpu, model, feeds, same_but_for_f64_functions, math)


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_random_graphs(gpu, seed):
    check_graph(gpu, random_graph(seed), seed)


@pytest.mark.parametrize("seed", seeds(3, 20))
def test_branches_and_loops(gpu, seed):
    check_graph(gpu, random_graph(seed, (*PLAIN[:4], branch, loop)), seed)
