// A GPU's schedules: the defaults have the form that speed needs, and those written by hand are
// filled in or refused. tests/python runs them.
#include "compiler/loops/executable.h"
#include "compiler/pipeline.h"
#include "compiler/schedule/gpu.h"
#include "support/layers.h"

static bool compile(Fixture *f, MathMode math, const char *text, Compiled *compiled) {
    graph_sort(f->graph);
    PipelineOptions options = {.math = math,
                               .target = target_cuda(),
                               .schedules = &(ScheduleText){"k0_node", text},
                               .schedule_count = text != NULL};
    return pipeline_compile(f->graph, &options, compiled, &f->diag);
}

static void start(Fixture *f) {
    fixture_restart(f);
    f->b->origin = "node";
}

static bool matmul(Fixture *f, MathMode math, const char *text, Compiled *compiled) {
    start(f);
    Node *x = random_input(f, SHAPE(f, 256, 600));
    set_output(f, build_matmul(f->b, x, random_input(f, SHAPE(f, 600, 128))));
    return compile(f, math, text, compiled);
}

static bool softmax(Fixture *f, MathMode math, const char *text, Compiled *compiled) {
    start(f);
    set_output(f, layer_softmax(f, random_input(f, SHAPE(f, 8, 2048)), 1));
    return compile(f, math, text, compiled);
}

static const Function *first(const Compiled *compiled) {
    return compiled->executable->launches.items[0];
}

static void impossible_schedules_are_refused_with_the_reason(void **state) {
    Fixture *f = *state;
    static const char *const products[][2] = {
        {"matrix(stages=3)", "they take --math=fast"},
        {"tile(m=32, n=32, k=24)", "where the sum is cut"},
        {"tile(m=128, n=128, k=8) register(m=2, n=2)", "more than 1024 threads"},
        {"tile(m=128, n=128, k=64)", "bytes of shared memory"},
        {"register(m=16, n=16)", "128 sums at most"},
        {"threads(b, m, n, k)", "threads do not share a sum"},
        {"threads(k)", "do not share a sum"},
        {"vector(k)", "would change the order of a sum"},
        {"stage(lhs)", "both lhs and rhs"},
        {"stage(rhs)", "packs a constant, and this is none"},
        {"stage() block(threads=48)", "a multiple of 32"},
        {"stage() split(k=2)", "which takes a stage"},
        {"block(threads=64)", "the tiles decide it"},
        {"group(warps=4)", "only Hopper"},
        {"split(m=2)", "to name the summed axis"},
    };
    Compiled compiled;
    for (int i = 0; i < COUNT_OF(products); i++) {
        assert_false(matmul(f, MATH_REPRO, products[i][0], &compiled));
        expect_failure(f, EAVES_ERROR_ARGUMENT, products[i][1]);
    }
    assert_false(matmul(f, MATH_STRICT, "split(k=2)", &compiled));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "only where it is cut");
    assert_false(softmax(f, MATH_STRICT, "stage(row)", &compiled));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "would change the order of a sum");
    assert_false(softmax(f, MATH_REPRO, "split(d1=48)", &compiled));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "a power of two");
}

static void what_is_left_out_is_filled_in(void **state) {
    Fixture *f = *state;
    static const struct {
        const char *text;
        MathMode math;
        int threads;
        bool matrix;
    } cases[] = {
        {"tile(m=128, n=128, k=32) stage(lhs, rhs)", MATH_REPRO, 16 * 16, false},
        {"tile(m=128, n=128, k=32) stage(lhs, rhs)", MATH_FAST, 4 * WARP_SIZE, true},
        {"tile(m=64, n=64) matrix()", MATH_FAST, 16 * 16, false},
        {"tile(m=7, n=5)", MATH_FAST, 7 * 5, false},
        {"register(m=4, n=4)", MATH_FAST, 16 * 16, false},
        {"register(m=32, n=16) matrix(stages=2)", MATH_FAST, 4 * WARP_SIZE, true},
        {"tile(m=16, n=16) split(k=2)", MATH_REPRO, 2 * 16 * 16, false},
        {"stage() block(threads=96)", MATH_FAST, 96, false},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Compiled compiled;
        assert_true(matmul(f, cases[i].math, cases[i].text, &compiled));
        assert_int_equal(first(&compiled)->block_size, cases[i].threads);
        assert_int_equal(compiled.schedules->matrix != 0, cases[i].matrix);
    }
}

static void a_printed_schedule_reads_back_the_same(void **state) {
    Fixture *f = *state;
    static const char *const texts[] = {NULL, "stage()", "tile(m=32, n=32) shrink(blocks=9)"};
    for (MathMode math = MATH_STRICT; math <= MATH_FAST; math++) {
        for (int i = 0; i <= COUNT_OF(texts); i++) {
            bool (*build)(Fixture *, MathMode, const char *, Compiled *) =
                i < COUNT_OF(texts) ? matmul : softmax;
            Compiled written, pasted;
            assert_true(build(f, math, i < COUNT_OF(texts) ? texts[i] : NULL, &written));
            Text text = {.arena = &f->arena};
            schedule_print(&text, first(&written)->kernel, written.schedules);
            assert_true(build(f, math, text_string(&text), &pasted));
            assert_memory_equal(written.schedules, pasted.schedules, sizeof(Schedule));
        }
    }
}

static int count_loads(const Block *block, bool aligned) {
    int count = 0;
    LIST_EACH (stmt, block->stmts)
        count += stmt->body ? count_loads(stmt->body, aligned)
                            : stmt->kind == STMT_LOAD && stmt->memory->space == MEMORY_GLOBAL &&
                                  stmt->aligned == aligned;
    return count;
}

static void a_row_is_read_once_and_in_wide_loads(void **state) {
    Compiled compiled;
    assert_true(softmax(*state, MATH_REPRO, NULL, &compiled));
    const Function *function = first(&compiled);
    assert_int_equal(count_loads(&function->body, true) * GPU_LANES * compiled.schedules->split,
                     2048);
    assert_int_equal(count_loads(&function->body, false), 0);
}

static void a_convolution_shares_its_operands_and_pads_with_one_launch(void **state) {
    Fixture *f = *state;
    start(f);
    Node *x = layer_relu(f, random_input(f, SHAPE(f, 1, 32, 20, 20)));
    set_output(f, layer_conv(f, x, 64, 1, (Window){3, 2, 1}));
    Compiled compiled;
    assert_true(compile(f, MATH_REPRO, NULL, &compiled));
    assert_int_equal(compiled.executable->launches.count, 3); // the fill, the Relu and the sum
    const Function *sum = compiled.executable->launches.items[2];
    assert_true(gpu_task_is_block(&compiled.schedules[2]));
    assert_true(count_loads(&sum->body, true) > 0);
}

static void a_small_run_of_a_symbolic_matmul_gets_more_blocks(void **state) {
    Fixture *f = *state;
    start(f);
    Expr rows = expr_mul_int(symbol(f, "rows", 1), 128);
    Node *x = random_input(f, &(Shape){2, {rows, number(f, 64)}});
    set_output(f, layer_dense(f, x, 512));
    Compiled compiled;
    assert_true(compile(f, MATH_REPRO, NULL, &compiled));
    int64_t few = expr_evaluate(first(&compiled)->task_count, (int64_t[]){1}, NULL);
    int64_t many = expr_evaluate(first(&compiled)->task_count, (int64_t[]){1000}, NULL);
    assert_true(few * 1000 >= 4 * many);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(impossible_schedules_are_refused_with_the_reason),
        GRAPH_TEST(what_is_left_out_is_filled_in),
        GRAPH_TEST(a_printed_schedule_reads_back_the_same),
        GRAPH_TEST(a_row_is_read_once_and_in_wide_loads),
        GRAPH_TEST(a_convolution_shares_its_operands_and_pads_with_one_launch),
        GRAPH_TEST(a_small_run_of_a_symbolic_matmul_gets_more_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
