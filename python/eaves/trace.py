"""Recordings of Linux perf, Arm SPE included: the analyses, and the records as Arrow tables.

    report = eaves.trace.analyze("perf.data", min_latency=100)
    loads = eaves.trace.read_tables("perf.data")["ldst"]

The keywords are the options of `eaves trace`, with `_` for `-`. A filter takes one value or a list.
The tables need pyarrow, which `pip install eaves[trace]` brings.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from eaves import _core
from eaves._error import Error
from eaves._request import as_keyword_options

if TYPE_CHECKING:
    import pyarrow

__all__ = ["TABLES", "TraceWarning", "analyze", "iter_tables", "read_tables", "write_tables"]

AnyPath: TypeAlias = str | os.PathLike[str]
Value: TypeAlias = bool | int | AnyPath
Option: TypeAlias = Value | Sequence[Value] | None

TABLES = ("ldst", "br", "other")
_INTEGERS = {
    *("cpu", "el", "sve_evl", "ts", "br_tgt_lvl", "pbt_lvl"),
    *("issue_lat", "total_lat", "xlat_lat"),
}
_BOOLEANS = {"atomic", "excl", "ar", "sve_pred", "sve_sg", "sve_fp", "condition", "indirect"}


class TraceWarning(UserWarning):
    """Something that a recording lost, or that had to be guessed, in making its tables."""


def analyze(path: AnyPath, **options: Option) -> dict[str, Any]:
    """The document that `eaves trace --format=json` prints."""
    report: dict[str, Any] = json.loads(_core.trace_report(_open(path, options), "json"))
    return report


def iter_tables(path: AnyPath, **options: Option) -> Iterator[dict[str, pyarrow.Table]]:
    """The tables a few megabytes at a time, so that a recording of any size can be gone through."""
    _need_pyarrow()
    for batch in _batches(path, options):
        yield {name: _as_table(csv) for name, csv in batch.items()}


def read_tables(path: AnyPath, **options: Option) -> dict[str, pyarrow.Table]:
    """The three tables of Arm's spe-parser, by the names in `TABLES`. Some may have no rows."""
    batches = list(iter_tables(path, **options))
    import pyarrow

    return {name: pyarrow.concat_tables(batch[name] for batch in batches) for name in TABLES}


def write_tables(
    path: AnyPath,
    prefix: AnyPath,
    *,
    format: str = "parquet",
    tables: Collection[str] = TABLES,
    **options: Option,
) -> list[Path]:
    """Writes PREFIX-ldst.parquet and so on, or CSV, and returns the paths.

    A table with no rows gets no file. After a failure there are no new files.
    """
    if format not in ("parquet", "csv"):
        raise Error(f"format must be 'parquet' or 'csv', not {format!r}")
    if not set(tables) <= set(TABLES):
        raise Error(f"tables must be some of {TABLES}, not {tables!r}")
    if format == "parquet":
        _need_pyarrow()
    writers: dict[str, _Writer] = {}
    try:
        for batch in _batches(path, options):
            for name in dict.fromkeys(tables):
                if batch[name].index(b"\n") + 1 == len(batch[name]):
                    continue
                if name not in writers:
                    writers[name] = _Writer(Path(f"{os.fspath(prefix)}-{name}.{format}"))
                writers[name].write(batch[name])
        for writer in writers.values():
            writer.close()
        return [writer.partial.replace(writer.path) for writer in writers.values()]
    except OSError as error:
        raise Error(
            f"cannot write {os.fspath(prefix)}-*.{format}: {error.strerror or error}", "io"
        ) from error
    finally:
        for writer in writers.values():
            writer.abandon()


class _Writer:
    """One table's file, under a temporary name until it is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.partial = path.with_name(f"{path.name}.{os.getpid()}.tmp")
        self.file = self.partial.open("wb")
        self.parquet: Any = None

    def write(self, csv: bytes) -> None:
        if self.path.suffix == ".csv":
            self.file.write(csv.partition(b"\n")[2] if self.file.tell() else csv)
            return
        from pyarrow import parquet

        table = _as_table(csv)
        if self.parquet is None:
            self.parquet = parquet.ParquetWriter(self.file, table.schema, compression="gzip")
        self.parquet.write_table(table)

    def close(self) -> None:
        with self.file:
            if self.parquet is not None:
                self.parquet.close()

    def abandon(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self.close()
        self.partial.unlink(missing_ok=True)


def _open(path: AnyPath, options: dict[str, Option]) -> object:
    for key, option in options.items():
        if isinstance(option, Sequence) and not isinstance(option, str) and not option:
            raise Error(f"{key} is an empty list, which nothing would match")
    return _core.trace_open(os.fsencode(path), as_keyword_options(options))


def _batches(path: AnyPath, options: dict[str, Option]) -> Iterator[dict[str, bytes]]:
    trace, last = _open(path, options), False
    while not last:
        batch, last, remarks = _core.trace_next_batch(trace)
        for remark in remarks.splitlines():
            warnings.warn(remark, TraceWarning, stacklevel=3)
        yield batch


def _need_pyarrow() -> None:
    try:
        import pyarrow  # noqa: F401
    except ImportError as error:
        raise Error("this needs pyarrow: pip install 'eaves[trace]'", "unsupported") from error


def _as_table(csv: bytes) -> pyarrow.Table:
    import pyarrow.csv

    names = csv[: csv.index(b"\n")].decode().replace('"', "").split(",")
    types = {
        n: "int64" if n in _INTEGERS else "bool" if n in _BOOLEANS else "string" for n in names
    }
    try:
        return pyarrow.csv.read_csv(
            pyarrow.py_buffer(csv if csv.isascii() else csv.decode(errors="replace").encode()),
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values="symbol" in names),
            convert_options=pyarrow.csv.ConvertOptions(column_types=types),
        )
    except pyarrow.ArrowInvalid as error:
        raise Error(f"a record does not fit its table, and may be damaged: {error}") from error


def main(arguments: Sequence[str] | None = None) -> int:
    """The command `eaves-trace-export`. Its flags are spe-parser's, where that has them."""
    parser = argparse.ArgumentParser(
        prog="eaves-trace-export",
        description="Writes a perf recording's loads and stores, branches and other operations "
        "as three tables.",
    )
    add = parser.add_argument
    add("file", help="a perf.data file, or - for stdin")
    add("-p", "--prefix", default="spe", help="write PREFIX-ldst, PREFIX-br and PREFIX-other")
    add("-t", "--type", choices=["parquet", "csv"], default="parquet", help="default: parquet")
    for name in TABLES:
        add(f"--no{name}", action="store_true", help=f"leave out the table {name}")
    add("-s", "--symbols", action="store_true", help="add a column of symbols")
    add("-r", "--raw-buffer", "--raw", action="store_true", help="read bare SPE packets")
    add("-v", "--version", action="version", version=f"%(prog)s {_core.version}")
    passed = ["time", "pid", "tid", "cpu", "symbol", "event", "min-latency", "max-latency"]
    passed += ["symfs", "kallsyms", "map", "cpu-model", "timer-hz"]
    for key in passed:
        add(f"--{key}", dest=key, action="append", metavar="VALUE", help="as in `eaves trace`")
    given = vars(parser.parse_args(arguments))
    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always", TraceWarning)
        try:
            paths = write_tables(
                given["file"],
                given["prefix"],
                format=given["type"],
                tables=[name for name in TABLES if not given[f"no{name}"]],
                raw=given["raw_buffer"],
                export_symbols=given["symbols"],
                **{key: given[key] for key in passed},
            )
        except Error as error:
            print(f"{parser.prog}: error: {error}", file=sys.stderr)
            return 1
    for remark in [r.message for r in remarks] + ([] if paths else ["there are no rows to write"]):
        print(f"{parser.prog}: warning: {remark}", file=sys.stderr)
    for path in paths:
        print(path)
    return 0


if __name__ == "__main__":
    sys.exit(main())
