"""If, Loop and Scan, against ONNX Runtime or NumPy."""

import numpy as np
import onnx
import pytest
from onnx import parser

import eaves
from helpers import assert_close, assert_same_bits, message_of, run_onnxruntime

X = np.float32([[1, -2, 3], [-4, 5, -6]])
YES, NO = np.array(True), np.array(False)


def model_of(text, opset=17):
    """From ONNX's text syntax, starting at the main graph's inputs."""
    header = f'<ir_version: 8, opset_import: ["": {opset}]> main'
    return parser.parse_model(header + text).SerializeToString()


def check(model, *feeds, expect=run_onnxruntime):
    """One compile gives the interpreter's bits on every feed, and what is expected."""
    compiled, oracle = (
        eaves.InferenceSession(model, engine=e) for e in ("compiler", "interpreter")
    )
    for given in feeds:
        feed = {name: np.asarray(value) for name, value in given.items()}
        results = oracle.run(None, feed), expect(model, feed), compiled.run(None, feed)
        for interpreted, expected, actual in zip(*results, strict=True):
            assert_close(interpreted, expected, 1e-5)
            assert_same_bits(actual, interpreted)


def refusal(model, status, **feed):
    return message_of(
        status, lambda: eaves.InferenceSession(model, engine="interpreter").run(None, feed)
    )


# If.


def test_branches_see_outer_names_and_may_differ_in_extent():
    model = model_of("""(bool[1] c, float[n, 3] x) => (float[?, 3] y, float[?, 3] z) {
        outer = Relu(x)
        r, unused, z = If(c) <
            then_branch = t () => (float[?, 3] a, float[?, 3] u, float[?, 3] b) {
                a = Concat<axis = 0>(x, outer)
                u = Abs(x)
                b = Identity(outer)
            },
            else_branch = e () => (float[?, 3] a, float[?, 3] u, float[?, 3] b)
                <float[1, 3] w = {1, 2, 3}> {
                a = Identity(w)
                u = Abs(x)
                b = Mul(x, w)
            }>
        y = Neg(r)
    }""")
    check(model, *({"c": [c], "x": x} for c in (True, False) for x in (X, X[:1])))


def test_unsorted_subgraphs_and_outputs_that_are_outer_names():
    model = model_of("""(bool c, float[2, 3] x) => (float[2, 3] y) {
        y = If(c) <
            then_branch = t () => (float[2, 3] r) {
                r = If(c) <then_branch = tt () => (float[2, 3] near) {},
                           else_branch = te () => (float[2, 3] x) {}>
                near = Add(nearer, far)
                dead = Unheard(x)
                nearer = Abs(x)
            },
            else_branch = e () => (float[2, 3] far) {}>
        far = Neg(x)
    }""")
    check(
        model,
        *({"c": c, "x": X} for c in (YES, NO)),
        expect=lambda _, feed: [abs(X) - X if feed["c"] else -X],
    )


def test_a_known_condition_imports_one_branch():
    text = """(float[n, 3] x) => (float[n, 3] y) <int64[1] three = {%d}> {
        width = Shape<start = 1>(x)
        c = Equal(width, three)
        y = If(c) <then_branch = t () => (float[n, 3] r) { r = Neg(x) },
                   else_branch = e () => (float[n, 3] r) { r = Unheard(x) }>
    }"""
    session = eaves.InferenceSession(model_of(text % 3), engine="interpreter")
    assert_same_bits(session.run(None, {"x": X})[0], -X)
    assert "'If_2/else_branch/Unheard_0': unsupported" in refusal(model_of(text % 4), "unsupported")


def test_a_branch_s_requirements_hold_only_when_it_is_taken():
    model = model_of("""(bool c, float[n] x, float[m] z) => (float[n] y) {
        y = If(c) <then_branch = t () => (float[n] r) { r = Add(x, z) },
                   else_branch = e () => (float[n] r) { r = Neg(x) }>
    }""")
    check(model, {"c": NO, "x": X[0], "z": X[:, 0]}, {"c": YES, "x": X[0], "z": X[1]})
    assert "Add_0" in refusal(model, "argument", c=YES, x=X[0], z=X[:, 0].copy())


def test_a_condition_that_sets_a_rank_is_specialised():
    model = model_of("""(float[n, 3] x) => (float[] y) <int64[1] one = {1}, int64[1] axis = {0}> {
        rows = Shape<end = 1>(x)
        c = Equal(rows, one)
        y = If(c) <then_branch = t () => (float[3] r) { r = Squeeze(x, axis) },
                   else_branch = e () => (float[n, 3] r) { r = Identity(x) }>
    }""")
    check(model, {"x": X}, {"x": X[:1]}, expect=lambda _, feed: [feed["x"].squeeze()])


# Loop.


def test_a_loop_ends_by_its_count_or_its_condition():
    model = model_of("""(int64 trips, bool start, float limit, float[3] x)
            => (float[3] y, float[?, 3] all, int64[?] counts) {
        y, all, dead, counts = Loop(trips, start, x) <body = b (int64 i, bool c, float[3] v)
                => (bool more, float[3] next, float[3] before, float[3] d, int64 count) {
            next = Add(v, x)
            before = Identity(v)
            d = Abs(v)
            count = Mul(i, i)
            top = ReduceMax<keepdims = 0>(next)
            more = Less(top, limit)
        }>
    }""")
    cases = [
        (4, YES, 99),
        (2**63 - 1, YES, 200),
        (9, YES, 0),
        (0, YES, 99),
        (-3, YES, 9),
        (5, NO, 9),
    ]
    check(
        model, *({"trips": n, "start": c, "limit": np.float32(v), "x": X[0]} for n, c, v in cases)
    )


def test_carried_values_may_grow_and_trade_places():
    model = model_of("""(int64 trips, float[1, 3] x) => (float[?, 3] y, float[?, 3] z) {
        y, z = Loop(trips, "", x, x) <body = b (int64 i, bool c, float[?, 3] p, float[?, 3] q)
                => (bool more, float[?, 3] p2, float[?, 3] q2) {
            more = Identity(c)
            p2 = Identity(q)
            minus = Neg(q)
            q2 = Concat<axis = 0>(p, minus)
        }>
    }""")
    check(model, *({"trips": trips, "x": X[:1]} for trips in (0, 1, 2, 9)))


def test_a_loop_that_only_a_growing_shape_ends():
    model = model_of("""(float[3] x) => (float[?] y) <int64 enough = {20}, bool yes = {1}> {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[?] v) => (bool more, float[?] next) {
            next = Concat<axis = 0>(v, v)
            size = Size(next)
            more = Less(size, enough)
        }>
    }""")
    check(model, {"x": X[0]})


def test_a_value_that_is_only_handed_on_stays_known():
    model = model_of("""(int64[1] trips, float[2, 3] x) => (float[2, 3] y, int64[1] same)
            <int64[1] axes = {1}> {
        y, same = Loop(trips, "", x, axes) <body = b (int64[1] i, bool c, float[2, 3] v, int64[1] a)
                => (bool more, float[2, 3] next, int64[1] a2) {
            more = Identity(c)
            a2 = Identity(a)
            sum = ReduceSum(v, a)
            count = Cast<to = 1>(i)
            counts = Concat<axis = 0>(count, count, count)
            next = Add(sum, counts)
        }>
    }""")
    check(model, {"trips": [3], "x": X})


def test_nested_loops_with_extents_from_the_counter():
    model = model_of("""(float[n] x) => (float[n] y) <float zero = {0}, int64[1] first = {0}> {
        size = Size(x)
        y = Loop(size, "") <body = outer (int64 i, bool c) => (bool more, float total) {
            more = Identity(c)
            end = Unsqueeze(i, first)
            head = Slice(x, first, end)
            total = Loop(i, "", zero) <body = inner (int64 j, bool d, float s)
                    => (bool again, float s2) {
                again = Identity(d)
                element = Gather(head, j)
                positive = Greater(element, zero)
                s2 = If(positive) <then_branch = t () => (float r) { r = Add(s, element) },
                                   else_branch = e () => (float r) { r = Mul(s, element) }>
            }>
        }>
    }""")
    check(model, {"x": X.ravel()}, {"x": X[0, :1]})


def test_the_body_s_condition_counts_without_a_first_one():
    model = model_of("""(int64 x) => (int64 y) <int64 limit = {100}, int64 trips = {50}> {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, int64 v) => (bool more, int64 next) {
            next = Add(v, v)
            more = Less(next, limit)
        }>
    }""")
    check(model, {"x": 3}, {"x": 0})


def test_stacked_values_must_keep_their_shape():
    model = model_of("""(int64 trips, float[1] x) => (float[?, ?] all) {
        y, all = Loop(trips, "", x) <body = b (int64 i, bool c, float[?] v)
                => (bool c, float[?] next, float[?] next) { next = Concat<axis = 0>(v, x) }>
    }""")
    assert "keeps its shape" in refusal(model, "argument", trips=np.array(2), x=X[0, :1])


# Scan.


@pytest.mark.parametrize(
    "attributes",
    [
        "scan_input_axes = [0, 1]",
        "scan_input_axes = [-2, -1], scan_input_directions = [1, 0], scan_output_axes = [-1, 1], "
        "scan_output_directions = [0, 1]",
    ],
)
def test_scan(attributes):
    model = model_of(f"""(float[3] s, float[n, 3] x, float[3, m] z)
            => (float[3] y, float[?, ?] sums, float[?, ?, ?] products) <int64[1] one = {{1}}> {{
        y, sums, products = Scan(s, x, z) <num_scan_inputs = 2, {attributes},
                body = b (float[3] v, float[3] p, float[3] q)
                => (float[3] next, float[3] sum, float[3, 3] product) {{
            next = Sub(p, v)
            sum = Add(next, q)
            column = Unsqueeze(q, one)
            product = Mul(column, next)
        }}>
    }}""")
    xs = np.arange(15, dtype=np.float32).reshape(5, 3)
    check(model, *({"s": X[0], "x": x, "z": x.T * x.T} for x in (xs, xs[:1])))
    empty = eaves.InferenceSession(model).run(None, {"s": X[0], "x": xs[:0], "z": xs[:0].T})
    assert [result.size for result in empty] == [3, 0, 0]
    assert "one length" in refusal(model, "argument", s=X[0], x=xs, z=xs[:2].T)


@pytest.mark.parametrize(("lengths", "direction"), [("lengths", 0), ("lengths", 1), ('""', 1)])
def test_scan_at_opset_8(lengths, direction):
    text = f"""(int64[b] lengths, float[b, 2] s, float[b, n, 2] x)
            => (float[b, 2] y, float[b, n, 2] all) {{
        y, all = Scan({lengths}, s, x) <num_scan_inputs = 1, directions = [{direction}],
                body = g (float[2] v, float[2] p) => (float[2] next, float[2] out) {{
            next = Sub(p, v)
            out = Mul(next, p)
        }}>
    }}"""
    x = np.arange(24, dtype=np.float32).reshape(3, 4, 2)
    check(model_of(text, opset=8), {"lengths": [4, 1, 3], "s": x[:, 0] + 9, "x": x})


# Faults.


@pytest.mark.parametrize(
    ("statement", "status", "message"),
    [
        ("y = If(c) <then_branch = t () => (x) {}>", "model", "'else_branch' is missing"),
        (
            "y = If(c) <then_branch = t () => (c) {}, else_branch = e () => (n) {}>",
            "model",
            "the branches' results differ in type",
        ),
        (
            "y = If(n) <then_branch = t () => (x) {}, else_branch = e () => (x) {}>",
            "model",
            "must be of type bool",
        ),
        (
            "y = If(c) <then_branch = t () => (y) {}, else_branch = e () => (x) {}>",
            "model",
            "the graph has a cycle",
        ),
        (
            "y = If(c) <then_branch = t () => (r) { r = Neg(x) }, else_branch = e () => (r) {}>",
            "model",
            "nothing defines the output 'r' of its else_branch",
        ),
        ("y = Loop(n, c, x) <body = b (i, d) => (d, x) {}>", "model", "has 2 inputs, and needs 3"),
        ("y = Loop(n, c, x) <body = b (i, d, v) => (d) {}>", "model", "has 1 outputs, and needs 2"),
        ('y = Loop("", "", x) <body = b (i, d, v) => (d, v) {}>', "model", "is always true"),
        ("y = Loop(c, c, x) <body = b (i, d, v) => (d, v) {}>", "model", "must be i64"),
        (
            "y = Loop(n, c, x) <body = b (i, d, v) => (d, w) { w = Shape(v) }>",
            "model",
            "differ in type",
        ),
        ("y = Scan(x) <num_scan_inputs = 2, body = b (v) => (v) {}>", "model", "it has 1 inputs"),
        ("y = Scan(n) <num_scan_inputs = 1, body = b (v) => (v) {}>", "model", "out of range"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_malformed_control_flow(statement, status, message):
    model = model_of(f"(bool c, int64 n, float[3] x) => (y) {{ {statement} }}")
    assert message in refusal(model, status)


def field(number, content):
    """A field of protobuf's, written by hand: the library refuses to nest this deeply."""
    size, length = len(content), b""
    while size >= 128:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def nested_ifs(depth):
    def attribute(name, graph):
        head = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
        return field(5, head.SerializeToString() + field(6, graph))

    plain = graph = onnx.GraphProto(output=[{"name": "x"}]).SerializeToString()
    for _ in range(depth):
        choice = onnx.NodeProto(op_type="If", input=["c"], output=["y"]).SerializeToString()
        choice += attribute("then_branch", graph) + attribute("else_branch", plain)
        graph = field(1, choice) + onnx.GraphProto(output=[{"name": "y"}]).SerializeToString()
    return model_of("(bool c, float[3] x) => () {}") + field(7, graph)


def test_the_limit_of_nesting():
    session = eaves.InferenceSession(nested_ifs(100), engine="interpreter")
    assert_same_bits(session.run(None, {"c": YES, "x": X[0]})[0], X[0])
    for depth in (101, 3000):
        assert "nested more than 100 deep" in refusal(nested_ifs(depth), "unsupported")


def test_damaged_control_flow_loads_or_is_refused():
    whole = model_of("""(int64 n, bool c, float[m, 3] x) => (y, z) {
        y, z = Loop(n, c, x) <body = b (i, d, v) => (e, w, s) {
            e = Less(i, n)
            w = If(e) <then_branch = t () => (r) { r = Concat<axis = 0>(v, x) },
                       else_branch = f () => (v) {}>
            s = Scan(x) <num_scan_inputs = 1, body = g (p) => (q) { q = Neg(p) }>
        }>
    }""")
    loaded = 0
    for position in range(len(whole)):
        for byte in (0, 1, ord("x"), ord("v"), ord("w"), 255):
            try:
                damaged = whole[:position] + bytes([byte]) + whole[position + 1 :]
                eaves.InferenceSession(damaged, engine="interpreter")
                loaded += 1
            except eaves.Error as error:
                assert error.status in ("model", "unsupported", "argument"), error
    assert 0 < loaded < 3 * len(whole)


@pytest.mark.models
def test_pytorch_s_cond(tmp_path):
    import torch

    class Choosing(torch.nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda v: v.sin() @ v.T, lambda v: v.exp() @ v.T, (x,))

    path = tmp_path / "m.onnx"
    torch.onnx.export(Choosing().eval(), (torch.from_numpy(X),), path, input_names=["x"])
    check(str(path), {"x": X}, {"x": -X})
