"""What the tests of `eaves trace` share."""

import csv
import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from bench.traces import Recording
from helpers import need

SHARED = Path(__file__).resolve().parents[3] / "shared" / "perf-data"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the public recordings in ../shared/perf-data are absent"
)

PID, CODE, DATA = 100, 0x400000, 0x500000


def demo(**options):
    """A process of four threads, with its code and its data."""
    recording = Recording(**options)
    recording.process(PID, "demo", threads=[101, 102, 103])
    recording.map(PID, CODE, 0x10000, "/demo")
    recording.map(PID, DATA, 0x100000, "//anon", data=True)
    return recording


def report_of(cli, path, *options, **keywords):
    return json.loads(cli("trace", path, "--format=json", *options, **keywords).stdout)


def tables_of(cli, path, *options):
    """The exported rows, by table."""
    with tempfile.TemporaryDirectory() as folder:
        cli("trace", path, "--export-csv", f"{folder}/t", *options)
        return {
            file.stem[2:]: list(csv.DictReader(file.read_text().splitlines(keepends=True)))
            for file in Path(folder).iterdir()
        }


def warns(report, text):
    return any(text in warning for warning in report["warnings"])


def perf(*arguments, **keywords):
    need("perf")
    with tempfile.TemporaryDirectory() as home:  # it would keep copies of programs in ~/.debug
        process = subprocess.run(
            ["perf", *map(str, arguments)],
            env={**os.environ, "HOME": home, "DEBUGINFOD_URLS": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
            **{"text": True, **keywords},
        )
    assert process.returncode == 0, process.stderr
    return process.stdout


@functools.cache
def _recording_refusal():
    with tempfile.TemporaryDirectory() as folder:
        words = ["perf", "record", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock:u"]
        process = subprocess.run([*words, "-o", f"{folder}/p", "true"], capture_output=True)
    return process.returncode and " ".join(process.stderr.decode().split())[:200]


def need_recording():
    need("perf")
    if _recording_refusal():
        pytest.skip(f"this kernel does not let perf record: {_recording_refusal()}")
