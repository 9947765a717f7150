"""Embeds sentences with all-MiniLM-L6-v2, and prints how like the first each of them is.

This is a script for ONNX Runtime, of which only the import has been changed.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import eaves as ort

HUB_MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = ("onnx/model.onnx", "tokenizer.json")
MOST_TOKENS = 256


def find_files(folder: Path | None) -> list[str]:
    """The model and its tokenizer: in a folder laid out like the Hub's, or from the Hub."""
    if folder:
        return [str(folder / name) for name in FILES]
    from huggingface_hub import hf_hub_download

    return [hf_hub_download(HUB_MODEL, name) for name in FILES]


class Encoder:
    """Sentences to unit vectors. They are padded to `length` tokens, or else to the longest."""

    def __init__(self, folder: Path | None, length: int | None = None, threads: int = 0) -> None:
        model, tokenizer = find_files(folder)
        self.tokenizer = Tokenizer.from_file(tokenizer)
        self.tokenizer.enable_truncation(length or MOST_TOKENS)
        self.tokenizer.enable_padding(length=length)
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        self.session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def __call__(self, sentences: Sequence[str]) -> NDArray[Any]:
        rows = self.tokenizer.encode_batch(sentences)
        given = {
            "input_ids": np.array([row.ids for row in rows], np.int64),
            "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
            "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
        }
        feed = {port.name: given[port.name] for port in self.session.get_inputs()}
        states = self.session.run(None, feed)[0]
        sums = (states * given["attention_mask"][..., None].astype(np.float32)).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def add_model_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        type=Path,
        metavar="DIR",
        help=f"a folder with {' and '.join(FILES)}; by default {HUB_MODEL} is downloaded",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+", metavar="SENTENCE")
    add_model_option(parser)
    arguments = parser.parse_args()
    vectors = Encoder(arguments.model)(arguments.sentences)
    for sentence, similarity in zip(arguments.sentences, vectors @ vectors[0], strict=True):
        print(f"{similarity:8.5f}  {sentence}")


if __name__ == "__main__":
    main()
