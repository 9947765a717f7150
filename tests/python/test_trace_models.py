"""`eaves profile --spe` and `--cpu-clock`: addresses become the names of nodes and tensors."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper

from bench.traces import Recording, load, store
from browser import open_page
from helpers import make_model, need, node
from trace_helpers import need_recording, report_of, warns

HERE = Path(__file__).parent
LAYERS = ["first", "second <b>", "third", "fourth"]
BRIEF = ["--seconds=0.02", "--threads=2"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Four equal products. They share a function, and the first and third share their result's
    memory. Every element of a layer's weights is its number."""
    names = ["x", "a", "b", "c", "y"]
    nodes = [
        node("MatMul", [names[i], f"w{i}"], [names[i + 1]], name=name)
        for i, name in enumerate(LAYERS)
    ]
    weights = {f"w{i}": np.full((256, 256), i + 1, np.float32) for i in range(4)}
    port = (np.float32, (96, 256))
    path = tmp_path_factory.mktemp("model") / "layers.onnx"
    path.write_bytes(make_model(nodes, {"x": port}, {"y": port}, weights))
    return path


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    """The environment of a machine with SPE, whose perf is a mock."""
    root = tmp_path_factory.mktemp("arm")
    (formats := root / "bus/event_source/devices/arm_spe_0/format").mkdir(parents=True)
    (formats.parent / "type").write_text("4242\n")
    terms = {
        "ts_enable": 0,
        "jitter": 16,
        "branch_filter": 32,
        "load_filter": 33,
        "store_filter": 34,
    }
    for term, bit in terms.items():
        (formats / term).write_text(f"config:{bit}\n")
    (formats / "min_latency").write_text("config2:0-11\n")
    command = f'exec "{sys.executable}" "{HERE}/mock_perf.py" "$@"'
    (root / "perf").write_text(f'#!/bin/sh\nPYTHONPATH="{HERE.parents[1]}" {command}')
    (root / "perf").chmod(0o755)
    path = f"{root}:{os.environ['PATH']}"
    return {"SYSFS_PATH": str(root), "PATH": path, "MOCK_PERF_LOG": str(root / "log")}


def run_with_spe(cli, model, arm, path, *options):
    cli("profile", model, "--spe", *BRIEF, "--perf-data", path, *options, env=arm)
    log = json.loads(Path(arm["MOCK_PERF_LOG"]).read_text())
    return SimpleNamespace(path=path, map=json.loads(Path(f"{path}.map.json").read_text()), **log)


@pytest.fixture(scope="module")
def run(cli, model, arm, tmp_path_factory):
    options = ["--period=2048", "--spe-filter=load,store", "--min-latency=30"]
    return run_with_spe(cli, model, arm, tmp_path_factory.mktemp("run") / "my perf.data", *options)


def mappings(run):
    for line in run.maps.splitlines():
        span, rights, offset, _, _, *path = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split("-"))
        yield SimpleNamespace(
            start=start, end=end, rights=rights, offset=int(offset, 16), path=path
        )


def launches(run):
    """The first run's, by node: its code, a time while it ran, and its buffers by name."""
    found, timeline = {}, run.map["timeline"]
    for at in range(0, len(timeline), 4):
        launch = run.map["launches"][timeline[at + 1]]
        kernel = run.map["kernels"][launch["kernel"]]
        buffers = {run.map["tensors"][each["tensor"]]["name"]: each for each in launch["buffers"]}
        found.setdefault(
            kernel["node"],
            SimpleNamespace(
                pc=int(kernel["code"], 16),
                time=(timeline[at] + timeline[at + 2]) // 2,
                at={name: int(each["address"], 16) for name, each in buffers.items()},
                sizes={name: each["size"] for name, each in buffers.items()},
            ),
        )
    return found


def report_with(cli, run, *turns, options=()):
    """As if the hardware had sampled these records in that run."""
    recording, pid = Recording(), run.map["pid"]
    recording.process(pid, "eaves", threads=[pid + 1])
    for each in mappings(run):
        if "x" in each.rights and each.path:
            recording.map(pid, each.start, each.end - each.start, each.path[0], offset=each.offset)
    for cpu, records in enumerate(turns):
        recording.spe(cpu, *records)
    return report_of(cli, recording.write(run.path), *options)


def test_the_perf_command_line(run):
    assert run.commands == ["enable", "disable", "stop"]
    assert run.arguments[:4] == [
        "record",
        "--event=arm_spe/ts_enable=1,jitter=1,load_filter=1,store_filter=1,min_latency=30/u",
        "--count=2048",
        f"--pid={run.map['pid']}",
    ]
    assert not any("clockid" in word for word in run.arguments)  # SPE has a clock of its own
    assert sorted(file.name for file in run.path.parent.iterdir()) == [
        "my perf.data",
        "my perf.data.map.json",
    ]


def test_real_perf_understands_the_event(run, arm):
    need("perf")
    process = subprocess.run(
        ["perf", "stat", "-vv", run.arguments[1], "true"],
        env={**os.environ, "SYSFS_PATH": arm["SYSFS_PATH"]},
        capture_output=True,
        text=True,
    )
    assert re.search(r"config +0x600010001\n", process.stderr), process.stderr
    assert re.search(r"config2 \} +0x1e\n", process.stderr)


def test_the_map_tells_where_the_weights_really_were(run):
    for number, (name, launch) in enumerate(launches(run).items()):
        address, size = launch.at[f"w{number}"], launch.sizes[f"w{number}"]
        file = next(each for each in mappings(run) if each.start <= address < each.end)
        held = np.fromfile(file.path[0], "f4", size // 4, offset=address - file.start + file.offset)
        assert name == LAYERS[number]
        assert np.count_nonzero(held) == np.count_nonzero(held == number + 1) == 256 * 256


def test_time_tells_apart_what_shares_code_and_memory(cli, run):
    first, second, third, fourth = launches(run).values()
    assert first.pc == third.pc
    assert first.at["first"] == third.at["third"]
    assert first.sizes["first"] == first.sizes["x"] == 96 * 256 * 4
    pid, records = run.map["pid"], []
    for count, (launch, address) in enumerate(
        [
            (first, first.at["x"] + first.sizes["x"] - 1),
            (second, second.at["w1"]),
            (second, second.at["first"] + 64),
            (fourth, fourth.at["third"] + 64),
            (fourth, fourth.at["y"]),
        ],
        1,
    ):
        records += [load(launch.pc + 8, address, tid=pid, time=launch.time)] * count
    report = report_with(cli, run, records)
    assert [(row["node"], row["samples"]) for row in report["nodes"]] == [
        ("fourth", 9),
        (LAYERS[1], 5),
        ("first", 1),
    ]
    assert [(row["tensor"], row["tensor_kind"], row["samples"]) for row in report["tensors"]] == [
        ("y", "output", 5),
        ("third", "intermediate", 4),
        ("first", "intermediate", 3),
        ("w1", "weights", 2),
        ("x", "input", 1),
    ]
    assert not report["warnings"]
    assert report_with(cli, run, records, options=["--symbol=sec*"])["selected_records"] == 5


def test_a_node_of_several_kernels_has_one_row(cli, run, tmp_path):
    kernels = [kernel | {"node": "all"} for kernel in run.map["kernels"]]
    (tmp_path / "map").write_text(json.dumps(run.map | {"kernels": kernels}))
    records = [
        load(each.pc, 8, tid=run.map["pid"], time=each.time) for each in launches(run).values()
    ]
    (row,) = report_with(cli, run, records, options=["--map", tmp_path / "map"])["nodes"]
    assert (row["node"], row["samples"], row["origins"]) == ("all", 4, LAYERS)
    assert row["kernels"] == [kernel["name"] for kernel in kernels]


def test_without_a_time_the_report_says_what_is_ambiguous(cli, run):
    first, pid = launches(run)["first"], run.map["pid"]
    records = [load(first.pc, first.at["first"], tid=pid)] * 2 + [
        load(first.pc, first.at["w0"], tid=pid)
    ]
    report = report_with(cli, run, records)
    assert [(row["node"], row["possible_nodes"]) for row in report["nodes"]] == [(None, LAYERS)]
    assert [row["tensor"] or row["possible_tensors"] for row in report["tensors"]] == [
        ["first", "third"],
        "w0",
    ]
    assert warns(report, "several nodes share")


def test_false_sharing_names_its_tensor_and_node(cli, run):
    third, pid = launches(run)["third"], run.map["pid"]
    turns = []
    for side in range(2):
        place, at = third.at["third"] + 32 * side, {"tid": pid + side, "time": third.time}
        turns.append([load(third.pc, place, "PEER-CPU", **at), store(third.pc + 4, place, **at)])
    (line,) = report_with(cli, run, *turns)["shared_lines"]
    assert line["kind"] == "false_sharing"
    assert {(each["tensor"], each["node"]) for each in line["accesses"]} == {("third", "third")}
    assert "third (intermediate)" in cli("trace", run.path).stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schema_version": 2}, "version 2"),
        ({"clock": "sundial"}, "sundial"),
        ({"pid": "me"}, "not a model's map"),
        ({"kernels": [{}]}, "kernels[0]"),
        ({"tensors": []}, "launches[0].buffers[0]"),
        ({"timeline": [5, 0, 4, 0]}, "timeline[2]"),
        ({"timeline": [5, 99]}, "timeline[1]"),
    ],
)
def test_a_bad_map_is_refused(cli, run, tmp_path, change, message):
    (tmp_path / "map").write_text(json.dumps(run.map | change))
    assert message in cli("trace", run.path, "--map", tmp_path / "map", status=1).stderr


def test_another_run_s_map_names_nothing(cli, run, tmp_path):
    first = launches(run)["first"]
    (tmp_path / "map").write_text(json.dumps(run.map | {"pid": 1}))
    record = load(first.pc, first.at["x"], tid=run.map["pid"], time=first.time)
    report = report_with(cli, run, [record], options=["--map", tmp_path / "map"])
    assert report["nodes"] == report["tensors"] == []
    assert warns(report, "another run's map")


def test_the_map_follows_buffers_that_move_in_a_loop(cli, arm, tmp_path):
    def port(name, kind=TensorProto.FLOAT, shape=(None,)):
        return helper.make_tensor_value_info(name, kind, shape)

    flags = [port(name, TensorProto.BOOL, ()) for name in ("go", "again")]
    body = helper.make_graph(
        [
            node("Concat", "v v", "twice", axis=0),
            node("Neg", "twice", "next", name="grow"),
            node("Identity", "go", "again"),
        ],
        "body",
        [port("i", TensorProto.INT64, ()), flags[0], port("v")],
        [flags[1], port("next")],
    )
    loop = node("Loop", ["n", "", "x"], "y", body=body)
    inputs = {"x": (np.float32, (10,)), "n": (np.int64, ())}
    (path := tmp_path / "loop.onnx").write_bytes(
        make_model([loop], inputs, {"y": (np.float32, ["m"])})
    )
    np.save(tmp_path / "n.npy", np.int64(3))
    run = run_with_spe(cli, path, arm, tmp_path / "p", "--input", f"n={tmp_path}/n.npy")
    sizes = {
        buffer["size"]
        for launch in run.map["launches"]
        for buffer in launch["buffers"]
        if "grow" in run.map["tensors"][buffer["tensor"]]["name"]
    }
    assert {80, 160, 320} <= sizes


def test_failures_are_explained_and_leave_nothing(cli, model, arm, tmp_path):
    process = cli("profile", model, "--spe", status=1, env={"SYSFS_PATH": str(tmp_path)})
    assert "no Arm SPE" in process.stderr
    assert "--cpu-clock" in process.stderr
    words = ["profile", model, "--spe", *BRIEF, "--perf-data"]
    assert "cannot write" in cli(*words, tmp_path / "no/p", status=1, env=arm).stderr
    failing = arm | {"MOCK_PERF_FAILS": "1", "TMPDIR": str(tmp_path)}
    assert "monitoring is limited" in cli(*words, tmp_path / "p", status=1, env=failing).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [
        "--spe --cpu-clock",
        "--period=50000",
        "--cpu-clock --period=500",
        "--cpu-clock --min-latency=5",
        "--spe --min-latency=4096",
        "--spe --spe-filter=load,jump",
    ],
)
def test_malformed_options(cli, options):
    last = options.split()[-1].partition("=")[0]
    assert last in cli("profile", "absent.onnx", *options.split(), status=2).stderr


def test_a_timer_finds_each_node(cli, model, tmp_path):
    need_recording()
    path = tmp_path / "perf.data"
    words = ["profile", model, "--cpu-clock", "--threads=1", "--period=100000"]
    profile = json.loads(cli(*words, "--seconds=0.3", "--perf-data", path, "--format=json").stdout)
    assert len(profile["kernels"]) == 4
    report = profile["trace"]
    assert {row["node"] for row in report["nodes"]} == set(LAYERS)
    assert len({row["function"] for row in report["hotspots"] if row["node"]}) == 1
    assert report_of(cli, path) == report

    cli(*words, "--seconds=0.1", "--output", tmp_path / "profile.html")
    with open_page(tmp_path / "profile.html") as page:
        assert {"Roofline", "Hotspots", "Memory latency", "Sharing"} <= set(page.texts("h2"))
        assert LAYERS[1] in page.texts("#hotspots td:first-child")
