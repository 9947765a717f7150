# Each operation on random constants, against NumPy.
# RUN: %python %s %t.mlir

import sys

import numpy as np
from driver import jit, type_of

random = np.random.default_rng(1)
x, y = random.uniform(-1, 1, (2, 5, 5)).astype(np.float32)
t = type_of(5, 5)
with open(sys.argv[1], "w") as file:
    file.write(f"""
        func.func @main() -> ({t}, {t}, {t}) {{
          %x = arith.constant dense<{x.tolist()}> : {t}
          %y = "dlc.constant"() <{{value = dense<{y.tolist()}> : {t}}}> : () -> {t}
          %sum = "dlc.add"(%x, %y) : ({t}, {t}) -> {t}
          %positive = "dlc.relu"(%x) : ({t}) -> {t}
          %product = "dlc.matmul"(%x, %y) : ({t}, {t}) -> {t}
          return %sum, %positive, %product : {t}, {t}, {t}
        }}
    """)

for flags in [], ["-O2"]:
    results = jit(sys.argv[1], *flags)
    np.testing.assert_allclose(results, [x + y, np.maximum(x, 0), x @ y], rtol=0, atol=1e-6)
