"""The `check` dialect, and what `eaves bench` makes of it before anything runs."""

import json
import os
import re
import subprocess

import jsonschema
import numpy as np
import pytest

from bench_support import DOUBLE, PROGRAM, ROOT, SCHEMA, VECTOR, case, jq, parse, run

CALL = f"%y = func.call @double(%x) : ({VECTOR}) -> {VECTOR}"
FILL = "%x = check.generate.fill value(1.0) : tensor<4xf32>"


@pytest.fixture
def write(tmp_path):
    def write_program(text):
        path = tmp_path / "program.mlir"
        path.write_text(text)
        return path

    return write_program


def test_rows_share_work_items(cli, write, tmp_path, cache_dir):
    plan = tmp_path / "plan.json"
    cli("bench", write(PROGRAM), "--dry-run", f"--output={plan}", env={"CC": "/no/compiler"})
    parse(plan.read_text())
    (found,) = jq("{summary, benchmarks, work_items}", plan)
    rows = [(r["name"], r["sample"], r["work_item_index"]) for r in found["benchmarks"]]
    assert rows == [
        *[("sweep", i, i) for i in range(4)],
        *[("long", 0, 2), ("long", 1, 3), ("one", 0, 3), ("twin", 0, 3), ("near", 0, 4)],
    ]
    assert [item["parameters"] for item in found["work_items"]] == [
        {"n": n, "s": s} for n, s in [(8, 5), (8, 6), (100, 5), (100, 6), (100, 6)]
    ]
    assert (found["summary"]["work_item_count"], found["summary"]["checked_count"]) == (5, 0)
    assert not list(cache_dir.iterdir())


def test_a_sample_is_selected_within_its_benchmark(cli, write):
    plan = run(cli, write(PROGRAM), "--benchmark=@sweep,long", "--sample=1", "--dry-run")
    assert [row["parameters"] for row in plan["benchmarks"]] == [
        {"n": 8, "s": 6},
        {"n": 100, "s": 6},
    ]


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("range po2 bounds(3 to 16)", [4, 8, 16]),
        ("range linear bounds(-2 to 5) step(3)", [-2, 1, 4]),
        ("range bounds(7 to 8)", [7, 8]),
        ("choice values([9, -9223372036854775808])", [9, -(2**63)]),
    ],
)
def test_domains(cli, write, written, values):
    program = write(DOUBLE + case("c", f"%p = check.param.{written} : i64", FILL, CALL))
    for _ in range(2):
        assert [
            r["parameters"]["p"] for r in run(cli, program, "--dry-run")["benchmarks"]
        ] == values
        program = write(cli("-emit=mlir", program).stdout)


def test_a_dry_run_allocates_nothing_and_a_run_refuses_what_cannot_fit(cli, write):
    tensor = "tensor<500000x500000xf32>"
    function = f"func.func @f(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}\n"
    lines = f"%x = check.generate.iota : {tensor}", f"%y = call @f(%x) : ({tensor}) -> {tensor}"
    program = write(function + case("c", *lines))
    assert len(run(cli, program, "--dry-run")["work_items"]) == 1
    assert run(cli, program, status=1)["failures"][0]["stage"] == "allocation"


@pytest.mark.parametrize(
    ("lines", "after", "message"),
    [
        ([], "check.benchmark<@other> @b", "the case @other is not defined"),
        ([], "check.benchmark<@c> @b {m = 1}", "no parameter 'm'; it has 'n'"),
        ([], "check.benchmark<@c> @b {n = 5}", "the value 5, which is outside its domain: 4, 8"),
        ([], "check.benchmark<@c> @b {n = 4, n = 8}", "'n' is given twice"),
        ([], "check.benchmark<@c> @b check.benchmark<@c> @b", "@b is defined twice"),
        ([], "check.case @c { check.return }", "@c is defined twice"),
        ([], "check.case @d { check.return }", None),
        (["%m = check.param.choice values([]) : index"], "", "has no values"),
        (["%m = check.param.choice values([1, 1]) : index"], "", "listed twice"),
        (['%m = check.param.seed base(0) count(1) name("n") : i64'], "", "two parameters"),
        (["%m = check.param.range bounds(0 to 99999999) : index"], "", "at most 65536 values"),
        (["%m = check.param.range bounds(0 to 9) step(0) : index"], "", "must be positive"),
        (["%m = check.param.choice values([4294967296]) : i32"], "", "that i32 can hold"),
        (["%z = check.generate.fill value(300) : tensor<ui8>"], "", "not a value that u8 can"),
        (["%z = check.generate.fill value(0.5) : tensor<i32>"], "", "not a value that i32 can"),
        (["%z = check.generate.fill value(1e39) : tensor<f32>"], "", "not a value that f32 can"),
        (["%z = check.generate.iota : tensor<?xf32>"], "", "extents must be numbers"),
        (["%z = check.generate.iota : tensor<[%x]xf32>"], "", "%x is not a parameter"),
        (["%z = check.generate.random.uniform seed(1) range(2 to 1) : tensor<f32>"], "", "low to"),
        (["%z = check.generate.noise : tensor<f32>"], "", "'check.generate.noise' is unknown"),
        ([CALL.replace("%y", "%z").replace("double", "f")], "", "@f, which is not defined"),
        (["%z = func.call @double() : () -> tensor<?xf32>"], "", "not have the type of @double"),
        (["check.expect.bitwise actual(%y) expected(%w) : tensor<?xf32>"], "", "undefined value"),
        (["check.expect.bitwise actual(%y) expected(%x) : tensor<?xi8>"], "", "is used as"),
        (['%z = check.file.read.npy path("no.npy") : tensor<f32>'], "", "the fixture 'no.npy'"),
        (
            [
                "%z = check.generate.iota : tensor<[%n]xf32>",
                f"check.expect.bitwise actual(%y) expected(%z) : {VECTOR}",
            ],
            "",
            "with n = 8: 'y': f32[8] is expected, but the result is f32[4]",
        ),
    ],
)
def test_mistakes_are_named_at_planning_time(cli, write, lines, after, message):
    parameter = "%n = check.param.choice values([4, 8]) : index"
    program = write(DOUBLE + case("c", parameter, FILL, CALL, *lines) + after)
    error = cli("bench", program, "--dry-run", status=1).stderr
    assert (message or "nothing to measure") in error
    assert not message or re.match(r".*program\.mlir:\d+:\d+: error: ", error)


def test_only_a_dry_run_needs_what_is_not_selected(cli, write):
    missing = '%x = check.file.read.npy path("absent.npy") : tensor<4xf32>'
    program = write(DOUBLE + case("good", FILL, CALL) + case("bad", missing, CALL))
    assert run(cli, program, "--benchmark=@good")["summary"]["ok_count"] == 1
    assert "absent.npy" in cli("bench", program, "--benchmark=@good", "--dry-run", status=1).stderr


def test_a_fixture_must_have_its_declared_type(cli, write, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(4))
    program = write(DOUBLE + case("c", f'%x = check.file.read.npy path("x.npy") : {VECTOR}', CALL))
    assert "f64[4]" in cli("bench", program, "--dry-run", status=1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--benchmark=@nine", 1, "no benchmark @nine; it has @sweep, @long"),
        ("--benchmark=@long --sample=2", 1, "@long has no sample 2"),
        ("--compare=@sweep,@long", 1, "--sample=N"),
        ("--compare=@sweep,@long --sample=0", 1, "must have the same parameters"),
        ("--compare=@one,@nine", 1, "no benchmark @nine"),
        ("--compare=default,library=none.so:f", 1, "none.so"),
        ("--input=x=x.npy", 1, "has cases"),
        ("--compare=@one", 2, "at least one candidate"),
        ("--compare=@one,,@twin", 2, "is missing"),
        ("--compare=default,math=slow", 2, "math must be"),
        ("--compare=@one,@one,@one --interleave=ABABA", 2, "round_robin"),
        ("--min-speed=0.5", 2, "need --compare"),
        ("--measure=all", 2, "case_end_to_end or dispatch_complete"),
        ("--batch-size=0", 2, "from 1"),
        ("--min-time-ms=nan", 2, "a number"),
        ("--input-ring-count=4", 2, "needs --measure=dispatch_complete"),
        ("--replay=there", 2, "give no other"),
    ],
)
def test_refusals(cli, write, tmp_path, flags, status, message):
    output = tmp_path / "out.jsonl"
    failed = cli("bench", write(PROGRAM), *flags.split(), f"--output={output}", status=status)
    assert message in failed.stderr
    assert not output.exists()


def test_a_product_past_the_limit_is_refused_but_can_be_sampled(cli, write):
    ranges = [f"%p{i} = check.param.range bounds(0 to 65535) : index" for i in range(5)]
    program = write(DOUBLE + case("c", *ranges, FILL, CALL))
    assert "limit of 65536 samples" in cli("bench", program, status=1).stderr
    assert run(cli, program, "--sample=65537")["work_items"][0]["parameters"]["p3"] == 1


def test_other_commands_take_a_file_with_cases(cli, write):
    program = write("\ufeff" + PROGRAM.replace("\n", "\r\n"))
    printed = cli("-emit=mlir", program).stdout
    assert "func.func @double(" in printed and "check.benchmark<@exact> @twin" in printed
    assert "check." not in cli("-emit=mlir-memref", program).stdout
    assert "output_0" in cli("run", program, "--random-inputs").stdout
    before = run(cli, program, "--dry-run")["benchmarks"]
    assert cli("-emit=mlir", write(printed)).stdout == printed
    assert run(cli, program, "--dry-run")["benchmarks"] == before


def test_any_function_can_be_the_entry(cli, write):
    program = write(DOUBLE + DOUBLE.replace("double", "square").replace("add", "mul"))
    assert "--entry" in cli("inspect", program, status=1).stderr
    assert "dlc.mul" in cli("-emit=mlir", program, "--entry=@square").stdout
    assert "@double, @square" in cli("inspect", program, "--entry=cube", status=1).stderr
    runs = [cli("run", program, "--random-inputs", "--entry", f) for f in ("double", "square")]
    assert runs[0].stdout != runs[1].stdout


def test_no_prefix_of_a_program_crashes(eaves_exe, write):
    text = (ROOT / "examples" / "bench" / "matmul.mlir").read_text()
    for end in [*range(text.index("check.case"), len(text), 13), len(text)]:
        command = [eaves_exe, "bench", "--dry-run", write(text[:end])]
        status = subprocess.run(command, capture_output=True, env=os.environ).returncode
        assert status in (0, 1)
    assert status == 0


def test_the_schema_is_published(cli):
    assert cli("bench", "--schema").stdout == SCHEMA.read_text()
    jsonschema.Draft202012Validator.check_schema(json.loads(SCHEMA.read_text()))
