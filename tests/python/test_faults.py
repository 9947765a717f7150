"""Hard conditions, each of which must end in the right answer or a clear error.

test_cache.py has crowded and damaged caches, test_cli.py a C compiler that fails outright, and
test_deploy.py and test_compiled_file.py the wrong weights.
"""

import itertools
import json
import os
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from helpers import make_model, node
from lookup_model import lookup_feed, lookup_model, write_script

WIDTH = 1 << 18
RUN = ["run", "model.onnx", "--input=x=x.npy", "--threads=2"]
SAVE = ["compile", "model.onnx", "-o"]


@pytest.fixture(scope="module")
def built(cli, tmp_path_factory):
    """A folder with a model of 1 MiB of weights and 8 MiB of output, and its compiled forms."""
    folder = tmp_path_factory.mktemp("built")
    weights = {"w": np.arange(WIDTH, dtype=np.float32)}
    model = make_model([node("Add", "x w", "y")], {"x": (np.float32, ["n", 1])}, ["y"], weights)
    (folder / "model.onnx").write_bytes(model)
    np.save(folder / "x.npy", np.ones((8, 1), np.float32))
    cli(*SAVE, "model.eaves", cwd=folder)
    (folder / "expected").write_text(cli(*RUN, cwd=folder, env={"EAVES_CACHE_DIR": "cache"}).stdout)
    assert f"min 1, max {WIDTH}," in (folder / "expected").read_text()
    return folder


@pytest.fixture
def expected(built, tmp_path, cache_dir, monkeypatch):
    """What RUN prints. To save time, CC is a script that hands over the code already built."""
    monkeypatch.chdir(tmp_path)
    for name in "model.onnx", "x.npy":
        os.link(built / name, name)
    (code,) = built.glob("cache/*/code.so")
    monkeypatch.setenv("CC", stand_in(tmp_path / "copying-cc", f'exec cp "{code}" "$2"'))
    return (built / "expected").read_text()


def stand_in(path, command):
    """A compiler that runs `command`, in which $2 is its output."""
    return write_script(path, f'while [ "$1" != -o ]; do shift; done; {command}')


def limited(kind, size):
    """Sets only the soft limit, which a child may lift."""
    return lambda: resource.setrlimit(kind, (size, resource.getrlimit(kind)[1]))


def is_running(process):
    try:
        return ") Z" not in Path(f"/proc/{process}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_compile_that_is_killed(cli, eaves_exe, expected, cache_dir, tmp_path):
    slow = stand_in(
        tmp_path / "slow-cc", 'echo half > "$2"; sleep 100 & echo $$ $! > new; mv new pid; wait'
    )
    with subprocess.Popen([eaves_exe, *RUN], env={**os.environ, "CC": slow}) as process:
        while not os.path.exists("pid"):
            assert process.poll() is None
            time.sleep(0.01)
        try:
            (draft,) = cache_dir.iterdir()
            os.utime(draft, (0, 0))
            cli(*RUN)
            cli("cache", "--clear")
            assert list(cache_dir.iterdir()) == [draft]  # however old, it is in use
            os.utime(draft)
        finally:
            process.kill()
    deadline = time.monotonic() + 20
    while any(map(is_running, Path("pid").read_text().split())):  # the compiler, and its child
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert "unfinished compiles: 1" in cli("cache").stdout
    assert cli(*RUN).stdout == expected
    assert not draft.exists()


def test_a_kill_at_any_moment(cli, eaves_exe, expected, cache_dir):
    for milliseconds in range(0, 40, 2):
        cli("cache", "--clear")
        with subprocess.Popen([eaves_exe, *RUN], stdout=subprocess.DEVNULL) as process:
            time.sleep(milliseconds / 1000)
            process.kill()
        assert cli(*RUN).stdout == expected
        assert len(list(cache_dir.glob("*/manifest"))) == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (': > "$2"', "not a 64-bit shared library"),
        ('echo "<html>" > "$2"', "not a 64-bit shared library"),
        ('head -c 5000 "{code}" > "$2"', "cut short"),
    ],
)
@pytest.mark.usefixtures("expected")
def test_a_compiler_that_claims_success(cli, built, tmp_path, cache_dir, command, message):
    (code,) = built.glob("cache/*/code.so")
    environment = {"CC": stand_in(tmp_path / "bad-cc", command.format(code=code))}
    for arguments in RUN, [*SAVE, "out.eaves"]:
        assert message in cli(*arguments, env=environment, status=1).stderr
    assert not [*cache_dir.iterdir(), *tmp_path.glob("out.*")]


def test_a_limit_on_the_size_of_files(cli, expected, cache_dir, tmp_path):
    for size in 0, 1 << 16, 1 << 20:
        for arguments in RUN, [*SAVE, "out.eaves"]:
            limit = limited(resource.RLIMIT_FSIZE, size)
            process = cli(*arguments, env={"TMPDIR": str(cache_dir)}, preexec_fn=limit, status=1)
            assert "File too large" in process.stderr
            assert not [*cache_dir.iterdir(), *tmp_path.glob("out.*")]
    assert cli(*RUN).stdout == expected


def after_mounting(mount, eaves_exe, *arguments):
    """Runs the command where `mount` has run, and gives also what is then in the cache."""
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*alone, mount], capture_output=True, check=False).returncode:
        pytest.skip("this system does not let a test mount a file system")
    script = f'{mount}; "$@"; status=$?; ls cache > left; exit $status'
    process = subprocess.run(
        [*alone, script, "sh", eaves_exe, *arguments], capture_output=True, text=True, check=False
    )
    return process, Path("left").read_text().split()


def test_a_full_disk(eaves_exe, expected):
    outcomes = set()
    for kib in 4, 64, *range(1024, 1152, 8), 4096:
        mount = f"mount -t tmpfs -o size={kib}k,mode=700 none cache"
        process, left = after_mounting(mount, eaves_exe, *RUN)
        outcomes.add(process.returncode)
        if process.returncode:
            assert "no space left" in process.stderr.lower()
            assert not left
        else:
            assert process.stdout == expected
    assert outcomes == {0, 1}

    mount = "mount -t tmpfs -o size=512k none cache"
    process, left = after_mounting(mount, eaves_exe, *SAVE, "cache/out.eaves")
    assert (process.returncode, left) == (1, [])
    assert "cannot write cache/out.eaves: No space left" in process.stderr


def test_a_read_only_cache(cli, eaves_exe, expected, cache_dir):
    mount = "mount --bind cache cache && mount -o remount,bind,ro cache"

    def is_compiled_again():
        process, _ = after_mounting(mount, eaves_exe, *RUN)
        assert (process.returncode, process.stdout) == (0, expected)
        return "not cached" in process.stderr and "Read-only file system" in process.stderr

    assert is_compiled_again()
    cli(*RUN)
    assert not is_compiled_again()
    os.truncate(next(cache_dir.glob("*/weights")), 5000)
    assert is_compiled_again()
    process, _ = after_mounting(mount, eaves_exe, "cache", "--clear")
    assert process.returncode == 1
    assert "Read-only file system" in process.stderr


def test_a_cache_that_forbids_execution(eaves_exe, expected):
    process, _ = after_mounting("mount -t tmpfs -o noexec,mode=700 none cache", eaves_exe, *RUN)
    assert (process.returncode, process.stdout) == (0, expected)
    assert "does not allow execution" in process.stderr


def test_something_else_in_an_entrys_place(cli, expected, cache_dir):
    cli(*RUN)
    (entry,) = cache_dir.iterdir()
    for make in Path.touch, Path.mkdir, os.mkfifo, lambda path: path.symlink_to("absent"):
        cli("cache", "--clear")
        make(entry)
        assert cli(*RUN).stdout == expected
        assert (entry / "manifest").exists()


@pytest.fixture(scope="module")
def least_memory(eaves_exe):
    """The address space, to 64 KiB, in which the command can start."""
    low, high = 0, 1 << 28
    while high - low > 1 << 16:
        middle = (low + high) // 2
        limit = limited(resource.RLIMIT_AS, middle)
        try:
            process = subprocess.run(
                [eaves_exe, "--version"], preexec_fn=limit, capture_output=True, check=False
            )
        except OSError:
            process = None
        low, high = (low, middle) if process and process.returncode == 0 else (middle, high)
    return high


@pytest.mark.parametrize("how", ["compiling", "from the cache", "from a file", "interpreting"])
def test_memory_runs_out(cli, eaves_exe, built, expected, least_memory, cache_dir, how):
    arguments = [*RUN, "--engine=interpreter"] if how == "interpreting" else list(RUN)
    if how == "from a file":
        arguments[1] = built / "model.eaves"
    if how == "from the cache":
        cli(*RUN)
    failures = 0
    for extra in range(0, 1 << 28, 400 << 10):
        if how == "compiling":
            cli("cache", "--clear")
        limit = limited(resource.RLIMIT_AS, least_memory + extra)
        process = subprocess.run(
            [eaves_exe, *arguments], preexec_fn=limit, capture_output=True, text=True, check=False
        )
        assert not list(cache_dir.glob("eaves-draft-*"))
        if process.returncode == 0:
            break
        failures += 1
        assert process.returncode == 1, process.stderr
        assert "memory" in process.stderr.partition("\n")[0]
    assert process.stdout == expected
    assert failures > 20


FAILING_MALLOC = r"""
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size);
static _Atomic long left = -1;

__attribute__((constructor)) static void start(void) {
    left = atol(getenv("FAIL_AT"));
    unsetenv("LD_PRELOAD");
}
__attribute__((destructor)) static void end(void) {
    if (left >= 0)
        _exit(77);
}
static int fails(void) { return left-- == 0 && (errno = ENOMEM); }
void *malloc(size_t size) { return fails() ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return fails() ? NULL : __libc_calloc(count, size); }
"""


@pytest.mark.usefixtures("expected")
def test_each_allocation_fails_in_turn(cli, eaves_exe, built):
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "failing.so"]
    subprocess.run(compiler, input=FAILING_MALLOC, text=True, check=True)
    np.save("row.npy", np.ones((1, 1), np.float32))
    arguments = ["run", built / "model.eaves", "--input=x=row.npy", "--threads=2", "--format=json"]
    wanted = cli(*arguments).stdout
    for number in itertools.count():
        environment = {**os.environ, "LD_PRELOAD": "./failing.so", "FAIL_AT": str(number)}
        process = subprocess.run(
            [eaves_exe, *arguments], env=environment, capture_output=True, text=True, check=False
        )
        if process.returncode == 77:
            break
        assert (process.returncode, process.stdout) in [(0, wanted), (1, "")]
        assert not process.returncode or "memory" in process.stderr
    assert number > 20


def test_no_name_reaches_a_path_or_a_command(cli, tmp_path, cache_dir, monkeypatch):
    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)
    names = {
        "x": "../../MARK/x",
        "ids": "-o MARK",
        "y": "$(touch MARK)`touch MARK`",
        "batch": "'; touch MARK; '\"",
        "gather": '\n#include "MARK"\n@MARK %n%s',
    }
    Path("-MARK; $(x).onnx").write_bytes(lookup_model(**names))
    np.save("a.npy", lookup_feed(2)["x"])
    monkeypatch.setenv("TMPDIR", str(work))
    log = f'echo "$@" >> "{tmp_path}/log"; find "{tmp_path}" -mindepth 3 >> "{tmp_path}/log"'
    monkeypatch.setenv("CC", write_script(tmp_path / "logging-cc", f'{log}; exec cc -O0 "$@"'))
    feed = ["--input", f"{names['x']}=a.npy", "--random-inputs", "--output-dir=out"]
    first = cli("run", *feed, "--", "-MARK; $(x).onnx").stdout
    cli("compile", "-o", "m.eaves", "--", "-MARK; $(x).onnx")
    assert cli("run", "m.eaves", *feed).stdout == first
    report = json.loads(cli("inspect", "m.eaves", "--format=json").stdout)
    assert (report["outputs"][0]["name"], report["dimensions"]) == (names["y"], [names["batch"]])

    assert str(cache_dir) in (tmp_path / "log").read_text()
    assert "MARK" not in (tmp_path / "log").read_text()
    assert [path.name for path in tmp_path.rglob("*MARK*")] == ["-MARK; $(x).onnx"]
    assert sorted(os.listdir("out")) == ["output_0.npy", "output_1.npy"]
