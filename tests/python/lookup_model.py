"""The small model that the tests of the command, the cache and deployment share."""

import numpy as np

from helpers import make_model, node

ROWS = 50


def lookup_model(seed=0, x="x", ids="ids", y="y", batch="batch", gather="lookup"):
    """y = softmax(x @ w + table[ids]), and the position of each row's largest element."""
    random = np.random.default_rng(seed)
    return make_model(
        [
            node("Gather", ["table", ids], "rows", name=gather),
            node("MatMul", [x, "w"], "product"),
            node("Add", "product rows", "sum"),
            node("Softmax", "sum", [y]),
            node("ArgMax", "sum", "best", axis=1, keepdims=0),
        ],
        {x: (np.float32, [batch, 70]), ids: (np.int64, [batch])},
        [y, "best"],
        {
            "table": random.standard_normal((ROWS, 45), np.float32),
            "w": random.standard_normal((70, 45), np.float32) / 8,
        },
    )


def lookup_feed(batch):
    random = np.random.default_rng(batch)
    return {
        "x": random.standard_normal((batch, 70), np.float32),
        "ids": random.integers(-ROWS, ROWS, batch),
    }


def write_case(directory, batch=3):
    """Writes model.onnx, x.npy and ids.npy. Returns the arguments that run them."""
    (directory / "model.onnx").write_bytes(lookup_model())
    arguments = ["run", directory / "model.onnx"]
    for name, array in lookup_feed(batch).items():
        np.save(directory / f"{name}.npy", array)
        arguments += ["--input", f"{name}={directory / name}.npy"]
    return arguments


def read_outputs(directory):
    return [np.load(path) for path in sorted(directory.iterdir())]


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)
