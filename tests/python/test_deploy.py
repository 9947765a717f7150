"""`eaves compile`: its files build without Eaves, and give the bits of `eaves run`."""

import os
import platform
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest

from helpers import assert_same_bits, make_model, need, node
from lookup_model import lookup_model, read_outputs, write_case

ON_X86 = platform.machine() == "x86_64"
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]

# Runs two models in one program, one of them from two threads at once, and counts allocations.
USER = r"""
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "one.h"
#include "two.h"

static _Thread_local int allocations;
#define COUNT(name, parameters, arguments) \
    void *__real_##name parameters;        \
    void *__wrap_##name parameters { allocations++; return __real_##name arguments; }
COUNT(malloc, (size_t n), (n))
COUNT(calloc, (size_t n, size_t m), (n, m))
COUNT(realloc, (void *p, size_t n), (p, n))
COUNT(mmap, (void *p, size_t n, int r, int f, int d, long o), (p, n, r, f, d, o))

// The pool grows by a crew in whichever run is the first to overlap another.
static _Thread_local int crews;
void *__real_aligned_alloc(size_t a, size_t n);
void *__wrap_aligned_alloc(size_t a, size_t n) { crews++; return __real_aligned_alloc(a, n); }

static float x[300][70];
static int64_t ids[300];
typedef struct { one_model *model; float y[300][45]; int64_t best[300]; } Work;

static void *work(void *state) {
    Work *w = state;
    one_context *context = one_context_new(w->model, NULL);
    one_tensor in[ONE_INPUT_COUNT] = {{.data = x}, {.data = ids}};
    one_tensor out[ONE_OUTPUT_COUNT] = {{.data = w->y}, {.data = w->best}};
    for (int i = 0; i < 20; i++) {
        int64_t batch = i % 2 ? 7 : 300;
        allocations = 0;
        assert(one_shapes(context, &batch, in, out, NULL) == 0);
        assert(one_tensor_bytes(&out[0]) == (size_t)batch * 45 * 4);
        assert(one_run(context, in, out, NULL) == 0);
        assert((allocations > 0) == (i == 0) && crews <= 2);
    }
    one_context_free(context);
    return NULL;
}

int main(void) {
    for (int i = 0; i < 300; i++)
        x[i][ids[i] = i % 50] = (float)i / 64;
    one_error error;
    assert(!one_load("two.weights", 0, &error) && error.status == ONE_ERROR_ARGUMENT);
    assert(!strcmp(one_dim_name(0), "batch") && !strcmp(one_output_name(1), "best"));

    static Work a, b, c;
    a.model = b.model = one_load("one.weights", 1, &error);
    work(&a);
    one_free(a.model);
    b.model = c.model = one_load("one.weights", 3, &error);
    work(&b);
    pthread_t thread;
    pthread_create(&thread, NULL, work, &c);
    work(&b);
    pthread_join(thread, NULL);
    one_free(b.model);
    assert(!memcmp(a.y, b.y, sizeof a.y) && !memcmp(a.y, c.y, sizeof a.y));

    static char bytes[1 << 16];
    FILE *file = fopen("two.weights", "rb");
    two_model *model = two_load_memory(bytes, fread(bytes, 1, sizeof bytes, file), 0, NULL);
    two_context *context = two_context_new(model, NULL);
    float value = 3, result;
    two_tensor in = {TWO_F32, 0, {0}, &value}, out = {.data = &result};
    assert(!two_bind(context, &in, &out, NULL) && !two_run(context, &in, &out, NULL));
    assert(result == 6);
    two_context_free(context);
    two_free(model);
    return fclose(file);
}
"""


def call(*command, status=0, **keywords):
    process = subprocess.run(command, capture_output=True, text=True, check=False, **keywords)
    assert process.returncode == status, process.stderr
    return process


def build(*compiler):
    assert not call(*compiler, "net.c", "net_main.c", "-lm", "-lpthread", "-o", "net").stderr


@pytest.fixture
def expected(cli, tmp_path, monkeypatch):
    """The outputs of `eaves run` on the shared model. The test works in its directory."""
    monkeypatch.chdir(tmp_path)
    cli(*write_case(tmp_path, batch=37), "--output-dir=expected")
    return read_outputs(tmp_path / "expected")


def assert_net_gives(expected, directory, *launcher):
    call(*launcher, "./net", "net.weights", "out/deep", "x.npy", "ids.npy", env={})
    for actual, wanted in zip(read_outputs(directory / "out/deep"), expected, strict=True):
        assert_same_bits(actual, wanted)


@pytest.mark.parametrize(
    ("isa", "compiler"),
    [
        ("native", ["gcc", "-O2"]),
        ("native", ["clang", "-O2", "-std=c11"]),
        ("generic", ["gcc", "-O2", "-std=c11"]),
    ],
)
def test_the_same_bits_as_run(cli, expected, tmp_path, isa, compiler):
    need(compiler[0])
    cli("compile", "model.onnx", "-o", ".", "--main", "--isa", isa, env={"CC": "absent"})
    build(*compiler, *STRICT)
    assert_net_gives(expected, tmp_path)


@pytest.mark.skipif(not ON_X86, reason="NEON is native here, and is tested as such")
def test_neon_under_emulation(cli, expected, tmp_path):
    need("aarch64-linux-gnu-gcc", "qemu-aarch64")
    cli("compile", "model.onnx", "-o", ".", "--main", "--isa=neon")
    build("aarch64-linux-gnu-gcc", "-O2", "-static", *STRICT)
    assert_net_gives(expected, tmp_path, shutil.which("qemu-aarch64"))


@pytest.mark.skipif(not ON_X86, reason="needs an x86-64 compiler")
@pytest.mark.usefixtures("expected")
def test_an_older_cpu_gets_a_message(cli):
    need("qemu-x86_64")
    cli("compile", "model.onnx", "-o", ".", "--main", "--isa=avx512")
    build("cc", "-O1", *STRICT)
    line = ["qemu-x86_64", "-cpu", "Nehalem", "./net", "net.weights", "out", "x.npy", "ids.npy"]
    assert "compiled for avx512, which this CPU lacks" in call(*line, status=1).stderr


def test_hostile_names_stay_text(cli, expected, tmp_path):
    name = '*/ "\\\n#error boom\n??/ %s%n @name@ \x1b é \\'
    model = lookup_model(x=name + "x", ids=name, y=name + "y", batch=name, gather=name)
    (tmp_path / "model.onnx").write_bytes(model)
    cli("compile", "model.onnx", "-o", ".", "--main")
    build("cc", "-std=c11", *STRICT)
    assert_net_gives(expected, tmp_path)
    np.save("ids.npy", np.full(37, 50))
    shown = name.replace("\n", r"\x0a").replace("\x1b", r"\x1b")
    process = call("./net", "net.weights", "out", "x.npy", "ids.npy", status=1)
    assert f"{shown}: index 50 is out of range" in process.stderr


@pytest.mark.usefixtures("expected")
def test_the_program_explains_its_failures(cli, tmp_path):
    cli("compile", "model.onnx", "-o", ".", "--main")
    cli("compile", "model.onnx", "-o", ".", "--name=other", "--math=strict")
    build("cc")
    (tmp_path / "cut.weights").write_bytes((tmp_path / "net.weights").read_bytes()[:-1])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    assert "WEIGHTS OUT_DIR x.npy ids.npy" in call("./net", status=2).stderr
    for line, message in [
        ("absent.weights out x.npy ids.npy", "cannot open absent.weights"),
        ("model.onnx out x.npy ids.npy", "not an Eaves weight file"),
        ("other.weights out x.npy ids.npy", "for another model"),
        ("cut.weights out x.npy ids.npy", "cut short"),
        ("net.weights out cut.npy ids.npy", "cut.npy: the array is cut short"),
        ("net.weights out ids.npy x.npy", "input 'x' has type i64"),
        ("net.weights x.npy x.npy ids.npy", "Not a directory"),
    ]:
        assert message in call("./net", *line.split(), status=1).stderr
    assert not os.path.exists("out")


@pytest.mark.usefixtures("expected")
@pytest.mark.parametrize("flags", [[], ["-fsanitize=thread"]], ids=["plain", "tsan"])
def test_two_models_threads_and_no_allocation(cli, tmp_path, flags):
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }")
    if flags and subprocess.call(f"cc {flags[0]} empty.c && ./a.out", shell=True):
        pytest.skip("ThreadSanitizer does not work here")
    double = make_model([node("Add", "x x", "y")], {"x": np.float32(0)}, ["y"])
    (tmp_path / "double.onnx").write_bytes(double)
    cli("compile", "model.onnx", "-o", ".", "--name=one")
    cli("compile", "double.onnx", "-o", ".", "--name=two")
    (tmp_path / "user.c").write_text(USER)
    wraps = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=mmap"
    call("cc", "-O1", *flags, *STRICT, "user.c", "one.c", "two.c", wraps, "-lm", "-lpthread")
    call("./a.out")


@pytest.mark.usefixtures("expected")
def test_only_the_interface_is_visible_and_cpp_can_use_it(cli, tmp_path):
    need("clang")
    cli("compile", "model.onnx", "-o", "made/here", "--name", "Tagger_2")
    files = sorted(os.listdir("made/here"))
    assert files == ["Tagger_2.c", "Tagger_2.h", "Tagger_2.weights"]
    call("clang", "-x", "c++", "-fsyntax-only", "-pedantic", *STRICT, "made/here/Tagger_2.h")
    call("cc", "-c", "made/here/Tagger_2.c")
    symbols = call("nm", "-gj", "--defined-only", "Tagger_2.o").stdout.split()
    assert "Tagger_2_run" in symbols
    assert all(symbol.startswith(("Tagger_2_", "eaves_shared_pool_")) for symbol in symbols)

    cli("compile", "model.onnx", "-o", "again", "--name", "Tagger_2")
    for name in files:
        assert (tmp_path / "again" / name).read_bytes() == (
            tmp_path / "made/here" / name
        ).read_bytes()


@pytest.mark.usefixtures("expected")
def test_a_failure_leaves_the_directory_as_it_was(cli, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (32768, 32768))

    (tmp_path / "old").mkdir()
    (tmp_path / "old/net.weights").write_text("precious")
    for directory in "old", "new":
        process = cli("compile", "model.onnx", "-o", directory, status=1, preexec_fn=limit_files)
        assert "net.c: File too large" in process.stderr
    assert os.listdir("old") == ["net.weights"]
    assert (tmp_path / "old/net.weights").read_text() == "precious"
    assert not os.path.exists("new")
