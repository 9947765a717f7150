# A layer on inputs from files, against NumPy, and on seeded inputs.
# RUN: %python %s %t

import sys

import numpy as np
from driver import jit, save_inputs, write_layer

random = np.random.default_rng(2)
a, b, c = (random.standard_normal(shape, np.float32) for shape in [(7, 33), (33, 19), (7, 19)])
model = write_layer(f"{sys.argv[1]}.mlir", 7, 33, 19)
inputs = save_inputs(sys.argv[1], a=a, b=b, c=c)

# In strict mode each product is rounded and then added, in order.
product = np.zeros_like(c)
for k in range(len(b)):
    product += np.outer(a[:, k], b[k])
(result,) = jit(model, "--math=strict", "-O2", *inputs)
np.testing.assert_allclose(result, np.maximum(product + c, 0), rtol=0, atol=5.1e-8)

(seeded,) = jit(model)
assert seeded.shape == c.shape and seeded.any()
assert np.array_equal(seeded, jit(model)[0])
