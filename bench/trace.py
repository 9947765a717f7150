"""Reads a large SPE recording with `eaves trace` and with `perf script`: time and memory.

PYTHONPATH=build/python python -m bench.trace [--megabytes 1000] [--rounds 3] [--eaves build/eaves]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import timing, traces
from bench.timing import median

RECORD_BYTES = 64
TURN_RECORDS = 1 << 14
CPUS = 4
PID = 100
CODE, HEAP, CONTENDED = 0x400000, 0x7F0000000000, 0x500040
SPEED_BAR, MEMORY_BAR = 5, 200e6

# A record's packets. Those that an operation lacks become padding.
LAYOUT = np.dtype(
    [
        (f"{name}{suffix}", kind)
        for name, size in {
            **{"pc": 8, "tid": 4, "operation": 1, "events": 2, "issue": 2, "total": 2},
            **{"address": 8, "translation": 2, "source": 1, "padding": 8, "time": 8},
        }.items()
        for suffix, kind in (("_header", "u1"), ("", f"<u{size}"))
    ]
    + [("rest", "u1", 7)]
)


def make_turn(random: np.random.Generator, cpu: int, start: int, instructions: int) -> bytes:
    """A busy program: some hot code, a 16 GB heap, and one falsely shared line."""
    count = TURN_RECORDS
    records = np.zeros(count, LAYOUT)
    kind = random.choice(4, count, p=[0.4, 0.15, 0.15, 0.3])  # load, store, branch, other
    accesses, contended = kind < 2, random.random(count) < 0.01
    values, events = np.array(list(traces.SOURCES.values())).T
    source = random.choice(8, count, p=[0.8, 0.1, 0.002, 0, 0.05, 0, 0, 0.048])
    source = np.where(kind == 0, np.where(contended, 2, source), 0)
    address = np.where(contended, CONTENDED + 8 * cpu, HEAP + 8 * random.integers(0, 2**31, count))
    instruction = (instructions * random.random(count) ** 3).astype(np.uint64)
    access_events = traces.L1_ACCESS | traces.TLB_ACCESS | events[source]
    packets = {
        "pc": (0xB0, np.uint64(traces.code_address(CODE)) + 4 * instruction),
        "tid": (0x64, PID + cpu),
        "operation": (np.array([0x49, 0x49, 0x4A, 0x48])[kind], kind == 1),
        "events": (0x52, traces.RETIRED | accesses * access_events),
        "issue": (0x99, random.integers(1, 8, count)),
        "total": (0x98, 10 + random.integers(0, 4 + 40 * source)),
        "address": (0xB2 * accesses, address * accesses),
        "translation": (0x9A * accesses, accesses),
        "source": (0x43 * (kind == 0), values[source]),
        "time": (0x71, start + 500 * np.arange(count)),
    }
    for name, (header, value) in packets.items():
        records[f"{name}_header"], records[name] = header, value
    return records.tobytes()


def write_recording(path: Path, megabytes: float, instructions: int = 50_000) -> int:
    """Returns the number of records."""
    recording = traces.Recording()
    recording.process(PID, "busy", threads=range(PID + 1, PID + CPUS))
    recording.map(PID, CODE, 4 * instructions, "/busy")
    size = TURN_RECORDS * RECORD_BYTES
    turns = max(round(megabytes * 1e6 / size), CPUS)

    def entries() -> Iterator[bytes]:
        random = np.random.default_rng(0)
        for turn in range(turns):
            yield recording.turn(turn % CPUS, size)
            start = 1000 + turn // CPUS * 500 * TURN_RECORDS
            yield make_turn(random, turn % CPUS, start, instructions)

    recording.write(path, entries(), turns * (48 + size))
    return turns * TURN_RECORDS


def measure(*command: str | Path) -> tuple[float, float]:
    """Seconds of CPU, and the peak memory in bytes. What the command prints is thrown away."""
    # A child's peak starts from its parent's size, so a small process stands in between.
    probe = (
        "import os, resource, sys\n"
        "quiet = [(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_WRONLY, 0) for n in (1, 2)]\n"
        "child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)\n"
        "_, status, usage = os.wait4(child, 0)\n"
        "print(usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss)\n"
        "sys.exit(status != 0)"
    )
    output = subprocess.check_output([sys.executable, "-S", "-c", probe, *command])
    seconds, memory = map(float, output.split())
    return seconds, memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--eaves", default=Path(os.environ.get("EAVES_BUILD_DIR", "build"), "eaves")
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, report_path = Path(folder, "perf.data"), Path(folder, "report.json")
        count = write_recording(path, arguments.megabytes)
        peaks: dict[str, float] = {}

        def run(name: str, *command: str | Path) -> float:
            seconds, memory = measure(*command)
            peaks[name] = max(peaks.get(name, 0), memory)
            return seconds

        def ours() -> float:
            seconds = run("eaves", arguments.eaves, "trace", path, "--output", report_path)
            report = json.loads(report_path.read_text())
            found = [(line["address"], line["kind"]) for line in report["shared_lines"][:1]]
            if report["records"] != count or found != [(hex(CONTENDED), "false_sharing")]:
                raise SystemExit("eaves trace did not find what was planted")
            return seconds

        def theirs() -> float:  # one line for each record, and no symbols
            fields = "tid,cpu,time,ip,addr,weight,data_src"
            return run("perf", "perf", "script", "-i", path, "--itrace=i1i", "-F", fields)

        comparison = timing.Comparison(*timing.interleave([ours, theirs], arguments.rounds))
        print(f"{path.stat().st_size / 1e6:.0f} MB, {count:,} records; CPU time, and peak memory")
    ratios = comparison.speed_ratios
    for name, seconds in (("eaves", comparison.ours), ("perf", comparison.theirs)):
        print(f"  {name:6}{median(seconds):7.2f} s {peaks[name] / 1e6:6.0f} MB")
    print(
        f"  speed {median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f}); "
        f"the bars are {SPEED_BAR}x and {MEMORY_BAR / 1e6:.0f} MB"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
