// What is proved to be safe in an input's memory is computed there, with no copy.
#include "support/scratch.h"

#include "engine/session/model.h"

typedef struct Outcome {
    int launches; // that had tasks
    bool bounced;
} Outcome;

static void succeed(eaves_error *error) {
    if (error)
        fail_msg("%s", eaves_error_message(error));
}

static void count_launch(void *state, RtContext *context, int launch, const RtJob *job) {
    (void)launch;
    ((Outcome *)state)->launches += job->tasks > 0;
    rt_context_launch(context, job);
}

static Outcome run(const char *program, const eaves_tensor *inputs, void *result) {
    eaves_model *model;
    eaves_context *context;
    eaves_tensor output;
    Outcome outcome = {0};
    succeed(eaves_model_load_bytes(program, strlen(program), NULL, &model));
    succeed(eaves_context_new(model, &context));
    succeed(eaves_context_bind(context, inputs, &output));
    output.data = result;
    RtContext *runtime = context_runtime(context);
    runtime->observer = count_launch;
    runtime->observer_state = &outcome;
    succeed(eaves_context_run(context, inputs, &output));
    outcome.bounced = runtime->bounce_buffers[0].bytes != NULL;
    eaves_context_free(context);
    eaves_model_free(model);
    return outcome;
}

static void expect_floats(const float *actual, int count, const float *expected) {
    assert_memory_equal(actual, expected, sizeof(float) * (size_t)count);
}

static void a_map_replaces_its_input(void **state) {
    (void)state;
    const char *program = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {\n"
                          "  %y = dlc.neg %x : tensor<3xf32>\n"
                          "  return %y : tensor<3xf32>\n"
                          "}\n";
    float memory[] = {1, 2, 3, 4};
    const eaves_tensor x = {EAVES_F32, 1, {3}, memory};
    assert_false(run(program, &x, memory).bounced);
    expect_floats(memory, 4, (float[]){-1, -2, -3, 4});
    assert_true(run(program, &x, memory + 1).bounced);
    expect_floats(memory, 4, (float[]){-1, 1, 2, 3});
}

static void an_output_lies_anywhere_in_an_input_that_is_done_with(void **state) {
    (void)state;
    const char *program =
        "func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {\n"
        "  %t = dlc.matmul %x, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>\n"
        "  %y = dlc.matmul %t, %t : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>\n"
        "  return %y : tensor<2x2xf32>\n"
        "}\n";
    float memory[] = {1, 1, 1, 0, 0};
    assert_false(run(program, &(eaves_tensor){EAVES_F32, 2, {2, 2}, memory}, memory + 1).bounced);
    expect_floats(memory, 5, (float[]){1, 5, 3, 3, 2});
}

static void appending_writes_only_the_new_rows(void **state) {
    (void)state;
    const char *program =
        "func.func @main(%past: tensor<?x2xf32>, %new: tensor<?x1xf32>) -> tensor<?x3xf32> {\n"
        "  %y = dlc.concat %past, %new {axis = 1}\n"
        "      : (tensor<?x2xf32>, tensor<?x1xf32>) -> tensor<?x3xf32>\n"
        "  return %y : tensor<?x3xf32>\n"
        "}\n";
    float memory[6] = {1, 2}, rows[] = {3, 4};
    eaves_tensor inputs[] = {{EAVES_F32, 2, {1, 2}, memory}, {EAVES_F32, 2, {1, 1}, rows}};
    Outcome outcome = run(program, inputs, memory);
    assert_false(outcome.bounced);
    assert_int_equal(outcome.launches, 1);
    expect_floats(memory, 4, (float[]){1, 2, 3, 0});

    // The second sequence has to move.
    inputs[0].shape[0] = inputs[1].shape[0] = 2;
    assert_true(run(program, inputs, memory).bounced);
    expect_floats(memory, 6, (float[]){1, 2, 3, 3, 0, 4});
}

static int enter_with_cache(void **state) {
    return enter_scratch(state) || setenv("EAVES_CACHE_DIR", *state, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_replaces_its_input),
        cmocka_unit_test(an_output_lies_anywhere_in_an_input_that_is_done_with),
        cmocka_unit_test(appending_writes_only_the_new_rows),
    };
    return cmocka_run_group_tests(tests, enter_with_cache, leave_scratch);
}
