// Loading, binding and running, on a module written by hand:
//
//     y[i] = table[picks[i]] * x[i, 0] + x[i, 1]    for i < n, where n <= 1000
#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <stdatomic.h>

#include "runtime/runtime.h"
#include "support/process.h"
#include "support/scratch.h"

enum { TABLE = 4, MOST = 1000, F32 = 1, I64 = 7 };
enum { V_ZERO, V_TWO, V_MOST, V_N, V_WORKSPACE, V_SCRATCH, V_COUNT };

static atomic_int plans;

static int plan(int phase, const int64_t *dims, int64_t *values) {
    assert_int_equal(phase, 0);
    plans++;
    int64_t all[] = {0, 2, MOST, dims[0], dims[0] * 4, 64};
    memcpy(values, all, sizeof all);
    return dims[0] != INT32_MAX;
}

static void gather(const RtCall *call, void *scratch, int64_t i) {
    int64_t pick = ((int64_t *)call->buffers[0])[i];
    if (pick < 0 || pick >= TABLE) {
        if (!atomic_exchange(&call->fault->raised, 1)) {
            call->fault->index = pick;
            call->fault->extent = TABLE;
        }
        pick = 0;
    }
    volatile float *staged = scratch;
    *staged = ((float *)call->buffers[1])[pick];
    ((float *)call->buffers[2])[i] = *staged;
}

static void scale(const RtCall *call, void *scratch, int64_t i) {
    (void)scratch;
    const float *picked = call->buffers[0], *x = call->buffers[1];
    ((float *)call->buffers[2])[i] = picked[i] * x[2 * i] + x[2 * i + 1];
}

static int yes(void) {
    return 1;
}

static int no(void) {
    return 0;
}

static const RtValue extents[] = {V_N, V_TWO};
static const int64_t fixed[] = {-1, 2};
static const int axis_dims[] = {0, -1};
static const char *const labels[] = {"n", NULL};
#define PORT(name, dtype, size, rank) \
    { name, dtype, size, rank, extents, fixed, axis_dims, labels, NULL, 0, 0 }
static const RtPort ports[] = {PORT("picks", I64, 8, 1), PORT("x", F32, 4, 2),
                               PORT("y", F32, 4, 1)};
static const RtCheck checks[] = {{V_N, V_MOST, 0, "limit", "n must be at most 1000"}};
static const RtLaunch launches[] = {{"k0", "lookup", gather, V_N, 0, 3},
                                    {"k1", "affine", scale, V_N, 3, 3}};
static const RtBuffer buffers[] = {{RT_INPUT, 0, V_ZERO},     {RT_WEIGHTS, 0, V_ZERO},
                                   {RT_WORKSPACE, 0, V_ZERO}, {RT_WORKSPACE, 0, V_ZERO},
                                   {RT_INPUT, 1, V_ZERO},     {RT_OUTPUT, 0, V_ZERO}};
static const RtModule module = {
    .isa = "imaginary",
    .cpu_supported = yes,
    .self_test = yes,
    .weights_id = {11, 22},
    .weights_size = TABLE * 4,
    .dim_count = 1,
    .input_count = 2,
    .output_count = 1,
    .check_count = 1,
    .launch_count = 2,
    .buffer_count = 6,
    .value_count = V_COUNT,
    .dim_names = labels,
    .inputs = ports,
    .outputs = ports + 2,
    .checks = checks,
    .launches = launches,
    .buffers = buffers,
    .instruction_count = 1,
    .instructions = &(RtInstruction){RT_LAUNCH, 0, 2, NULL},
    .plan = plan,
    .workspace_size = V_WORKSPACE,
    .scratch_size = V_SCRATCH,
};

typedef struct WeightFile {
    _Alignas(RT_ALIGNMENT) RtWeightsHeader header;
    char zeros[RT_WEIGHTS_OFFSET - sizeof(RtWeightsHeader)];
    float table[TABLE];
} WeightFile;

enum { FILE_SIZE = RT_WEIGHTS_OFFSET + TABLE * 4 };
static const WeightFile weights = {
    {{'E', 'A', 'V', 'E', 'S', 'W', 'T', 'S'}, 1, {11, 22}, TABLE * 4}, {0}, {0.5F, 2, 3, 5}};

// One caller's context and tensors.
typedef struct Caller {
    RtContext context;
    RtTensor inputs[2], output;
    int64_t picks[MOST];
    float x[MOST][2], y[MOST];
    RtError error;
} Caller;

typedef struct Fixture {
    RtModel model;
    Caller callers[3];
} Fixture;

static int set_up(void **state) {
    Fixture *f = *state = calloc(1, sizeof *f);
    bool ok = rt_model_init(&f->model, &module, 3, NULL) &&
              rt_model_use_weights(&f->model, &weights, FILE_SIZE, NULL);
    for (int i = 0; i < 3; i++)
        ok = ok && rt_context_init(&f->callers[i].context, &f->model, NULL);
    return !ok;
}

static int tear_down(void **state) {
    Fixture *f = *state;
    for (int i = 0; i < 3; i++)
        rt_context_destroy(&f->callers[i].context);
    rt_model_destroy(&f->model);
    free(f);
    return 0;
}

static Caller *fill(Caller *c, int n) {
    c->inputs[0] = (RtTensor){I64, 1, {n}, c->picks};
    c->inputs[1] = (RtTensor){F32, 2, {n, 2}, c->x};
    c->output = (RtTensor){F32, 1, {n}, c->y};
    for (int i = 0; i < n && i < MOST; i++) {
        c->picks[i] = ((int64_t)i + n) % TABLE;
        c->x[i][0] = (float)i;
        c->x[i][1] = (float)n;
        c->y[i] = -1;
    }
    return c;
}

static bool run(Caller *c) {
    return rt_context_run(&c->context, c->inputs, &c->output, &c->error);
}

static bool computes(Caller *c, int n) {
    bool ok = run(fill(c, n));
    for (int i = 0; i < n; i++)
        ok &= c->y[i] == weights.table[(i + n) % TABLE] * (float)i + (float)n;
    return ok;
}

static void assert_refused(Caller *c, const char *message) {
    assert_false(run(c));
    assert_int_equal(c->error.status, RT_ERROR_ARGUMENT);
    assert_string_equal(c->error.message, message);
}

static void plans_and_allocates_only_for_new_shapes(void **state) {
    Fixture *f = *state;
    Caller *c = f->callers;
    assert_true(computes(c, 0) && computes(c, 1));
    assert_int_equal(count_threads(), 1);
    assert_true(computes(c, MOST));
    int before = plans;
    c->context.scratch.bytes[c->context.scratch.size - 1] = 77;
    assert_true(computes(c, MOST));
    assert_int_equal(plans, before);
    assert_true(computes(c, 7));
    assert_int_equal(plans, before + 1);
    assert_int_equal(c->context.scratch.bytes[c->context.scratch.size - 1], 77);
}

static void shapes_follow_from_dimensions_or_inputs(void **state) {
    Caller *c = fill(((Fixture *)*state)->callers, 5);
    RtTensor output = {0};
    assert_true(rt_context_bind(&c->context, c->inputs, &output, NULL));
    assert_true(output.dtype == F32 && output.rank == 1 && output.shape[0] == 5 && !output.data);
    assert_true(rt_context_shapes(&c->context, (int64_t[]){9}, c->inputs, &output, NULL));
    assert_true(c->inputs[1].shape[0] == 9 && c->inputs[1].shape[1] == 2 && output.shape[0] == 9);
    assert_false(rt_context_shapes(&c->context, (int64_t[]){-1}, c->inputs, &output, &c->error));
    assert_mentions(c->error.message, "dimension 'n' is -1");
}

static void wrong_tensors_are_named(void **state) {
    Caller *c = ((Fixture *)*state)->callers;
    fill(c, 3)->inputs[0].dtype = F32;
    assert_refused(c, "input 'picks' has type f32, but the model takes i64");
    fill(c, 3)->inputs[1].rank = 1;
    assert_refused(c, "input 'x' has shape [3] of rank 1, but the model takes [n, 2] of rank 2");
    fill(c, 3)->inputs[1].rank = 99;
    assert_refused(c, "input 'x' has rank 99, but the model takes shape [n, 2]");
    fill(c, 3)->inputs[1].shape[1] = 4;
    assert_refused(c, "input 'x' has shape [3, 4], but the model takes [n, 2]");
    fill(c, 3)->inputs[1].shape[0] = 4;
    assert_refused(
        c,
        "dimension 'n' is 3 in input 'picks', but 4 in input 'x', which has shape [4, 2]. An ONNX "
        "model allows this if it is compiled with extents=any");
    fill(c, 3)->inputs[0].shape[0] = INT64_C(1) << 31;
    assert_refused(
        c, "input 'picks' has shape [2147483648], but dimension 'n' must be 0 to 2147483647");
    assert_refused(fill(c, INT32_MAX), "a tensor is too large with n=2147483647");
    for (int twice = 0; twice < 2; twice++)
        assert_refused(fill(c, 1001),
                       "limit: n must be at most 1000, but they are 1001 and 1000 (with n=1001)");
    fill(c, 3)->output.shape[0] = 2;
    assert_refused(c, "output 'y' must have type f32 and shape [3] for these inputs");
    fill(c, 3)->inputs[1].data = NULL;
    assert_refused(c, "the data of input 'x' is NULL");
    fill(c, 3)->output.data = (char *)c->y + 1;
    assert_refused(c, "the data of output 'y' is not aligned for its type");
    assert_true(computes(c, 3));
}

static void a_bad_index_ends_the_run(void **state) {
    Caller *c = fill(((Fixture *)*state)->callers, 100);
    c->picks[90] = 4;
    assert_refused(c, "lookup: index 4 is out of range [-4, 3]");
    assert_true(c->y[0] == -1);
    assert_true(computes(c, 100));
}

static void flush_subnormals(bool on) {
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x8040U) | (on ? 0x8040 : 0));
#else
    fenv_t env;
    fegetenv(&env);
    env.__fpcr = (env.__fpcr & ~(1U << 24)) | (unsigned)on << 24;
    fesetenv(&env);
#endif
}

static void the_callers_float_state_is_ignored_and_kept(void **state) {
    Caller *c = fill(((Fixture *)*state)->callers, MOST);
    for (int i = 0; i < MOST; i++) {
        c->picks[i] = 0;
        c->x[i][0] = i % 2 ? FLT_MIN : 0x1p-30F;
        c->x[i][1] = i % 2 ? 0 : 1;
    }
    fesetround(FE_UPWARD);
    flush_subnormals(true);
    bool ok = run(c);
    volatile float least = FLT_MIN, one = 1;
    volatile float half = least / 2, more = one + least;
    flush_subnormals(false);
    fesetround(FE_TONEAREST);
    assert_true(ok && half == 0 && more > 1);
    for (int i = 0; i < MOST; i++)
        assert_true(c->y[i] == (i % 2 ? FLT_MIN / 2 : 1));
}

static void *keep_computing(void *caller) {
    for (int n = 0; n < 300; n++) {
        if (!computes(caller, n))
            return NULL;
    }
    return caller;
}

static void callers_share_a_model(void **state) {
    Fixture *f = *state;
    pthread_t threads[3];
    void *results[3];
    for (int i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_computing, &f->callers[i]), 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], &results[i]);
    assert_true(results[0] && results[1] && results[2]);
}

static void unfit_code_is_refused(void **state) {
    (void)state;
    RtModel model;
    RtError error;
    RtModule unfit = module;
    unfit.self_test = no;
    assert_false(rt_model_init(&model, &unfit, 1, &error));
    assert_int_equal(error.status, RT_ERROR_COMPILER);
    unfit.cpu_supported = no;
    unfit.self_test = NULL; // on such a CPU it must not be called
    assert_false(rt_model_init(&model, &unfit, 1, &error));
    assert_mentions(error.message, "compiled for imaginary, which this CPU lacks");
}

// `message` is NULL if the file is good. Tries it mapped, and in memory out of alignment.
static void try_weights(const WeightFile *file, size_t size, const char *message) {
    static _Alignas(RT_ALIGNMENT) char shifted[FILE_SIZE + 1];
    memcpy(shifted + 1, file, size);
    put_bytes("weights", file, size);
    for (int mapped = 0; mapped < 2; mapped++) {
        RtModel model;
        RtError error;
        assert_true(rt_model_init(&model, &module, 1, &error));
        bool ok = mapped ? rt_model_map_weights(&model, "weights", &error)
                         : rt_model_use_weights(&model, shifted + 1, size, &error);
        assert_int_equal(ok, !message);
        if (message) {
            assert_mentions(error.message, message);
        } else {
            assert_int_equal((uintptr_t)model.weights % RT_ALIGNMENT, 0);
            assert_memory_equal(model.weights, weights.table, sizeof weights.table);
        }
        rt_model_destroy(&model);
    }
}

static void weight_files_are_checked(void **state) {
    (void)state;
    WeightFile file = weights;
    try_weights(&file, FILE_SIZE, NULL);
    try_weights(&file, FILE_SIZE - 1, "cut short: it has 4111 bytes of 4112");
    try_weights(&file, 12, "cut short");
    try_weights(&file, 0, "not an Eaves weight file");
    file.header.id[1]++;
    try_weights(&file, FILE_SIZE, "another model");
    file.header.version++;
    try_weights(&file, FILE_SIZE, "version 2");
    file.header.magic[7]++;
    try_weights(&file, FILE_SIZE, "not an Eaves weight file");
}

#define MODEL_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        MODEL_TEST(plans_and_allocates_only_for_new_shapes),
        MODEL_TEST(shapes_follow_from_dimensions_or_inputs),
        MODEL_TEST(wrong_tensors_are_named),
        MODEL_TEST(a_bad_index_ends_the_run),
        MODEL_TEST(the_callers_float_state_is_ignored_and_kept),
        MODEL_TEST(callers_share_a_model),
        cmocka_unit_test(unfit_code_is_refused),
        SCRATCH_TEST(weight_files_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
