// The public functions for devices, analyses and profiles, and the counters behind a profile.
#include "support/scratch.h"

#include <linux/perf_event.h>
#include <math.h>

#include "tools/analyze/report.h"
#include "tools/profile/profile.h"

enum { SIZE = 96 };

static const char program[] =
    "func.func @main(%a: tensor<96x96xf32>) -> tensor<96x96xf32> {\n"
    "  %c = \"dlc.matmul\"(%a, %a) {schedule = \"tile(m=12) threads(m)\"}\n"
    "      : (tensor<96x96xf32>, tensor<96x96xf32>) -> tensor<96x96xf32> loc(\"square\")\n"
    "  return %c : tensor<96x96xf32>\n"
    "}\n";

static float elements[SIZE * SIZE];
static const eaves_tensor input = {EAVES_F32, 2, {SIZE, SIZE}, elements};

static void succeed(eaves_error *error) {
    if (error)
        fail_msg("%s", eaves_error_message(error));
}

static void fail_with(eaves_error *error, const char *part) {
    assert_non_null(error);
    assert_mentions(eaves_error_message(error), part);
    eaves_error_free(error);
}

static void expect_report(const eaves_analysis *analysis, const char *format, const char *older,
                          const char *part) {
    char *text;
    succeed(eaves_analysis_report(analysis, format, older, &text));
    assert_mentions(text, part);
    put_text(format, text);
    free(text);
}

static void test_an_analysis_outlives_its_device(void **state) {
    (void)state;
    eaves_device *device;
    eaves_analysis *analysis;
    char *text;
    fail_with(eaves_device_open("abacus", NULL, &device), "a100");
    succeed(eaves_device_open("a100", NULL, &device));
    succeed(eaves_device_report(device, "json", &text));
    assert_mentions(text, "\"dram\": 1555");
    free(text);
    succeed(eaves_analyze_bytes(program, strlen(program), NULL, device, &analysis));
    eaves_device_free(device);

    assert_int_equal(analysis->total_flops, 2 * SIZE * SIZE * SIZE);
    assert_int_equal(analysis->compulsory_bytes, 2 * sizeof elements);
    assert_string_equal(analysis->kernels[0]->origins[0], "square");
    assert_true(isnan(analysis->wall_time) && isnan(analysis->kernels[0]->measured_time));
    expect_report(analysis, "text", NULL, "NVIDIA A100");
    expect_report(analysis, "json", NULL, "\"total_flops\": 1769472");
    expect_report(analysis, "text", "json", "No changes");
    fail_with(eaves_analysis_report(analysis, "pdf", NULL, &text), "not 'pdf'");
    fail_with(eaves_analysis_report(analysis, "html", "absent", &text), "absent");
    eaves_analysis_free(analysis);
}

// Few test machines have hardware counters, so the kernel's clocks stand in for two of them.
static void check_counters(void) {
    static const EventCode clocks[COUNTER_COUNT] = {
        [COUNTER_CYCLES] = {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK},
        [COUNTER_INSTRUCTIONS] = {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK},
        [COUNTER_L1_MISSES] = {PERF_TYPE_SOFTWARE, UINT32_MAX},
        [COUNTER_LLC_MISSES] = {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY},
        [COUNTER_BRANCH_MISSES] = {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY},
    };
    Diag diag = {0};
    Profiler profiler = {.path = "square.mlir", .request = {&input, 0.001}, .events = clocks};
    succeed(eaves_model_load(profiler.path, NULL, &profiler.model));
    Analysis *analysis = profiler_run(&profiler, &diag);
    assert_non_null(analysis);
    const double *counters = analysis->kernels[0].measured.counters;
    if (analysis->profile->no_counters) {
        print_message("counters are not tested: %s\n", analysis->profile->no_counters);
    } else {
        assert_true(counters[COUNTER_CYCLES] > 0 && counters[COUNTER_INSTRUCTIONS] > 0);
        assert_true(isnan(counters[COUNTER_L1_MISSES]) && counters[COUNTER_LLC_MISSES] == 0);
        expect_report(&analysis->public, "text", NULL, "IPC");
        expect_report(&analysis->public, "jsonl", NULL, "\"l1_mpki\":null,\"llc_mpki\":0.0");
    }
    profiler_close(&profiler);
    eaves_model_free(profiler.model);
    eaves_analysis_free(&analysis->public);
}

// One test, so that the machine is measured once.
static void test_a_profile(void **state) {
    setenv("EAVES_CACHE_DIR", *state, 1);
    put_text("square.mlir", program);
    eaves_analysis *profile;
    eaves_profile_request request = {.inputs = &input, .seconds = 0.01, .trace_path = "trace.json"};
    succeed(eaves_profile("square.mlir", NULL, &request, &profile));
    const eaves_kernel_analysis *kernel = profile->kernels[0];
    assert_true(kernel->measured_time > 0 && kernel->measured_time <= profile->wall_time);
    assert_int_equal(access("trace.json", R_OK), 0);
    expect_report(profile, "html", NULL, "\"roof_fraction\"");
    eaves_analysis_free(profile);

    request.trace_path = "absent/trace.json";
    fail_with(eaves_profile("square.mlir", NULL, &request, &profile), "absent/trace.json");
    request.inputs = &(eaves_tensor){EAVES_F32, 1, {SIZE}, elements};
    fail_with(eaves_profile("square.mlir", NULL, &request, &profile), "input 'a'");
    assert_null(profile);
    check_counters();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_an_analysis_outlives_its_device),
        SCRATCH_TEST(test_a_profile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
