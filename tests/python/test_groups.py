"""Fusion groups as a user meets them. tests/c/loops/test_groups.c covers their schedules."""

import json
import re

import numpy as np
import pytest

from helpers import make_model, node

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
