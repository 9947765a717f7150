"""No name in a model alters generated code, a path or a command."""

import json
import os
import re

import numpy as np
import onnx
import pytest
from onnx import helper

import eaves
from helpers import make_model, node

HOSTILE = [
    b"*/ #error /* \" ' // \\",
    b"a\\\n#error\r#error\r\n\\\r",
    b"??/ ??' ???/ ??",
    b"%s%n%1$s $0 $T @name@ {0}",
    b"../../x;`false`$(false) -o /x @file",
    b"\xff\xfe\xc0\x80\xed\xa0\x80 \xe2\x80\xae \xe2\x80\xa8 \x1b[2J\x1a\x7f\x0123\\u000a",
    b"</script><!--",
]
ROLES = ["x", "ids", "y", "batch", "weights", "call", "function", "inner", "inner_value"]
WIDTH = 80


def named(name):
    """A model in which everything has the name, and then its role. Python's protobuf takes only
    UTF-8, so the names are put in afterwards."""
    n = {role: f"{'~' * WIDTH}{role}" for role in ROLES}
    body = [
        node("Gather", ["a", "b"], [n["inner_value"]], name=n["inner"], axis=1),
        node("Mul", [n["inner_value"], "c"], ["d"]),
    ]
    operands = [n["x"], n["ids"], n["weights"]]
    call = node(n["function"], operands, [n["y"]], name=n["call"], domain="own")
    inputs = {n["x"]: (np.float32, [n["batch"], 3]), n["ids"]: (np.int64, [n["batch"]])}
    plain = make_model([call], inputs, [n["y"]], {n["weights"]: np.float32([2])})
    model = onnx.load_from_string(plain)
    model.opset_import.add(domain="own", version=1)
    opsets = model.opset_import
    model.functions.append(helper.make_function("own", n["function"], "abc", "d", body, opsets))
    return model.SerializeToString().replace(b"~" * WIDTH, (name * WIDTH)[:WIDTH])


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name):
    with open("model.onnx", "wb") as file:
        file.write(named(name))
    return "model.onnx"


STRING = r'"(?:[^"\\\n]|\\.)*"'


def without_strings(code):
    assert re.fullmatch(r"[ -~\n]*", code)
    # A kernel's name ends in the letters and digits of its node's, and the model has a hash.
    return re.sub(rf"{STRING}|(?<=\bk\d_)\w+|0x[0-9a-f]{{8,}}", "", code).splitlines()


def generated(cli, name):
    cli("compile", written(name), "-o", "out", "--main")
    assert sorted(os.listdir("out")) == ["net.c", "net.h", "net.weights", "net_main.c"]
    texts = [cli("-emit=c", "-O2", "model.onnx").stdout]
    for file in ("net.c", "net.h", "net_main.c"):
        with open(f"out/{file}", newline="") as source:
            texts.append(source.read())
    # In C these two take effect within a string: a trigraph, and the end of a comment around it.
    assert not re.search(r"\?\?|\*/", "".join(re.findall(STRING, "".join(texts))))
    texts.append(cli("-emit=mlir-memref", "-O2", "model.onnx").stdout)
    return [line for text in texts for line in without_strings(text)]


@pytest.mark.parametrize("name", HOSTILE)
def test_generated_code_differs_only_within_its_strings(cli, name):
    assert generated(cli, name) == generated(cli, b"plain")


def test_commands_and_paths_do_not_depend_on_names(cli, tmp_path, cache_dir):
    compiler = tmp_path / "logging-cc"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/log\nexec cc "$@"\n')
    compiler.chmod(0o755)
    commands = []
    for name in (b"plain", HOSTILE[4]):
        line = ["run", written(name), "--random-inputs", "--output-dir", "out"]
        cli(*line, env={"CC": str(compiler)})
        log = (tmp_path / "log").read_text()
        (tmp_path / "log").unlink()
        commands.append(re.sub(rf"{re.escape(str(cache_dir))}/[\w.-]+", "SCRATCH", log))
    assert "SCRATCH" in commands[0]
    assert commands[0] == commands[1]
    assert os.listdir("out") == ["output_0.npy"]
    assert sorted(os.listdir()) == ["cache", "logging-cc", "model.onnx", "out"]


@pytest.mark.parametrize("name", HOSTILE)
def test_names_survive_printing_and_reports(cli, name):
    model = written(name)
    printed = cli("-emit=mlir", model).stdout
    ports = [
        [port.name for port in eaves.InferenceSession(source, engine="interpreter").get_inputs()]
        for source in (model, printed.encode())
    ]
    assert ports[0] == ports[1]
    assert [port[-1] for port in ports[0]] == ["x", "s"]
    report = json.loads(cli("inspect", model, "--format=json").stdout)
    assert report["inputs"][1]["name"].endswith("ids")
    for line in (
        ["inspect"],
        ["-emit=kernels"],
        ["run", "--random-inputs", "--engine=interpreter"],
    ):
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f]", cli(*line, model).stdout)


def test_a_name_that_is_not_utf8_runs_and_is_blamed():
    session = eaves.InferenceSession(named(HOSTILE[5]))
    x, ids = (port.name for port in session.get_inputs())
    ones = np.ones((1, 3), np.float32)
    assert session.run(None, {x: ones, ids: np.int64([0])})[0].tolist() == [[2]]
    with pytest.raises(eaves.Error, match="inner: index 9 is out of range"):
        session.run(None, {x: ones, ids: np.int64([9])})


def test_a_nul_does_not_make_two_names_one(cli):
    x = {"a\0b": (np.float32, [2])}
    with open("model.onnx", "wb") as file:
        file.write(make_model([node("Relu", ["a\0c"], ["y"])], x, ["y"]))
    assert "that begins 'a' holds a NUL" in cli("inspect", "model.onnx", status=1).stderr
    with pytest.raises(eaves.Error, match=r"NUL|zero byte"):
        eaves.InferenceSession(b'func.func @main(%x: tensor<f32> {dlc.name = "a\\00b"}) { return }')


def test_a_nul_does_not_cut_a_path_short(cli):
    model = onnx.load_from_string(make_model([node("Relu", "w", "y")], {}, ["y"]))
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[1], data_location=1)
    tensor.external_data.add(key="location", value="model.onnx\0.weights")
    with open("model.onnx", "wb") as file:
        file.write(model.SerializeToString())
    assert "holds a NUL" in cli("run", "model.onnx", status=1).stderr
