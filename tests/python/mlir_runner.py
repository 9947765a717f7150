"""Lowers a module from `-emit=mlir-memref` with upstream's tools, and runs it on NumPy arrays."""

import io
import os
import re
import subprocess
from pathlib import Path

import numpy as np

TOOLS = Path(os.environ.get("EAVES_LLVM_DIR", "/usr/lib/llvm-19")) / "bin"
PASSES = [
    "--convert-scf-to-cf",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--convert-vector-to-llvm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def _memrefs(text):
    return re.findall(r"memref<[^>]*>", text)


def _transfer(call, name, kind, size):
    """Reads a memref's bytes from stdin, or writes them to stdout."""
    return [
        f"{name}_at = memref.extract_aligned_pointer_as_index {name} : {kind} -> index",
        f"{name}_size = arith.constant {size} : index",
        f"call @{call}(%{call}, {name}_at, {name}_size) : (i32, index, index) -> index",
    ]


def _caller(module, inputs, likes):
    """A function that feeds `@main`, and checks the shapes of its results as it writes them."""
    signature = re.search(r"func\.func @main\((.*)\) -> (.*) attributes", module)
    takes, gives = map(_memrefs, signature.groups())
    lines = ["%read = arith.constant 0 : i32", "%write = arith.constant 1 : i32"]
    for i, (kind, array) in enumerate(zip(takes, inputs, strict=True)):
        extents = iter(array.shape)
        static = re.sub(r"(\?|\d+)x", lambda _, extents=extents: f"{next(extents)}x", kind)
        lines.append(f"%buffer{i} = memref.alloc() : {static}")
        lines.append(f"%in{i} = memref.cast %buffer{i} : {static} to {kind}")
        lines += _transfer("read", f"%in{i}", kind, array.nbytes)
    arguments = ", ".join(f"%in{i}" for i in range(len(takes)))
    results = ", ".join(f"%out{i}" for i in range(len(gives)))
    lines.append(
        f"{results} = call @main({arguments}) : ({', '.join(takes)}) -> ({', '.join(gives)})"
    )
    for i, (kind, like) in enumerate(zip(gives, likes, strict=True)):
        assert kind.count("x") == like.ndim
        for axis, extent in enumerate(like.shape):
            at = f"%out{i}_{axis}"
            lines.append(f"{at}_axis = arith.constant {axis} : index")
            lines.append(f"{at}_wanted = arith.constant {extent} : index")
            lines.append(f"{at} = memref.dim %out{i}, {at}_axis : {kind}")
            lines.append(f"{at}_same = arith.cmpi eq, {at}, {at}_wanted : index")
            lines.append(f'cf.assert {at}_same, "a result has the wrong shape"')
        lines += _transfer("write", f"%out{i}", kind, like.nbytes)
    declarations = [
        f"func.func private @{f}(i32, index, index) -> index" for f in ("read", "write")
    ]
    return "\n".join([*declarations, "func.func @test() {", *lines, "return", "}"])


def execute(module, inputs, likes, folder, level=0):
    """The finished run. `likes` have the shapes and types that the results should have."""
    whole = module.rstrip().removesuffix("}") + _caller(module, inputs, likes) + "}"
    lowered, data = folder / "lowered.mlir", folder / "inputs.bin"
    subprocess.run([TOOLS / "mlir-opt", *PASSES, "-o", lowered], input=whole, text=True, check=True)
    data.write_bytes(b"".join(array.tobytes() for array in inputs))
    # Unbuffered, since a failed assertion prints its message and then aborts.
    command = ["stdbuf", "-o0", TOOLS / "mlir-cpu-runner", lowered, f"-O{level}"]
    with data.open("rb") as stdin:
        return subprocess.run(
            [*command, "-e", "test", "--entry-point-result=void"],
            stdin=stdin,
            capture_output=True,
            cwd=folder,
            env={**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"},
            timeout=300,
        )


def run(module, inputs, likes, folder, level=0):
    """The results of `@main`."""
    process = execute(module, inputs, likes, folder, level)
    assert process.returncode == 0, process.stdout[-200:] + process.stderr
    stream = io.BytesIO(process.stdout)
    return [
        np.frombuffer(stream.read(like.nbytes), like.dtype).reshape(like.shape) for like in likes
    ]
