"""`eaves device`: this machine, the known ones, and users' files. No rate is judged."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from analysis_models import PAPER, write

KNOWN = ["a100", "graviton3", "h100", "h200", "m1pro", "rtx3090", "rtx4090"]
SOURCES = Path(__file__).parents[2] / "src"


def describe(cli, *arguments, **keywords):
    return json.loads(cli("device", *arguments, "--format=json", **keywords).stdout)


def test_this_machine_is_measured_once_and_kept(cli, tmp_path):
    device = describe(cli)
    for rates in (device, device["one_thread"]):
        assert {"f32", "f64", "i8"} <= rates["peak_gflops"].keys()
        assert {"l1", "l2", "dram"} <= rates["bandwidth_GBps"].keys()
    assert device["peak_gflops"]["f32"] >= device["one_thread"]["peak_gflops"]["f32"]
    assert (device["derived_peak_gflops"] is None) == ("fma_units" not in device)
    assert describe(cli) == describe(cli, write(tmp_path / "here.json", device)) == device
    assert "one thread" in cli("device").stdout


def test_a_damaged_record_is_measured_again(cli, tmp_path):
    describe(cli)
    for kept in Path(os.environ["EAVES_CACHE_DIR"]).glob("*.device.json"):
        if json.loads(kept.read_text())["kind"] == "cpu":
            write(tmp_path / kept.name, kept.read_text()[:100])
    device = describe(cli, env={"EAVES_CACHE_DIR": str(tmp_path)})
    assert [json.loads(kept.read_text()) for kept in tmp_path.iterdir()] == [device]


@pytest.mark.parametrize("name", KNOWN)
def test_a_known_machines_peak_agrees_with_its_clock(cli, name):
    device = describe(cli, name)
    assert device["sources"]
    derived = 2 * device["clock_GHz"] * device["lanes"] * device["fma_units"] * device["cores"]
    assert device["peak_gflops"]["f32"] == pytest.approx(derived, rel=0.005)
    assert device["derived_peak_gflops"]["f32"] == pytest.approx(derived, rel=0.001)
    assert ("f16" in device["tensor_core_types"]) == (device["kind"] == "gpu")


def test_an_unknown_device_lists_the_known_ones(cli):
    assert describe(cli, "RTX-4090") == describe(cli, "--device=rtx4090")
    assert ", ".join(KNOWN) in cli("device", "b9000", status=1).stderr
    assert "absent.json" in cli("device", "absent.json", status=1).stderr
    assert "only this machine" in cli("device", "a100", "--measure", status=2).stderr


def test_a_file_as_an_editor_saves_it(cli, tmp_path):
    text = json.dumps({**PAPER, "comment": "mine"}, indent=2).replace("\n", "\r\n")
    assert describe(cli, write(tmp_path / "my machine.json", "\ufeff" + text))["name"] == "paper"
    wide = write(tmp_path / "wide.json", text.encode("utf-16"))
    assert "UTF-16" in cli("device", wide, status=1).stderr
    broken = write(tmp_path / "broken.json", text.replace("100", "1 00"))
    assert "broken.json:4:" in cli("device", broken, status=1).stderr


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"name": None}, "name"),
        ({"name": 3}, "name"),
        ({"peak_gflops": None}, "peak_gflops"),
        ({"peak_gflops": 100}, "peak_gflops"),
        ({"peak_gflops": {"f32": "fast"}}, "peak_gflops.f32"),
        ({"peak_gflops": {"f32": -1}}, "peak_gflops.f32"),
        ({"peak_gflops": {"fp32": 100}}, "peak_gflops.fp32"),
        ({"bandwidth_GBps": {"l2": 50}}, "bandwidth_GBps.dram"),
        ({"bandwidth_GBps": {"dram": 0}}, "bandwidth_GBps.dram"),
        ({"bandwidth_GBps": {"dram": 1e300}}, "bandwidth_GBps.dram"),
        ({"one_thread": []}, "one_thread"),
        ({"threads": 1.5}, "threads"),
        ({"kind": "tpu"}, "kind"),
        ({"isa": "vax"}, "isa"),
        ({"tensor_core_types": [1]}, "tensor_core_types"),
        ({"sources": "me"}, "sources"),
        ({"calibration": {"fma_ns": 1}}, "calibration.fma_latency_ns"),
        ({"schema_version": 2}, "schema_version"),
    ],
)
def test_a_bad_file_names_the_field(cli, tmp_path, change, field):
    message = cli("device", write(tmp_path / "bad.json", {**PAPER, **change}), status=1).stderr
    assert f"bad.json: the field '{field}' " in message


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs a cross compiler and qemu",
)
def test_the_aarch64_probes_run(tmp_path):
    main = """#include <string.h>
    #include "tools/machine/probes.c"
    int main(void) {
        static char bytes[3 * PROBE_BLOCK] = {[PROBE_BLOCK] = 7};
        for (int probe = 0; probe < PROBE_COUNT; probe++)
            probe < PROBE_READ ? probe_compute(probe, 4, false, 3)
                               : probe_memory(probe, 4, bytes + PROBE_BLOCK, PROBE_BLOCK, 2);
        return bytes[2 * PROBE_BLOCK - 16] != 7 || memchr(bytes + 2 * PROBE_BLOCK, 7, PROBE_BLOCK);
    }"""
    source, program = write(tmp_path / "main.c", main), tmp_path / "probes"
    build = ["aarch64-linux-gnu-gcc", "-static", "-O1", f"-I{SOURCES}", source, "-o", program]
    subprocess.run(build, check=True)
    subprocess.run(["qemu-aarch64", program], check=True)
