"""Makes up perf.data files, with Arm SPE or with ordinary samples, for tests and benchmarks.

    recording = Recording()
    recording.process(100, "demo", threads=[101])
    recording.spe(0, load(0x400100, 0x500040, "PEER-CPU", tid=100, time=1000))
    recording.write(path)

It shares no code with the reader, and perf itself reads what it writes.
"""

import struct
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

NEOVERSE_N1 = 0x413FD0C1
SPE_TYPE = 8

# An SPE record's events.
RETIRED, L1_ACCESS, L1_MISS, TLB_ACCESS, TLB_MISS, NOT_TAKEN = (1 << n for n in range(1, 7))
MISPREDICTED, LLC_ACCESS, LLC_MISS, REMOTE = (1 << n for n in range(7, 11))

# A Neoverse's data sources: the value, and the events that come with it.
SOURCES = {
    "L1D": (0, 0),
    "L2D": (8, L1_MISS),
    "PEER-CPU": (9, L1_MISS),
    "LOCAL-CLUSTER": (10, L1_MISS),
    "LL-CACHE": (11, L1_MISS | LLC_ACCESS),
    "PEER-CLUSTER": (12, L1_MISS | LLC_ACCESS),
    "REMOTE": (13, L1_MISS | LLC_ACCESS | LLC_MISS | REMOTE),
    "DRAM": (14, L1_MISS | LLC_ACCESS | LLC_MISS),
}

# The parts of a sample.
IP, TID, TIME, ADDRESS, READ, CALL_CHAIN, ID, CPU, PERIOD, STREAM = (1 << n for n in range(10))
RAW, BRANCHES, REGISTERS, STACK, WEIGHT, DATA_SOURCE, IDENTIFIER = (1 << n for n in range(10, 17))
TRANSACTION, INTERRUPT_REGISTERS, PHYSICAL = (1 << n for n in range(17, 20))
USUAL_PARTS = IP | TID | TIME | CPU | IDENTIFIER | DATA_SOURCE


def packet(header: int, value: int | None) -> bytes:
    """One SPE packet, or nothing for None."""
    if value is None:
        return b""
    return bytes([header]) + value.to_bytes(1 << (header >> 4 & 3), "little")


def code_address(address: int, level: int = 0) -> int:
    return address % 2**56 | level << 61 | 1 << 63


def operation(
    pc: int,
    kind: int,
    payload: int,
    *,
    more: bytes = b"",
    level: int = 0,
    events: int = RETIRED,
    latency: int | None = 10,
    issue: int | None = 3,
    tid: int | None = None,
    time: int | None = None,
) -> bytes:
    """One SPE record. `kind` is 0 for other operations, 1 for accesses and 2 for branches."""
    return b"".join(
        [
            packet(0xB0, code_address(pc, level)),
            packet(0x64, tid),
            packet(0x48 + kind, payload),
            packet(0x52 if events < 1 << 16 else 0x62, events),
            packet(0x99, issue),
            packet(0x98, latency),
            more,
            packet(0x71, time) or b"\x01",
        ]
    )


def load(
    pc: int,
    address: int,
    source: str | int | None = "L1D",
    *,
    payload: int = 0,
    events: int = 0,
    translation: int | None = 1,
    physical: int | None = None,
    level: int = 0,
    latency: int | None = 10,
    issue: int | None = 3,
    tid: int | None = None,
    time: int | None = None,
) -> bytes:
    """An odd payload makes it a store."""
    value, implied = SOURCES[source] if isinstance(source, str) else (source, 0)
    more = packet(0xB2, address % 2**56 if level else address) + packet(0x9A, translation)
    more += packet(0xB3, physical and physical | 1 << 63) + packet(0x43, value)
    events |= RETIRED | L1_ACCESS | TLB_ACCESS | implied
    return operation(
        *(pc, 1, payload),
        more=more,
        level=level,
        events=events,
        latency=latency,
        issue=issue,
        tid=tid,
        time=time,
    )


def store(pc: int, address: int, *, tid: int | None = None, time: int | None = None) -> bytes:
    return load(pc, address, payload=1, tid=tid, time=time)


@dataclass
class Event:
    name: str = "arm_spe_0//"
    type: int = SPE_TYPE
    config: int = 1
    period: int = 1024
    parts: int = USUAL_PARTS
    switches: bool = False  # context switches are recorded
    monotonic: bool = False  # times are those of CLOCK_MONOTONIC


@dataclass
class Recording:
    """The options come first; then the methods add entries, in the order of the file."""

    events: list[Event] = field(default_factory=lambda: [Event()])
    midr: int | None = NEOVERSE_N1
    midrs: Sequence[int] = ()  # by CPU: asks for the second version of SPE's metadata
    trace_kind: int = 4
    conversion: tuple[int, int, int] | None = (0, 1, 0)  # shift, multiplier and zero
    cpu_lists: Sequence[str] = ("0-1", "2-3")  # by NUMA node
    arch: str = "aarch64"
    attr_size: int = 128
    order: str = "<"
    piped: bool = False
    build_ids: dict[str, bytes] = field(default_factory=dict)
    entries: list[bytes] = field(default_factory=list)
    positions: dict[int, int] = field(default_factory=dict)

    def pack(self, layout: str, *values: int | bytes) -> bytes:
        return struct.pack(self.order + layout, *values)

    def entry(self, kind: int, body: bytes, misc: int = 0) -> bytes:
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def add(
        self,
        kind: int,
        body: bytes,
        misc: int = 0,
        *,
        pid: int = 0,
        tid: int = 0,
        time: int = 1,
        cpu: int = 0,
    ) -> None:
        """One of the kernel's entries, with its stamp."""
        stamp = {
            TID: self.pack("ii", pid, tid),
            TIME: self.pack("Q", time),
            ID: self.pack("Q", 1),
            STREAM: self.pack("Q", 1),
            CPU: self.pack("II", cpu, 0),
            IDENTIFIER: self.pack("Q", 1),
        }
        body += b"".join(value for part, value in stamp.items() if self.events[0].parts & part)
        self.entries.append(self.entry(kind, body, misc))

    def process(self, pid: int, name: str, threads: Iterable[int] = (), time: int = 1) -> None:
        """An exec."""
        for tid in (pid, *threads):
            body = self.pack("ii", pid, tid) + _padded(name)
            self.add(3, body, (tid == pid) << 13, pid=pid, tid=tid, time=time)

    def fork(self, pid: int, parent: int, time: int) -> None:
        self.add(7, self.pack("iiiiQ", pid, parent, pid, parent, time), pid=pid, tid=pid, time=time)

    def map(
        self,
        pid: int,
        start: int,
        size: int,
        path: str,
        *,
        offset: int = 0,
        time: int = 2,
        data: bool = False,
        shared_inode: int = 0,
    ) -> None:
        """The kernel's pid is -1."""
        body = self.pack("iiQQQ", pid, max(pid, 0), start, size, offset)
        body += self.pack(
            "IIQQII", 0, 0, shared_inode, 0, 3 if data else 5, 1 if shared_inode else 2
        )
        misc = data << 13 | (1 if pid < 0 else 2)
        self.add(10, body + _padded(path), misc, pid=pid, tid=pid, time=time)

    def switch(self, cpu: int, time: int, pid: int, tid: int) -> None:
        """From the idle task."""
        self.add(15, self.pack("ii", pid, tid), 1 << 13, time=time, cpu=cpu)

    def turn(self, cpu: int, size: int, tid: int = -1) -> bytes:
        """The header of `size` bytes of one CPU's trace, or of one thread's if the CPU is -1."""
        index = cpu if cpu >= 0 else tid % 64
        position = self.positions.get(index, 0)
        self.positions[index] = position + size
        return self.entry(71, self.pack("QQQIiiI", size, position, 0, index, tid, cpu, 0))

    def spe(self, cpu: int, *records: bytes, tid: int = -1) -> None:
        packets = b"".join(records)
        self.entries.append(self.turn(cpu, len(packets), tid) + packets)

    def sample(
        self,
        pc: int,
        *,
        pid: int,
        tid: int,
        time: int,
        cpu: int = 0,
        address: int = 0,
        weight: int = 0,
        source: int = 0,
        physical: int = 0,
        event: int = 0,
    ) -> None:
        """An ordinary sample. Parts that the reader only has to step over hold filler."""
        words = {
            IDENTIFIER: self.pack("Q", event + 1),
            IP: self.pack("Q", pc),
            TID: self.pack("ii", pid, tid),
            TIME: self.pack("Q", time),
            ADDRESS: self.pack("Q", address),
            ID: self.pack("Q", event + 1),
            STREAM: self.pack("Q", event + 1),
            CPU: self.pack("II", cpu, 0),
            PERIOD: self.pack("Q", self.events[event].period),
            READ: self.pack("QQ", time * self.events[event].period, event + 1),
            CALL_CHAIN: self.pack("QQQ", 2, 2**64 - 512, pc),
            RAW: self.pack("I12s", 12, b"raw"),
            BRANCHES: self.pack("4Q", 1, pc, pc, 0),
            REGISTERS: self.pack("4Q", 2, 5, 6, 7),
            STACK: self.pack("4Q", 16, 5, 6, 16),
            WEIGHT: self.pack("Q", weight),
            DATA_SOURCE: self.pack("Q", source),
            TRANSACTION: self.pack("Q", 0),
            INTERRUPT_REGISTERS: self.pack("4Q", 2, 5, 6, 7),
            PHYSICAL: self.pack("Q", physical),
        }
        body = b"".join(value for part, value in words.items() if self.events[event].parts & part)
        self.entries.append(self.entry(9, body, 1 if pc >> 63 else 2))

    def compress(self, kind: int, chunk: int) -> None:
        """Turns the entries so far into one zstd stream, in entries of type 81 or 83."""
        stream = subprocess.run(
            ["zstd", "-c"], input=b"".join(self.entries), capture_output=True, check=True
        ).stdout
        pieces = [stream[at : at + chunk] for at in range(0, len(stream), chunk)]
        if kind == 83:
            pieces = [
                self.pack("Q", len(piece)) + piece + bytes(-len(piece) % 8) for piece in pieces
            ]
        self.entries = [self.entry(kind, piece) for piece in pieces]

    def _attr(self, event: Event) -> bytes:
        bits = [18, 26] if event.switches else [18]  # the first has every entry stamped
        bits += [25] if event.monotonic else []
        flags = sum(1 << (bit if self.order == "<" else 63 - bit) for bit in bits)
        attr = self.pack(
            "IIQQQ", event.type, self.attr_size, event.config, event.period, event.parts
        )
        attr += self.pack("5Q", 4, flags, 0, 0, 0)
        attr += self.pack("QQIIQ", 8 if event.parts & BRANCHES else 0, 7, 0, event.monotonic, 7)
        return attr.ljust(self.attr_size, b"\0")[: self.attr_size]

    def _string(self, text: str) -> bytes:
        return self.pack("I", len(_padded(text))) + _padded(text)

    def _features(self) -> dict[int, bytes]:
        nodes = len(self.cpu_lists)
        features = {
            2: b"".join(
                self.entry(0, self.pack("i24s", -1, id) + _padded(path) + bytes(4), 2)
                for path, id in self.build_ids.items()
            ),
            6: self._string(self.arch),
            7: self.pack("II", 4, 4),
            9: b"" if self.midr is None else self._string(f"0x{self.midr:016x}"),
            12: self.pack("II", len(self.events), self.attr_size),
            14: self.pack("I", nodes),
            16: self.pack("II", 1, SPE_TYPE) + self._string("arm_spe_0"),
            18: self.pack("Q", 0) if self.events[0].type == SPE_TYPE else b"",  # an empty index
            22: self.pack("QQQ", 1, 1 << 30, nodes),  # node n holds the nth gigabyte
        }
        for number, event in enumerate(self.events, 1):
            features[12] += self._attr(event) + self.pack("I", 1) + self._string(event.name)
            features[12] += self.pack("Q", number)
        for node, cpus in enumerate(self.cpu_lists):
            features[14] += self.pack("IQQ", node, 1 << 20, 1 << 19) + self._string(cpus)
            features[22] += self.pack("4Q", node, 64, 64, 1 << node)
        return {number: body for number, body in features.items() if body}

    def _preamble(self) -> bytes:
        if self.events[0].type != SPE_TYPE:
            return b""
        words = [SPE_TYPE, 1]
        if self.midrs:
            words = [2, 4, SPE_TYPE, len(self.midrs)]
            for cpu, midr in enumerate(self.midrs):
                words += [0x1010101010101010, cpu, 3, midr, SPE_TYPE, 1024]
        info = self.entry(70, self.pack(f"II{len(words)}Q", self.trace_kind, 0, *words))
        if self.conversion is None:
            return info
        return self.entry(79, self.pack("3Q", *self.conversion) + bytes(24)) + info

    def pieces(self, more: Iterable[bytes] = (), more_size: int = 0) -> Iterator[bytes]:
        """The file. `more` follows the entries, and is `more_size` bytes in all."""
        magic, features = self.pack("Q", 0x32454C4946524550), self._features()
        data = self._preamble() + b"".join(self.entries)
        if self.piped:
            yield magic + self.pack("Q", 16)
            for number, event in enumerate(self.events, 1):
                yield self.entry(64, self._attr(event) + self.pack("Q", number))
            for number, body in features.items():
                yield self.entry(80, self.pack("Q", number) + body + bytes(-len(body) % 8))
            yield data
            yield from more
            return
        count, size = len(self.events), len(data) + more_size
        attrs_at = 104 + 8 * count
        data_at = attrs_at + count * (self.attr_size + 16)
        yield magic + self.pack("4Q", 104, self.attr_size + 16, attrs_at, data_at - attrs_at)
        yield self.pack("8Q", data_at, size, 0, 0, sum(1 << number for number in features), 0, 0, 0)
        yield self.pack(f"{count}Q", *range(1, count + 1))
        for index, event in enumerate(self.events):
            yield self._attr(event) + self.pack("QQ", 104 + 8 * index, 8)
        yield data
        yield from more
        place = data_at + size + 16 * len(features)
        for body in features.values():
            yield self.pack("QQ", place, len(body))
            place += len(body)
        yield from features.values()

    def write(self, path: Path, more: Iterable[bytes] = (), more_size: int = 0) -> Path:
        with path.open("wb") as file:
            file.writelines(self.pieces(more, more_size))
        return path


def _padded(text: str) -> bytes:
    encoded = text.encode(errors="surrogateescape")
    return encoded + bytes(8 - len(encoded) % 8)
