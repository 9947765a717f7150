"""Has a release of Eaves write one file of each kind, for tests/python/test_released_files.py.

    pip install --no-deps --target RELEASE eaves-0.1.0-*.whl
    PYTHONPATH=RELEASE python tests/released/make.py build/gpu/libsim_cuda.so

The files go to a new folder beside this script, named for the version, and are never made again.
Those of 0.1.0 are from commit 07f0321.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

import eaves

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HEADER = '<ir_version: 8, opset_import: ["": 17]> main'

# Weights, a symbolic extent, a workspace, a loop, and an output whose shape depends on the data.
LAYERS = """(float[rows, 8] x) => (float[rows, 16] y, float[rows, 16] power, int64[2, ?] where)
<int64 count = {3}, bool go = {1}> {
    [product] t = MatMul(x, w)
    [relu] r = Relu(t)
    [softmax] y = Softmax(r)
    power = Loop(count, go, y) <body = step (int64 i, bool on, float[rows, 16] a)
                                         => (bool again, float[rows, 16] b) {
        again = Identity(on)
        b = Mul(a, y)
    }>
    where = NonZero(r)
}"""
# It is compiled anew for each value of `axes`, so its pickle holds the model as well as code.
SUM = """(float[rows, 8] x, int64[1] axes) => (float[?] y) {
    y = ReduceSum<keepdims = 0>(x, axes)
}"""
# Weights that no layout can reorder.
SCALE = """(float[rows, 8] x) => (float[rows, 8] y) <float[8] w = {1, -2, 3, -4, 5, -6, 7, 0.5}> {
    y = Mul(x, w)
}"""
# Products of awkward shapes, so that a search finds a better schedule for some.
PRODUCTS = """(float[64, 64] a, float[64, 5] b, float[3, 200] c, float[200, 50] d,
              float[90, 4] e, float[4, 90] f, float[13, 100] g, float[100, 13] h)
=> (float[64, 5] ab, float[3, 50] cd, float[90, 90] ef, float[13, 13] gh) {
    [narrow] ab = MatMul(a, b)
    [short] cd = MatMul(c, d)
    [shallow] ef = MatMul(e, f)
    [odd] gh = MatMul(g, h)
}"""


def command(line: str, **variables: str) -> str:
    program = Path(eaves.__file__).parent / "bin" / "eaves"
    words = ["eaves", *line.split()]
    return subprocess.check_output(words, executable=program, env=os.environ | variables, text=True)


def write_models() -> None:
    texts = {"layers": LAYERS, "sum": SUM, "scale": SCALE, "products": PRODUCTS}
    for name, text in texts.items():
        model = parser.parse_model(HEADER + text)
        if name == "layers":
            weights = np.random.default_rng(0).standard_normal((8, 16), np.float32)
            model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
        onnx.save(model, f"{name}.onnx")


def write_for_the_simulated_gpu(libcuda: Path) -> None:
    """Its kernels name their source files, so this builds an NVRTC that has relative paths."""
    Path("nvrtc").mkdir()
    Path("nvrtc/gpu").symlink_to(ROOT / "tests" / "gpu")
    paths = {"SOURCES": "nvrtc/gpu", "CACHE": "nvrtc/kernels", "LIBCUDA": libcuda}
    flags = [f'-DSIM_{name}="{path}"' for name, path in paths.items()]
    flags += ["-D_GNU_SOURCE", f"-I{ROOT / 'src'}", "-shared", "-fPIC", "-o", "nvrtc/library.so"]
    subprocess.check_call(["cc", *flags, "nvrtc/gpu/nvrtc.c", "-lxxhash"])
    libraries = {"EAVES_LIBCUDA": str(libcuda), "EAVES_LIBNVRTC": "nvrtc/library.so"}
    command("compile layers.onnx -o layers-cuda.eaves --device=cuda", **libraries)
    shutil.rmtree("nvrtc")


def write_compiled_models() -> None:
    command("compile layers.onnx -o layers.eaves --isa=generic")
    command("compile scale.onnx -o deployed --isa=generic")
    Path("deployed/net.weights").rename("scale.weights")
    shutil.rmtree("deployed")


def write_pickles() -> None:
    options = eaves.SessionOptions(intra_op_num_threads=2, logid="released")
    layers = eaves.InferenceSession(Path("layers.onnx").read_bytes(), options, isa="generic")
    Path("layers.pickle").write_bytes(pickle.dumps(layers))
    total = eaves.InferenceSession(Path("sum.onnx").read_bytes(), isa="generic")
    total.run(None, {"x": np.ones((2, 8), np.float32), "axes": [0]})
    Path("sum.pickle").write_bytes(pickle.dumps(total))


def write_reports() -> None:
    options = "--isa=generic --threads=1"
    Path("layers.mlir").write_text(command("-emit=mlir layers.onnx"))
    command("device --output=device.json")
    command("device h100 --output=device-cuda.json")
    tuning = Path("tuning.json")
    while not tuning.exists() or not json.loads(tuning.read_text())["targets"]:
        command(f"tune products.onnx --tuning=tuning.json --budget=20 {options}")
    command(f"analyze products.onnx --device=device.json --output=analysis.json {options}")
    command(f"profile products.onnx --seconds=0.01 --output=profile.json {options}")
    command(
        "bench products.onnx --compare=default,tuning=tuning.json --min-time-ms=1 --repetitions=3 "
        f"--input-ring-count=1 --artifact-bundle-dir=bundle --format=json {options}"
    )
    command(f"profile products.onnx --seconds=0.002 --cpu-clock --perf-data=run.data {options}")
    Path("run.data").unlink()  # it is perf's file, and full of paths


def main() -> None:
    libcuda = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        os.environ["EAVES_CACHE_DIR"] = cache
        os.chdir(folder)
        write_models()
        write_compiled_models()
        write_for_the_simulated_gpu(libcuda)
        write_pickles()
        write_reports()
        private = [folder, cache, ROOT, libcuda.parent, Path(eaves.__file__).parents[1]]
        for file in filter(Path.is_file, Path().rglob("*")):
            assert not [path for path in private if os.fsencode(path) in file.read_bytes()], file
        shutil.copytree(folder, HERE / eaves.__version__)


if __name__ == "__main__":
    main()
