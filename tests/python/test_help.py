"""What the command says of itself: --help, the manual page, and completion in real shells."""

import os
import pty
import re
import select
import subprocess
from pathlib import Path

import pytest

from helpers import need

DOCS = Path(__file__).resolve().parents[2] / "docs"
OPTION = re.compile(r"^  (?:-\w, )?(-[\w-]+)(?: (\S+))?", re.M)


def start(command):
    return ["-emit=c"] if command == "-emit" else [command]


@pytest.fixture(scope="module")
def options(cli):
    """For each command, its options and their values, as --help gives them."""
    commands = re.findall(r"^  (\S+)  ", cli("--help").stdout, re.M)
    assert {"run", "-emit", "manual"} <= set(commands)
    return {
        name: dict(OPTION.findall(cli(name, "--help").stdout.partition("\noptions:\n")[2]))
        for name in commands
    }


def test_help_fits_a_terminal_however_it_is_asked_for(cli, options):
    for command in options:
        text = cli("help", command).stdout
        assert text == cli(command, "-h").stdout
        assert text.startswith(f"usage: eaves {command}")
        assert max(map(len, text.splitlines())) <= 100, text


def test_every_option_and_choice_in_the_help_is_accepted(cli, options):
    for command, offered in options.items():
        for option, value in offered.items():
            if "|" in value or not value:
                for choice in value.split("|"):
                    cli(*start(command), f"{option}={choice}".rstrip("="), "--help")


@pytest.mark.parametrize("option", ["-emit", "--math", "--isa", "--engine"])
def test_the_help_has_every_choice_of_the_library(cli, options, option):
    command = option if option == "-emit" else "run"
    message = cli(*start(command), f"{option}=?", status=2).stderr
    listed = re.search(r"must be (?:one of )?(.*?)[,;] not", message)[1]
    assert set(re.split(r", | or ", listed)) == set(options[command][option].split("|"))


def test_every_command_and_option_is_in_the_docs(options):
    pages = "".join(page.read_text() for page in DOCS.glob("*.md"))
    words = set(re.findall(r"-[\w-]+|(?<=eaves )\w+", pages))
    assert set(options).union(*options.values()) - words == set()


@pytest.mark.parametrize(
    ("command", "header", "own"),
    [
        ("run", "eaves.h", "input random-inputs output-dir"),
        ("bench", "eaves/bench.h", "schema"),
        ("trace", "eaves/trace.h", "export-csv"),
    ],
)
def test_the_headers_list_every_option_of_the_library(options, command, header, own):
    text = "".join((DOCS.parent / "include" / name).read_text() for name in ("eaves.h", header))
    names = {option[2:] for option in options[command]} - {"help", "format", "output", *own.split()}
    assert names - set(re.findall(r"[\w-]+", text)) == set()


def test_the_manual_page_is_sound_and_complete(cli, options):
    need("groff")
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n"]
    page = subprocess.run(groff, input=cli("manual").stdout, text=True, capture_output=True)
    assert (page.returncode, page.stderr) == (0, "")
    shown = " ".join(page.stdout.split())
    for command in options:
        for line in cli("help", command).stdout.splitlines():
            assert " ".join(re.sub("^(usage|options):", "", line).split()) in shown


def test_the_manual_page_has_every_variable_of_the_environment(cli):
    source = "".join(path.read_text() for path in DOCS.parent.glob("src/**/*.c"))
    read = set(re.findall(r'"(EAVES_\w+)"', source)) - {"EAVES_EARLIER_PRELOAD"}  # set by bench
    assert read == set(re.findall(r"EAVES_\w+", cli("manual").stdout))


START = {
    "bash": (["bash", "--norc", "-i"], "source <(eaves completion bash)"),
    "zsh": (["zsh", "-fi"], "autoload compinit; compinit -Du; source <(eaves completion zsh)"),
}
COMPLETIONS = {
    "insp": "inspect",
    "run --random": "run --random-inputs",
    "run --math st": "run --math strict",
    "run --math=fa": "run --math=fast",
    "run the_m": "run the_model.onnx",
    "run --tuning the_m": "run --tuning the_model.onnx",
    "trace --kall": "trace --kallsyms",
    "run --kall": "run --kall",
    "-emit=ker": "-emit=kernels",
    "-emit=c -til": "-emit=c -tiling",
    "completion fi": "completion fish",
}


@pytest.fixture
def shell_place(tmp_path, monkeypatch, eaves_exe):
    (tmp_path / "the_model.onnx").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("PATH", str(eaves_exe.parent), prepend=":")


@pytest.mark.usefixtures("shell_place")
@pytest.mark.parametrize("shell", START)
def test_the_tab_key_completes(shell):
    need(shell)
    command, load = START[shell]
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", *command], stdin=theirs, stdout=theirs, stderr=theirs
    )

    def enter(keys):
        os.write(ours, f"{keys}; echo do''ne\n".encode())
        shown = b""
        while b"done" not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096)

    try:
        enter(load + '; eaves() { echo "$@" >>typed; }')
        for typed in COMPLETIONS:
            enter(f"eaves {typed}\t")
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
    lines = [line.rstrip("=") for line in Path("typed").read_text().splitlines()]
    assert lines == list(COMPLETIONS.values())


@pytest.mark.usefixtures("shell_place")
def test_fish_completes():
    need("fish")
    asks = [f"echo (complete -C 'eaves {typed}')" for typed in COMPLETIONS]
    script = "\n".join(["eaves completion fish | source", *asks])
    lines = subprocess.check_output(["fish", "-c", script], text=True).splitlines()
    for (typed, whole), line in zip(COMPLETIONS.items(), lines, strict=True):
        assert line.partition("\t")[0] == ("" if typed == whole else whole.split()[-1])


def test_an_unknown_shell_is_a_usage_error(cli):
    assert "must be bash, zsh or fish, not 'csh'" in cli("completion", "csh", status=2).stderr
