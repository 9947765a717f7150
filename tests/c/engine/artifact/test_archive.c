// Saving and loading .eaves files through the public interface.
#include <stdio.h>

#include "support/scratch.h"

static const char program[] =
    "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {\n"
    "  %y = \"dlc.add\"(%x, %x) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>\n"
    "  return %y : tensor<3xf32>\n"
    "}\n";

static void succeed(eaves_error *error) {
    if (error)
        fail_msg("%s", eaves_error_message(error));
}

static void refuse(eaves_error *error, eaves_status status, const char *part) {
    assert_int_equal(eaves_error_status(error), status);
    assert_mentions(eaves_error_message(error), part);
    eaves_error_free(error);
}

static eaves_options *with(const char *key, const char *value) {
    eaves_options *options = eaves_options_new();
    succeed(eaves_options_set(options, key, value));
    return options;
}

static void check_and_free(eaves_model *model) {
    float x[] = {1, 2, 3}, y[3];
    eaves_tensor input = {EAVES_F32, 1, {3}, x}, output = {EAVES_F32, 1, {3}, y};
    eaves_context *context;
    succeed(eaves_context_new(model, &context));
    succeed(eaves_context_run(context, &input, &output));
    assert_memory_equal(y, ((float[]){2, 4, 6}), sizeof y);
    eaves_context_free(context);
    eaves_model_free(model);
}

static void test_a_model_is_saved_after_its_files_have_gone(void **state) {
    (void)state;
    setenv("EAVES_CACHE_DIR", "cache", 1);
    eaves_options *strict = with("math", "strict"), *fast = with("math", "fast");
    eaves_model *model;
    succeed(eaves_model_load_bytes(program, strlen(program), strict, &model));
    file_remove_tree("cache");
    void *bytes, *again;
    size_t size, size_again;
    succeed(eaves_model_save_bytes(model, &bytes, &size));
    succeed(eaves_model_save(model, "m.eaves"));
    refuse(eaves_model_save(model, "absent/m.eaves"), EAVES_ERROR_IO, "absent/m.eaves");
    refuse(eaves_model_save(model, "/dev/full"), EAVES_ERROR_IO, "No space left");
    check_and_free(model);

    succeed(eaves_model_load("m.eaves", NULL, &model));
    succeed(eaves_model_save_bytes(model, &again, &size_again));
    check_and_free(model);
    assert_int_equal(size_again, size);
    assert_memory_equal(again, bytes, size);
    free(again);

    refuse(eaves_model_load_bytes(bytes, size, fast, &model), EAVES_ERROR_ARGUMENT, "math=strict");
    refuse(eaves_model_load_bytes(bytes, size - 1, NULL, &model), EAVES_ERROR_MODEL, "cut short");
    assert_null(model);
    char *odd = malloc(size + 1);
    succeed(eaves_model_load_bytes(memcpy(odd + 1, bytes, size), size, strict, &model));
    free(odd);
    free(bytes);
    check_and_free(model);
    assert_int_not_equal(access("cache", F_OK), 0);
    eaves_options_free(strict);
    eaves_options_free(fast);
}

static void test_compiling_for_a_list_of_targets(void **state) {
    (void)state;
    put_text("m.mlir", program);
    refuse(eaves_compile("m.mlir", NULL, "generic,z80", "m.eaves"), EAVES_ERROR_ARGUMENT, "'z80'");
    succeed(eaves_compile("m.mlir", NULL, "generic,native", "m.eaves"));
    refuse(eaves_compile("m.eaves", NULL, NULL, "n.eaves"), EAVES_ERROR_UNSUPPORTED, "no graph");

    eaves_options *generic = with("isa", "generic");
    eaves_model *model;
    succeed(eaves_model_load("m.eaves", generic, &model));
    assert_string_equal(eaves_model_target(model), "generic");
    check_and_free(model);
    eaves_inspection *found;
    succeed(eaves_inspect("m.eaves", generic, &found));
    assert_true(found->builds[0].chosen && found->problem_count == 0);
    assert_int_equal(found->outputs[0].shape[0], 3);
    eaves_inspection_free(found);
    eaves_options_free(generic);
}

static void test_the_interpreter_has_no_code(void **state) {
    (void)state;
    eaves_options *options = with("engine", "interpreter");
    eaves_model *model;
    succeed(eaves_model_load_bytes(program, strlen(program), options, &model));
    assert_null(eaves_model_target(model));
    refuse(eaves_model_save(model, "m.eaves"), EAVES_ERROR_UNSUPPORTED, "interpreter");
    assert_int_not_equal(access("m.eaves", F_OK), 0);
    check_and_free(model);
    eaves_options_free(options);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_a_model_is_saved_after_its_files_have_gone),
        SCRATCH_TEST(test_compiling_for_a_list_of_targets),
        SCRATCH_TEST(test_the_interpreter_has_no_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
