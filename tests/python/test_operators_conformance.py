"""ONNX's own node cases. Each gives the expected answer or is refused: none gives a wrong one."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import eaves
from helpers import run_onnxruntime

# Here ONNX Runtime disagrees with the stored answer, and Eaves is held to ONNX Runtime's.
DISPUTED = {
    # The stored answer counts taps beyond the padding.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # These use length * scale where the formula has the length of the result.
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


@pytest.fixture(scope="module")
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some cases overflow on purpose
        return collect_testcases()


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, fed_inputs):
    """Whether the case ran, with all but its first `fed_inputs` inputs made constant."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, expected = ([as_array(x) for x in values] for values in case.data_sets[0])
    feed = {port.name: x for port, x in zip(model.graph.input, inputs, strict=True)}
    for name in list(feed)[fed_inputs:]:
        if isinstance(feed[name], np.ndarray | np.generic):
            model.graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(name), name))
    try:
        session = eaves.InferenceSession(model.SerializeToString(), engine="interpreter")
    except eaves.Error as error:
        # The cases are valid, so Eaves may not call them malformed.
        assert error.status == "unsupported", f"{case.name}: {error}"
        return False
    if case.name in DISPUTED:
        expected = run_onnxruntime(model.SerializeToString(), feed)
    actual = session.run(None, {name: np.asarray(x) for name, x in feed.items()})
    for got, wanted in zip(actual, map(np.asarray, expected), strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(
                got, wanted, case.rtol, max(case.atol, 1e-6), err_msg=case.name, strict=True
            )
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=case.name, strict=True)
    return True


def test_node_cases(node_cases):
    passed = {case.name for case in node_cases if outcome(case, len(case.model.graph.input))}
    assert len(passed) >= 1000

    # Most of the cases feed shapes and axes at run time, where real models have constants.
    refused = [case for case in node_cases if case.name not in passed]
    passed |= {case.name for case in refused if outcome(case, 1) or outcome(case, 0)}
    assert len(passed) >= 1220
