"""eaves/session.h, as a C program uses it."""

import subprocess
from pathlib import Path

import onnx

MODELS = {
    "sum": """(float[2, 3] x, int64[1] axes, float[3] bias) => (y) <float[3] bias = {0, 0, 0}> {
        biased = Add(x, bias)  y = ReduceSum <keepdims = 0> (biased, axes) }""",
    "add": "(float[n] x, float[n] z) => (y) { y = Add(x, z) }",
    "positives": """(float[n] x) => (y) <float zero = {0}> {
        above = Greater(x, zero)  found = NonZero(above)  rows = Transpose(found)
        at = Squeeze(rows)  y = Gather(x, at) }""",
}

PROGRAM = r"""
#include <assert.h>
#include <eaves.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static float x[] = {1, 2, 3, 4, 5, 6};

static eaves_named_tensor vector(const char *name, int64_t length, float *data) {
    return (eaves_named_tensor){name, {EAVES_F32, 1, {length}, data}};
}

static void expect(eaves_session *session, const eaves_named_tensor *inputs, int count, int rank,
                   size_t length, const float *values) {
    eaves_results *results;
    eaves_error *error = eaves_session_run(session, inputs, count, &results);
    fputs(eaves_error_message(error), stderr);
    assert(!error && results->count == 1 && !strcmp(results->outputs->name, "y"));
    const eaves_tensor *y = &results->outputs->tensor;
    assert(y->rank == rank && eaves_tensor_bytes(y) == length * sizeof(float));
    assert(!memcmp(y->data, values, length * sizeof(float)));
    eaves_results_free(results);
}

static void refuse(eaves_session *session, const eaves_named_tensor *inputs, int count,
                   eaves_status status, const char *words) {
    eaves_results *results;
    eaves_error *error = eaves_session_run(session, inputs, count, &results);
    fprintf(stderr, "%s\n", eaves_error_message(error));
    assert(!results && eaves_error_status(error) == status);
    assert(strstr(eaves_error_message(error), words));
    eaves_error_free(error);
}

static void *sum_both_ways(void *session) {
    for (int turn = 0; turn < 50; turn++) {
        int64_t axis = turn % 2;
        eaves_named_tensor inputs[] = {{"axes", {EAVES_I64, 1, {1}, &axis}},
                                       {"x", {EAVES_F32, 2, {2, 3}, x}}};
        expect(session, inputs, 2, 1, 3 - axis, axis ? (float[]){6, 15} : (float[]){5, 7, 9});
    }
    return NULL;
}

static void sums(const eaves_options *options) {
    eaves_session *session;
    assert(!eaves_session_new("sum.onnx", options, &session));
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, sum_both_ways, session);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);

    int64_t axis = 0;
    eaves_named_tensor inputs[] = {{"x", {EAVES_F32, 2, {2, 3}, x}},
                                   {"axes", {EAVES_I64, 1, {1}, &axis}}, vector("bias", 3, x)};
    expect(session, inputs, 3, 1, 3, (float[]){7, 11, 15});
    refuse(session, inputs, 1, EAVES_ERROR_ARGUMENT, "'axes'");
    refuse(session, inputs + 1, 2, EAVES_ERROR_ARGUMENT, "input 'x' is missing");
    inputs[2].name = "bais";
    refuse(session, inputs, 3, EAVES_ERROR_ARGUMENT, "no input 'bais'");

    assert(!rename("sum.onnx", "moved.onnx"));
    sum_both_ways(session);
    axis = -1;
    refuse(session, inputs, 2, EAVES_ERROR_IO, "must be read again");
    eaves_session_free(session);
    assert(eaves_error_status(eaves_session_new("sum.onnx", options, &session)) == EAVES_ERROR_IO);
    assert(!session);
}

static void unusual_shapes(const eaves_options *options) {
    char bytes[1000];
    size_t size = fread(bytes, 1, sizeof bytes, fopen("add.onnx", "rb"));
    eaves_session *session;
    assert(!eaves_session_new_bytes(bytes, size, options, &session));
    memset(bytes, 0, sizeof bytes);
    eaves_named_tensor inputs[] = {vector("x", 3, x), vector("z", 3, x)};
    expect(session, inputs, 2, 1, 3, (float[]){2, 4, 6});
    inputs[1] = vector("z", 1, x);
    expect(session, inputs, 2, 1, 3, (float[]){2, 3, 4});
    inputs[1] = vector("z", 2, x);
    refuse(session, inputs, 2, EAVES_ERROR_ARGUMENT, "dimension 'n' is 3");
    eaves_session_free(session);

    assert(!eaves_session_new("positives.onnx", options, &session));
    inputs[0] = vector("x", 3, (float[]){-1, 7, -1});
    expect(session, inputs, 1, 0, 1, (float[]){7});
    inputs[0] = vector("x", 3, (float[]){8, 7, -1});
    expect(session, inputs, 1, 1, 2, (float[]){8, 7});
    eaves_session_free(session);
}

int main(void) {
    eaves_options *options = eaves_options_new();
    assert(!eaves_options_set(options, "engine", "interpreter"));
    unusual_shapes(options);
    eaves_options_free(options);
    sums(NULL);
}
"""


def test_a_c_program_gets_variants(eaves_exe, tmp_path):
    for name, text in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> test {text}')
        onnx.save(model, tmp_path / f"{name}.onnx")
    (tmp_path / "main.c").write_text(PROGRAM)
    include, build = Path(__file__).resolve().parents[2] / "include", eaves_exe.parent
    line = ["cc", f"-I{include}", "main.c", f"-L{build}", f"-Wl,-rpath,{build}", "-leaves"]
    subprocess.run([*line, "-lpthread"], cwd=tmp_path, check=True)
    subprocess.run("./a.out", cwd=tmp_path, check=True)
