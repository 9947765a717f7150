#include "compiler/passes/passes.h"
#include "support/graph_fixture.h"

static void only_float_sums_outside_strict_mode_are_reordered(void **state) {
    Fixture *f = *state;
    Node *x = random_input(f, SHAPE(f, 600));
    Node *ints = build_cast(f->b, x, DTYPE_I32);
    Node *dot = build_matmul(f->b, x, x);
    Node *sum = build_reduce(f->b, OP_ADD, x, 1, false);
    Node *product = build_reduce(f->b, OP_MUL, x, 1, false);
    Node *nodes[] = {dot,
                     sum,
                     product,
                     build_reduce(f->b, OP_MAX, x, 1, false),
                     build_reduce_window(f->b, OP_ADD, x, 1),
                     build_matmul(f->b, ints, ints),
                     build_reduce(f->b, OP_ADD, ints, 1, false)};
    for (int i = 0; i < COUNT_OF(nodes); i++)
        build_output(f->b, "y", nodes[i]);
    float plain = *(float *)run(f);

    for (MathMode math = MATH_STRICT; math <= MATH_FAST; math++) {
        pass_order_sums(f->graph, math);
        for (int i = 0; i < COUNT_OF(nodes); i++) {
            bool cut = math != MATH_STRICT && nodes[i] == dot;
            bool lanes = math != MATH_STRICT && (nodes[i] == sum || nodes[i] == product);
            assert_int_equal(nodes[i]->reduction.fused, cut);
            assert_int_equal(nodes[i]->reduction.cut, cut ? 256 : 0);
            assert_int_equal(nodes[i]->reduction.order, lanes ? ORDER_LANES : ORDER_CHAIN);
        }
        assert_float_equal(*(float *)run(f), plain, 1e-3F);
    }
}

static void a_value_found_while_building_is_summed_again(void **state) {
    Fixture *f = *state;
    Node *sum = build_reduce(f->b, OP_ADD, random_constant(f, SHAPE(f, 5000)), 1, false);
    float chained = *(const float *)build_known_data(f->b, sum);
    set_output(f, sum);
    pass_order_sums(f->graph, MATH_REPRO);
    float in_lanes = *(float *)run(f);
    assert_true(in_lanes != chained);
    assert_true(pass_fold_constants(f->graph, &f->diag));
    assert_true(*(float *)run(f) == in_lanes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(only_float_sums_outside_strict_mode_are_reordered),
        GRAPH_TEST(a_value_found_while_building_is_summed_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
