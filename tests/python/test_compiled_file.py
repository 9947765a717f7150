"""The .eaves file: machine code and weights that load with no C compiler."""

import json
import os
import platform
import random
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import eaves
import eaves_file
from helpers import assert_close, assert_same_bits, make_model, need, node, run_onnxruntime
from lookup_model import lookup_feed, lookup_model, read_outputs, write_case, write_script

ROOT = Path(__file__).resolve().parents[2]
MACHINE = platform.machine()
ISAS = ["generic", "avx2"] if MACHINE == "x86_64" else ["generic", "neon"]
QUICK = {"CC": "cc -O0"}
only_x86 = pytest.mark.skipif(MACHINE != "x86_64", reason="it needs an x86-64 host")


@pytest.fixture(scope="module")
def made(cli, tmp_path_factory):
    """The shared model's file for two instruction sets, and what `run` prints for its source."""
    folder = tmp_path_factory.mktemp("made")
    _, model, *inputs = write_case(folder)
    cli("compile", model, "-o", folder / "m.eaves", "--isa", ",".join(ISAS), env=QUICK)
    return (folder / "m.eaves").read_bytes(), cli("run", model, *inputs, env=QUICK).stdout


@pytest.fixture
def data(made):
    return made[0]


@pytest.fixture
def expected(made):
    return made[1]


@pytest.fixture
def run(data, tmp_path, monkeypatch):
    """Arguments that run m.eaves, in a directory with the model and its inputs."""
    monkeypatch.chdir(tmp_path)
    Path("m.eaves").write_bytes(data)
    return ["run", "m.eaves", *write_case(tmp_path)[2:]]


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """Writes tiny.onnx, which adds a constant, and is quick to compile."""
    monkeypatch.chdir(tmp_path)
    weights = {"w": np.arange(20000, dtype=np.float32)}
    model = make_model([node("Add", "x w", "y")], {"x": (np.float32, ["n", 20000])}, ["y"], weights)
    Path("tiny.onnx").write_bytes(model)


def described(cli, *arguments, **keywords):
    return json.loads(cli("inspect", *arguments, "--format=json", **keywords).stdout)


def test_it_needs_no_compiler_no_cache_and_no_name(cli, run, expected, tmp_path):
    os.rename("m.eaves", "my model.bin")
    run[1] = "my model.bin"
    bare = {"CC": "absent", "PATH": "", "EAVES_CACHE_DIR": "cache", "TMPDIR": "absent"}
    for isa in "native", *ISAS:
        process = cli(*run, "--isa", isa, "--output-dir=out", env=bare)
        assert (process.stdout.count("\n"), process.stderr) == (expected.count("\n"), "")
        outputs = zip(
            read_outputs(tmp_path / "out"),
            run_onnxruntime(lookup_model(), lookup_feed(3)),
            strict=True,
        )
        for actual, wanted in outputs:
            assert_close(actual, wanted)
        assert cli(*run, "--isa", isa, env=bare).stdout == expected
    assert not os.path.exists("cache")


def test_the_format_is_as_documented(data):
    contents = eaves_file.read(data)
    assert contents.settings == ["math=repro", "optimize=O2"]
    assert contents.inputs == [("x", "f32", ["batch", 70]), ("ids", "i64", ["batch"])]
    assert contents.outputs == [("y", "f32", ["batch", 45]), ("best", "i64", ["batch"])]
    assert [
        (b.target, b.architecture, b.module_version, b.code[:4], b.weights[:8])
        for b in contents.builds
    ] == [(isa, MACHINE, 2, b"\x7fELF", b"EAVESWTS") for isa in ISAS]


def test_inspect(cli, run):
    source, saved = described(cli, "model.onnx"), described(cli, "m.eaves", env={"CC": "absent"})
    for field in "inputs", "outputs", "dimensions", "compiles":
        assert saved[field] == source[field]
    assert source["compiled"] is None
    builds = [(b["target"], b["runs_here"], b["chosen"]) for b in saved["compiled"]["builds"]]
    assert builds == [(ISAS[0], True, False), (ISAS[1], True, True)]
    assert "(chosen)\ninputs:\n  x: f32[batch, 70]" in cli("inspect", run[1]).stdout


@pytest.mark.usefixtures("tiny")
def test_equal_weights_are_stored_once_and_the_file_repeats(cli):
    for name in "a.eaves", "b.eaves":
        cli("compile", "tiny.onnx", "-o", name, "--isa", ",".join(ISAS * 2), env=QUICK)
    data = Path("a.eaves").read_bytes()
    first, second = eaves_file.read(data).builds
    assert first.weights == second.weights
    assert data.count(first.weights) == 1
    assert data == Path("b.eaves").read_bytes()


def test_options_that_it_was_not_compiled_with(cli, run, expected):
    same = ["--math=repro", "--optimize=O2", "--threads=2", "--device=cpu", "--engine=compiler"]
    assert cli(*run, *same, "--dim=batch=3").stdout == expected
    for option in (
        "math=fast",
        "optimize=none",
        "engine=interpreter",
        "schedule=a=threads(m)",
        "shape=x=3,70",
        "value=ids=1,2,3",
        "feed=w",
        "entry=main",
    ):
        assert f"{option} cannot apply" in cli(*run, f"--{option}", status=1).stderr
    assert "tuning cannot apply" in cli(*run, "--tuning=t.json", status=1).stderr
    assert "no code for avx512" in cli(*run, "--isa=avx512", status=1).stderr
    assert "no dimension 'rows'" in cli(*run, "--dim=rows=3", status=1).stderr


def test_a_dimension_can_be_bound_afterwards(cli, run, data):
    assert "y: f32[5, 45]" in cli(*run[:2], "--dim=batch=5", "--random-inputs").stdout
    session = eaves.InferenceSession(data, dims={"batch": 5})
    assert session.get_inputs()[0].shape == [5, 70]
    assert session.run(None, lookup_feed(5))[0].shape == (5, 45)
    with pytest.raises(eaves.Error, match="'batch' is bound to 5, but is 3"):
        session.run(None, lookup_feed(3))


@pytest.mark.usefixtures("tiny")
def test_its_own_options_hold_and_may_be_repeated(cli):
    cli("compile", "tiny.onnx", "-o", "t.eaves", "--math=strict", "--dim=n=2", env=QUICK)
    for options in [], ["--math=strict", "--dim=n=2"]:
        assert "y: f32[2, 20000]" in cli("run", "t.eaves", "--random-inputs", *options).stdout
    for option in "--math=repro", "--dim=n=3":
        assert "math=strict, optimize=O2, dim=n=2" in cli("run", "t.eaves", option, status=1).stderr


@pytest.mark.usefixtures("run")
def test_what_needs_a_graph_says_so(cli):
    others = "-emit=c", "tune --tuning=t.json", "compile -o out", "compile -o again.eaves"
    for command in "verify", "analyze", "profile", "bench", *others:
        assert (
            "m.eaves: a .eaves file has machine code but no graph"
            in cli(*command.split(), "m.eaves", status=1).stderr
        )
    with pytest.raises(eaves.Error, match="no graph"):
        eaves.analyze("m.eaves", device="a100")


@pytest.mark.usefixtures("run")
def test_a_malformed_request(cli):
    for line, message in [
        ("-o out --isa=generic,avx2", "Several need -o FILE.eaves"),
        ("-o out.eaves --isa=generic,", "not ''"),
        ("-o out.eaves --isa=generic,sse", "not 'sse'"),
        ("-o out.eaves --main", "for C source"),
    ]:
        assert message in cli("compile", "model.onnx", *line.split(), status=2).stderr


def on_an_old_cpu(eaves_exe, *arguments):
    need("qemu-x86_64")
    command = ["qemu-x86_64", "-cpu", "Nehalem", eaves_exe, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@only_x86
def test_an_old_cpu_takes_what_it_can_run_and_refuses_the_rest(eaves_exe, run, data, expected):
    assert on_an_old_cpu(eaves_exe, *run).stdout == expected
    contents = eaves_file.read(data)
    Path("m.eaves").write_bytes(eaves_file.write(replace(contents, builds=contents.builds[1:])))
    process = on_an_old_cpu(eaves_exe, *run)
    assert process.returncode == 1
    assert "compiled for avx2 on x86_64, and this CPU lacks" in process.stderr
    assert "--isa=generic" in process.stderr


@only_x86
@pytest.mark.usefixtures("tiny")
def test_instructions_that_cc_adds_are_checked_too(cli, eaves_exe):
    cli("compile", "tiny.onnx", "-o", "t.eaves", "--isa=generic", env={"CC": "cc -march=haswell"})
    process = on_an_old_cpu(eaves_exe, "run", "t.eaves", "--random-inputs")
    assert process.returncode == 1
    assert "allowed to use avx, which this CPU lacks" in process.stderr


@only_x86
@pytest.mark.usefixtures("tiny")
def test_another_architecture_is_described_and_refused(cli):
    need("aarch64-linux-gnu-gcc")
    cli(
        "compile",
        "tiny.onnx",
        "-o",
        "t.eaves",
        "--isa=generic",
        env={"CC": "aarch64-linux-gnu-gcc -O0"},
    )
    reason = "compiled for generic on aarch64, and this machine is x86_64"
    assert reason in cli("run", "t.eaves", "--random-inputs", status=1).stderr
    report = described(cli, "t.eaves", status=1)
    assert report["inputs"][0]["shape"] == ["n", 20000]
    assert reason in report["problems"][0]["reason"]


@pytest.mark.usefixtures("gpu", "tiny")
def test_a_file_for_a_gpu(cli, data):
    cli("compile", "tiny.onnx", "-o", "t.eaves", "--device=cuda")
    bare = {"CC": "absent", "EAVES_LIBNVRTC": "absent"}
    expected = cli("run", "tiny.onnx", "--random-inputs", "--engine=interpreter").stdout
    assert cli("run", "t.eaves", "--random-inputs", env=bare).stdout == expected
    assert "runs here: if a GPU suits it" in cli("inspect", "t.eaves").stdout
    assert "compiled for a GPU" in cli("run", "t.eaves", "--device=cpu", status=1).stderr
    assert "no code for generic" in cli("run", "t.eaves", "--isa=generic", status=1).stderr
    with pytest.raises(eaves.Error, match="compiled for a CPU"):
        eaves.InferenceSession(data, device="cuda")


def test_what_a_later_release_may_write(cli, run, data, expected):
    contents = eaves_file.read(data)
    plain, best = contents.builds
    later = [replace(best, target="avx1024", code=b"?"), replace(best, module_version=3, code=b"?")]
    extended = eaves_file.write(
        replace(contents, builds=[*later, plain]), lambda index: index + b"more"
    )
    Path("m.eaves").write_bytes(extended)
    assert cli(*run).stdout == expected
    Path("m.eaves").write_bytes(eaves_file.write(replace(contents, builds=later)))
    assert "needs a later Eaves" in cli(*run, status=1).stderr
    Path("m.eaves").write_bytes(data[:8] + b"\2" + data[9:])
    assert "format version 2" in cli(*run, status=1).stderr


def test_a_file_that_is_cut_short_or_is_something_else(cli, run, data):
    for contents, message in [
        (b"", "the file is empty"),
        (lookup_model(), "not a compiled model"),
        (data.replace(b"\r\n", b"\n"), "not a compiled model"),
        (data + b"\n", "longer than its header says"),
        *((data[:length], "cut short") for length in (8, 39, 40, 300, 5000, len(data) - 1)),
    ]:
        Path("m.eaves").write_bytes(contents)
        for command in run, ["inspect", "m.eaves"]:
            stderr = cli(*command, status=1).stderr
            assert "m.eaves: " in stderr
            assert message in stderr


def test_weights_of_another_build_are_refused(data):
    contents = eaves_file.read(data)
    build = contents.builds[0]
    for weights, message in [
        (build.weights[:16] + bytes(16) + build.weights[32:], "for another model"),
        (build.weights[:-1], "cut short"),
    ]:
        with pytest.raises(eaves.Error, match=message):
            eaves.InferenceSession(
                eaves_file.write(replace(contents, builds=[replace(build, weights=weights)]))
            )


def test_a_flipped_bit_never_changes_an_answer(cli, run, data):
    feed = lookup_feed(3)
    wanted = eaves.InferenceSession(data).run(None, feed)[0]
    index_end = eaves_file.HEADER.size + eaves_file.HEADER.unpack_from(data)[3]
    best = eaves_file.read(data).builds[1]
    used = [range(index_end)]
    used += [range(at := data.rindex(part), at + len(part)) for part in (best.code, best.weights)]
    seeded = random.Random(0)
    for place in *range(8, index_end), *seeded.sample(range(index_end, len(data)), 200):
        damaged = bytearray(data)
        damaged[place] ^= 1 << seeded.randrange(8)
        if any(place in span for span in used):
            with pytest.raises(eaves.Error, match=r"damaged|cut short|format version"):
                eaves.InferenceSession(bytes(damaged))
        else:
            assert_same_bits(eaves.InferenceSession(bytes(damaged)).run(None, feed)[0], wanted)

    damaged = bytearray(data)
    damaged[eaves_file.PAGE + 100] ^= 1  # in the build that is not chosen
    Path("m.eaves").write_bytes(damaged)
    cli(*run)
    assert "its code fails its checksum" in cli("inspect", "m.eaves", status=1).stderr


def test_a_malformed_index_with_a_right_checksum(data):
    contents = eaves_file.read(data)
    for length in range(eaves_file.HEADER.unpack_from(data)[3]):
        with pytest.raises(eaves.Error, match="index is malformed"):
            eaves.InferenceSession(eaves_file.write(contents, lambda index, n=length: index[:n]))
    for edit in (
        lambda index: b"\xff" * 8 + index[8:],  # the length of a string
        lambda index: index[:-24] + struct.pack("<Q", 2**64 - 4096) + index[-16:],  # an offset
        lambda index: index[:-16] + struct.pack("<Q", 2**64 - 1) + index[-8:],  # a size
    ):
        with pytest.raises(eaves.Error, match="index is malformed"):
            eaves.InferenceSession(eaves_file.write(contents, edit))


@pytest.mark.usefixtures("tiny")
def test_loaded_models_keep_their_own_code_and_no_descriptor(cli, data):
    Path("real.eaves").write_bytes(data)
    os.symlink("real.eaves", "link.eaves")
    descriptors = len(os.listdir("/proc/self/fd"))
    first = eaves.InferenceSession("link.eaves")
    wanted = eaves.InferenceSession(data).run(None, lookup_feed(3))[0]
    cli("compile", "tiny.onnx", "-o", "link.eaves", env=QUICK)
    second = eaves.InferenceSession("link.eaves")
    assert os.path.islink("link.eaves")
    assert len(os.listdir("/proc/self/fd")) == descriptors
    assert_same_bits(first.run(None, lookup_feed(3))[0], wanted)
    assert second.run(None, {"x": np.ones((1, 20000), np.float32)})[0][0, 7] == 8


@pytest.mark.usefixtures("tiny")
def test_a_failure_leaves_the_old_file_and_nothing_else(cli, tmp_path):
    Path("t.eaves").write_text("old")
    compiler = write_script(
        tmp_path / "cc", 'case "$*" in */generic/*) exit 1;; esac; exec cc -O0 "$@"'
    )
    before = sorted(os.listdir())
    environment = {"CC": compiler, "TMPDIR": str(tmp_path)}
    cli(
        "compile",
        "tiny.onnx",
        "-o",
        "t.eaves",
        f"--isa={ISAS[1]},generic",
        env=environment,
        status=1,
    )
    assert (sorted(os.listdir()), Path("t.eaves").read_text()) == (before, "old")


# y = x * w[0] + w[1], where n must be at most 100. It stands for the files that users have kept, so
# it changes only if the names in module.h do.
VERSION_1 = r"""
#include "runtime/module.h"

static void scale(const RtCall *call, void *scratch, int64_t task) {
    const float *x = call->buffers[0], *w = call->buffers[1];
    ((float *)call->buffers[2])[task] = x[task] * w[0] + w[1];
}

enum { ZERO, N, MOST, VALUES };

static int plan(int phase, const int64_t *dims, int64_t *values) {
    values[ZERO] = 0, values[N] = dims[0], values[MOST] = 100;
    return 1;
}

static int yes(void) { return 1; }
static const char *const names[] = {"n"};
static const RtValue extents[] = {N};
static const int64_t fixed[] = {-1};
static const int dims[] = {0};

const char *eaves_missing_feature(void) { return 0; }

const RtModule eaves_module = {
    "generic", yes, yes, {5, 6}, 8, 1, 1, 1, 1, 1, 3, VALUES, 0, 0, 1, names,
    &(const RtPort){"x", 1, 4, 1, extents, fixed, dims, names, 0, 0, -1},
    &(const RtPort){"y", 1, 4, 1, extents, fixed, dims, names, 0, 0, -1},
    &(const RtCheck){N, MOST, 0, "scale", "n must be at most 100"},
    &(const RtLaunch){"scale", "scale", scale, N, 0, 3},
    (const RtBuffer[]){{RT_INPUT, 0, ZERO}, {RT_WEIGHTS, 0, ZERO}, {RT_OUTPUT, 0, ZERO}},
    &(const RtInstruction){RT_LAUNCH, 0, 1, 0},
    plan, ZERO, ZERO,
};
"""


def test_a_file_of_version_1_that_this_release_did_not_write(tmp_path):
    compiler = [
        "cc",
        "-shared",
        "-fPIC",
        "-I",
        ROOT / "src",
        "-xc",
        "-",
        "-o",
        tmp_path / "code.so",
    ]
    subprocess.run(compiler, input=VERSION_1, text=True, check=True)
    weights = struct.pack("<8s4Q", b"EAVESWTS", 1, 5, 6, 8).ljust(4096, b"\0") + struct.pack(
        "<2f", 2, 1
    )
    build = eaves_file.Build("generic", MACHINE, 1, (tmp_path / "code.so").read_bytes(), weights)
    ports = [("x", "f32", ["n"])], [("y", "f32", ["n"])]
    contents = eaves_file.Contents("eaves 0.1.0", ["math=repro", "optimize=O2"], *ports, [build])
    session = eaves.InferenceSession(eaves_file.write(contents))
    assert session.run(None, {"x": np.arange(3, dtype=np.float32)})[0].tolist() == [1, 3, 5]
    state = eaves.OrtValue.ortvalue_from_numpy(np.arange(3, dtype=np.float32))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    session.run_with_iobinding(binding)
    assert state.numpy().tolist() == [1, 3, 5]
    with pytest.raises(eaves.Error, match="at most 100"):
        session.run(None, {"x": np.arange(101, dtype=np.float32)})
