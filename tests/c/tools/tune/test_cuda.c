// Searches on the simulated GPU, with real builds and runs, but with made-up times.
#include "tools/tune/tune.h"

#include "base/clock.h"
#include "engine/tuning.h"
#include "gpu/simulator.h"
#include "support/scratch.h"

// The second kernel is left to the baseline's code.
static const char program[] =
    "func.func @main(%x: tensor<32x32xf32>, %w: tensor<32x32xf32>)\n"
    "    -> (tensor<32x32xf32>, tensor<32x32xf32>) {\n"
    "  %a = dlc.matmul %x, %w : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>\n"
    "  %b = dlc.relu %a : tensor<32x32xf32>\n"
    "  return %a, %b : tensor<32x32xf32>, tensor<32x32xf32>\n"
    "}\n";

static float data[32 * 32];
static int warnings;
// By this factor the inputs change once the baseline has its results, as a faulty kernel's would.
static float drift;

static double fake_time(const Kernel *kernel, const Schedule *schedule) {
    Schedule standard = schedule_choose(kernel, target_cuda_for(9, 0));
    if (kernel->kind != KERNEL_CONTRACT)
        return 1e-12;
    return schedule_equal(&standard, schedule) ? 1 : 0.5;
}

static void count_warning(void *state, const char *text) {
    (void)state;
    assert_mentions(text, "the results change");
    warnings++;
}

// The file is made just before the baseline is run, and the next report comes after.
static int disturb(void *state, const char *phase, int done, int total) {
    (void)state, (void)phase, (void)done, (void)total;
    if (access("t.json", F_OK) == 0) {
        for (int i = 0; i < COUNT_OF(data); i++)
            data[i] *= drift;
        drift = 1;
    }
    return 0;
}

// Gives the number of entries that one round leaves.
static size_t tune(const char *math, float factor) {
    for (int i = 0; i < COUNT_OF(data); i++)
        data[i] = (float)(i * 37 % 101) / 303;
    const eaves_tensor inputs[] = {{EAVES_F32, 2, {32, 32}, data}, {EAVES_F32, 2, {32, 32}, data}};
    put_text("m.mlir", program);
    unlink("t.json");
    warnings = 0;
    drift = factor;
    eaves_options *options = eaves_options_new();
    eaves_options_set_warning(options, count_warning, NULL);
    eaves_options_set_progress(options, disturb, NULL);
    assert_null(eaves_options_set(options, "device", "cuda"));
    assert_null(eaves_options_set(options, "math", math));
    Diag diag = {0};
    Tuner tuner = {"m.mlir",
                   options,
                   {.file = "t.json", .inputs = inputs, .seconds = 1},
                   &diag,
                   clock_seconds(),
                   .most_rounds = 1,
                   .fake_timer = fake_time};
    if (!tuner_open(&tuner) || !tuner_run(&tuner))
        fail_msg("%s", diag_message(&diag));
    size_t count = json_object_size(tuning_entries(tuner.file.document, "cuda Simulated GPU"));
    tuner_close(&tuner);
    eaves_options_free(options);
    assert_int_equal(sim_count("objects"), 0);
    assert_string_equal(sim_complaint(), "");
    return count;
}

static void only_the_same_bits_win(void **state) {
    (void)state;
    assert_int_equal(tune("repro", 1), 1);
    assert_int_equal(warnings, 0);
    assert_int_equal(tune("repro", 1.0005F), 0);
    assert_int_equal(warnings, 1);
}

static void tensor_cores_have_a_tolerance(void **state) {
    (void)state;
    assert_int_equal(tune("fast", 1.0005F), 1);
    assert_int_equal(warnings, 0);
    assert_int_equal(tune("fast", 1.05F), 0);
    assert_int_equal(warnings, 1);
}

int main(void) {
    sim_select();
    sim_configure("multiprocessors=1 l2=65536");
    setenv("EAVES_CACHE_DIR", "cache", true);
    const struct CMUnitTest tests[] = {SCRATCH_TEST(only_the_same_bits_win),
                                       SCRATCH_TEST(tensor_cores_have_a_tolerance)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
