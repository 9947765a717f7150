#include <fenv.h>
#include <float.h>
#include <math.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "support/graph_fixture.h"

static const int lengths[] = {0,    1,    15,   17,       256,          257,
                              1000, 4096, 4097, 3 * 4096, 4 * 4096 + 5, 7 * 4096 - 1};

static void assert_same_float(float got, float expected) {
    assert_memory_equal(&got, &expected, sizeof(float));
}

// The order of ORDER_LANES, word for word.
static float sum_in_lanes(const float *x, int count) {
    float blocks[8] = {0};
    int block_count = (count + 4095) / 4096;
    for (int block = 0; block < block_count; block++) {
        float c[16] = {0};
        for (int t = block * 4096; t < count && t < (block + 1) * 4096; t++)
            c[t % 16] += x[t];
        for (int half = 8; half >= 1; half /= 2)
            for (int i = 0; i < half; i++)
                c[i] += c[i + half];
        blocks[block] = c[0];
    }
    for (; block_count > 1; block_count = (block_count + 1) / 2)
        for (int i = 0; i < block_count; i += 2)
            blocks[i / 2] = i + 1 < block_count ? blocks[i] + blocks[i + 1] : blocks[i];
    return blocks[0];
}

static void sums_go_in_lanes_and_blocks(void **state) {
    Fixture *f = *state;
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        fixture_restart(f);
        int count = lengths[i];
        Node *sum = build_reduce(f->b, OP_ADD, random_input(f, SHAPE(f, 5, count)), 2, false);
        sum->reduction.order = ORDER_LANES;
        const float *got = value_of(f, sum);
        for (int64_t row = 0; row < 5; row++)
            assert_same_float(got[row],
                              sum_in_lanes((const float *)f->inputs[0] + row * count, count));
    }
}

static float dot(const float *x, const float *y, int64_t y_step, int count, bool fused, int cut) {
    float total = 0, chain = 0;
    for (int t = 0; t < count; t++) {
        chain = fused ? fmaf(x[t], y[t * y_step], chain) : chain + x[t] * y[t * y_step];
        if (t == count - 1 || (cut && t % cut == cut - 1)) {
            total += chain;
            chain = 0;
        }
    }
    return total;
}

static void contractions_go_in_cut_chains(void **state) {
    Fixture *f = *state;
    static const int cuts[] = {0, 256, 7};
    for (int i = 0; i < COUNT_OF(lengths) * 6; i++) {
        fixture_restart(f);
        int depth = lengths[i / 6], cut = cuts[i % 3];
        bool fused = i % 2;
        Node *x = random_input(f, SHAPE(f, 2, depth));
        Node *product = build_matmul(f->b, x, random_input(f, SHAPE(f, depth, 3)));
        product->reduction.fused = fused;
        product->reduction.cut = cut;
        const float *got = value_of(f, product), *xs = f->inputs[0], *ys = f->inputs[1];
        for (int64_t k = 0; k < 6; k++)
            assert_same_float(
                got[k], dot(xs + k / 3 * depth, ys + (depth ? k % 3 : 0), 3, depth, fused, cut));
    }
}

static void matmul_broadcasts_batches_and_takes_vectors(void **state) {
    Fixture *f = *state;
    Node *x = random_input(f, SHAPE(f, 2, 1, 3, 4));
    Node *y = random_input(f, SHAPE(f, 5, 4, 6));
    Node *v = random_input(f, SHAPE(f, 4));
    const float *xs = f->inputs[0], *ys = f->inputs[1], *vs = f->inputs[2];

    const float *got = value_of(f, build_matmul(f->b, x, y));
    assert_true(shape_equal(&output_node(f)->shape, SHAPE(f, 2, 5, 3, 6)));
    for (int64_t i = 0; i < 180; i++)
        assert_same_float(got[i], dot(xs + i / 90 * 12 + i / 6 % 3 * 4,
                                      ys + i / 18 % 5 * 24 + i % 6, 6, 4, false, 0));

    got = value_of(f, build_matmul(f->b, v, y));
    assert_true(shape_equal(&output_node(f)->shape, SHAPE(f, 5, 6)));
    for (int64_t i = 0; i < 30; i++)
        assert_same_float(got[i], dot(vs, ys + i / 6 * 24 + i % 6, 6, 4, false, 0));

    got = value_of(f, build_matmul(f->b, x, v));
    assert_true(shape_equal(&output_node(f)->shape, SHAPE(f, 2, 1, 3)));
    for (int64_t i = 0; i < 6; i++)
        assert_same_float(got[i], dot(xs + i * 4, vs, 1, 4, false, 0));
}

static void reduced_axes_keep_their_order(void **state) {
    Fixture *f = *state;
    Node *x = random_input(f, SHAPE(f, 30, 3, 40));
    const float *got = value_of(f, build_reduce(f->b, OP_ADD, x, 1 | 4, true));
    assert_true(shape_equal(&output_node(f)->shape, SHAPE(f, 1, 3, 1)));
    float sums[3] = {0};
    for (int i = 0; i < 3600; i++)
        sums[i / 40 % 3] += ((const float *)f->inputs[0])[i];
    assert_memory_equal(got, sums, sizeof(sums));
}

static void a_scan_runs_along_its_axis(void **state) {
    Fixture *f = *state;
    Node *x = input(f, DTYPE_I8, SHAPE(f, 2, 3, 2),
                    (int8_t[]){1, 2, 3, 4, 5, 6, 100, -1, 100, -1, 1, -1});
    int8_t expected[] = {1, 2, 4, 6, 9, 12, 100, -1, -56, -2, -55, -3};
    assert_memory_equal(value_of(f, build_scan(f->b, OP_ADD, x, 1)), expected, sizeof(expected));
}

static void an_index_out_of_range_fails_the_run(void **state) {
    Fixture *f = *state;
    int32_t indices[] = {-3, 2};
    Node *picks = input(f, DTYPE_I32, SHAPE(f, 2), indices);
    f->b->origin = "lookup";
    Node *y = build_gather(f->b, INTS(f, 10, 11, 12), SHAPE(f, 2), &(Index){.rank = 1}, &picks);
    assert_memory_equal(value_of(f, y), ((int64_t[]){10, 12}), 2 * sizeof(int64_t));
    indices[1] = 3;
    assert_null(try_run(f));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "lookup: index 3 is out of range [-3, 2]");
    indices[0] = -4;
    assert_null(try_run(f));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "index -4");
}

static void symbols_that_make_a_huge_tensor_fail_the_run(void **state) {
    Fixture *f = *state;
    Expr n = symbol(f, "n", INT32_MAX);
    Node *cube = build_iota(f->b, SHAPE(f, SYMBOL(0), SYMBOL(0), SYMBOL(0)), n);
    set_output(f, build_reduce(f->b, OP_ADD, cube, 7, false));
    assert_null(try_run(f));
    expect_failure(f, EAVES_ERROR_MEMORY, "larger than the limit");
}

// Makes the machine flush subnormal operands and results to zero.
static void flush_subnormals(void) {
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);
#else
    __asm__ volatile("msr fpcr, %0" : : "r"(UINT64_C(1) << 24));
#endif
}

static void the_callers_floating_point_state_is_ignored_and_kept(void **state) {
    Fixture *f = *state;
    Node *x = input(f, DTYPE_F32, SHAPE(f, 2), (float[]){FLT_TRUE_MIN, 1});
    set_output(f, build_binary_scalar(f->b, OP_ADD, x, FLT_TRUE_MIN));
    flush_subnormals();
    fesetround(FE_UPWARD);
    const float *got = run(f);
    int rounding = fegetround();
    volatile float tiny = FLT_TRUE_MIN;
    volatile float flushed = tiny + tiny;
    fesetenv(FE_DFL_ENV);
    assert_int_equal(rounding, FE_UPWARD);
    assert_true(flushed == 0);
    assert_true(got[0] == 2 * FLT_TRUE_MIN && got[1] == 1);
}

static void a_run_takes_nothing_from_the_graphs_arena(void **state) {
    Fixture *f = *state;
    symbol(f, "n", 4);
    Node *x = random_input(f, SHAPE(f, SYMBOL(0), SYMBOL(0)));
    set_output(f, build_unary(f->b, OP_EXP, build_matmul(f->b, x, x)));
    Arena before = f->arena;
    float y[16];
    assert_true(interpret_graph(f->graph, f->symbols, f->inputs, (void *[]){y}, &f->diag));
    assert_true(before.next == f->arena.next && before.blocks == f->arena.blocks);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(sums_go_in_lanes_and_blocks),
        GRAPH_TEST(contractions_go_in_cut_chains),
        GRAPH_TEST(matmul_broadcasts_batches_and_takes_vectors),
        GRAPH_TEST(reduced_axes_keep_their_order),
        GRAPH_TEST(a_scan_runs_along_its_axis),
        GRAPH_TEST(an_index_out_of_range_fails_the_run),
        GRAPH_TEST(symbols_that_make_a_huge_tensor_fail_the_run),
        GRAPH_TEST(the_callers_floating_point_state_is_ignored_and_kept),
        GRAPH_TEST(a_run_takes_nothing_from_the_graphs_arena),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
