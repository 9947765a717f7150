"""The cache of compiled models, seen through the command."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

import eaves
from helpers import assert_same_bits
from lookup_model import lookup_feed, lookup_model, write_case, write_script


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


def test_eight_processes_compile_at_once(eaves_exe, run, compiles, cache_dir):
    processes = [subprocess.Popen([eaves_exe, *run], stdout=subprocess.PIPE) for _ in range(8)]
    assert len({process.communicate()[0] for process in processes}) == 1
    assert [process.returncode for process in processes] == [0] * 8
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
        stderr = cli(*run, env={**environment, **unusable}).stderr
        assert "warning: the compiled model is not cached" in stderr
        assert "EAVES_CACHE_DIR" in stderr
    nowhere = {**environment, "HOME": "", "TMPDIR": str(tmp_path / "absent")}
    stderr = cli(*run, env=nowhere, status=1).stderr
    assert "HOME is not set" in stderr
    assert "TMPDIR" in stderr


def test_only_its_user_can_read_it(cli, run, tmp_path):
    cache = tmp_path / "new/cache"
    cli(*run, env={"EAVES_CACHE_DIR": str(cache)}, umask=0)
    assert [path.stat().st_mode & 0o077 for path in [cache, *cache.rglob("*")]] == [0] * 5


def give_away(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a directory to another user")
    os.chown(path, 12345, -1)


def open_up(path):
    path.chmod(0o770)


@pytest.mark.parametrize(
    ("expose", "reason"), [(give_away, "another user"), (open_up, "can write")]
)
def test_what_another_user_could_change_is_not_used(cli, run, compiles, cache_dir, expose, reason):
    expected = cli(*run).stdout
    (entry,) = cache_dir.iterdir()
    expose(entry)
    assert compiles()
    assert not compiles()

    expose(cache_dir)
    assert compiles()
    process = cli(*run, "--math=strict", "--dim=batch=3")
    assert reason in process.stderr
    assert json.loads(process.stdout).keys() == json.loads(expected).keys()
    assert reason in cli("cache", "--clear", status=1).stderr
    assert list(cache_dir.iterdir()) == [entry]


def listing(cli, *arguments):
    return json.loads(cli("cache", "--format=json", *arguments).stdout)


def test_the_least_recently_used_goes_first(cli, compiles, cache_dir, monkeypatch):
    (cache_dir / "notes").write_bytes(bytes(1 << 20))
    assert compiles("--dim=batch=3")
    limit = listing(cli)["bytes"] * 5 // 2
    monkeypatch.setenv("EAVES_CACHE_SIZE", str(limit))
    assert compiles("--dim=batch=3", "--math=strict")
    assert not compiles("--dim=batch=3")
    assert compiles("--dim=batch=3", "--math=fast")
    assert len(listing(cli)["entries"]) == 2
    assert listing(cli)["bytes"] <= limit
    assert not compiles("--dim=batch=3")
    assert not compiles("--dim=batch=3", "--math=fast")
    assert (cache_dir / "notes").exists()


def test_a_model_over_the_bound_runs_but_is_not_kept(cli, run, cache_dir):
    assert "larger than EAVES_CACHE_SIZE" in cli(*run, env={"EAVES_CACHE_SIZE": "1k"}).stderr
    assert not cli(*run, env={"EAVES_CACHE_SIZE": "0"}).stderr
    assert not list(cache_dir.iterdir())


def test_how_the_bound_is_spelt(cli, run, monkeypatch):
    for text, size in {
        "": 10**10,
        "7": 7,
        "500M": 5 * 10**8,
        "2gb": 2 * 10**9,
        "3GiB": 3 << 30,
    }.items():
        monkeypatch.setenv("EAVES_CACHE_SIZE", text)
        assert listing(cli)["limit_bytes"] == size
    for text in "-1", "1.5G", "G", "5 G", "5X":
        monkeypatch.setenv("EAVES_CACHE_SIZE", text)
        assert f"EAVES_CACHE_SIZE is '{text}'" in cli(*run, status=1).stderr


def test_the_command_shows_and_clears(cli, run, compiles, cache_dir, tmp_path):
    assert "models: 0" in cli("cache", env={"EAVES_CACHE_DIR": str(tmp_path / "absent")}).stdout
    assert not (tmp_path / "absent").exists()
    cli(*run)
    (entry,) = cache_dir.iterdir()
    size = sum(path.stat().st_size for path in entry.iterdir())
    shown = listing(cli)
    assert (shown["directory"], shown["bytes"]) == (str(cache_dir), size)
    assert shown["entries"] == [
        {
            "name": entry.name,
            "kind": "model",
            "bytes": size,
            "last_used": int(entry.stat().st_mtime),
        }
    ]
    assert "of 10 GB\nmodels: 1\n" in cli("cache").stdout

    (cache_dir / "notes").mkdir()
    (cache_dir / "notes/keep").touch()
    (cache_dir / ("0" * 32)).symlink_to(cache_dir / "notes")
    (cache_dir / ("1" * 32 + ".device.json")).touch()
    cleared = listing(cli, "--clear")
    assert (len(cleared["removed"]), cleared["entries"], cleared["bytes"]) == (3, [], 0)
    assert [path.name for path in cache_dir.rglob("*")] == ["notes", "keep"]
    assert compiles()


def test_clearing_does_not_disturb_its_users(cli, eaves_exe, run, tmp_path):
    session = eaves.InferenceSession(tmp_path / "model.onnx")
    before = session.run(None, lookup_feed(3))
    expected = cli(*run).stdout
    cli("cache", "--clear")
    for _ in range(3):
        with subprocess.Popen([eaves_exe, *run], stdout=subprocess.PIPE, text=True) as process:
            while process.poll() is None:
                cli("cache", "--clear")
                time.sleep(0.02)
            assert (process.returncode, process.stdout.read()) == (0, expected)
    for old, new in zip(before, session.run(None, lookup_feed(3)), strict=True):
        assert_same_bits(new, old)
