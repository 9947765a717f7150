"""Models whose tensors are in other files."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import eaves
from helpers import assert_close, make_model, message_of, node, run_onnxruntime

RNG = np.random.default_rng(0)
X, W, B = (RNG.standard_normal(shape, np.float32) for shape in [(2, 8), (8, 5), (5,)])
FEED = {"x": X}


def dense():
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b", "y")]
    return onnx.load_from_string(make_model(nodes, FEED, ["y"], {"w": W, "b": B}))


def save(model, path, **keywords):
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, **keywords)
    return path


def external(name, dims, data_type=TensorProto.FLOAT, **entries):
    return TensorProto(
        name=name,
        dims=dims,
        data_type=data_type,
        data_location=TensorProto.EXTERNAL,
        external_data=[{"key": key, "value": str(value)} for key, value in entries.items()],
    )


def pointing(path, dims=W.shape, **entries):
    """A model whose output is its one tensor."""
    model = onnx.load_from_string(make_model([], {}, ["w"], opset=21))
    model.graph.initializer.append(external("w", dims, **entries))
    path.write_bytes(model.SerializeToString())
    return path


def run(model, feed=None, engine="interpreter"):
    return eaves.InferenceSession(model, engine=engine).run(None, feed or {})[0]


def refusal(model, status):
    return message_of(status, lambda: run(model))


@pytest.mark.parametrize("one_file", [True, False])
def test_as_onnx_saves_it(tmp_path, monkeypatch, one_file):
    folder = tmp_path / "my models é"
    folder.mkdir()
    path = save(dense(), folder / "m.onnx", all_tensors_to_one_file=one_file, location="a b.data")
    assert len(list(folder.iterdir())) == 3 - one_file
    assert_close(run(path, FEED, "compiler"), X @ W + B)
    monkeypatch.chdir(folder)
    assert_close(run("m.onnx", FEED), X @ W + B)


def test_constants_subgraphs_and_functions(tmp_path):
    def branch(name, value):
        tensor = numpy_helper.from_array(value, name)
        return helper.make_graph([], name, [], [onnx.ValueInfoProto(name=name)], [tensor])

    nodes = [
        node("Constant", "", "k", value=numpy_helper.from_array(B, "k")),
        node("If", "yes", "b", then_branch=branch("t", 2 * B), else_branch=branch("e", 3 * B)),
        node("Four", "", "f", domain="local"),
        node("Sum", "k b f", "y"),
    ]
    model = onnx.load_from_string(make_model(nodes, {}, ["y"], {"yes": np.array(True)}))
    four = node("Constant", "", "r", value=numpy_helper.from_array(4 * B, "r"))
    model.functions.append(helper.make_function("local", "Four", [], ["r"], [four], []))
    path = save(model, tmp_path / "m.onnx", all_tensors_to_one_file=False, convert_attribute=True)
    assert {"k", "t", "r"} < {file.name for file in tmp_path.iterdir()}
    assert_close(run(path), 7 * B)


@pytest.mark.parametrize("engine", ["interpreter", "compiler"])
def test_an_odd_offset_and_no_length(tmp_path, engine):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "w").write_bytes(b"abc" + W.tobytes() + b"rest")
    path = pointing(tmp_path / "m.onnx", location="./sub/../sub//w", offset=3)
    np.testing.assert_array_equal(run(path, engine=engine), W)


def test_packed_elements(tmp_path):
    (tmp_path / "w").write_bytes(b"\x21\x03more")
    path = pointing(tmp_path / "m.onnx", [3], data_type=TensorProto.UINT4, location="w")
    assert run(path).astype(int).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("entries", "status", "message"),
    [
        ({}, "model", "has no location"),
        ({"location": ""}, "model", "has no location"),
        ({"location": "absent"}, "io", "absent: No such file"),
        ({"location": "sub"}, "io", "it is a directory"),
        ({"location": "pipe"}, "io", "not a regular file"),
        ({"location": "../outside"}, "model", "'../outside', climbs out of the model's folder"),
        ({"location": "sub/../../model/w"}, "model", "climbs out"),
        ({"location": "link"}, "model", "outside the model's folder"),
        ({"location": "up/outside"}, "model", "outside the model's folder"),
        ({"location": "beside"}, "model", "outside the model's folder"),
        ({"location": "w", "offset": 1}, "model", "beyond the end of 'w', which has 160 bytes"),
        ({"location": "w", "offset": 2**63 - 1, "length": 160}, "model", "beyond the end"),
        ({"location": "w", "length": 2**63 - 1}, "model", "beyond the end"),
        ({"location": "w", "length": 156}, "model", "the shape needs 160 bytes, and there are 156"),
        ({"location": "w", "offset": -4}, "model", "offset of the external data is '-4'"),
        ({"location": "w", "length": 2**64}, "model", "not a count"),
        ({"location": "w", "offset": "0x"}, "model", "not a count"),
    ],
    ids=str,
)
def test_bad_references(tmp_path, entries, status, message):
    folder = tmp_path / "model"
    (folder / "sub").mkdir(parents=True)
    (tmp_path / "model2").mkdir()
    for file in (folder / "w", tmp_path / "outside", tmp_path / "model2" / "w"):
        file.write_bytes(W.tobytes())
    (folder / "link").symlink_to("../outside")
    (folder / "up").symlink_to("..")
    (folder / "beside").symlink_to("../model2/w")
    os.mkfifo(folder / "pipe")
    text = refusal(pointing(folder / "m.onnx", **entries), status)
    assert "initializer 'w'" in text
    assert message in text


def test_an_absolute_path_is_refused_even_within_the_folder(tmp_path):
    (tmp_path / "w").write_bytes(W.tobytes())
    assert "is absolute" in refusal(pointing(tmp_path / "m.onnx", location=tmp_path / "w"), "model")


def test_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "0a1b" / "onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    save(dense(), snapshot / "model.onnx", location="model.onnx_data")
    for name, blob in [("model.onnx", "11ff"), ("model.onnx_data", "22ee")]:
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert_close(run(snapshot / "model.onnx", FEED), X @ W + B)
    (tmp_path / "shortcut").symlink_to(snapshot)
    assert_close(run(tmp_path / "shortcut" / "model.onnx", FEED), X @ W + B)


REPOSITORY = "hub/models--owner--name"


def cached(root, places, folder=f"{REPOSITORY}/snapshots/0a1b/onnx"):
    """A model and its data at these places, with links to them in the folder."""
    (root / folder).mkdir(parents=True)
    path = save(dense(), root / folder / "model.onnx", location="model.onnx_data")
    for link, place in zip([path, path.with_name("model.onnx_data")], places, strict=True):
        (root / place).parent.mkdir(parents=True, exist_ok=True)
        link.rename(root / place)
        link.symlink_to(os.path.relpath(root / place, link.parent))
    return path


@pytest.mark.parametrize(
    "places",
    [
        ("hub/blobs/ab/ab01", "hub/blobs/cd/cd02"),
        (f"{REPOSITORY}/blobs/11ff", "hub/blobs/cd/cd02"),
        ("hub/blobs/ab/ab01", f"{REPOSITORY}/blobs/22ee"),
        (f"{REPOSITORY}/blobs/ab/ab01", f"{REPOSITORY}/blobs/cd/cd02"),
    ],
    ids=str,
)
def test_blobs_that_repositories_share(tmp_path, places):
    assert_close(run(cached(tmp_path, places), FEED), X @ W + B)


def test_links_to_shared_blobs_from_outside_the_cache(tmp_path):
    path = cached(tmp_path, ("hub/blobs/ab/ab01", "hub/blobs/cd/cd02"), "elsewhere")
    assert_close(run(path, FEED), X @ W + B)


@pytest.mark.parametrize(
    "place", ["token", "hub/token", "hub/blobs2/cd/cd02", "blobs/cd/cd02", "other/blobs/cd/cd02"]
)
def test_a_link_out_of_the_cache_s_blobs(tmp_path, place):
    path = cached(tmp_path, ("hub/blobs/ab/ab01", place))
    assert "outside the model's folder" in refusal(path, "model")


def test_a_model_given_as_bytes(tmp_path, monkeypatch):
    path = save(dense(), tmp_path / "m.onnx", location="m.data")
    monkeypatch.chdir(tmp_path)
    message = refusal(path.read_bytes(), "unsupported")
    assert "'w' and 1 more: the external data is in the file 'm.data'" in message
    assert "load the model by its path" in message


def test_a_missing_file_that_nothing_needs(tmp_path):
    model = dense()
    model.graph.initializer.append(external("spare", [4], location="absent"))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert_close(run(tmp_path / "m.onnx", FEED), X @ W + B)


def test_the_cache_key_covers_the_contents(tmp_path, cache_dir):
    path, data = pointing(tmp_path / "m.onnx", location="w"), tmp_path / "w"
    for value, entries in [(W, 1), (-W, 2), (W, 2)]:
        data.write_bytes(value.tobytes())
        os.utime(data, (0, 0))
        np.testing.assert_array_equal(run(path, engine="compiler"), value)
        assert len(list(cache_dir.iterdir())) == entries
    data.unlink()
    with pytest.raises(eaves.Error, match="No such file"):
        run(path, engine="compiler")


def test_a_tensor_past_four_gigabytes(tmp_path):
    with (tmp_path / "w").open("wb") as file:
        file.seek(2**32 + 8)
        file.write(W.tobytes())
    path = pointing(tmp_path / "m.onnx", location="w", offset=2**32 + 8, length=W.nbytes)
    np.testing.assert_array_equal(run(path), W)


@pytest.mark.models
@pytest.mark.parametrize("functions", [False, True])
def test_pytorch_s_exporters(tmp_path, functions):
    import torch

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(8, 300), torch.nn.GELU(), torch.nn.Linear(300, 5))
    path = tmp_path / "m.onnx"
    how = {"dynamo": False, "export_modules_as_functions": True} if functions else {"dynamo": True}
    torch.onnx.export(net.eval(), (torch.from_numpy(X),), path, input_names=["x"], **how)
    assert onnx.load(path).functions if functions else path.with_suffix(".onnx.data").exists()
    assert_close(run(path, FEED, "compiler"), run_onnxruntime(str(path), FEED)[0])
