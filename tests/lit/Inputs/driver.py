"""What the Python tests share: running the stage driver, and reading what it prints."""

import json
import os
import subprocess

import numpy as np


def emit(stage, model, *flags):
    command = [os.environ["EAVES"], f"-emit={stage}", model, *flags]
    return subprocess.check_output(command, text=True)


def jit(model, *flags):
    """The model's results."""
    lines = emit("jit", model, *flags).splitlines()
    results = []
    for shape, data in zip(lines[::2], lines[1::2], strict=True):
        results.append(np.array(json.loads(data.removeprefix("Data: "))))
        assert shape.split() == ["Result", "Shape:", "[", *map(str, results[-1].shape), "]"]
    return results


def type_of(*shape):
    return "tensor<" + "".join(f"{extent}x" for extent in shape) + "f32>"


def write_layer(path, m, k, n):
    """Writes relu(a b + c), whose extents may be "?"."""
    a, b, c = type_of(m, k), type_of(k, n), type_of(m, n)
    with open(path, "w") as file:
        file.write(f"""
            func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
              %product = "dlc.matmul"(%a, %b) : ({a}, {b}) -> {c}
              %sum = "dlc.add"(%product, %c) : ({c}, {c}) -> {c}
              %result = "dlc.relu"(%sum) : ({c}) -> {c}
              return %result : {c}
            }}
        """)
    return path


def save_inputs(prefix, **arrays):
    """Saves the arrays, and returns the flags that name them."""
    for name, array in arrays.items():
        np.save(f"{prefix}.{name}.npy", array)
    return [f"--input={name}={prefix}.{name}.npy" for name in arrays]
