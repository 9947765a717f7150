"""Runs the examples in README.md and docs/. docs/development.md says how to write one."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from bench.traces import load
from trace_helpers import CODE, DATA, demo

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- (\w+): ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.M | re.S)

# What an install would put on the PATH, except that whatever runs for a set time is cut short.
PROGRAMS = {
    "eaves": """case $1 in
        tune) set -- "$@" --budget 1 ;;
        profile) set -- "$@" --seconds 0.05 ;;
        bench) set -- "$@" --min-time-ms 1 ;;
        esac
        exec '{eaves}' "$@"
    """,
    "eaves-trace-export": 'exec python -m eaves.trace "$@"',
}


@dataclass
class Block:
    place: str
    mark: str | None
    argument: str | None
    language: str
    text: str


def blocks_of(page):
    text = page.read_text()
    for match in BLOCK.finditer(text):
        line = text.count("\n", 0, match.start(4))
        yield Block(f"{page.name}:{line}", *match.groups())


def shell(script):
    command = ["bash", "-euo", "pipefail", "-c", script]
    process = subprocess.run(
        command, input="", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
    )
    assert process.returncode == 0, f"{script}\n{process.stdout}"
    return process.stdout


def shows(shown, printed):
    """`...` stands for any text. Times, and the amount of white space, may differ."""
    shown, printed = (
        re.sub(r"[\d.]+ [mµu]?s\b", "TIME", " ".join(text.split())) for text in (shown, printed)
    )
    return re.fullmatch(".*".join(re.escape(part.strip()) for part in shown.split("...")), printed)


def run_block(block, variables):
    assert block.mark in (None, "file"), "an unknown mark"
    if block.mark == "file":
        Path(block.argument).write_text(block.text)
    elif block.language == "sh":
        shell(block.text)
    elif block.language == "python":
        exec(compile(block.text, block.place, "exec"), variables)
    elif block.language == "console":
        assert block.text.startswith("$ ")
        for exchange in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
            command, shown = re.split(r"(?<!\\)\n", exchange, maxsplit=1)
            printed = shell(command)
            assert shows(shown, printed), f"$ {command}\n{printed}"
    elif block.language == "mlir" and "func.func" in block.text:
        Path("block.mlir").write_text(block.text)
        shell("eaves -emit=mlir block.mlir")


@pytest.fixture
def checkout(tmp_path, monkeypatch, eaves_exe):
    """A folder like the repository's root, with the files that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    Path("include").symlink_to(ROOT / "include")
    Path("build").symlink_to(eaves_exe.parent)
    shutil.copy("examples/shapes/shapes.onnx", "model.onnx")
    shutil.copy("examples/shapes/pictures.npy", ".")
    recording = demo()
    recording.spe(0, *(load(CODE, DATA + 8 * i, "DRAM", latency=300, tid=101) for i in range(99)))
    recording.write(tmp_path / "perf.data")
    Path("bin").mkdir()
    for name, script in PROGRAMS.items():
        Path("bin", name).write_text("#!/bin/sh\n" + script.format(eaves=eaves_exe))
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{Path(sys.executable).parent}", prepend=":")


def cases():
    """Each page's examples together, and a skipped case for each that cannot run here."""
    for page in PAGES:
        blocks = list(blocks_of(page))
        if runnable := [block for block in blocks if block.mark != "needs"]:
            yield pytest.param(runnable, id=page.name)
        for block in blocks:
            if block.mark == "needs":
                skip = pytest.mark.skip(
                    reason=f"the example at {block.place} needs {block.argument}"
                )
                yield pytest.param([block], id=block.place, marks=skip)


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize("blocks", list(cases()))
def test_the_examples_work(blocks):
    variables = {"__name__": "__main__"}
    for block in blocks:
        print("running", block.place)
        run_block(block, variables)


def test_shown_output_is_held_to_what_is_printed():
    assert shows("a\n...\ntook 1.5 ms", "a\nb\nc\ntook  22.25 ms\n")
    assert not shows("a: 1\n...", "a: 2\nb")
    assert not shows("a", "a\nb")


def prose(page):
    return BLOCK.sub("", page.read_text())


def test_no_command_escapes_the_test_by_being_indented():
    for page in PAGES:
        assert not re.findall(r"^    (?:\$|eaves|build/|cc|make) ?.*", prose(page), re.M), page


def test_every_link_leads_somewhere_and_the_readme_leads_to_every_page():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", prose(target), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    broken += [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])]
    assert not broken
