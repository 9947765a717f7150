"""`eaves trace` reads every form of recording, whole or damaged, as perf does."""

import random
import re
import subprocess
from collections import Counter

import pytest

from bench import trace as benchmark
from bench import traces
from bench.traces import Event, Recording, load, operation, packet
from helpers import need
from trace_helpers import (
    CODE,
    DATA,
    PID,
    SHARED,
    demo,
    needs_shared,
    perf,
    report_of,
    tables_of,
    warns,
)

NO_PROBLEMS = {
    **dict.fromkeys(["lost_samples", "lost_records", "collisions", "truncated_buffers"], 0),
    **dict.fromkeys(["unknown_packets", "incomplete_records", "malformed_records"], 0),
    **{"cut_off": False, "unread_bytes": 0, "undecoded_trace": None},
}


def random_spe(switches=True, **options):
    """A record's thread follows from the context switches, or else from its own packet."""
    draw = random.Random(1)
    recording = demo(events=[Event(switches=switches)], conversion=(10, 40960, 1), **options)
    for cpu in range(2):
        records = []
        for i in range(200):
            time, tid = 1000 + 10 * i + cpu, PID + 2 * cpu + i // 50 % 2
            if switches and i % 50 == 0:
                recording.switch(cpu, 40 * time - 100, PID, tid)
            common = {"latency": draw.randrange(5, 900), "time": time}
            common["tid"] = None if switches else tid
            pc = CODE + 4 * draw.randrange(40)
            if draw.random() < 0.7:
                address, source = DATA + 8 * draw.randrange(9999), draw.choice([*traces.SOURCES])
                records.append(load(pc, address, source, payload=draw.random() < 0.3, **common))
            else:
                records.append(operation(pc, draw.choice([0, 2]), 0, **common))
        recording.spe(cpu, *records)
    return recording


def random_samples(parts, **options):
    events = [Event("loads", 4, 0x1D0, 1000, parts), Event("stores", 4, 0x2D0, 3000, parts)]
    draw, recording = random.Random(2), demo(events=events, arch="x86_64", midr=None, **options)
    for i in range(200):
        recording.sample(
            CODE + draw.randrange(99),
            pid=PID,
            tid=PID + draw.randrange(4),
            time=1000 + i,
            cpu=draw.randrange(4),
            address=DATA + draw.randrange(9999),
            weight=draw.randrange(1, 999),
            source=0x144 if i % 2 else 0x142,
            physical=draw.randrange(1, 1 << 30),
            event=i % 2,
        )
    return recording


def findings(report):
    return {key: value for key, value in report.items() if key != "recording"}


@pytest.mark.parametrize("switches", [False, True])
def test_spe_records_are_those_of_perf_script(cli, tmp_path, switches):
    path = random_spe(switches).write(tmp_path / "perf.data")
    lines = perf("script", "-i", path, "--itrace=i1i", "--ns", "-F", "tid,cpu,time,addr,weight,ip")
    theirs = [
        (int(tid), int(cpu[1:-1]), round(1e9 * float(time[:-1])), int(a, 16), int(w), int(pc, 16))
        for tid, cpu, time, a, w, pc in map(str.split, lines.splitlines())
    ]
    ours = [
        (
            tid,
            int(row["cpu"]),
            1 + 40 * int(row["ts"]),
            int(row.get("vaddr", "0"), 16),
            int(row["total_lat"]),
            int(row["pc"], 16),
        )
        for tid in range(PID, PID + 4)
        for rows in tables_of(cli, path, "--tid", tid).values()
        for row in rows
    ]
    assert len(ours) == 400
    assert sorted(ours) == sorted(theirs)
    report, times = report_of(cli, path), [record[2] for record in theirs]
    assert report["problems"] == NO_PROBLEMS
    assert report["start_time"] == pytest.approx(1e-9 * min(times))
    assert report["duration"] == pytest.approx(1e-9 * (max(times) - min(times)))


@pytest.mark.parametrize("parts", [0xC0CF | traces.PHYSICAL, 2**20 - 1], ids=["few", "all"])
def test_samples_are_those_of_perf_script(cli, tmp_path, parts):
    path = random_samples(parts).write(tmp_path / "perf.data")
    lines = perf("script", "-i", path, "-G", "-F", "tid,cpu,addr,weight,ip,phys_addr")
    theirs = [
        (int(tid), int(cpu[1:-1]), int(address, 16), int(weight), int(pc, 16), int(physical, 16))
        for tid, cpu, address, weight, pc, physical in map(str.split, lines.splitlines())
    ]
    columns = ["context", "cpu", "vaddr", "total_lat", "pc", "paddr"]
    ours = [tuple(int(row[key], 0) for key in columns) for row in tables_of(cli, path)["ldst"]]
    assert len(ours) == 200
    assert ours == theirs
    report = report_of(cli, path, "--event", "st*")
    assert (report["total"]["loads"], report["total"]["stores"]) == (0, 100)
    assert report["bandwidth"]["write_bytes"] == 100 * 3000 * 8


@pytest.mark.parametrize(
    "options",
    [
        {"piped": True},
        {"order": ">"},
        {"piped": True, "order": ">"},
        *({"attr_size": size} for size in (64, 96, 112, 136, 200)),
        {"midrs": [traces.NEOVERSE_N1] * 2, "midr": None},
    ],
    ids=str,
)
def test_the_form_of_the_file_changes_nothing(cli, tmp_path, options):
    usual = report_of(cli, random_spe().write(tmp_path / "usual"))
    assert findings(report_of(cli, random_spe(**options).write(tmp_path / "a b"))) == findings(
        usual
    )


def test_samples_of_the_other_byte_order(cli, tmp_path):
    paths = [random_samples(2**20 - 1, order=order).write(tmp_path / order) for order in "<>"]
    assert tables_of(cli, paths[0]) == tables_of(cli, paths[1])


@pytest.mark.parametrize("piped", [False, True])
def test_a_pipe_reads_like_a_file(cli, tmp_path, piped):
    path = random_spe(piped=piped).write(tmp_path / "perf.data")
    (spool := tmp_path / "spool").mkdir()
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        report = report_of(cli, "-", stdin=cat.stdout, env={"TMPDIR": str(spool)})
    assert findings(report) == findings(report_of(cli, path))
    assert not list(spool.iterdir())


def test_an_endless_pipe_of_something_else_is_refused_at_once(cli):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        assert "not a perf.data file" in cli("trace", "-", stdin=endless.stdout, status=1).stderr


@pytest.mark.parametrize(("kind", "chunk"), [(81, 60000), (81, 7), (83, 100)])
def test_compressed_entries_may_straddle_chunks(cli, tmp_path, kind, chunk):
    need("zstd")
    recording = random_samples(2**20 - 1)
    recording.entries += recording.entries[-200:] * 10  # more than the reader unpacks at once
    usual = report_of(cli, recording.write(tmp_path / "usual"))
    recording.compress(kind, chunk)
    assert findings(report_of(cli, recording.write(tmp_path / "packed"))) == findings(usual)
    recording.entries[0] = recording.entries[0][:-1].replace(b"\x28\xb5", b"??") + b"\0"
    assert warns(report_of(cli, recording.write(tmp_path / "bad")), "compressed data is damaged")


def test_a_record_may_straddle_turns_and_padding(cli, tmp_path):
    recording, record = demo(), load(CODE, DATA, "DRAM", tid=PID, time=5)
    for cut in range(1, len(record)):
        recording.spe(0, bytes(3000), record[:cut])
        recording.spe(1, record)
        recording.spe(0, record[cut:])
    report = report_of(cli, recording.write(tmp_path / "perf.data"))
    assert report["problems"] == NO_PROBLEMS
    assert [(row["source"], row["samples"]) for row in report["data_sources"]] == [
        ("dram", 2 * (len(record) - 1))
    ]


def test_a_thread_of_its_own_stream(cli, tmp_path):
    recording = demo()
    recording.spe(-1, load(CODE, DATA) * 3, tid=102)
    recording.spe(0, load(CODE, DATA), tid=102)  # a CPU's stream does not tell
    report = report_of(cli, recording.write(tmp_path / "perf.data"))
    assert [(row["pid"], row["tid"], row["samples"]) for row in report["threads"]] == [
        (PID, 102, 3),
        (PID, None, 1),
    ]
    assert [row["object"] for row in report["hotspots"]] == ["/demo"]


@pytest.mark.parametrize(
    ("midr", "expected", "guessed"),
    [
        (0x410FD4F0, ["l1", "l2", "peer"], False),
        (0xC00FAC40, ["peer", "l1", "l2"], False),
        (0x480FD060, ["peer", "dram", "remote"], False),
        (0x410FD8E0, ["l1", "l2", "peer"], True),
        (None, ["l1", "l2", "peer"], True),
        (0x480FD010, ["last_level"] * 3, True),
    ],
)
def test_data_sources_depend_on_the_cpu(cli, tmp_path, midr, expected, guessed):
    recording = demo(midr=midr)
    events = traces.L1_MISS | traces.LLC_ACCESS
    recording.spe(0, *(load(CODE, DATA, v, events=events, latency=10 + v) for v in (0, 8, 9)))
    path = recording.write(tmp_path / "perf.data")
    for value, source in zip((0, 8, 9), expected, strict=True):
        report = report_of(cli, path, "--min-latency", 10 + value, "--max-latency", 10 + value)
        assert [row["source"] for row in report["data_sources"]] == [source]
        assert warns(report, "--cpu-model") == guessed
    told = tables_of(cli, path, "--cpu-model=ampere-1a")["ldst"]
    assert [row["data_source"] for row in told] == ["PEER-CPU", "L1D", "L2D"]


def test_each_cpu_may_have_its_own_model(cli, tmp_path):
    recording = demo(midrs=[traces.NEOVERSE_N1, 0xC00FAC40])
    for cpu in range(2):
        recording.spe(cpu, load(CODE, DATA, 0), load(CODE, DATA, None), load(CODE, DATA, 30))
    path = recording.write(tmp_path / "perf.data")
    sources = {row["source"]: row["samples"] for row in report_of(cli, path)["data_sources"]}
    assert sources == {"l1": 1, "peer": 1, "unknown": 4}


def test_losses_are_counted_and_the_rest_is_used(cli, tmp_path):
    recording, good = demo(), load(CODE, DATA, time=9)
    recording.add(13, recording.pack("Q", 5))
    recording.add(2, recording.pack("QQ", 1, 7))
    for flags in (8, 8, 1, 0):
        recording.add(11, recording.pack("QQQ", 0, 64, flags))
    recording.entries += [recording.entry(10, bytes(8)), recording.entry(200, bytes(8))]
    recording.spe(0, good, good[:9] + b"\xff" + good[9:], packet(0x9E, 3) + good, good, good[:20])
    process = cli("trace", recording.write(tmp_path / "perf.data"))
    assert "3 records" in process.stdout
    assert "samples that the kernel lost: 5" in process.stderr
    assert "collided" in process.stderr
    assert report_of(cli, tmp_path / "perf.data")["problems"] == {
        **NO_PROBLEMS,
        **{"lost_samples": 5, "lost_records": 7, "collisions": 2, "truncated_buffers": 1},
        **{"unknown_packets": 2, "incomplete_records": 2, "malformed_records": 1},
    }


@pytest.mark.parametrize("piped", [False, True])
def test_a_cut_off_file_gives_the_records_before_the_cut(cli, tmp_path, piped):
    recording, record = demo(piped=piped), load(CODE, DATA, time=0x7777)
    recording.spe(0, record * 10)
    whole, path = b"".join(recording.pieces()), tmp_path / "perf.data"
    start = whole.index(record)
    for cut in (start - 20, start, start + 3 * len(record), start + 3 * len(record) + 11):
        path.write_bytes(whole[:cut])
        report = report_of(cli, path)
        assert report["records"] == max(cut - start, 0) // len(record)
        assert report["problems"]["cut_off"]
        assert warns(report, "ends early")


def test_a_recording_that_perf_did_not_finish(cli, tmp_path):
    recording, record = demo(), load(CODE, DATA, time=0x7777)
    recording.spe(0, record * 10)
    whole = b"".join(recording.pieces())
    (tmp_path / "p").write_bytes(whole[:48] + bytes(8) + whole[56 : whole.rindex(record)] + record)
    report = report_of(cli, tmp_path / "p")
    assert report["records"] == 10
    assert warns(report, "did not finish")


@pytest.mark.parametrize(("kind", "name"), [(1, "Intel PT"), (3, "CoreSight"), (99, "kind 99")])
def test_other_traces_are_named(cli, tmp_path, kind, name):
    recording = Recording(trace_kind=kind)
    recording.spe(0, load(CODE, DATA))
    report = report_of(cli, recording.write(tmp_path / "perf.data"))
    assert report["records"] == 0
    assert name in report["problems"]["undecoded_trace"]
    assert warns(report, name)


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (b"", [], "is empty"),
        (load(CODE, DATA), [], "use --raw"),
        (b"\x1f\x8b\x08" + bytes(20), [], "gzip"),
        (b"PERFILE2h\0\0\0\0\0\0\0", [], "cut off within its header"),
        (b"PERFILE2" + bytes(200), [], "damaged header"),
        (b"".join(demo().pieces())[:150], [], "its events cannot be"),
        (b"".join(demo().pieces()), ["--raw"], "leave out --raw"),
        (b"".join(demo().pieces()), ["--event=cycles"], "no event 'cycles'; it has arm_spe_0//"),
        (b"".join(demo().pieces()), ["--symfs=/no/such"], "cannot read /no/such"),
        (load(CODE, DATA), ["--raw", "--time=1,2"], "--timer-hz"),
        (load(CODE, DATA), ["--raw", "--export-csv=/no/such/t"], "cannot write /no/such/t-ldst"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(cli, tmp_path, contents, options, message):
    (tmp_path / "p").write_bytes(contents)
    process = cli("trace", tmp_path / "p", *options, status=1)
    assert message in process.stderr
    assert not process.stdout


@pytest.mark.parametrize(
    "option",
    [
        *("--cpu=3-1", "--cpu=1,", "--tid=x", "--time=5", "--time=2,1", "--top=0", "--period=-1"),
        *("--line-size=48", "--cpu-model=z80", "--export-symbols", "--min-latency=1.5"),
    ],
)
def test_malformed_options(cli, option):
    assert option[2:].partition("=")[0] in cli("trace", "absent", option, status=2).stderr


def test_memory_does_not_grow_with_the_recording(eaves_exe, tmp_path):
    """With more instructions and more cache lines than are kept."""
    path, output = tmp_path / "perf.data", tmp_path / "report.txt"
    count = benchmark.write_recording(path, 120, instructions=5_000_000)
    _, memory = benchmark.measure(eaves_exe, "trace", path, "--output", output)
    assert memory < path.stat().st_size
    assert f"100%  {count:,}" in output.read_text()  # the function's total is still exact
    assert f"{benchmark.CONTENDED:#x}: false sharing" in output.read_text()


# The number of samples. It is perf 6.1's too, but for the files "sleep" and "fibo", which are
# beyond it.
PUBLIC = {
    "fibo.compressed2.pipe.data": 547,
    "perf.data.branch_stack_hw_index": 5,
    "perf.data.ctx_switch_namespaces-4.14": 2,
    "perf.data.hw_and_sw-3.4": 4941,
    "perf.data.intel_pt-4.14": 15,
    "perf.data.lost_samples-4.4": 191,
    "perf.data.piped.header_features_aligned-6.12": 9,
    "perf.data.piped.intel_pt-4.14": 11,
    "perf.data.weight_struct": 14,
    "sleep.compressed.data": 8,
    "sleep.compressed.pipe.data": 8,
    "sleep.compressed2.data": 7,
    "sleep.compressed2.pipe.data": 7,
    "sleep.data": 7,
}


@needs_shared
@pytest.mark.parametrize("name", PUBLIC)
def test_public_recordings(cli, name):
    report = report_of(cli, SHARED / "recordings" / name)
    assert report["records"] == sum(row["samples"] for row in report["hotspots"]) == PUBLIC[name]
    problems = {key: value for key, value in report["problems"].items() if value}
    assert problems == (
        {"undecoded_trace": "Intel PT"}
        if "intel_pt" in name
        else {
            "perf.data.lost_samples-4.4": {"lost_samples": 2},
            # perf's own messages follow the data.
            "sleep.compressed2.pipe.data": {"cut_off": True, "unread_bytes": 143},
        }.get(name, {})
    )


@needs_shared
@pytest.mark.parametrize("name", ["hw_and_sw-3.4", "weight_struct", "branch_stack_hw_index"])
def test_public_samples_fall_in_the_files_that_perf_finds(cli, name):
    path = SHARED / "recordings" / f"perf.data.{name}"
    lines = perf("script", "-i", path, "-G", "-F", "ip,dso").splitlines()
    theirs = Counter(line.split()[1][1:-1] for line in lines)
    ours = Counter()
    for row in report_of(cli, path)["hotspots"]:
        ours[re.sub(r"\]_s?text$", "]", row["object"] or "[unknown]")] += row["samples"]
    assert ours == theirs


@needs_shared
def test_pebs_latencies_are_those_of_perf(cli):
    path = SHARED / "recordings" / "perf.data.weight_struct"
    levels = {"L1": "L1D", "LFB/MAB": "FILL-BUFFER", "L2": "L2D", "L3": "LL-CACHE"}
    theirs = [
        (f"0x{words[0]}", levels[words[words.index("LOAD|LVL") + 1]], words[-1])
        for words in map(
            str.split, perf("script", "-i", path, "-F", "addr,data_src,weight").splitlines()
        )
    ]
    ours = [(r["vaddr"], r["data_source"], r["total_lat"]) for r in tables_of(cli, path)["ldst"]]
    assert sorted(ours) == sorted(theirs)


@needs_shared
@pytest.mark.parametrize("name", ["n1.data", "n1-pipe.data", "n1-infov2.data"])
def test_public_synthetic_recordings(cli, name):
    report = report_of(cli, SHARED / "synthetic" / name)
    assert report["records"] == 22
    assert [(line["address"], line["kind"]) for line in report["shared_lines"]] == [
        ("0x500040", "false_sharing")
    ]
