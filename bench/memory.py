"""The peak memory of a command and of all that it starts, sampled from Linux's /proc."""

import contextlib
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SAMPLE_SECONDS = 0.005


@dataclass(frozen=True)
class Process:
    name: str
    parent: int
    resident: int
    peak: int


def read_processes() -> dict[int, Process]:
    processes = {}
    for path in Path("/proc").glob("[0-9]*"):
        # A process may be gone by now, or have no memory of its own.
        with contextlib.suppress(OSError, KeyError):
            lines = (path / "status").read_text(errors="replace").splitlines()
            fields = dict(line.split(":", 1) for line in lines)
            resident, peak = (1024 * int(fields[key].split()[0]) for key in ("VmRSS", "VmHWM"))
            processes[int(path.name)] = Process(fields["Name"], int(fields["PPid"]), resident, peak)
    return processes


def tree_resident(root: int, processes: Mapping[int, Process]) -> int:
    # A child shows its parent's name and memory until it has called exec.
    return processes[root].resident + sum(
        tree_resident(pid, processes)
        for pid, child in processes.items()
        if child.parent == root and child.name != processes[root].name
    )


def peak_bytes(command: Sequence[str | Path], environment: Mapping[str, str]) -> int:
    """Pages that several processes share count once for each, so this errs on the high side."""
    peak = 0
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            processes = read_processes()
            if process.pid in processes:
                peak = max(peak, processes[process.pid].peak, tree_resident(process.pid, processes))
            time.sleep(SAMPLE_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak
