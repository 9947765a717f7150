"""What the tests of `eaves bench` share. None of them judges a time."""

import json
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest

ROOT = Path(__file__).resolve().parents[2]
SCHEMA = ROOT / "src/tools/bench/bench.schema.json"
QUICK = ("--min-time-ms=1", "--threads=1")
HOT = ("--measure=dispatch_complete", "--input-ring-count=1")

VECTOR = "tensor<?xf32>"
DOUBLE = f"""
func.func @double(%x: {VECTOR} {{dlc.dims = ["length"]}}) -> {VECTOR} {{
  %y = dlc.add %x, %x : {VECTOR}
  return %y : {VECTOR}
}}
"""


def case(name, *lines):
    return "\n".join([f"check.case @{name} {{", *lines, "check.return", "}", ""])


def doubling(name, expectation="bitwise", tolerance=""):
    return case(
        name,
        '%n = check.param.choice values([8, 100]) name("n") : index',
        "%s = check.param.seed base(5) count(2) : i64",
        "%x = check.generate.random.uniform seed(%s) range(-1.0 to 1.0) : tensor<[%n]xf32>",
        f"%y = func.call @double(%x) : ({VECTOR}) -> {VECTOR}",
        f"%e = check.oracle.call<reference> callee(@double) inputs(%x) : ({VECTOR}) -> {VECTOR}",
        f"check.expect.{expectation} actual(%y) expected(%e) {tolerance} : {VECTOR}",
    )


PROGRAM = f"""{DOUBLE}{doubling("exact")}{doubling("loose", "close", "atol(0.01) rtol(0.0)")}
check.benchmark<@exact> @sweep
check.benchmark<@exact> @long {{n = 100}}
check.benchmark<@exact> @one {{n = 100, s = 6}}
check.benchmark<@exact> @twin {{s = 6, n = 100}}
check.benchmark<@loose> @near {{n = 100, s = 6}}
"""

# Stand-ins for @double.
RIVALS = r"""
#include <stdio.h>
#include <stdlib.h>
#include "eaves.h"

#define RIVAL(name, ...) int name(const eaves_tensor *in, const eaves_tensor *out) { \
        float *x = in->data, *y = out->data;                                         \
        int64_t n = in->shape[0];                                                    \
        __VA_ARGS__;                                                                 \
        return 0;                                                                    \
    }
#define FROM(first) for (int64_t i = first; i < n; i++)

RIVAL(right, FROM(0) y[i] = 2 * x[i])
RIVAL(nearly, FROM(0) y[i] = 2 * x[i] + 0.001f)
RIVAL(lazy, FROM(0) if (i != 3) y[i] = 2 * x[i])
RIVAL(once, static int calls; if (!calls++) FROM(0) y[i] = 2 * x[i])
RIVAL(tires, static int calls; calls++; FROM(0) y[i] = calls > 2 ? 0 : 2 * x[i])
RIVAL(scribbles, FROM(0) y[i] = x[i] = 0)
RIVAL(refuses, return 7)
RIVAL(overruns, FROM(0) y[i] = 2 * x[i]; y[n] = 0)
RIVAL(overflows, volatile int most = 2147483647; FROM(0) y[i] = 2 * x[i]; most += (int)n)
RIVAL(tells, FROM(0) y[i] = 2 * x[i]; fprintf(stderr, "input %p\n", in->data))
"""


def build_rivals(folder, *flags):
    path = folder / "rivals.so"
    command = ["cc", "-shared", "-fPIC", f"-I{ROOT / 'include'}", *flags, "-o", path, "-xc", "-"]
    subprocess.run(command, input=RIVALS, text=True, check=True)
    return path


def _closed(schema):
    """The published schema allows new fields. Here a field that it does not list is an error."""
    definitions = schema["$defs"]
    bases = {"run", "sample", "candidate", "kernel", "comparison", "event"}
    bases |= {"work_item", "benchmark", "failure"}
    for name, definition in definitions.items():
        if "properties" in definition and name not in bases:
            definition["unevaluatedProperties"] = False
    for rows in ("work_items", "benchmarks", "comparisons", "failures"):
        definitions["document"]["properties"][rows]["items"]["unevaluatedProperties"] = False
    definitions["event"]["unevaluatedProperties"] = False
    return schema


VALIDATOR = jsonschema.Draft202012Validator(_closed(json.loads(SCHEMA.read_text())))


def parse(text):
    document = json.loads(text)
    VALIDATOR.validate(document)
    return document


def run(cli, *arguments, **keywords):
    """A quick benchmark's document, which has been held to the schema."""
    return parse(cli("bench", *QUICK, *arguments, "--format=json", **keywords).stdout)


def codes(item):
    warnings = item["measurement"]["timing_interpretation"]["warnings"]
    return {warning.partition(":")[0] for warning in warnings}


def jq(query, path):
    if not shutil.which("jq"):
        pytest.skip("jq is not installed")
    lines = subprocess.check_output(["jq", "-c", query, path], text=True).splitlines()
    return [json.loads(line) for line in lines]
