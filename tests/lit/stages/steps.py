# Each step changes the loops, alone and after the ones before it, and none changes the result.
# RUN: %python %s %t.mlir

import sys

from driver import emit, write_layer

STEPS = ["-transpose", "-tiling", "-vectorize", "-parallel", "-fuse"]
model = write_layer(sys.argv[1], 250, 300, 270)

choices = [[], *([step] for step in STEPS), *(STEPS[:count] for count in range(2, 6))]
seen = {}
for flags in choices:
    loops = emit("mlir-memref", model, *flags)
    assert loops not in seen, f"{flags} gives the same loops as {seen[loops]}"
    seen[loops] = flags

naive = emit("jit", model)
for flags in [*choices[1:], ["-O2"]]:
    assert emit("jit", model, "--threads=2", *flags) == naive, flags

tiled = emit("mlir-memref", model, "-tiling", "-fuse")
assert emit("mlir-memref", model, "--fuse", "--tiling", "-fuse") == tiled
assert emit("mlir-memref", model, "--optimize=fuse,tiling") == tiled
