"""`cmake --install`, and what a build says when it lacks something. `make test-install` has pip."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import eaves
from helpers import need

ROOT = Path(__file__).resolve().parents[2]
SHAPES = ROOT / "examples/shapes"

TWO_MODELS = r"""
#include <cassert>
#include <cstring>
#include <vector>

#include "exact.h"
#include "plain.h"

int main() {
    std::vector<float> picture(16 * 16, 0.5f), first(4), second(4), third(4);
    exact_model *exact = exact_load("exact.weights", 2, nullptr);
    plain_model *plain = plain_load("plain.weights", 2, nullptr);
    exact_tensor exact_in{EXACT_F32, 4, {1, 1, 16, 16}, picture.data()};
    exact_tensor exact_out{EXACT_F32, 2, {1, 4}, first.data()};
    plain_tensor plain_in{PLAIN_F32, 4, {1, 1, 16, 16}, picture.data()};
    plain_tensor plain_out{PLAIN_F32, 2, {1, 4}, second.data()};
    assert(!exact_run(exact_context_new(exact, nullptr), &exact_in, &exact_out, nullptr));
    assert(!plain_run(plain_context_new(plain, nullptr), &plain_in, &plain_out, nullptr));

    eaves_model *model;
    eaves_context *context;
    eaves_tensor in{EAVES_F32, 4, {1, 1, 16, 16}, picture.data()};
    eaves_tensor out{EAVES_F32, 2, {1, 4}, third.data()};
    assert(!eaves_model_load(MODEL, nullptr, &model) && !eaves_context_new(model, &context));
    assert(!eaves_context_run(context, &in, &out));
    assert(second == third && first != second);
    for (size_t i = 0; i < 4; i++)
        assert(first[i] - second[i] < 1e-5f && second[i] - first[i] < 1e-5f);
}
"""


def call(*command, status=0, **keywords):
    process = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert process.returncode == status, process.stdout + process.stderr
    return process.stdout + process.stderr


@pytest.fixture(scope="module")
def prefix(eaves_exe, tmp_path_factory):
    """It is moved after the install, as a package's files are."""
    folder = tmp_path_factory.mktemp("install")
    call("cmake", "--install", eaves_exe.parent, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


@pytest.fixture(scope="module")
def flags(prefix):
    need("pkg-config")
    (file,) = prefix.rglob("eaves.pc")
    env = {**os.environ, "PKG_CONFIG_PATH": str(file.parent)}
    assert call("pkg-config", "--modversion", "eaves", env=env).strip() == eaves.__version__
    found = shlex.split(call("pkg-config", "--cflags", "--libs", "eaves", env=env))
    return [*found, f"-Wl,-rpath,{file.parent.parent}"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_classifies(program):
    assert "triangle  100.0%" in call(program, SHAPES / "shapes.onnx", SHAPES / "triangle.txt")


def test_the_example_builds_with_pkg_config(flags):
    call("cc", SHAPES / "classify.c", *flags)
    assert_classifies("./a.out")


def test_the_example_builds_with_cmake(prefix):
    call("cmake", "-S", SHAPES, "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", ".")
    assert_classifies("./classify")


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("man/man1/eaves.1", "manual"),
        ("bash-completion/completions/eaves", "completion bash"),
        ("zsh/site-functions/_eaves", "completion zsh"),
        ("fish/vendor_completions.d/eaves.fish", "completion fish"),
    ],
)
def test_the_manual_and_completions_are_those_of_the_installed_command(prefix, path, command):
    assert (prefix / "share" / path).read_text() == call(prefix / "bin/eaves", *command.split())


def test_cpp_links_two_compiled_models_and_the_library(prefix, flags):
    need("c++")
    for name, math in ("exact", "strict"), ("plain", "repro"):
        arguments = ["-o", ".", "--name", name, "--math", math]
        call(prefix / "bin/eaves", "compile", SHAPES / "shapes.onnx", *arguments)
    call("cc", "-c", "exact.c", "plain.c")
    headers = "".join(f'#include "{path}"\n' for path in (prefix / "include").rglob("*.h"))
    Path("main.cpp").write_text(headers + TWO_MODELS)
    strict = ["-std=c++11", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    model = f'-DMODEL="{SHAPES / "shapes.onnx"}"'
    call("c++", *strict, model, "main.cpp", "exact.o", "plain.o", *flags, "-lm", "-lpthread")
    call("./a.out")


def advice(*arguments, **keywords):
    """The packages that a failed configuration says to install."""
    output = call("cmake", "-S", ROOT, "-B", ".", *arguments, status=1, **keywords)
    (line,) = (line for line in output.splitlines() if "sudo apt-get install " in line)
    return set(line.split()[3:])


def test_missing_libraries_are_all_named_in_one_command():
    modes = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY")]
    python = ["-DEAVES_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
    named = advice(f"-DCMAKE_FIND_ROOT_PATH={Path.cwd()}", *modes, *python)
    page = (ROOT / "docs/install.md").read_text().replace("\\\n", "")
    documented = page.partition("sudo apt-get install ")[2].partition("\n")[0].split()
    assert named == {name for name in documented if name.endswith("-dev")} - {"libc6-dev"}


def test_a_missing_compiler_is_named_and_then_found_with_its_arguments():
    assert advice(env={**os.environ, "CC": "false"}) == {"gcc", "libc6-dev"}
    call("cmake", "-S", ROOT, "-B", ".", env={**os.environ, "CC": "cc -DFROM_CC"})
    assert "-DFROM_CC" in Path("compile_commands.json").read_text()
