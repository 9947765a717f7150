"""No test is skipped in CI but for something that the machine cannot have."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import skips

HERE = Path(__file__).parent
TESTS = """import pytest
def test_call(): pytest.skip("jq is not installed")
@pytest.mark.skipif(True, reason="needs Valgrind")
def test_mark(): pass
def test_import(): pytest.importorskip("absent")
def test_excused(): pytest.skip("this CPU lacks avx512")
"""


@pytest.mark.parametrize(
    ("ci", "summary"), [("", "5 skipped"), ("true", "2 failed, 1 skipped, 2 errors")]
)
def test_a_skip_needs_an_excuse_in_ci_alone(tmp_path, ci, summary):
    (tmp_path / "test_each.py").write_text(TESTS)
    (tmp_path / "test_whole.py").write_text("import pytest\npytest.importorskip('absent')")
    variables = {"CI": ci, "PYTHONPATH": str(HERE), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "skips", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    assert process.stdout.splitlines()[-1].startswith(f"{summary} in "), process.stdout


def test_these_tests_are_held_to_that(pytestconfig):
    assert pytestconfig.pluginmanager.is_registered(skips)


def test_each_skip_of_the_c_tests_has_an_excuse():
    """cmocka's `skip` takes no reason, so a comment beside it gives one."""
    texts = [path.read_text() for path in (HERE.parent / "c").rglob("*.[ch]")]
    lines = [line for text in texts for line in re.findall(r"\bskip\(\).*", text)]
    assert lines
    assert [line for line in lines if not skips.is_excused(line)] == []
