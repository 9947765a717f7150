"""Functions, lines and variables: in made-up recordings of a real program, and in real ones."""

import re
import shutil
import subprocess
from collections import Counter

import pytest

from bench.traces import Recording, load, store
from helpers import need
from trace_helpers import PID, need_recording, perf, report_of, tables_of, warns

SOURCE = """\
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
struct { volatile long a, b; } counters __attribute__((aligned(64)));
__attribute__((noinline)) void *hot(void *unused) {
    for (long i = 0; i < 60000000; i++) counters.a += i;
    return unused;
}
__attribute__((noinline)) static void warm(void) {
    for (volatile long i = 0; i < 20000000; i++) continue;
}
int add(int x) __asm__("_ZN5eaves3addEii");
int add(int x) { return x + 1; }
int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, hot, 0);
    if (fork() == 0) { warm(); _exit(0); }
    wait(0);
    return pthread_join(thread, 0);
}
"""
BASE = 0x550000000000


def output(*words):
    return subprocess.check_output(list(map(str, words)), text=True)


class Program:
    def __init__(self, folder, *command):
        self.path = folder / "my program"
        (folder / "program.c").write_text(SOURCE)
        flags = ["-g", "-O1", "-pthread", "-Wl,--build-id", "program.c", "-o", self.path]
        subprocess.run([*command, *flags], cwd=folder, check=True)
        lines = map(str.split, output("nm", "--defined-only", self.path).splitlines())
        self.symbols = {name: int(address, 16) for address, _, name in lines}
        headers = output("readelf", "-nlW", self.path)
        self.build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", headers)[1])
        code = re.search(r"LOAD +(\w+) (\w+) \w+ (\w+) \w+ R E", headers)
        self.offset, self.start, self.size = (int(number, 16) for number in code.groups())
        self.base = BASE if "DYN" in headers else 0

    def map(self, recording, pid=PID, path=None, **keywords):
        start, path = self.base + self.start, str(path or self.path)
        recording.map(pid, start, self.size, path, offset=self.offset, **keywords)

    def at(self, name):
        return self.base + self.symbols[name]

    def recording(self, path=None, **options):
        """Three samples in `hot`, and one in `warm`."""
        recording = Recording(**options)
        recording.process(PID, "program", threads=[101])
        self.map(recording, path=path)
        recording.spe(0, load(self.at("hot"), 8, tid=PID) * 3, load(self.at("warm"), 8, tid=101))
        return recording


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("program"), "cc")


def functions(report):
    return {row["function"]: row["samples"] for row in report["hotspots"]}


@pytest.mark.parametrize("command", [["cc", "-no-pie"], ["clang", "-fPIE", "-pie"]], ids=" ".join)
def test_lines_are_those_of_addr2line(cli, tmp_path, command):
    need(command[0])
    program = Program(tmp_path, *command)
    recording = program.recording()
    recording.spe(0, *(load(program.at("hot") + n, 8, tid=PID) for n in range(1, 24)))
    report = report_of(cli, recording.write(tmp_path / "perf.data"))
    assert functions(report) == {"hot": 26, "warm": 1}
    rows = report["instructions"]
    lines = output("addr2line", "-e", program.path, *(row["object_address"] for row in rows))
    theirs = [re.match(r".*?:(\d+|\?)", line)[1] for line in lines.splitlines()]
    assert [str(row["line"] or "?") for row in rows] == theirs
    by_line = Counter()
    for row in rows:
        by_line[row["line"]] += row["samples"] if row["line"] else 0
    assert {row["line"]: row["samples"] for row in report["lines"]} == +by_line
    assert {row["file"] for row in report["lines"]} == {str(tmp_path / "program.c")}


def test_symfs_and_build_ids(cli, tmp_path, program):
    elsewhere, symfs = "/opt/far/app", tmp_path / "root"
    ids = {elsewhere: program.build_id}
    path = program.recording(elsewhere, build_ids=ids).write(tmp_path / "perf.data")
    report = report_of(cli, path)
    assert functions(report) == {None: 4}
    assert warns(report, "no symbols were found for /opt/far/app; --symfs")

    # A stripped copy, and then its debugging information.
    (symfs / "opt/far").mkdir(parents=True)
    output("strip", program.path, "-o", symfs / "opt/far/app")
    assert functions(report_of(cli, path, "--symfs", symfs)) == {None: 4}
    debug = symfs / "usr/lib/debug/.build-id" / program.build_id[:1].hex()
    debug.mkdir(parents=True)
    output(
        "objcopy", "--only-keep-debug", program.path, debug / f"{program.build_id[1:].hex()}.debug"
    )
    report = report_of(cli, path, "--symfs", symfs)
    assert functions(report) == {"hot": 3, "warm": 1}
    assert report["lines"]
    assert not report["warnings"]

    program.recording(elsewhere, build_ids={elsewhere: bytes(range(20))}).write(path)
    report = report_of(cli, path, "--symfs", symfs)
    assert functions(report) == {None: 4}
    assert warns(report, "build id differs")


def test_perf_s_cache_serves_a_program_that_is_gone(cli, tmp_path, program):
    id = program.build_id.hex()
    (cached := tmp_path / ".debug/.build-id" / id[:2] / id[2:]).mkdir(parents=True)
    shutil.copy(program.path, cached / "elf")
    path = program.recording("/gone", build_ids={"/gone": program.build_id}).write(tmp_path / "p")
    assert functions(report_of(cli, path, env={"HOME": str(tmp_path)})) == {"hot": 3, "warm": 1}


def test_files_that_are_no_programs(cli, tmp_path, program):
    (tmp_path / "text").write_text("not ELF")
    (tmp_path / "half").write_bytes(program.path.read_bytes()[:3000])
    subprocess.run(["mkfifo", tmp_path / "fifo"], check=True)
    for name in ("text", "half", "fifo", "."):
        path = program.recording(tmp_path / name).write(tmp_path / "perf.data")
        assert functions(report_of(cli, path)) == {None: 4}


def test_an_address_means_what_its_process_had_mapped_then(cli, tmp_path, program):
    recording, pc = Recording(), program.at("hot")
    for tid, time, count in [(PID, 15, 1), (PID, 35, 2), (200, 35, 4), (200, 45, 8), (300, 15, 16)]:
        recording.spe(0, load(pc, 8, tid=tid, time=time) * count)
    recording.process(PID, "parent")  # all of which comes after the samples
    recording.process(300, "stranger")
    program.map(recording, time=10)
    recording.fork(200, PID, 20)
    program.map(recording, path="/plugin", time=30)
    recording.process(200, "child", time=40)
    rows = report_of(cli, recording.write(tmp_path / "perf.data"))["hotspots"]
    assert {row["object"]: row["samples"] for row in rows} == {
        str(program.path): 1 + 4,
        "/plugin": 2,
        None: 8 + 16,
    }


def test_symbols_in_filters_tables_and_shared_lines(cli, tmp_path, program):
    shutil.copy(program.path, odd := tmp_path / 'a,"b"\n')
    recording, counters = program.recording(odd), program.at("counters")
    recording.spe(0, load(program.at("_ZN5eaves3addEii"), counters, "PEER-CPU", tid=PID))
    recording.spe(1, store(program.at("warm"), counters + 8, tid=101))
    path = recording.write(tmp_path / "perf.data")
    assert functions(report_of(cli, path, "--symbol=h?t", "--symbol=eaves::*")) == {
        "hot": 3,
        "eaves::add(int, int)": 1,
    }
    accesses = report_of(cli, path)["shared_lines"][0]["accesses"]
    assert [(each["variable"], each["offset"]) for each in accesses] == [
        ("counters", 0),
        ("counters", 8),
    ]
    symbols = [row["symbol"] for row in tables_of(cli, path, "--export-symbols")["ldst"]]
    assert symbols[3:5] == [f"[{odd}] warm", f"[{odd}] eaves::add(int, int)"]


def test_the_kernel_s_symbols_follow_it_where_it_was_loaded(cli, tmp_path):
    recording, text = Recording(), 0xFFFF800012340000
    recording.map(-1, text, 1 << 24, "[kernel.kallsyms]_text", offset=text)
    recording.spe(0, load(text + 0x1010, 8, level=2), load(text + 0x2000, 8, level=1) * 2)
    path = recording.write(tmp_path / "perf.data")
    assert warns(report_of(cli, path), "--kallsyms")
    (tmp_path / "kallsyms").write_bytes(
        b"ffff800008000000 T _text\r\nffff800008001000 t schedule\r\nffff800008002000 T memcpy\r\n"
    )
    report = report_of(cli, path, "--kallsyms", tmp_path / "kallsyms")
    assert functions(report) == {"schedule": 1, "memcpy": 2}


@pytest.mark.parametrize("form", ["file", "compressed", "pipe"])
def test_a_real_recording_reads_as_in_perf(cli, tmp_path, program, form):
    need_recording()
    path = tmp_path / "perf.data"
    record = ["record", "-N", "--no-bpf-event", "-e", "cpu-clock:u", "-F", "5000"]
    if form == "pipe":
        path.write_bytes(perf(*record, "-o", "-", program.path, text=False))
    else:
        more = ["-z", "--call-graph=dwarf,512", "--buildid-mmap"] if form == "compressed" else []
        perf(*record, *more, "-o", path, program.path)
    lines = perf("script", "-i", path, "-G", "--no-inline", "-F", "tid,ip,sym").splitlines()
    theirs = Counter(line.split()[2] for line in lines)
    report = report_of(cli, path)
    assert report["records"] == len(lines)
    assert min(theirs["hot"], theirs["warm"]) > 10
    assert (functions(report)["hot"], functions(report)["warm"]) == (theirs["hot"], theirs["warm"])
    threads = Counter(int(line.split()[0]) for line in lines)
    assert {row["tid"]: row["samples"] for row in report["threads"]} == threads
    assert {row["line"] for row in report["lines"][:2]} == {6, 10}
