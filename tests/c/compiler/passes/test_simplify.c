#include "compiler/passes/passes.h"
#include "support/graph_fixture.h"

// Simplifies the graph of `y`, expects the same bits, and gives what became of `y`.
static Node *simplify(Fixture *f, Node *y) {
    const void *before = value_of(f, y);
    pass_simplify(f->graph);
    assert_memory_equal(run(f), before, output_size(f));
    return output_node(f);
}

static void only_views_that_move_nothing_go(void **state) {
    Fixture *f = *state;
    Node *x = random_input(f, SHAPE(f, 3, 3));
    int swap[] = {1, 0};
    assert_ptr_equal(simplify(f, build_transpose(f->b, build_transpose(f->b, x, swap), swap)), x);
    assert_int_equal(simplify(f, build_transpose(f->b, x, swap))->kind, NODE_VIEW);
    assert_int_equal(simplify(f, build_slice(f->b, x, 0, number(f, 0), number(f, 2), 1))->kind,
                     NODE_VIEW);
}

static void empty_parts_go(void **state) {
    Fixture *f = *state;
    Node *x = random_input(f, SHAPE(f, 2, 3));
    Node *none = random_input(f, SHAPE(f, 2, 0));
    assert_ptr_equal(simplify(f, build_concat(f->b, 3, (Node *[]){none, x, none}, 1)), x);
    assert_int_equal(simplify(f, build_concat(f->b, 3, (Node *[]){x, none, x}, 1))->operand_count,
                     2);
    assert_ptr_equal(simplify(f, build_concat(f->b, 2, (Node *[]){none, none}, 1)), none);
}

static void a_longer_concatenation_takes_in_a_shorter(void **state) {
    Fixture *f = *state;
    Node *parts[4];
    for (int i = 0; i < 4; i++)
        parts[i] = random_input(f, SHAPE(f, 2, 2));
    Node *two = build_concat(f->b, 2, parts, 1), *three = build_concat(f->b, 3, parts, 1);
    Node *four = build_concat(f->b, 4, parts, 1);
    Node *other = build_concat(f->b, 5, (Node *[]){parts[0], parts[2], two, three, four}, 1);
    simplify(f, other);
    assert_true(three->operand_count == 2 && three->operands[0] == two);
    assert_true(four->operand_count == 2 && four->operands[0] == three);
    assert_int_equal(other->operand_count, 5);

    Node *across = build_concat(f->b, 2, parts, 0), *along = build_concat(f->b, 4, parts, 1);
    simplify(f, build_concat(f->b, 2,
                             (Node *[]){build_reshape(f->b, across, SHAPE(f, 2, 4)), along}, 1));
    assert_int_equal(along->operand_count, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(only_views_that_move_nothing_go),
        GRAPH_TEST(empty_parts_go),
        GRAPH_TEST(a_longer_concatenation_takes_in_a_shorter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
