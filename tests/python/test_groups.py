"""Fusion groups, as a user meets them. The C tests hold their bits to the interpreter's."""

import json
import re

import numpy as np
import pytest

import eaves
from helpers import assert_same_bits, make_model, node

HEADS, DEPTH = 4, 8
PORTS = {
    name: (np.float32, [1, HEADS, length, DEPTH])
    for name, length in {"q": "queries", "k": "keys", "v": "keys"}.items()
}
CAUSAL = make_model([node("Attention", "q k v", "y", is_causal=1)], PORTS, ["y"], opset=23)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "attention.onnx").write_bytes(CAUSAL)
    return tmp_path / "attention.onnx"


def test_a_group_is_listed_with_schedules_that_can_be_pasted_back(cli, path):
    listing = cli("-emit=kernels", "-O2", path).stdout
    assert listing.count(", in scratch") == listing.count("group: runs in the tasks of") == 2
    pasted = [f"--schedule={text}" for text in re.findall(r"--schedule '(.*)'", listing)]
    assert cli("-emit=kernels", "-O2", path, *pasted).stdout == listing
    assert "group:" not in cli("-emit=kernels", "-O2", path, "--device=cuda").stdout


def test_the_analysis_counts_all_members_and_no_scores(cli, path):
    def analyze(*options):
        words = ["--dim=queries=500", "--dim=keys=500", "--device=graviton3", "--format=json"]
        return json.loads(cli("analyze", path, *words, *options).stdout)

    together, apart = analyze(), analyze("--optimize=transpose,tiling,vectorize,parallel,fuse")
    (group,) = together["kernels"]
    assert group["kind"] == "group"
    assert group["flops"] == sum(kernel["flops"] for kernel in apart["kernels"][-3:])
    assert group["compulsory_bytes"] == 4 * (4 * HEADS * 500 * DEPTH) + 500 * 500  # and the mask


@pytest.mark.parametrize("poison", [0, np.nan, np.inf])
def test_masked_keys_act_as_they_do_in_the_interpreter(cli, path, poison):
    assert re.search(r"columns\d+ = ", cli("-emit=c", "-O2", path).stdout)
    random = np.random.default_rng(0)
    feed = {
        name: random.standard_normal((1, HEADS, length, DEPTH), np.float32)
        for name, length in {"q": 20, "k": 600, "v": 600}.items()
    }
    feed["k"][0, 0, -1, 0] = feed["v"][0, 1, -1, 0] = poison
    (expected,) = eaves.InferenceSession(CAUSAL, engine="interpreter").run(None, feed)
    assert_same_bits(eaves.InferenceSession(CAUSAL).run(None, feed)[0], expected)
