"""The folders of the source, held to their table in docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "src"


def rows():
    """For each folder, the number of its row."""
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.partition("| Folder | Job |\n")[2].partition("\n\n")[0]
    cells = [line.split("|")[1] for line in table.splitlines()]
    return {name: row for row, cell in enumerate(cells) for name in re.findall("`(.+?)`", cell)}


def c_files(root):
    return [path.relative_to(root) for path in sorted(root.rglob("*.[ch]"))]


def includes():
    """Pairs of a file and a header that it includes. The public headers are left out."""
    for path in c_files(SOURCES):
        for header in re.findall(r'^#\s*include "(.+)"', (SOURCES / path).read_text(), re.M):
            if not header.endswith(".pb-c.h") and not (ROOT / "include" / header).exists():
                yield path, Path(header)


def test_the_table_has_every_folder():
    assert set(rows()) == {str(path.parent) for path in c_files(SOURCES)}


def test_a_file_includes_only_from_its_folder_and_the_rows_above():
    row = rows()
    assert not [
        f"{path} includes {header}"
        for path, header in includes()
        if header.parent != path.parent and row[str(header.parent)] >= row[str(path.parent)]
    ]


def test_the_runtime_that_is_deployed_includes_only_itself():
    headers = [header for path, header in includes() if path.parent == Path("runtime")]
    assert {header.parent for header in headers} == {Path("runtime")}


def test_the_compiler_knows_only_the_runtime_s_tables():
    headers = {str(header) for path, header in includes() if path.parts[0] == "compiler"}
    known = {header for header in headers if header.startswith("runtime/")}
    assert known <= {"runtime/module.h", "runtime/gpu_module.h"}


def test_the_c_tests_are_laid_out_like_the_source():
    folders = {path.parent for path in c_files(ROOT / "tests" / "c")}
    assert {folder for folder in folders if not (SOURCES / folder).is_dir()} == {Path("support")}
