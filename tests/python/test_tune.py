"""Tuning files in compiles, and `eaves tune` as a user meets it.

Which schedules win depends on the clock, so the search's decisions are tested in
tests/c/tools/tune.
"""

import json
import os
import signal
import subprocess

import numpy as np
import onnx.parser
import pytest

import eaves
from helpers import assert_same_bits, make_model, node

PROGRAM = """
func.func @main(%x: tensor<?x256xf32> {dlc.dims = ["batch"]}, %w: tensor<256x200xf32>)
    -> tensor<?x200xf32> {
  %y = "dlc.matmul"(%x, %w) : (tensor<?x256xf32>, tensor<256x200xf32>) -> tensor<?x200xf32>
      loc("dense")
  %z = dlc.relu %y : tensor<?x200xf32>
  return %z : tensor<?x200xf32>
}
"""
# Of its one kernel. Users commit such keys: if this one changes, their files have gone stale.
SIGNATURE = "b333c75c9e11942e"
ISA = "generic"


def tuning(schedule="unroll(k=7)", target=ISA, signature=SIGNATURE, **fields):
    targets = {target: {signature: {"schedule": schedule}}}
    document = {"format": "eaves-tuning", "version": 1, "targets": targets, **fields}
    return json.dumps(document, indent=2)


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text(PROGRAM)
    return path


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "my tuning.json"
    path.write_text(tuning())
    return path


@pytest.fixture
def kernels(cli, model, file):
    def emit(*options, model=model, status=0):
        words = ["-emit=kernels", "-O2", model, "--isa", ISA, "--tuning", file]
        return cli(*words, *options, status=status)

    return emit


def test_an_entry_follows_the_kernel_into_another_model(kernels, tmp_path):
    def other(columns, activation):
        path = tmp_path / "other.onnx"
        nodes = [node("Tanh", "s", "t"), node("MatMul", "a b", "c"), node(activation, "c", "d")]
        shapes = {"s": ["other"], "b": [256, columns], "a": ["batch", 256]}
        inputs = {name: (np.float32, shape) for name, shape in shapes.items()}
        path.write_bytes(make_model(nodes, inputs, ["t", "d"]))
        return kernels(model=path)

    for same in kernels(), other(200, "Relu"):
        assert "unroll(k=7)" in same.stdout
        assert not same.stderr
    for different in other(208, "Relu"), other(200, "Abs"), kernels("--math=strict"):
        assert "unroll(k=7)" not in different.stdout
        assert "no entry matches" in different.stderr


def test_a_schedule_by_hand_replaces_the_entry_whole(kernels, model):
    by_option = kernels("--schedule", "k0_dense=stage()")
    model.write_text(PROGRAM.replace("(%x, %w) :", '(%x, %w) {schedule = "stage()"} :'))
    for result in by_option, kernels():
        assert "stage()" in result.stdout
        assert "unroll(k=7)" not in result.stdout


def test_crlf_a_bom_and_unknown_fields_are_fine(kernels, file):
    file.write_bytes(b"\xef\xbb\xbf" + tuning(note="mine").replace("\n", "\r\n").encode())
    assert "unroll(k=7)" in kernels().stdout


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (tuning("unroll(k=7) vector(k)"), f"targets.{ISA}.{SIGNATURE}.schedule is left out"),
        (tuning("unroll(k=7) prefetch(k)"), "column 13: expected tile"),
        (tuning(target="neon"), f"no entries for {ISA}"),
        (tuning(targets={}), None),
    ],
)
def test_an_entry_that_cannot_be_used_is_harmless(cli, kernels, model, file, text, warning):
    file.write_text(text)
    result = kernels()
    assert result.stdout == cli("-emit=kernels", "-O2", model, "--isa", ISA).stdout
    assert warning in result.stderr if warning else not result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (tuning().replace('"version": 1,', '"version": 1'), "my tuning.json:4:"),
        ("<<<<<<< HEAD\n" + tuning(), "my tuning.json:1:1: not valid JSON"),
        ("", "the tuning file is empty"),
        ("[]", "no tuning file"),
        (tuning(version=2), "the version is 2"),
        (tuning(version="1"), "version must be"),
        (tuning(targets=[]), "targets must be an object"),
        (tuning(targets={"neon": 3}), "targets.neon must be an object"),
        (tuning(signature="k0_dense"), f"targets.{ISA}.k0_dense: a key must be"),
        (tuning(schedule=7), f"targets.{ISA}.{SIGNATURE}.schedule must be a string"),
    ],
)
def test_a_bad_file_is_refused_and_left_alone(cli, kernels, model, file, text, message):
    file.write_text(text)
    assert message in kernels(status=1).stderr
    assert message in cli("tune", model, "--tuning", file, status=1).stderr
    assert file.read_text() == text


def test_the_entries_are_part_of_the_cache_key(cli, model, file, cache_dir):
    def run(text):
        file.write_text(text)
        result = cli("run", model, "--random-inputs", "--isa", ISA, "--tuning", file)
        return len(list(cache_dir.rglob("code.so"))), result

    builds, first = run(tuning())
    assert builds == 1
    assert run(tuning(note="no matter"))[0] == 1
    builds, stale = run(tuning("vector(k)"))
    assert (builds, stale.stdout) == (2, first.stdout)
    assert "is left out" in stale.stderr
    assert run(tuning("vector(k)"))[0] == 2


def test_a_session_takes_a_file(model, file):
    rng = np.random.default_rng(0)
    session = eaves.InferenceSession(model, isa=ISA, tuning=file)
    x, w = (port.name for port in session.get_inputs())
    feed = {x: rng.random((5, 256), np.float32), w: rng.random((256, 200), np.float32)}
    expected = eaves.InferenceSession(model, engine="interpreter").run(None, feed)
    assert_same_bits(session.run(None, feed)[0], expected[0])
    file.write_text(tuning("vector(d0)"))
    with pytest.warns(UserWarning, match="is left out"):
        eaves.InferenceSession(model, isa=ISA, tuning=str(file))
    with pytest.raises(eaves.Error, match=r"missing\.json"):
        eaves.InferenceSession(model, tuning=file.with_name("missing.json"))


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ([], 2, "needs --tuning FILE"),
        (["--tuning", "t.json", "--budget", "0"], 2, "--budget must be"),
        (["--tuning", "t.json", "--budget", "1m"], 2, "--budget must be"),
        (["--tuning", "nowhere/t.json"], 1, "cannot write nowhere/t.json"),
        (["--tuning", "t.json"], 1, "--dim batch=N"),
    ],
)
def test_a_bad_command_leaves_no_file(cli, model, options, status, message):
    assert message in cli("tune", model, *options, status=status, cwd=model.parent).stderr
    assert list(model.parent.iterdir()) == [model]


def test_the_report_covers_both_forms_of_the_model(cli, model, file):
    file.write_text(tuning(target="sparc"))
    options = ["--dim", "batch=20", "--budget", 0.01, "--threads", 1, "--format", "json"]
    report = json.loads(cli("tune", model, "--tuning", file, *options).stdout)
    symbolic, bound = report["forms"]
    assert symbolic["dims"] == [{"name": "batch", "value": 20, "bound": False}]
    assert bound["dims"] == [{"name": "batch", "value": 20, "bound": True}]
    assert symbolic["kernels"][0]["signature"] == SIGNATURE
    assert bound["kernels"][0]["kernel"] == "contract f32 b=1 m=20 n=200 k=256"
    assert file.read_text() == tuning(target="sparc")


def test_a_dimension_that_sets_a_rank_stays_bound(cli, tmp_path, file):
    model = tmp_path / "model.onnx"
    nodes = [node("Squeeze", "x", "a"), node("Relu", "a", "b"), node("Relu", "y", "c")]
    inputs = {"x": (np.float32, ["one", 4]), "y": (np.float32, ["free"])}
    model.write_bytes(make_model(nodes, inputs, ["b", "c"]))
    options = ["--dim", "one=1", "--dim", "free=9", "--budget", 0.01, "--format", "json"]
    forms = json.loads(cli("tune", model, "--tuning", file, *options).stdout)["forms"]
    bound = [{dim["name"] for dim in form["dims"] if dim["bound"]} for form in forms]
    assert bound == [{"one"}, {"one", "free"}]


def stop_after_a_round(eaves_exe, model, file, stop, env=None):
    """Everything that `eaves tune` wrote to stderr."""
    command = [eaves_exe, "tune", model, "--tuning", file, "--budget", "200", "--threads", "1"]
    scratch = file.parent / "scratch"
    scratch.mkdir()
    env = {**os.environ, "TMPDIR": str(scratch), **(env or {})}
    # A shell's background job, as the tests may be, inherits an ignored SIGINT.
    command = ["env", "--default-signal=INT", *command]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        lines = []
        for line in process.stderr:
            lines.append(line)
            if "round 1," in line:
                process.send_signal(stop)
    assert process.returncode == -stop, lines
    assert stop == signal.SIGKILL or not list(scratch.iterdir())
    return "".join(lines)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_a_whole_file(eaves_exe, tmp_path, file, stop):
    """The gate also has to follow a loop, a padded tensor, and extents that come from data."""
    text = """<ir_version: 8, opset_import: ["" : 17]>
        g (float[1, 8, 6, 6] x, float[8, 8, 2, 2] w) => (float[1, 8, 7, 7] y, int64[4, ?] at)
                <int64 trips = {3}> {
            r = Relu(x)
            c = Conv<pads = [1, 1, 1, 1]>(r, w)
            y = Loop(trips, "", c) <body = b (int64 i, bool go, float[1, 8, 7, 7] v)
                    => (bool more, float[1, 8, 7, 7] next) {
                more = Identity(go)
                next = Softmax(v)
            }>
            at = NonZero(r)
        }"""
    model = tmp_path / "model.onnx"
    onnx.save(onnx.parser.parse_model(text), model)
    file.write_text(tuning(target="sparc"))
    assert "warning" not in stop_after_a_round(eaves_exe, model, file, stop)
    assert json.loads(file.read_text())["targets"]["sparc"][SIGNATURE]["schedule"] == "unroll(k=7)"


def test_a_schedule_with_other_bits_is_rejected(eaves_exe, tmp_path, file):
    """A C compiler changes a constant in the candidates, in a way that the output hides."""
    model = tmp_path / "model.onnx"
    nodes = [node("MatMul", "x w", "a"), node("Mul", "a c", "b"), node("ArgMax", "b", "y", axis=1)]
    inputs = {"x": (np.float32, [16, 16]), "w": (np.float32, [16, 16])}
    model.write_bytes(make_model(nodes, inputs, ["y"], {"c": np.float32(4096)}))
    compiler = tmp_path / "cc"
    compiler.write_text(f"""#!/bin/sh
        for word; do case $word in {tmp_path}/scratch/*.c) sed -i s/4096/8192/ "$word";; esac; done
        exec {os.environ.get("CC", "cc")} "$@"
    """)
    compiler.chmod(0o755)
    file.unlink()
    stderr = stop_after_a_round(eaves_exe, model, file, signal.SIGINT, {"CC": str(compiler)})
    assert "rejected because the results change with it" in stderr
    assert "k0_" in stderr
    targets = json.loads(file.read_text())["targets"]
    assert not [
        e for entries in targets.values() for e in entries.values() if "k=16" in e["kernel"]
    ]


def test_a_benchmark_bundle_holds_the_file(cli, model, file, tmp_path):
    options = ["--dim", "batch=2", "--isa", ISA, "--tuning", file, "--min-time-ms", 1]
    file.write_text(tuning(target="neon"))
    result = cli("bench", model, *options, "--artifact-bundle-dir", tmp_path / "bundle")
    assert "O2" not in result.stderr
    file.unlink()
    cli("bench", "--replay", tmp_path / "bundle")
