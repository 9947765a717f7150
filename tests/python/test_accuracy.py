"""The worst error of the math operators that are formulas over the basic functions.

tests/c/compiler/graph/test_recipe.c measures the basic functions. `pytest -s` shows the figures.
"""

import numpy as np
import pytest

import eaves
from helpers import make_model, node

STRIDE = 1031


@pytest.mark.parametrize(
    ("operator", "exact", "bound"),
    [
        ("Sqrt", np.sqrt, 0.5),
        ("Tan", np.tan, 2.5),
        ("Expm1", np.expm1, 4),
        ("Log1p", np.log1p, 4),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), 4),
        ("Softplus", lambda x: np.logaddexp(x, 0), 4),
    ],
)
def test_the_worst_error_in_ulp(operator, exact, bound):
    model = make_model([node(operator, "x", "y")], {"x": (np.float32, ["n"])}, ["y"], opset=29)
    x = np.arange(0, 2**32, STRIDE).astype(np.uint32).view(np.float32)
    (y,) = eaves.InferenceSession(model).run(None, {"x": x})
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.float64))
        rounded = wanted.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~finite], rounded[~finite])

    x, y, wanted = x[finite], y[finite], wanted[finite]
    exponents = np.frexp(np.maximum(np.abs(wanted), np.finfo(np.float32).tiny))[1]
    errors = np.ldexp(np.abs(y - wanted), 24 - exponents)
    print(f"\n{operator}: {errors.max():.3f} ULP at {x[errors.argmax()]!s}")
    assert errors.max() <= bound
