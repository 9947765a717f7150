"""The cache of compiled models, seen through the command."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from lookup_model import lookup_model, write_case, write_script


@pytest.fixture
def run(tmp_path, cache_dir, monkeypatch):
    """Arguments that run the shared model, with an empty cache and a compiler that keeps a log."""
    body = f'echo >> "{tmp_path}/log"; exec cc "$@"'
    monkeypatch.setenv("CC", write_script(tmp_path / "logging-cc", body) + " -O0")
    return [*write_case(tmp_path), "--format=json"]


@pytest.fixture
def compiles(cli, run, tmp_path):
    """Runs the model, and says whether that called the C compiler."""

    def check(*arguments, **environment):
        (tmp_path / "log").unlink(missing_ok=True)
        cli(*run, *arguments, env=environment)
        return (tmp_path / "log").exists()

    return check


def test_what_does_not_change_the_code_is_a_hit(compiles, tmp_path):
    assert compiles()
    assert not compiles()
    assert not compiles("--threads=3", "--math=repro", "--isa=native", "--device=cpu")
    os.utime(tmp_path / "model.onnx", (0, 0))
    assert not compiles(EAVES_THREADS="1")


def test_each_part_of_the_key_is_a_miss(compiles, tmp_path, cache_dir):
    assert compiles()
    assert compiles("--math=strict")
    assert compiles("--isa=generic")
    assert compiles("--dim=batch=3")
    assert not compiles("--dim=batch=9", "--dim=batch=3")
    assert compiles(CC=os.environ["CC"] + " '-DNOTE=a b'")

    model = tmp_path / "model.onnx"
    before = model.stat()
    model.write_bytes(lookup_model(seed=1))
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert model.stat().st_size == before.st_size
    assert compiles()

    with open(tmp_path / "logging-cc", "a") as script:
        script.write("# upgraded\n")
    assert compiles()
    assert len(list(cache_dir.iterdir())) == 7


def test_a_schedule_is_not_ignored_on_a_hit(cli, run):
    cli(*run)
    cli(*run, "--schedule=nothing=threads(m)", status=1)


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[-70] ^= 1
    path.write_bytes(contents)


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip_a_bit, cut_in_half, os.unlink])
def test_a_damaged_entry_is_rebuilt(cli, run, compiles, cache_dir, damage):
    expected = cli(*run).stdout
    (entry,) = cache_dir.iterdir()
    files = sorted(entry.iterdir())
    assert [path.name for path in files] == ["code.so", "manifest", "weights"]
    for path in files:
        damage(path)
        assert cli(*run).stdout == expected
        assert not compiles()
        assert list(cache_dir.iterdir()) == [entry]


def test_another_models_entry_is_not_used(cli, run, cache_dir, tmp_path):
    expected = cli(*run).stdout
    (ours,) = cache_dir.iterdir()
    (tmp_path / "model.onnx").write_bytes(lookup_model(seed=1))
    assert cli(*run).stdout != expected
    (theirs,) = set(cache_dir.iterdir()) - {ours}
    shutil.copytree(theirs, ours, dirs_exist_ok=True)
    write_case(tmp_path)
    assert cli(*run).stdout == expected


def test_processes_compile_at_once(eaves_exe, run, compiles, cache_dir):
    processes = [subprocess.Popen([eaves_exe, *run], stdout=subprocess.PIPE) for _ in range(4)]
    assert len({process.communicate()[0] for process in processes}) == 1
    assert [process.returncode for process in processes] == [0] * 4
    assert len(list(cache_dir.iterdir())) == 1
    assert not compiles()


def test_an_interrupt_leaves_nothing(eaves_exe, run, cache_dir, tmp_path):
    mark = tmp_path / "pid"
    body = f'echo $$ > "{mark}.$$"; mv "{mark}.$$" "{mark}"; exec sleep 100'
    environment = {**os.environ, "CC": write_script(tmp_path / "slow-cc", body)}
    with subprocess.Popen([eaves_exe, *run], env=environment) as process:
        while not mark.exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.terminate()
        assert process.wait(timeout=60) == -signal.SIGTERM
    assert not list(cache_dir.iterdir())
    assert not os.path.exists(f"/proc/{int(mark.read_text())}")


def test_old_drafts_are_swept(cli, run, cache_dir):
    old, recent, other = (cache_dir / name for name in ["eaves-draft-a", "eaves-draft-b", "notes"])
    for path in old, recent, other:
        (path / "inner").mkdir(parents=True)
    for path in old, other:
        os.utime(path, (0, 0))
    cli(*run)
    assert (old.exists(), recent.exists(), other.exists()) == (False, True, True)


def test_where_the_cache_is(cli, run, tmp_path):
    environment = {"EAVES_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": str(tmp_path / "home")}
    cli(*run, env=environment)
    cli(*run, env={**environment, "XDG_CACHE_HOME": str(tmp_path / "xdg")})
    cli(*run, env={**environment, "EAVES_CACHE_DIR": "-near by"}, cwd=tmp_path)
    for place in "home/.cache/eaves", "xdg/eaves", "-near by":
        assert len(list((tmp_path / place).iterdir())) == 1
        assert (tmp_path / place).stat().st_mode & 0o777 == 0o700

    for unusable in {"HOME": ""}, {"EAVES_CACHE_DIR": str(tmp_path / "x.npy/cache")}:
        assert "EAVES_CACHE_DIR" in cli(*run, env={**environment, **unusable}, status=1).stderr
