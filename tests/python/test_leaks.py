"""A million runs and a thousand loads leave a process holding what it held before."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import eaves
from helpers import make_model, node

TESTS = Path(__file__).resolve().parents[1]

# Python loads this too, so that both are measured alike.
HOLDINGS = r"""
#include <malloc.h>
#include <stdio.h>
#include <time.h>
#include "support/process.h"

void print_holdings(void) {
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL); // for joined threads to go
    long mappings = 0, mapped = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (unsigned long from, to; fscanf(maps, "%lx-%lx%*[^\n]", &from, &to) == 2; mappings++)
        mapped += to - from;
    fclose(maps);
    struct mallinfo2 heap = mallinfo2();
    printf("%d %d %ld %ld %zu\n", count_threads(), count_entries("/proc/self/fd"), mappings,
           mapped - heap.arena, heap.uordblks + heap.hblkhd);
    fflush(stdout);
}
"""

# In both programs, one run in a thousand is large enough for threads, and one has a bad index.
FROM_C = r"""
#include <assert.h>
#include <eaves.h>
#include <stdlib.h>

void print_holdings(void);

static int64_t picks[4096];
static float rows[4096][64];

static void run(eaves_context *context, int number) {
    picks[0] = number % 1000 == 1 ? 99 : 3;
    eaves_tensor in = {EAVES_I64, 1, {number % 1000 ? 1 + number % 3 : 4096}, picks};
    eaves_tensor out = {.data = rows};
    assert(!eaves_context_bind(context, &in, &out));
    eaves_error *error = eaves_context_run(context, &in, &out);
    assert(picks[0] == 99 ? error != NULL : !error && rows[0][1] == 3 * 64 + 1);
    eaves_error_free(error);
}

static void use(const char *path, const char *key, const char *value, int runs) {
    eaves_options *options = eaves_options_new();
    eaves_model *model;
    eaves_context *context;
    assert(!eaves_options_set(options, key, value));
    eaves_error *error = eaves_model_load(path, options, &model);
    assert(!error == (runs > 0));
    if (!error) {
        assert(!eaves_context_new(model, &context));
        for (int number = 0; number < runs; number++) {
            run(context, number);
            if (runs > 1000 && number % 200000 == 1000)
                print_holdings();
        }
        eaves_context_free(context);
    }
    eaves_model_free(model);
    eaves_error_free(error);
    eaves_options_free(options);
}

int main(void) {
    use("model.onnx", "threads", "2", 1001001);
    for (int round = 0; round <= 1050; round++) {
        use("model.onnx", "threads", "2", 2);
        use("model.eaves", "threads", "2", 2);
        use("model.onnx", "dim", "absent=1", 0);
        use("model.eaves", "math", "fast", 0);
        if (round % 200 == 50)
            print_holdings();
    }
}
"""

FROM_PYTHON = """
import os
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import contextlib, ctypes, gc, pickle, sys
import numpy as np
import eaves

library = ctypes.CDLL("./holdings.so")
SMALL, LARGE, BAD = ({"picks": np.array(picks)} for picks in ([3], [3] * 4096, [99]))

def print_holdings():
    gc.collect()
    sys._clear_type_cache()  # which keeps the last 4096 names that were looked up
    library.print_holdings()

def run(session, small_runs):
    for _ in range(small_runs):
        session.run(None, SMALL)
    assert session.run(["rows"], input_feed=LARGE)[0][0, 1] == 3 * 64 + 1
    with contextlib.suppress(eaves.Error):
        session.run(None, BAD)
        sys.exit("a bad index passed")

session = eaves.InferenceSession("model.onnx", threads=2)
for round in range(1051):
    run(session, 998)
    if round % 200 == 50:
        print_holdings()
del session
for round in range(1051):
    run(pickle.loads(pickle.dumps(eaves.InferenceSession("model.onnx", threads=2))), 1)
    with contextlib.suppress(eaves.Error):
        eaves.InferenceSession("model.onnx", dims={"absent": 1})
        sys.exit("a bad option passed")
    if round % 200 == 50:
        print_holdings()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("leaks")
    table = np.arange(8 * 64, dtype=np.float32).reshape(8, 64)
    model = make_model(
        [node("Gather", "table picks", "rows")],
        {"picks": (np.int64, ["count"])},
        ["rows"],
        {"table": table},
    )
    (path / "model.onnx").write_bytes(model)
    eaves.InferenceSession(path / "model.onnx").save(path / "model.eaves")
    (path / "holdings.c").write_text(HOLDINGS)
    command = ["cc", "-shared", "-fPIC", f"-I{TESTS}/c", "holdings.c", "-o", "holdings.so"]
    subprocess.run(command, cwd=path, check=True)
    return path


def assert_nothing_grows(folder, *command):
    """The program reports before and after each fifth of the runs, and then of the loads."""
    # Python's objects count too, and the freed blocks that malloc keeps at hand do not.
    exact = {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    output = subprocess.check_output(command, cwd=folder, env=os.environ | exact, text=True)
    reports = np.array([line.split() for line in output.splitlines()], np.int64)
    for series in reports.reshape(2, 6, -1):
        # A leak shows in every fifth. A table of the interpreter's may grow in one.
        *counts, heap_bytes = np.median(np.diff(series, axis=0), axis=0)
        assert not any(counts) and heap_bytes < 1000, series


def test_from_c(folder, eaves_exe):
    (folder / "main.c").write_text(FROM_C)
    build = eaves_exe.parent
    links = ["./holdings.so", build / "libeaves.so", f"-Wl,-rpath,{build}"]
    subprocess.run(["cc", f"-I{TESTS.parent}/include", "main.c", *links], cwd=folder, check=True)
    assert_nothing_grows(folder, "./a.out")


def test_from_python(folder):
    assert_nothing_grows(folder, sys.executable, "-c", FROM_PYTHON)
