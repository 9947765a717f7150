"""The tests that lit runs: each .mlir or .py file below here, by its RUN lines."""

import os
import shutil
import sys
from pathlib import Path

import lit.formats

# lit defines these two before it runs this file.
config, lit_config = globals()["config"], globals()["lit_config"]

here = Path(__file__).resolve().parent
build = here.parents[1] / os.environ.get("EAVES_BUILD_DIR", "build")
llvm = Path(os.environ.get("EAVES_LLVM_DIR", "/usr/lib/llvm-19"))

config.name = "eaves"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".py"]
config.excludes = ["lit.cfg.py", "Inputs"]
config.test_source_root = str(here)
config.test_exec_root = str(build / "lit")
config.substitutions += [
    ("%eaves", f'"{build / "eaves"}"'),
    ("%driver", f'"{build / "eaves"}"'),
    ("%python", f'"{sys.executable}"'),
]
config.environment.update(
    PATH=os.pathsep.join([str(llvm / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]),
    EAVES=str(build / "eaves"),
    EAVES_CACHE_DIR=str(build / "lit" / "cache"),
    PYTHONPATH=str(here / "Inputs"),
)


def has(package, *tools):
    """Whether LLVM 19's tools are there. In CI their absence is an error."""
    missing = ", ".join(tool for tool in tools if not shutil.which(tool, path=llvm / "bin"))
    if missing and os.environ.get("CI"):
        lit_config.fatal(f"{llvm / 'bin'} lacks {missing}; install {package}")
    if missing:
        lit_config.note(f"SKIPPING the tests that need {missing}; install {package}")
    return not missing


config.unsupported = not has("llvm-19-tools", "FileCheck", "not", "count", "split-file")
if has("mlir-19-tools", "mlir-opt", "mlir-translate", "mlir-cpu-runner"):
    config.available_features.add("mlir")
