# The schedules that -emit=kernels prints can be pasted back, and then decide the loops.
# RUN: %python %s %t.mlir

import shlex
import sys

from driver import emit, write_layer

model = write_layer(sys.argv[1], 100, 300, 70)


def schedules(*flags):
    lines = emit("kernels", model, *flags).splitlines()
    return [word for line in lines if "--schedule" in line for word in shlex.split(line)]


tuned, naive = schedules("-O2"), schedules("-fuse")
assert tuned and tuned != naive
assert schedules("-O2", *tuned) == tuned
assert schedules("-O2", *naive) == naive
assert schedules("-fuse", *tuned) == tuned
assert emit("mlir-memref", model, "-O2", *tuned) == emit("mlir-memref", model, "-O2")
assert emit("mlir-memref", model, "-O2", *naive) != emit("mlir-memref", model, "-O2")
assert emit("jit", model, "-O2", *naive) == emit("jit", model, "-fuse", *tuned)
