"""RunOptions.terminate and Ctrl-C stop a long run soon, and leave the session usable."""

import functools
import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import numpy as np
import onnxruntime
import pytest

import eaves
from cuda_support import model_of
from helpers import assert_same_bits, message_of

# Each runs for minutes on its first feed. Its second is small, and comes with the result.
LOOP = model_of("""(int64 n, float[4] x) => (float[4] y) {
    y = Loop(n, , x) <body = step (int64 i, bool go, float[4] a) => (bool more, float[4] b) {
        more = Identity(go)
        b = Neg(a)
    }>
}""")
ONES = np.ones(4, np.float32)
LOOPS = LOOP, {"n": np.array(2**31 - 1), "x": ONES}, {"n": np.array(3), "x": ONES}, -ONES

# One kernel, since the table of differences is never stored.
PAIRS = model_of("""(float[n, 1] a, float[m] b) => (float y) {
    difference = Sub(a, b)
    size = Abs(difference)
    y = ReduceMax<keepdims = 0>(size)
}""")
MANY, FEW = (
    {"a": np.zeros((n, 1), np.float32), "b": np.zeros(n, np.float32)} for n in (2_000_000, 5)
)
KERNEL = PAIRS, MANY, FEW, np.array(0, np.float32)

# Its tasks are few, and each is as long as the window.
WINDOW = model_of(
    """(float[1, 1, n] x, float[1, 1, k] w) => (float[1, 1, ?] y) { y = Conv(x, w) }"""
)
LONG, SHORT = (
    {"x": np.ones((1, 1, 2 * n), np.float32), "w": np.ones((1, 1, n), np.float32)}
    for n in (2_000_000, 2)
)
CONVOLUTION = WINDOW, LONG, SHORT, np.full((1, 1, 3), 2, np.float32)

# One fusion group, whose scores would take 800 GB if they were stored.
ATTENTION = model_of("""(float[4, n, 2] q, float[4, 2, m] k, float[4, m, 2] v)
    => (float[4, n, 2] y) {
    scores = MatMul(q, k)
    weights = Softmax(scores)
    y = MatMul(weights, v)
}""")
BOOK, WORD = (
    {
        "q": np.ones((4, n, 2), np.float32),
        "k": np.ones((4, 2, m), np.float32),
        "v": np.ones((4, m, 2), np.float32),
    }
    for n, m in ((1_000_000, 50_000), (3, 2))
)
GROUP = ATTENTION, BOOK, WORD, np.ones((4, 3, 2), np.float32)


@contextmanager
def stopped_by(action, within=1):
    """Does it once the run is under way. The bound is of CPU time, as the machine may be busy."""
    clock = functools.partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    done, start, spent = threading.Event(), clock(), []

    def wait_and_act():
        while clock() < start + 0.05 and not done.wait(0.01):
            pass
        spent.append(time.process_time())
        action()

    thread = threading.Thread(target=wait_and_act)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert time.process_time() - spent[0] < within


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


@contextmanager
def handled_by(handler):
    before = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def check_both_ways(case, **settings):
    model, long, short, expected = case
    session, options = eaves.InferenceSession(model, **settings), eaves.RunOptions()
    for _ in range(2):  # so that the session has learnt that runs can be quick
        assert_same_bits(session.run(None, short)[0], expected)
    with (
        handled_by(signal.default_int_handler),
        stopped_by(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        session.run(None, long)
    with stopped_by(lambda: setattr(options, "terminate", True)):
        message_of("cancelled", lambda: session.run(None, long, options))
    assert_same_bits(session.run(None, short)[0], expected)


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        (LOOPS, {}),
        (LOOPS, {"engine": "interpreter"}),
        (KERNEL, {"threads": 2}),
        (KERNEL, {"math": "strict"}),
        (GROUP, {"threads": 2}),
        (CONVOLUTION, {"threads": 2}),
        (CONVOLUTION, {"optimize": "none"}),
        (CONVOLUTION, {"engine": "interpreter"}),
    ],
)
def test_a_long_run(case, settings):
    check_both_ways(case, **settings)


def test_a_loop_on_a_gpu(gpu):
    check_both_ways(LOOPS, device="cuda")


@pytest.mark.parametrize("ort", [eaves, onnxruntime], ids=lambda module: module.__name__)
def test_terminate_lasts_until_it_is_cleared(ort):
    _, long, short, expected = LOOPS
    session, options = ort.InferenceSession(LOOP), ort.RunOptions()
    binding = session.io_binding()
    binding.bind_output("y")
    for name, array in long.items():
        binding.bind_cpu_input(name, array)
    with (
        stopped_by(lambda: setattr(options, "terminate", True)),
        pytest.raises(Exception, match="terminate"),
    ):
        session.run_with_iobinding(binding, options)
    with pytest.raises(Exception, match="terminate"):
        session.run(None, short, run_options=options)
    options.terminate = False
    assert_same_bits(session.run(None, short, options)[0], expected)


def test_options_stop_all_their_runs_and_no_others():
    session, statuses = eaves.InferenceSession(LOOP), []
    first, second = eaves.RunOptions(), eaves.RunOptions()

    def run(options):
        try:
            session.run(None, LOOPS[1], options)
        except eaves.Error as error:
            statuses.append(error.status)

    threads = [threading.Thread(target=run, args=[options]) for options in (first, first, second)]
    for thread in threads:
        thread.start()
    time.sleep(0.1)
    first.terminate = True
    threads[0].join()
    threads[1].join()
    threads[2].join(0.05)
    survived = threads[2].is_alive()
    second.terminate = True
    threads[2].join()
    assert survived and statuses == ["cancelled"] * 3


def test_a_request_that_is_withdrawn_at_once_leaves_no_half_done_result():
    session, options = eaves.InferenceSession(PAIRS), eaves.RunOptions()

    def blink():
        options.terminate = True
        options.terminate = False

    with stopped_by(blink):
        message_of("cancelled", lambda: session.run(None, MANY, options))


def test_a_handler_that_raises_nothing_lets_the_run_finish():
    model = model_of("""(int64 n, float[4] x) => (float[4] y) {
        start = RandomUniformLike(x)
        y = Loop(n, , start) <body = step (int64 i, bool go, float[4] a) => (bool c, float[4] b) {
            c = Identity(go)
            b = Neg(a)
        }>
    }""")
    session, heard = eaves.InferenceSession(model, seed=1), []
    with handled_by(lambda *_: heard.append(1)), stopped_by(interrupt, within=60):
        (y,) = session.run(None, {"n": np.array(6_000_000), "x": ONES})
    assert len(heard) == 1
    assert_same_bits(y, eaves.InferenceSession(model, seed=1).run(None, {"n": 0, "x": ONES})[0])


def test_a_stopped_run_leaves_a_state_that_it_updates_in_place():
    model = model_of("""(float[4] x, float[n, 1] a, float[m] b) => (float[4] next, float y) {
        next = Neg(x)
        difference = Sub(a, b)
        y = ReduceMax<keepdims = 0>(difference)
    }""")
    session, state = eaves.InferenceSession(model), ONES.copy()
    binding = session.io_binding()
    for name, value in {**MANY, "x": state}.items():
        binding.bind_cpu_input(name, value)
    binding.bind_ortvalue_output("next", eaves.OrtValue.ortvalue_from_numpy(state))
    binding.bind_output("y")
    with (
        handled_by(signal.default_int_handler),
        stopped_by(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        session.run_with_iobinding(binding)
    assert_same_bits(state, ONES)


def test_terminate_stops_the_compile_of_a_variant(tmp_path, monkeypatch):
    (tmp_path / "slow-cc").write_text("#!/bin/sh\nexec sleep 100\n")
    (tmp_path / "slow-cc").chmod(0o700)
    monkeypatch.setenv("CC", str(tmp_path / "slow-cc"))
    model = model_of("(float[4] x, int64[1] axes) => (float[1] y) { y = ReduceSum(x, axes) }")
    session, options = eaves.InferenceSession(model), eaves.RunOptions()
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    message_of("cancelled", lambda: session.run(None, {"x": ONES, "axes": [0]}, options))


def test_verify_in_python():
    with (
        handled_by(signal.default_int_handler),
        stopped_by(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        eaves.verify(LOOP, LOOPS[1], levels=["O2"])


@pytest.mark.parametrize("command", ["run", "verify", "bench"])
def test_the_command(command, eaves_exe, tmp_path):
    (tmp_path / "loop.onnx").write_bytes(LOOP)
    np.save(tmp_path / "n.npy", LOOPS[1]["n"])
    np.save(tmp_path / "x.npy", ONES)
    words = [eaves_exe, command, "loop.onnx", "--input=n=n.npy", "--input=x=x.npy"]
    with subprocess.Popen(words, cwd=tmp_path) as process:
        try:
            while cpu_seconds(process.pid) < 0.2:
                assert process.poll() is None
                time.sleep(0.01)
            process.terminate()  # which it takes as it does Ctrl-C, and no shell has ignored
            assert process.wait(10) == -signal.SIGTERM
        finally:
            process.kill()


def cpu_seconds(process):
    with open(f"/proc/{process}/stat") as file:
        return int(file.read().rpartition(")")[2].split()[11]) / os.sysconf("SC_CLK_TCK")


# For the library and for a deployed model, whose calls the macros hide.
STOPPER = r"""
#include <assert.h>
#include <signal.h>
#include <stdint.h>
#include <unistd.h>
#ifdef DEPLOYED
#include "net.h"
#define NAME(x) net_##x
#define RUN() net_run(context, inputs, &output, 0)
#define CANCELLED(result) ((result) == NET_ERROR_CANCELLED)
#else
#include "eaves.h"
#define NAME(x) eaves_##x
#define eaves_set_terminate eaves_context_set_terminate
#define RUN() eaves_context_run(context, inputs, &output)
#define CANCELLED(result) (eaves_error_status(result) == EAVES_ERROR_CANCELLED)
#endif

static NAME(context) *context;
static void on_alarm(int number) { NAME(set_terminate)(context, 1); }

int main(void) {
#ifdef DEPLOYED
    context = net_context_new(net_load("net.weights", 0, 0), 0);
#else
    eaves_model *model;
    assert(!eaves_model_load("loop.onnx", 0, &model) && !eaves_context_new(model, &context));
#endif
    int64_t n = INT32_MAX;
    float x[4] = {1, 2, 3, 4};
    NAME(tensor) inputs[] = {{7, 0, {0}, &n}, {1, 1, {4}, x}}, output = inputs[1];
    signal(SIGALRM, on_alarm);
    ualarm(50000, 0);
    assert(CANCELLED(RUN()));
    n = 3;
    assert(CANCELLED(RUN()) && x[3] == 4);
    NAME(set_terminate)(context, 0);
    assert(!RUN() && x[3] == -4);
}
"""


def test_from_a_signal_handler_in_c(cli, eaves_exe, tmp_path, monkeypatch, pytestconfig):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop.onnx").write_bytes(LOOP)
    (tmp_path / "main.c").write_text(STOPPER)
    cli("compile", "loop.onnx", "-o", ".", "--isa=generic")
    library = eaves_exe.with_name("libeaves.so")
    for words in (
        ["-DDEPLOYED", "net.c", "-lm", "-lpthread"],
        [f"-I{pytestconfig.rootpath}/include", library, f"-Wl,-rpath,{library.parent}"],
    ):
        subprocess.run(["cc", "main.c", *words], check=True)
        subprocess.run(["./a.out"], check=True, timeout=60)
