"""Threads that behave, as seen from a process of its own. tests/c/runtime has the pool's tests."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers import make_model, node

ROOT = Path(__file__).resolve().parents[2]

PRELUDE = """
import os, sys, threading, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np
import eaves

FEED = {"x": np.ones((8, 8, 32, 32), np.float32), "picks": np.arange(64) % 7}

def workers():
    return [int(task) for task in os.listdir("/proc/self/task") if int(task) != os.getpid()]

def started(**options):
    session = eaves.InferenceSession("model.onnx", **options)
    session.run(None, FEED)
    return session

def in_a_child(work):
    if (child := os.fork()) == 0:
        import signal, traceback
        signal.alarm(60)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has a model with a kernel of each kind that threads share, and a check of indices."""
    random = np.random.default_rng(0)
    nodes = [
        node("Conv", "x kernel", "features", pads=[1, 1, 1, 1]),
        node("Reshape", "features shape", "rows"),
        node("Softmax", "rows", "soft"),
        node("Transpose", "soft", "columns"),
        node("MatMul", "soft columns", "products"),
        node("Gather", "soft picks", "picked"),
        node("ReduceSum", "features", "total"),
    ]
    inputs = {"x": (np.float32, [8, 8, 32, 32]), "picks": (np.int64, [64])}
    constants = {"kernel": random.random((8, 8, 3, 3), np.float32), "shape": np.array([64, 1024])}
    path = tmp_path_factory.mktemp("threads")
    outputs = ["products", "picked", "total", "columns"]
    (path / "model.onnx").write_bytes(make_model(nodes, inputs, outputs, constants))
    return path


def call(*command, cwd):
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.fixture
def python(folder):
    return lambda script: call(sys.executable, "-c", PRELUDE + script, cwd=folder)


def test_models_share_workers_that_are_not_pinned_and_end_with_the_last(python):
    python("""
alone = started(threads=1)
assert workers() == []
sessions = [started(threads=count) for count in (2, 4, 3, 4, 2)]
assert len(workers()) == 3
assert all(os.sched_getaffinity(worker) == os.sched_getaffinity(0) for worker in workers())
del sessions
while workers():
    time.sleep(0.001)
""")


def test_the_default_count_keeps_to_the_affinity_mask(python):
    python("""
cpus = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, cpus[-1:])
first = started()
assert workers() == []
second = started(threads=3)
assert [os.sched_getaffinity(worker) for worker in workers()] == [{cpus[-1]}] * 2
""")


def test_idle_workers_are_never_scheduled(python):
    python("""
def activity():
    status = "".join(open(f"/proc/self/task/{worker}/status").read() for worker in workers())
    return [line for line in status.splitlines() if "State" in line or "ctxt" in line]

session = started(threads=4)
for spell in range(50):
    before = activity()
    time.sleep(0.2)
    if activity() == before and before.count("State:\\tS (sleeping)") == 3:
        sys.exit()
sys.exit(f"the workers stay busy: {before}")
""")


def test_a_child_forked_while_threads_run_gets_the_same_bits_with_new_workers(python):
    python("""
session = started(threads=3)
expected = [output.tobytes() for output in session.run(None, FEED)]
stop = threading.Event()

def check():
    assert [output.tobytes() for output in session.run(None, FEED)] == expected

def keep_running():
    while not stop.is_set():
        check()
    finished.append(True)

def check_and_load():
    check()
    assert len(workers()) == 2
    started(threads=2)

finished, others = [], [threading.Thread(target=keep_running, daemon=True) for _ in range(2)]
for other in others:
    other.start()
for _ in range(10):
    in_a_child(check_and_load)
stop.set()
for other in others:
    other.join()
assert finished == [True, True]
""")


def test_a_child_forked_during_a_compile_can_compile_the_same(python, folder, cache_dir):
    (folder / "sum.onnx").write_bytes(
        make_model(
            [node("ReduceSum", "x axes", "y")],
            {"x": (np.float32, [3]), "axes": (np.int64, [1])},
            ["y"],
        )
    )
    python("""
from eaves._request import Listener
compiling, forked, parent = threading.Event(), threading.Event(), os.getpid()

def pause(self, phase, done, total):
    if phase == "compiling" and os.getpid() == parent:
        compiling.set()
        forked.wait()

def check():
    assert session.run(None, {"x": [1.0, 2.0, 3.0], "axes": [0]})[0] == 6

Listener.progress = pause
os.register_at_fork(after_in_parent=forked.set)
session = eaves.InferenceSession("sum.onnx")
other = threading.Thread(target=check)
other.start()
compiling.wait()
in_a_child(check)
other.join()
""")


def test_a_child_forked_while_the_interpreter_runs_is_told_and_does_not_hang(python):
    python("""
session = eaves.InferenceSession("model.onnx", engine="interpreter")
other = threading.Thread(target=session.run, args=(None, FEED), daemon=True)
other.start()
clock = time.pthread_getcpuclockid(other.ident)
while time.clock_gettime(clock) < 0.01:
    time.sleep(0.001)

def refused():
    try:
        session.run(None, FEED)
    except eaves.Error as error:
        assert "forked while another thread" in str(error)

in_a_child(refused)
""")


# ThreadSanitizer needs a layout of memory that the kernel's randomising may not leave room for.
SANITIZED = ["setarch", "-R", "./sanitized"]
SANITIZE = ["gcc", "-O1", "-g1", "-fsanitize=thread", "-D_GNU_SOURCE", "-o", "sanitized"]


def test_the_pool_is_clean_under_thread_sanitizer(tmp_path):
    sources = [ROOT / "src/runtime" / name for name in ("pool.c", "system.c", "error.c")]
    sources += [ROOT / "tests/c/runtime/test_pool.c", f"-I{ROOT}/src", f"-I{ROOT}/tests/c"]
    call(*SANITIZE, *sources, "-lcmocka", "-lm", cwd=tmp_path)
    call(*SANITIZED, cwd=tmp_path)


# Three callers run two models at once. Some runs have a bad index, which several tasks report.
TWO_MODELS = r"""
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include "one.h"
#include "two.h"
#include "support/process.h"

enum { ELEMENTS = 8 * 8 * 32 * 32 };
static float x[ELEMENTS], expected[4][ELEMENTS];
static one_model *one;
static two_model *two;

static int run_one(one_context *context, float (*results)[ELEMENTS], int64_t pick) {
    int64_t picks[64];
    for (int i = 0; i < 64; i++)
        picks[i] = pick;
    one_tensor in[2] = {{.data = x}, {.data = picks}}, out[4];
    for (int i = 0; i < 4; i++)
        out[i].data = results[i];
    assert(!one_shapes(context, NULL, in, out, NULL));
    return one_run(context, in, out, NULL);
}

static void *call_both(void *unused) {
    float (*results)[ELEMENTS] = calloc(1, sizeof expected);
    one_context *first = one_context_new(one, NULL);
    two_context *second = two_context_new(two, NULL);
    for (int round = 0; round < 3; round++) {
        assert(run_one(first, results, 64) == ONE_ERROR_ARGUMENT);
        assert(!run_one(first, results, 5) && !memcmp(results, expected, sizeof expected));
        two_tensor in = {.data = x}, out = {.data = results[1]};
        assert(!two_shapes(second, NULL, &in, &out, NULL) && !two_run(second, &in, &out, NULL));
        assert(!memcmp(results[1], x, sizeof x));
    }
    one_context_free(first);
    two_context_free(second);
    free(results);
    return unused;
}

static void call_at_once(int count) {
    pthread_t callers[3];
    for (int i = 0; i < count; i++)
        assert(!pthread_create(&callers[i], NULL, call_both, NULL));
    for (int i = 0; i < count; i++)
        pthread_join(callers[i], NULL);
}

int main(void) {
    for (int i = 0; i < ELEMENTS; i++)
        x[i] = (float)(i % 97) / 97;
    one = one_load("one.weights", 1, NULL);
    one_context *context = one_context_new(one, NULL);
    assert(!run_one(context, expected, 5));
    one_context_free(context);
    one_free(one);

    one = one_load("one.weights", 4, NULL);
    two = two_load("two.weights", 3, NULL);
    call_at_once(1);
    assert(threads_come_to(1 + 3 + 1)); // this one, the workers, and the sanitizer's
    call_at_once(3);
    one_free(one);
    two_free(two);
    assert(threads_come_to(2));
}
"""


def test_two_deployed_models_share_a_pool_and_are_clean_under_thread_sanitizer(folder, cli):
    (folder / "small.onnx").write_bytes(
        make_model([node("Relu", "x", "y")], {"x": (np.float32, [8, 8, 32, 32])}, ["y"])
    )
    cli("compile", "model.onnx", "-o", ".", "--name=one", cwd=folder)
    cli("compile", "small.onnx", "-o", ".", "--name=two", cwd=folder)
    (folder / "main.c").write_text(TWO_MODELS)
    call(*SANITIZE, "main.c", "one.c", "two.c", "-I.", f"-I{ROOT}/tests/c", "-lm", cwd=folder)
    call(*SANITIZED, cwd=folder)
