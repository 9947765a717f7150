// Schedules written by hand: each word has an effect, and impossible ones are refused.
#include "compiler/pipeline.h"
#include "support/graph_fixture.h"

// The C of a matmul, without the comment that shows its schedule. NULL on failure.
static const char *code_for(Fixture *f, const char *kernel, const char *text) {
    fixture_restart(f);
    f->b->origin = "/layer/MatMul";
    Node *x = random_input(f, SHAPE(f, 96, 600));
    set_output(f, build_matmul(f->b, x, random_input(f, SHAPE(f, 600, 64))));
    graph_sort(f->graph);
    PipelineOptions options = {.math = MATH_REPRO,
                               .target = target_find("avx2"),
                               .schedules = &(ScheduleText){kernel, text},
                               .schedule_count = 1};
    Compiled compiled;
    if (!pipeline_compile(f->graph, &options, &compiled, &f->diag))
        return NULL;
    return strchr(compiled.source.kernels.items[compiled.source.kernels.count - 1], '{');
}

static void each_word_changes_the_code(void **state) {
    Fixture *f = *state;
    static const char base[] = "tile(m=48, n=32, k=256) order(n, k, m) stage(rhs) "
                               "register(m=6, n=16) vector(n) unroll(k=4) threads(m) ";
    static const char *const changes[] = {
        "",         "tile(m=24)",       "order(m, n)",
        "stage()",  "stage(lhs, rhs)",  "register(m=4, n=8)",
        "unroll()", "threads( n , m )", "vector() register(m=2, n=2)"};
    const char *codes[COUNT_OF(changes)];
    for (int i = 0; i < COUNT_OF(changes); i++) {
        codes[i] =
            code_for(f, "k0_layer_MatMul", arena_format(&f->arena, "%s%s", base, changes[i]));
        assert_non_null(codes[i]);
        for (int j = 0; j < i; j++)
            assert_string_not_equal(codes[i], codes[j]);
    }
}

static void impossible_schedules_are_refused_with_the_reason(void **state) {
    Fixture *f = *state;
    static const char *const cases[][2] = {
        {"vector(k)", "would change the order of a sum"},
        {"threads(k)", "threads do not share a sum"},
        {"tile(k=100)", "where the sum is cut"},
        {"vector(n) register(n=12)", "not a multiple of the 8 vector lanes"},
        {"register(m=6, n=16) tile(m=50)", "not a multiple of register(m=6)"},
        {"register(m=40, n=16)", "more than 32 registers"},
        {"order(m, b)", "b must come first"},
        {"stage(row)", "stages lhs and rhs"},
        {"unroll(k=1000)", "the most is 64"},
        {"tile(d0=4)", "column 6: expected an axis"},
        {"tile(m=0)", "a size from 1"},
        {"tile(m=99999999999999999999)", "a size from 1"},
        {"tile(m=6, m=6)", "only once"},
        {"tile(m=6", "column 9: expected ',' or ')'"},
        {"fuse(m)", "column 1: expected tile"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(code_for(f, "k0_layer_MatMul", cases[i][0]));
        expect_failure(f, EAVES_ERROR_ARGUMENT, cases[i][1]);
    }
    assert_null(code_for(f, "matmul", ""));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "no kernel has that name");
}

static void what_is_left_out_is_filled_in(void **state) {
    Fixture *f = *state;
    static const char *const partial[] = {"tile(m=128, n=128, k=32) stage(lhs, rhs)",
                                          "tile(m=7, n=5)",
                                          "vector()",
                                          "register(m=2, n=2)",
                                          "register(m=5) vector(n)",
                                          "threads(n)",
                                          "order(k, m, n)"};
    for (int i = 0; i < COUNT_OF(partial); i++)
        if (!code_for(f, "k0_layer_MatMul", partial[i]))
            fail_msg("%s: %s", partial[i], diag_message(&f->diag));
}

static void a_schedule_on_an_operation_is_followed_or_reported(void **state) {
    Fixture *f = *state;
    Node *weights = build_unary(f->b, OP_NEG, random_constant(f, SHAPE(f, 40, 24)));
    graph_write_schedule(f->graph, weights, "vector()", "folded");
    Node *product = build_matmul(f->b, random_input(f, SHAPE(f, 30, 40)), weights);
    graph_write_schedule(f->graph, product, "tile(m=10, k=8)", "product");
    Node *sum = build_binary(f->b, OP_ADD, product, product);
    graph_write_schedule(f->graph, sum, "tile(d0=3, d1=16)", "sum");
    set_output(f, sum);
    graph_sort(f->graph);
    Compiled compiled;
    assert_true(pipeline_compile(
        f->graph, &(PipelineOptions){.math = MATH_REPRO, .target = target_find("avx2")}, &compiled,
        &f->diag));
    Text kernels = {.arena = &f->arena};
    pipeline_print_kernels(&kernels, &compiled);
    assert_non_null(strstr(text_string(&kernels), "m in 3 of 10, n in 1 of 24, k in 5 of 8"));
    assert_non_null(strstr(text_string(&kernels), "d0 in 10 of 3, d1 in 2 of 16"));
    assert_int_equal(compiled.warnings.count, 1);
    assert_non_null(strstr(compiled.warnings.items[0], "folded: the schedule has no effect"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(each_word_changes_the_code),
        GRAPH_TEST(what_is_left_out_is_filled_in),
        GRAPH_TEST(a_schedule_on_an_operation_is_followed_or_reported),
        GRAPH_TEST(impossible_schedules_are_refused_with_the_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
