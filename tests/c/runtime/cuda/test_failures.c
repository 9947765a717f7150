// Fails each call of the driver in turn, in the whole life of a model on the simulated GPU.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/file.h"
#include "engine/artifact/build.h"
#include "engine/error.h"
#include "engine/session/model.h"
#include "gpu/simulator.h"
#include "runtime/cuda/block.h"

enum { ROWS = 2, RUNS = 5 };

static const char program[] =
    "func.func @main(%x: tensor<?x2xf32>, %w: tensor<2x2xf32>) -> tensor<?x2xf32> {\n"
    "  %a = \"dlc.matmul\"(%x, %w) : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>\n"
    "  %b = \"dlc.matmul\"(%a, %w) : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>\n"
    "  return %b : tensor<?x2xf32>\n"
    "}\n";

typedef struct Fixture {
    Path cache;
    void *file; // the model, compiled
    size_t size;
} Fixture;

static eaves_error *compile(eaves_progress *progress, void *state, eaves_model **model) {
    eaves_options *options = eaves_options_new();
    assert_null(eaves_options_set(options, "device", "cuda"));
    eaves_options_set_progress(options, progress, state);
    eaves_error *error = eaves_model_load_bytes(program, strlen(program), options, model);
    eaves_options_free(options);
    return error;
}

static int cancel_in_phase(void *wanted, const char *phase, int done, int total) {
    assert_in_range(done, 0, total);
    return strcmp(phase, wanted) == 0;
}

static int set_up(void **state) {
    static Fixture fixture;
    Diag diag = {0};
    *state = &fixture;
    sim_select();
    return !build_make_scratch(&fixture.cache, &diag) ||
           setenv("EAVES_CACHE_DIR", fixture.cache.text, 1);
}

static int tear_down(void **state) {
    Fixture *fixture = *state;
    file_remove_tree(fixture->cache.text);
    free(fixture->file);
    return 0;
}

static void a_compile_can_be_cancelled(void **state) {
    Fixture *fixture = *state;
    eaves_model *model;
    char *phases[] = {"compiling", "linking"};
    for (int i = 0; i < COUNT_OF(phases); i++) {
        eaves_error *error = compile(cancel_in_phase, phases[i], &model);
        assert_int_equal(eaves_error_status(error), EAVES_ERROR_CANCELLED);
        eaves_error_free(error);
    }
    assert_null(compile(NULL, NULL, &model));
    assert_null(eaves_model_save_bytes(model, &fixture->file, &fixture->size));
    eaves_model_free(model);
}

// The input grows, and the output moves, so that memory is replaced and the graph is changed.
static bool run_once(eaves_context *context, CudaDevice *device, const CudaBlock *block, int run,
                     Diag *diag) {
    float x[ROWS][2] = {{1, 2}, {3, (float)run}}, w[2][2] = {{0, 2}, {1, 0}}, y[ROWS][2] = {{0}};
    int rows = run ? ROWS : 1;
    char *result = (char *)block->address + (size_t)run * sizeof y;
    eaves_tensor inputs[] = {{EAVES_F32, 2, {rows, 2}, x}, {EAVES_F32, 2, {2, 2}, w}};
    eaves_tensor output = {EAVES_F32, 2, {rows, 2}, result};
    if (!error_to_diag(run % 2 ? eaves_context_enqueue(context, inputs, &output, NULL)
                               : eaves_context_run(context, inputs, &output),
                       diag) ||
        !cuda_copy_and_wait(device, NULL, CUDA_TO_HOST, y, result, (size_t)rows * sizeof *y, diag))
        return false;
    for (int row = 0; row < rows; row++)
        assert_true(y[row][0] == 2 * x[row][0] && y[row][1] == 2 * x[row][1]);
    return true;
}

#define NAME(name, suffix, parameters) #name,
static const char *const functions[] = {CUDA_FUNCTIONS(NAME)};

// Counts each function's calls until the freeing begins.
static void live(const Fixture *fixture, long *calls, Diag *diag) {
    eaves_model *model = NULL;
    eaves_context *context = NULL;
    bool ok =
        error_to_diag(eaves_model_load_bytes(fixture->file, fixture->size, NULL, &model), diag) &&
        error_to_diag(eaves_context_new(model, &context), diag);
    CudaDevice *device = ok ? model_cuda(model)->device : NULL;
    CudaBlock *block = ok ? cuda_block_take(device, 256, "a test", diag) : NULL;
    for (int run = 0; block && run < RUNS && run_once(context, device, block, run, diag);)
        run++;
    for (int i = 0; calls && i < COUNT_OF(functions); i++)
        calls[i] = sim_count(functions[i]);
    assert_string_equal(sim_complaint(), "");
    sim_configure("");
    eaves_context_free(context);
    eaves_model_free(model);
    cuda_block_give(block);
}

static void fail_one_call(const Fixture *fixture, const char *function, long call) {
    // A wait fails only with a kernel, which ends all that is queued.
    bool waits = strstr(function, "Synchronize");
    char settings[96];
    snprintf(settings, sizeof settings, "fail=%ld in=%s with=%d", call, function,
             waits ? CUDA_ERROR_LAUNCH_FAILED : 999);
    sim_configure(settings);
    long alive = sim_count("objects");
    Diag diag = {0};
    live(fixture, NULL, &diag);
    if (diag.status != EAVES_ERROR_DEVICE || !strstr(diag_message(&diag), function))
        fail_msg("%s gave '%s'", settings, diag_message(&diag));
    if (sim_count("objects") > alive && !strstr(function, "Destroy"))
        fail_msg("%s leaked", settings);
    assert_string_equal(sim_complaint(), "");
    diag_clear(&diag);
}

static void no_failure_is_missed_and_none_leaks(void **state) {
    long calls[COUNT_OF(functions)];
    Diag diag = {0};
    sim_configure("");
    live(*state, calls, &diag);
    assert_string_equal(diag_message(&diag), "");
    assert_int_equal(sim_count("objects"), 0);
    for (int i = 0; i < COUNT_OF(functions); i++) {
        assert_true(calls[i] || strcmp(functions[i], "cuGraphExecKernelNodeSetParams") != 0);
        for (long call = 1; call <= calls[i]; call++)
            fail_one_call(*state, functions[i], call);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_compile_can_be_cancelled),
        cmocka_unit_test(no_failure_is_missed_and_none_leaks),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
