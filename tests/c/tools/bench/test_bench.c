// eaves_bench as a C program meets it. Under the sanitizers, this also shows that it frees all that
// it takes, however it ends.
#include "eaves.h"
#include "support/scratch.h"

static const char program[] = "func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {\n"
                              "  %y = dlc.add %x, %x : tensor<?xf32>\n"
                              "  return %y : tensor<?xf32>\n"
                              "}\n"
                              "check.case @c {\n"
                              "  %n = check.param.choice values([1, 4]) : index\n"
                              "  %x = check.generate.iota offset(1) : tensor<[%n]xf32>\n"
                              "  %y = func.call @f(%x) : (tensor<?xf32>) -> tensor<?xf32>\n"
                              "  %e = check.generate.fill value(2) : tensor<[%n]xf32>\n"
                              "  check.expect.bitwise actual(%y) expected(%e) : tensor<?xf32>\n"
                              "  check.return\n"
                              "}\n";

static int enter(void **state) {
    int failed = enter_scratch(state);
    put_text("p.mlir", program);
    return failed || setenv("EAVES_CACHE_DIR", *state, true);
}

static void count_lines(void *count, const char *line) {
    assert_ptr_equal(strchr(line, '\n'), line + strlen(line) - 1);
    ++*(int *)count;
}

// `settings` has keys and values in turn, and then NULL.
static eaves_error *run(const char *path, const eaves_options *options, const char *const *settings,
                        eaves_bench_result **result) {
    eaves_bench_request *request = eaves_bench_request_new();
    int events = 0;
    eaves_bench_request_set_listener(request, count_lines, &events);
    assert_null(eaves_bench_request_set(request, "min-time-ms", "1"));
    for (; *settings; settings += 2)
        assert_null(eaves_bench_request_set(request, settings[0], settings[1]));
    eaves_error *error = eaves_bench(path, options, request, result);
    assert_true(error ? !*result : events > 0);
    eaves_bench_request_free(request);
    return error;
}

static void assert_reports(const eaves_bench_result *result, const char *format, const char *part) {
    char *text;
    assert_null(eaves_bench_report(result, format, &text));
    assert_mentions(text, part);
    free(text);
}

static void assert_error(eaves_error *error, eaves_status status) {
    assert_int_equal(eaves_error_status(error), status);
    eaves_error_free(error);
}

static void a_sweep_is_checked_bundled_and_replayed(void **state) {
    (void)state;
    eaves_bench_result *result;
    const char *first[] = {"measure",
                           "dispatch_complete",
                           "profile-final-batch",
                           "true",
                           "artifact-bundle-dir",
                           "kept",
                           "artifact-bundle-policy",
                           "debug",
                           NULL};
    assert_null(run("p.mlir", NULL, first, &result));
    assert_mentions(eaves_bench_failure(result, 0), "@c with n=4 failed: %y first differs at [1]");
    assert_null(eaves_bench_failure(result, 1));
    assert_reports(result, "text", "profiled kernel");
    assert_reports(result, "html", "<script");
    eaves_bench_result_free(result);

    assert_null(run(NULL, NULL,
                    (const char *[]){"replay", "kept", "compare", "default,default", NULL},
                    &result));
    assert_reports(result, "json", "\"same_bits\": true");
    char *text;
    assert_error(eaves_bench_report(result, "pdf", &text), EAVES_ERROR_ARGUMENT);
    eaves_bench_result_free(result);
}

static int cancel_at_the_gate(void *state, const char *phase, int done, int total) {
    (void)state, (void)done, (void)total;
    return strcmp(phase, "checking") == 0;
}

static void it_can_fail_or_be_cancelled(void **state) {
    (void)state;
    eaves_bench_result *result;
    assert_error(run("p.mlir", NULL, (const char *[]){"benchmark", "@d", NULL}, &result),
                 EAVES_ERROR_ARGUMENT);
    assert_error(eaves_bench("absent.mlir", NULL, NULL, &result), EAVES_ERROR_IO);
    assert_error(eaves_bench_request_set(NULL, "sample", "1"), EAVES_ERROR_MEMORY);
    eaves_options *options = eaves_options_new();
    eaves_options_set_progress(options, cancel_at_the_gate, NULL);
    assert_error(run("p.mlir", options, (const char *[]){NULL}, &result), EAVES_ERROR_CANCELLED);
    eaves_options_free(options);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sweep_is_checked_bundled_and_replayed),
        cmocka_unit_test(it_can_fail_or_be_cancelled),
    };
    return cmocka_run_group_tests(tests, enter, leave_scratch);
}
