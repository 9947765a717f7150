"""The `eaves` command: what it reads, what it reports, and how it fails."""

import contextlib
import json
import os
import platform
import pty
import subprocess

import numpy as np
import pytest
from onnx import numpy_helper

from helpers import assert_close, assert_same_bits, make_model, node, run_onnxruntime
from lookup_model import lookup_feed, lookup_model, read_outputs, write_case, write_script

ENGINES = ["--engine=compiler", "--engine=interpreter"]


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    """Arguments that run the shared model. Each test works in the directory of its files."""
    directory = tmp_path / "with a space"
    directory.mkdir()
    monkeypatch.chdir(directory)
    return write_case(directory)


def write_model(nodes, inputs, outputs):
    with open("other.onnx", "wb") as file:
        file.write(make_model(nodes, inputs, outputs))
    return "other.onnx"


def write_bytes(name, contents):
    with open(name, "wb") as file:
        file.write(contents)
    return name


def test_version_and_help(cli):
    assert cli("--version").stdout.startswith("eaves 0.")
    for command, option in [("run", "--input"), ("inspect", "--format"), ("compile", "--main")]:
        assert command in cli("--help").stdout
        assert option in cli(command, "--help").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no command"),
        ("-emit=java model.onnx", "the stage must be one of"),
        ("run", "no model"),
        ("run a.onnx b.onnx", "only one model"),
        ("run model.onnx --colour", "no option --colour"),
        ("run model.onnx --input", "--input needs a value"),
        ("run model.onnx --output-dir --random-inputs", "--output-dir needs a value"),
        ("run model.onnx --input x.npy", "NAME=FILE"),
        ("run model.onnx --random-inputs=1", "takes no value"),
        ("run model.onnx --math=sloppy", "strict, repro or fast, not 'sloppy'"),
        ("run model.onnx --threads -1", "--threads must be a whole number from 0 to 1024"),
        ("run model.onnx --threads=2x", "--threads must be a whole number from 0 to 1024"),
        ("run model.onnx --isa=mmx", "avx2"),
        ("run model.onnx --device=abacus", "device must be cpu"),
        ("run model.onnx --dim batch", "NAME=N"),
        ("run model.onnx --dim batch=2147483648", "NAME=N"),
        ("run model.onnx --schedule tile", "KERNEL=TEXT"),
        ("inspect model.onnx --format=xml", "not 'xml'"),
        ("inspect model.onnx --main", "no option --main"),
        ("compile model.onnx", "needs -o DIR"),
        ("compile model.onnx -o out --name my-net", "not a C identifier"),
        ("compile model.onnx -o out --name rt", "is taken"),
    ],
)
def test_a_malformed_line_has_status_2(cli, line, message):
    process = cli(*line.split(), status=2)
    assert message in process.stderr
    assert not process.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "cannot open absent.onnx"),
        ("inspect .", "a directory"),
        ("run x.npy", "x.npy: not an ONNX model"),
        ("compile model.onnx -o absent/net.eaves", "cannot write absent/net.eaves"),
        ("inspect model.onnx --output report.html", "HTML reports are not supported"),
        ("inspect model.onnx --output absent/report.txt", "cannot write absent/report.txt"),
        ("run model.onnx --dim rows=2", "rows"),
        ("run model.onnx --random-inputs --schedule nothing=threads(m)", "nothing"),
        ("run model.onnx", "missing input: 'x' f32[batch, 70], 'ids' i64[batch]"),
        ("run model.onnx --input z=x.npy", "no input 'z'; it takes 'x' f32[batch, 70]"),
        ("run model.onnx --input x=x.npy --input x=x.npy", "'x' is given twice"),
        ("run model.onnx --random-inputs --input x=absent.npy", "input 'x': absent.npy: cannot"),
        ("run model.onnx --random-inputs --input x=model.onnx", "not a .npy file"),
        ("run model.onnx --random-inputs --output-dir x.npy", "Not a directory"),
    ],
)
def test_other_failures_have_status_1(cli, line, message):
    assert message in cli(*line.split(), status=1).stderr


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("x", np.zeros((3, 70)), "input 'x' has type f64, but the model takes f32"),
        ("x", np.zeros(70, "f4"), "[70] of rank 1, but the model takes [batch, 70]"),
        ("x", np.zeros((3, 7), "f4"), "shape [3, 7], but the model takes [batch, 70]"),
        ("x", np.zeros((4, 70), "f4"), "'batch' is 4 in input 'x', but 3 in input 'ids'"),
        ("x", np.zeros((3, 70), "f2"), "input 'x' has type f16, but the model takes f32"),
        ("ids", np.array([0, 50, 0]), "lookup: index 50 is out of range [-50, 49]"),
        ("ids", np.array([0, 0, -(2**40)]), "index -1099511627776 is out of range"),
    ],
)
def test_a_wrong_input_writes_nothing(cli, run, engine, name, array, message):
    np.save(name, array)
    assert message in cli(*run, engine, "--output-dir=out", status=1).stderr
    assert not os.path.exists("out")


@pytest.mark.parametrize("command", ["run", "inspect", "compile -o out"])
@pytest.mark.parametrize("length", [0, 1, 40, 9000])
def test_a_truncated_model(cli, command, length):
    write_bytes("cut.onnx", lookup_model()[:length])
    assert "cut.onnx: " in cli(*command.split(), "cut.onnx", status=1).stderr
    assert not os.path.exists("out")


def test_every_unsupported_operator_is_listed(cli):
    nodes = [
        node("Frobnicate", "x", "a", name="first"),
        node("Relu", "a", "b"),
        node("Twiddle", "b", "y", name="second"),
    ]
    model = write_model(nodes, {"x": ("f4", ["n"])}, {"y": ("f4", ["n"])})
    for text in cli("run", model, status=1).stderr, cli("inspect", model, status=1).stdout:
        assert all(word in text for word in ["first", "Frobnicate", "second", "Twiddle"])
    report = json.loads(cli("inspect", model, "--format=json", status=1).stdout)
    assert not report["compiles"]
    assert report["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["n"]}]
    assert [(problem["node"], problem["op"]) for problem in report["problems"]] == [
        ("first", "Frobnicate"),
        ("second", "Twiddle"),
    ]


def test_inspect_needs_no_compiler(cli):
    text = cli("inspect", "model.onnx", env={"CC": "absent"}).stdout
    assert "x: f32[batch, 70]" in text
    assert "compiles: yes" in text
    assert not cli("inspect", "model.onnx", "--dim", "batch=6", "--output", "report.json").stdout
    with open("report.json") as file:
        report = json.load(file)
    assert (report["schema_version"], report["opset"], report["node_count"]) == (1, 17, 5)
    assert report["outputs"][0] == {"name": "y", "dtype": "f32", "shape": [6, 45]}
    assert (report["compiles"], report["problems"], report["dimensions"]) == (True, [], [])
    (line,) = cli("inspect", "model.onnx", "--output-format=jsonl").stdout.splitlines()
    assert json.loads(line)["dimensions"] == ["batch"]


def test_run_agrees_with_onnxruntime_and_the_interpreter(cli, run, tmp_path):
    process = cli(*run, "--output-dir", tmp_path / "a/b", "--format=json")
    assert not process.stderr
    y, best = read_outputs(tmp_path / "a/b")
    expected = run_onnxruntime(lookup_model(), lookup_feed(3))
    assert_close(y, expected[0])
    assert_same_bits(best, expected[1])
    summaries = json.loads(process.stdout)["outputs"]
    assert (summaries[0]["shape"], summaries[0]["min"]) == ([3, 45], y.min())
    assert (summaries[1]["name"], summaries[1]["max"]) == ("best", best.max())
    assert summaries[0]["mean"] == pytest.approx(1 / 45)

    text = cli(*run, "--engine", "interpreter", "--output-dir", tmp_path / "c").stdout
    assert "y: f32[3, 45]" in text
    assert_same_bits(read_outputs(tmp_path / "c")[0], y)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_npy_files_of_every_layout(cli, dtype, tmp_path):
    values = np.random.default_rng(0).integers(-3, 3, (2, 3, 4)).astype(dtype)
    swapped = values.astype(values.dtype.newbyteorder(">"))
    arrays = [values, np.asfortranarray(values), swapped, np.asfortranarray(swapped)]
    arrays += [np.array(values[0, 0, 0]), values[0, 0], values[:0]]
    names = [f"in{i}" for i in range(len(arrays))]
    model = write_model(
        [node("Identity", name, name + "_out") for name in names],
        {name: (dtype, array.shape) for name, array in zip(names, arrays, strict=True)},
        [name + "_out" for name in names],
    )
    for i, array in enumerate(arrays):
        with open(f"in{i}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version=(1 + i % 3, 0))
    inputs = [f"--input={name}={name}.npy" for name in names]
    cli("run", model, *inputs, "--engine=interpreter", "--output-dir", tmp_path / "out")
    for actual, array in zip(read_outputs(tmp_path / "out"), arrays, strict=True):
        assert_same_bits(actual, array.astype(dtype))


def test_pb_and_bin_inputs(cli, run, tmp_path):
    feed = lookup_feed(3)
    write_bytes("a=b.bin", feed["x"].tobytes())
    write_bytes("ids.bin", feed["ids"].tobytes())
    write_bytes("ids.pb", numpy_helper.from_array(feed["ids"]).SerializeToString())
    cli(*run, "--output-dir", tmp_path / "npy")
    for ids in "ids.pb", "ids.bin":
        inputs = ["--input=x=a=b.bin", f"--input=ids={ids}"]
        cli("run", "model.onnx", *inputs, "--output-dir", tmp_path / ids)
        assert_same_bits(read_outputs(tmp_path / ids)[0], read_outputs(tmp_path / "npy")[0])

    write_bytes("odd.bin", bytes(281))
    process = cli("run", "model.onnx", "--input=x=odd.bin", "--random-inputs", status=1)
    assert "281 bytes, but f32[batch, 70] needs a multiple of 280" in process.stderr


def test_a_raw_file_settles_one_dimension(cli):
    model = write_model([node("Relu", "x", "y")], {"x": ("f4", ["h", "w"])}, ["y"])
    arguments = ["run", model, "--input", "x=" + write_bytes("x.bin", bytes(48)), ENGINES[1]]
    assert "--dim" in cli(*arguments, status=1).stderr
    assert "f32[3, 4]" in cli(*arguments, "--dim=w=4").stdout


def test_random_inputs_repeat_and_fit_the_rest(cli):
    arguments = ["run", "model.onnx", "--random-inputs"]
    assert cli(*arguments).stdout == cli(*arguments, "--threads=3").stdout
    assert "f32[1, 45]" in cli(*arguments).stdout
    assert "f32[3, 45]" in cli(*arguments, "--input=ids=ids.npy").stdout
    assert "f32[0, 45]" in cli(*arguments, "--dim=batch=0").stdout


def test_a_summary_of_nan_and_infinity_is_json(cli):
    np.save("x.npy", np.array([np.nan, -np.inf, 2], "f4"))
    model = write_model([node("Identity", "x", "y")], {"x": ("f4", [3])}, ["y"])
    text = cli("run", model, "--input=x=x.npy", ENGINES[1], "--format=json").stdout
    (y,) = json.loads(text, parse_constant=pytest.fail)["outputs"]
    assert (y["min"], y["max"], y["nan_count"]) == (None, 2, 1)


def test_names_do_not_control_the_terminal(cli):
    name = "é\x1b[2J\x9b\r=#"
    model = lookup_model(x=name, y=name + "y", batch=name).replace(b"=#", b"=\xff")
    write_bytes("model.onnx", model)
    for text in [
        cli("inspect", "model.onnx").stdout,
        cli("run", "model.onnx", "--random-inputs").stdout,
        cli("run", "model.onnx", status=1).stderr,
    ]:
        assert r"é\x1b[2J\xc2\x9b\x0d=\xff" in text
        assert text.replace("\n", "").isprintable()
    report = json.loads(cli("inspect", "model.onnx", "--format=json").stdout)
    assert report["inputs"][0]["name"] == name.replace("#", "\ufffd")


def test_a_missing_compiler(cli, run, cache_dir):
    assert "'absent', which CC names" in cli(*run, env={"CC": "absent -O1"}, status=1).stderr
    assert "Install gcc or clang" in cli(*run, env={"CC": "", "PATH": "/none"}, status=1).stderr
    assert not list(cache_dir.iterdir())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo 'no licence' >&2; exit 3", "exit status 3"),
        ("echo 'no licence'; exit 0", "wrote no output"),
        ("echo 'no licence'; kill -KILL $$", "signal 9"),
    ],
)
def test_a_failing_compiler(cli, run, cache_dir, tmp_path, body, message):
    stderr = cli(*run, env={"CC": write_script(tmp_path / "my cc", body)}, status=1).stderr
    assert message in stderr
    assert "no licence" in stderr
    assert not list(cache_dir.iterdir())


def test_a_foreign_isa_is_refused(cli, run):
    isa = "neon" if platform.machine() == "x86_64" else "avx2"
    assert f"cannot run {isa} code" in cli(*run, "--isa", isa, status=1).stderr


def test_a_bad_thread_variable(cli, run):
    assert "EAVES_THREADS is 'many'" in cli(*run, env={"EAVES_THREADS": "many"}, status=1).stderr


def test_a_full_stdout_is_a_failure(eaves_exe):
    with open("/dev/full", "w") as full:
        process = subprocess.run(
            [eaves_exe, "inspect", "model.onnx"], stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert process.returncode == 1
    assert b"cannot write to stdout" in process.stderr


@pytest.mark.usefixtures("cache_dir")
def test_a_terminal_shows_progress(eaves_exe, run):
    def shown():
        ours, theirs = pty.openpty()
        subprocess.run([eaves_exe, *run], stdout=subprocess.DEVNULL, stderr=theirs, check=True)
        os.close(theirs)
        text = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                text += chunk
        return text

    first = shown()
    assert b"compiling" in first
    assert first.endswith(b"\r\x1b[K")
    assert shown() == b""
