"""Reads and writes version 1 of the .eaves file, from its documentation alone."""

import io
import struct
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest as checksum

MAGIC = b"\x89EAVES\r\n"
HEADER = struct.Struct("<8s4Q")
PAGE = 4096


@dataclass
class Build:
    target: str
    architecture: str
    module_version: int
    code: bytes
    weights: bytes


@dataclass
class Contents:
    producer: str
    settings: list
    inputs: list  # of (name, type, shape), where a string in the shape is symbolic
    outputs: list
    builds: list


def read(data):
    magic, version, size, index_size, index_sum = HEADER.unpack_from(data)
    index = io.BytesIO(data[HEADER.size :][:index_size])
    assert (magic, version, size, index_sum) == (MAGIC, 1, len(data), checksum(index.getvalue()))

    def number(signed=False):
        return int.from_bytes(index.read(8), "little", signed=signed)

    def string():
        return index.read(number()).decode()

    def each(item):
        return [item() for _ in range(number())]

    def axis():
        extent, name = number(signed=True), string()
        return name if extent < 0 else extent

    def port():
        return string(), string(), each(axis)

    def section():
        offset, length, expected = number(), number(), number()
        assert (offset % PAGE, checksum(data[offset : offset + length])) == (0, expected)
        return data[offset : offset + length]

    def build():
        return Build(string(), string(), number(), section(), section())

    return Contents(string(), each(string), each(port), each(port), each(build))


def write(contents, edit_index=lambda index: index):
    """The index must fit in one page."""
    sections = bytearray()

    def number(value):
        return (value % 2**64).to_bytes(8, "little")

    def string(text):
        return number(len(text.encode())) + text.encode()

    def each(item, values):
        return number(len(values)) + b"".join(map(item, values))

    def axis(extent):
        return (
            number(-1) + string(extent) if isinstance(extent, str) else number(extent) + string("")
        )

    def port(row):
        return string(row[0]) + string(row[1]) + each(axis, row[2])

    def section(data):
        sections.extend(bytes(-len(sections) % PAGE))
        offset = PAGE + len(sections)
        sections.extend(data)
        return number(offset) + number(len(data)) + number(checksum(data))

    def build(row):
        names = string(row.target) + string(row.architecture) + number(row.module_version)
        return names + section(row.code) + section(row.weights)

    index = edit_index(
        string(contents.producer)
        + each(string, contents.settings)
        + each(port, contents.inputs)
        + each(port, contents.outputs)
        + each(build, contents.builds)
    )
    start = HEADER.pack(MAGIC, 1, PAGE + len(sections), len(index), checksum(index)) + index
    return start + bytes(PAGE - len(start)) + sections
