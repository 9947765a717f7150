#include "compiler/passes/passes.h"
#include "support/graph_fixture.h"

static Node *padded(Fixture *f, Node *x, double fill) {
    Expr one = number(f, 1);
    return build_pad(f->b, x, &one, &one, build_scalar(f->b, DTYPE_F32, fill));
}

// Merges in the graph of x + y, expects the same bits, and says whether the two have become one.
static bool merge(Fixture *f, Node *x, Node *y) {
    const void *before = value_of(f, build_binary(f->b, OP_ADD, x, y));
    pass_merge_equals(f->graph);
    assert_memory_equal(run(f), before, output_size(f));
    return output_node(f)->operands[0] == output_node(f)->operands[1];
}

static void equal_paddings_become_one(void **state) {
    Fixture *f = *state;
    Node *x = random_input(f, SHAPE(f, 100));
    assert_true(merge(f, padded(f, x, 0), padded(f, x, 0)));
    assert_false(merge(f, padded(f, x, 0), padded(f, x, -0.0)));
}

static void only_small_maps_do(void **state) {
    Fixture *f = *state;
    Node *small = random_input(f, SHAPE(f, 3)), *large = random_input(f, SHAPE(f, 100));
    assert_true(merge(f, build_unary(f->b, OP_NEG, small), build_unary(f->b, OP_NEG, small)));
    assert_false(merge(f, build_unary(f->b, OP_NEG, small), build_unary(f->b, OP_ABS, small)));
    assert_false(merge(f, build_unary(f->b, OP_NEG, large), build_unary(f->b, OP_NEG, large)));
}

int main(void) {
    const struct CMUnitTest tests[] = {GRAPH_TEST(equal_paddings_become_one),
                                       GRAPH_TEST(only_small_maps_do)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
