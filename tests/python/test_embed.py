"""The programs of examples/embed, with the real MiniLM and a Ray cluster on loopback."""

import contextlib
import ipaddress
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from bench.models import fetch
from helpers import assert_close, assert_same_bits

pytestmark = pytest.mark.models

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/embed"
SENTENCES = ["A cat sleeps.", "A kitten is taking a nap.", "Shares fell sharply on Monday.", ""]
LENGTH = 16
WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog", "in", "rain"]
TEXTS = [
    f"{row} " + " ".join(np.random.default_rng(row).choice(WORDS, row % 20)) for row in range(45)
]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A folder laid out like the Hub's."""
    from huggingface_hub import hf_hub_download

    monkeypatch.syspath_prepend(EXAMPLES)
    import embed

    folder = tmp_path / "model"
    (folder / "onnx").mkdir(parents=True)
    (folder / "onnx/model.onnx").symlink_to(fetch("minilm"))
    shutil.copy(hf_hub_download(embed.HUB_MODEL, "tokenizer.json"), folder)
    return folder


def test_the_script_gives_the_same_under_onnxruntime(model):
    ours = (EXAMPLES / "embed.py").read_text()
    theirs = ours.replace("import eaves as ort", "import onnxruntime as ort")
    assert "eaves" not in theirs
    vectors = []
    for script in ours, theirs:
        exec(script, names := {"__name__": "embed"})
        vectors.append(names["Encoder"](model)(SENTENCES))
    assert_close(*vectors)

    command = [sys.executable, EXAMPLES / "embed.py", "--model", model, *SENTENCES]
    lines = subprocess.check_output(command, text=True).splitlines()
    likeness = [float(line.split()[0]) for line in lines]
    np.testing.assert_allclose(likeness, vectors[1] @ vectors[1][0], atol=1e-4)
    assert likeness[1] > 0.5 > likeness[2]


class Mortal:
    """An encoder that notes who runs it. The first worker to reach a second batch is killed."""

    def __init__(self, encode, notes):
        self.encode, self.notes, self.batches = encode, notes, 0

    def __call__(self, texts):
        self.batches += 1
        (self.notes / f"worker {os.getpid()}").touch()
        if self.batches == 2:
            with contextlib.suppress(FileExistsError):
                (self.notes / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return self.encode(texts)


def assert_only_loopback_is_used():
    import psutil  # which Ray brings

    ends = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it has just ended
            ends += [end for each in process.net_connections() for end in (each.laddr, each.raddr)]
    addresses = {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends if end}
    assert addresses and all(address.is_loopback for address in addresses), addresses


def in_order(texts, embeddings):
    assert sorted(texts) == sorted(TEXTS)
    by_text = dict(zip(texts, embeddings, strict=True))
    return np.array([by_text[text] for text in TEXTS], np.float32)


def test_ray_gives_the_same_bits_however_the_rows_are_split(model, tmp_path, monkeypatch):
    import cluster
    import embed
    import embed_dataset

    encoder = embed.Encoder(model, LENGTH, threads=1)
    expected = encoder(TEXTS)
    notes, lines, output = tmp_path / "notes", tmp_path / "lines.txt", tmp_path / "output"
    notes.mkdir()
    lines.write_text("\n".join(TEXTS))

    # The workers inherit this, and could not compile the model or find it in a cache.
    cache, path = os.environ["EAVES_CACHE_DIR"], model / "onnx/model.onnx"
    monkeypatch.setenv("CC", "no-such-cc")
    monkeypatch.setenv("EAVES_CACHE_DIR", str(tmp_path / "empty"))
    target = path.readlink()
    path.unlink()
    monkeypatch.setattr(tempfile, "tempdir", "/tmp")  # the paths of Ray's sockets must be short
    with cluster.connect(None, cpus=3) as ray:
        for module in embed, embed_dataset, sys.modules[__name__]:
            ray.cloudpickle.register_pickle_by_value(module)
        splits = [(encoder, 1, 45, 1), (Mortal(encoder, notes), 2, 4, 6)]
        for encode, workers, batch_size, blocks in splits:
            dataset = ray.data.from_items([{"text": x} for x in TEXTS], override_num_blocks=blocks)
            rows = embed_dataset.add_embeddings(dataset, encode, workers, batch_size).take_all()
            columns = ([row[name] for row in rows] for name in ("text", "embedding"))
            assert_same_bits(in_order(*columns), expected)
        assert (notes / "killed").exists() and len(list(notes.glob("worker *"))) >= 2

        monkeypatch.delenv("CC")
        monkeypatch.setenv("EAVES_CACHE_DIR", cache)
        path.symlink_to(target)
        options = [f"--model={model}", f"--length={LENGTH}", "--workers=2", "--batch-size=1"]
        options += ["--address", ray.get_runtime_context().gcs_address]
        subprocess.run(
            [sys.executable, EXAMPLES / "embed_dataset.py", lines, output, *options], check=True
        )
        assert_only_loopback_is_used()
    table = pyarrow.parquet.read_table(output)
    assert_same_bits(in_order(table["text"].to_pylist(), table["embedding"].to_pylist()), expected)
