"""Embeds each line of some text files with Ray Data, and writes Parquet files.

The model is compiled once, here. The workers get the session by pickle, so they need neither the
model's file nor a C compiler. Every row is padded to one length, and so its bits do not depend on
which worker gets it, or in which batch.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import embed
from cluster import connect

Encode = Callable[[Sequence[str]], NDArray[Any]]
Batch = dict[str, NDArray[Any]]


class AddEmbedding:
    """Each worker makes one, and so unpickles the session once."""

    def __init__(self, encode: Encode) -> None:
        self.encode = encode

    def __call__(self, batch: Batch) -> Batch:
        return {**batch, "embedding": self.encode(batch["text"].tolist())}


def add_embeddings(dataset: Any, encode: Encode, workers: int, batch_size: int) -> Any:
    """Ray replaces a worker that dies, and gives the new one its unfinished rows."""
    from ray.data import ActorPoolStrategy

    return dataset.map_batches(
        AddEmbedding,
        fn_constructor_args=(encode,),
        compute=ActorPoolStrategy(size=workers),
        num_cpus=1,
        batch_size=batch_size,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", help="a text file, or a folder of them")
    parser.add_argument("output", type=Path, help="the folder for the Parquet files")
    embed.add_model_option(parser)
    parser.add_argument("--address", help="of a Ray cluster; by default a private one is started")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch-size", type=int, default=32, help="rows in one run; default: 32")
    parser.add_argument("--length", type=int, default=128, help="tokens in a row; default: 128")
    arguments = parser.parse_args()

    # Ray gives a worker one CPU, but does not tell the operating system.
    encoder = embed.Encoder(arguments.model, arguments.length, threads=1)
    # The CPU beyond the workers' reads and writes the files.
    with connect(arguments.address, cpus=arguments.workers + 1) as ray:
        ray.cloudpickle.register_pickle_by_value(embed)  # the workers' machines lack that file
        # A worker takes a block at a time, and a small file would be one block.
        lines = ray.data.read_text(arguments.texts).repartition(
            target_num_rows_per_block=8 * arguments.batch_size
        )
        embedded = add_embeddings(lines, encoder, arguments.workers, arguments.batch_size)
        embedded.write_parquet(str(arguments.output.absolute()))


if __name__ == "__main__":
    main()
