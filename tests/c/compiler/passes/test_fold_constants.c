#include "compiler/passes/passes.h"
#include "support/graph_fixture.h"

// Folds the graph of `y`, expects the same bits, and gives what became of `y`.
static Node *fold(Fixture *f, Node *y) {
    const void *before = value_of(f, y);
    assert_true(pass_fold_constants(f->graph, &f->diag));
    const void *after = run(f);
    assert_memory_equal(before, after, output_size(f));
    return output_node(f);
}

static void a_literal_subgraph_becomes_one_constant(void **state) {
    Fixture *f = *state;
    Node *w = build_unary(f->b, OP_TANH, random_constant(f, SHAPE(f, 4, 4)));
    Node *turned = build_transpose(f->b, w, (int[]){1, 0});
    Node *square = build_binary(f->b, OP_ADD, build_matmul(f->b, w, turned), turned);
    Node *x = random_input(f, SHAPE(f, 4, 4));
    // `w` is read by nodes that fold and by one that does not.
    fold(f, build_binary(f->b, OP_MUL, build_binary(f->b, OP_SUB, x, turned), square));
    assert_int_equal(count_kind(f, NODE_CONSTANT), 2);
    assert_int_equal(count_kind(f, NODE_VIEW), 1);
    assert_int_equal(count_kind(f, NODE_MAP), 2);
}

static void a_map_of_broadcasts_stays_small(void **state) {
    Fixture *f = *state;
    symbol(f, "n", 3);
    Node *filled = build_broadcast(f->b, build_scalar(f->b, DTYPE_I32, 3), SHAPE(f, SYMBOL(0), 70));
    Node *y = fold(f, build_binary_scalar(f->b, OP_MUL, build_cast(f->b, filled, DTYPE_F32), 2));
    Scalar value;
    assert_true(node_is_splat(y, &value) && value.f32 == 6);

    Node *row = build_broadcast(f->b, random_constant(f, SHAPE(f, 5)), SHAPE(f, SYMBOL(0), 2, 5));
    y = fold(f, build_binary(f->b, OP_ADD, row, random_constant(f, SHAPE(f, 2, 1))));
    assert_int_equal(y->kind, NODE_VIEW);
    assert_true(shape_equal(&y->operands[0]->shape, SHAPE(f, 1, 2, 5)));

    Node *nothing = build_reshape(f->b, random_constant(f, SHAPE(f, 0)), SHAPE(f, 3, 0));
    fold(f, build_unary(f->b, OP_NEG, nothing));
}

static void symbolic_contents_become_iotas(void **state) {
    Fixture *f = *state;
    Expr n = symbol(f, "n", 9);
    Node *extents = build_ints(f->b, 2, (Expr[]){n, number(f, 8)});
    Node *halves = build_unsqueeze(f->b, build_binary_scalar(f->b, OP_DIV, extents, 2), 1);
    fold(f, build_cast(f->b, halves, DTYPE_F32));
    assert_int_equal(count_kind(f, NODE_MAP), 1);
    assert_int_equal(count_kind(f, NODE_CONSTANT), 0);

    Node *narrow = build_cast(f->b, build_ints(f->b, 2, (Expr[]){n, number(f, 8)}), DTYPE_I8);
    fold(f, narrow);
    Node *width = build_slice(f->b, narrow, 0, number(f, 1), number(f, 1), 1);
    assert_int_equal(fold(f, build_cast(f->b, width, DTYPE_F64))->kind, NODE_CONSTANT);
}

static void much_data_or_much_work_is_left_to_the_run(void **state) {
    Fixture *f = *state;
    Node *column = random_constant(f, SHAPE(f, 1000, 1));
    Node *outer = build_binary(f->b, OP_MUL, column, random_constant(f, SHAPE(f, 1000)));
    set_output(f, outer);
    Node *spread = build_broadcast(f->b, column, SHAPE(f, 1000, 1 << 20));
    Node *sum = build_reduce(f->b, OP_ADD, spread, 3, false);
    build_output(f->b, "sum", sum);
    assert_true(pass_fold_constants(f->graph, &f->diag));
    assert_int_equal(outer->kind, NODE_MAP);
    assert_int_equal(sum->kind, NODE_REDUCE);
}

static void a_literal_index_out_of_range_is_the_models_fault(void **state) {
    Fixture *f = *state;
    Shape *shape = SHAPE(f, 100);
    Node *picks = build_iota(f->b, shape, shape_axes(shape).at[0]);
    f->b->origin = "lookup";
    set_output(f, build_gather(f->b, random_constant(f, SHAPE(f, 99)), shape, &(Index){.rank = 1},
                               &picks));
    assert_false(pass_fold_constants(f->graph, &f->diag));
    expect_failure(f, EAVES_ERROR_MODEL, "lookup: index 99 is out of range");
}

enum { POOL = 20 };

// Every node that this makes or takes is [n, 3, 3] or broadcasts to it.
static Node *random_node(Fixture *f, Node *const *pool, int count) {
    Builder *b = f->b;
    Node *x = pool[random_between(&f->random, 0, count - 1)];
    Node *y = pool[random_between(&f->random, 0, count - 1)];
    switch (random_between(&f->random, 0, 6)) {
    case 0: return build_transpose(b, x, (int[]){0, 2, 1});
    case 1: return build_reduce(b, OP_ADD, x, 1U << random_between(&f->random, 0, 2), true);
    case 2: return build_broadcast(b, x, SHAPE(f, SYMBOL(0), 3, 3));
    case 3: return build_cast(b, x, random_between(&f->random, 0, 1) ? DTYPE_I32 : DTYPE_F32);
    case 4: return build_scan(b, OP_MAX, x, 2);
    default: return build_binary(b, OP_SUB, x, build_cast(b, y, x->dtype));
    }
}

static void random_graphs_keep_their_bits(void **state) {
    Fixture *f = *state;
    for (int trial = 0; trial < 500; trial++) {
        arena_free(&f->arena);
        fixture_restart(f);
        Expr n = symbol(f, "n", trial % 4);
        Node *pool[POOL] = {
            random_input(f, SHAPE(f, SYMBOL(0), 3, 3)),
            random_constant(f, SHAPE(f, 1, 3, 3)),
            random_constant(f, SHAPE(f, 1, 1, 3)),
            build_unsqueeze(f->b, build_ints(f->b, 3, (Expr[]){n, number(f, 5), n}), 3),
            build_unsqueeze(f->b, INTS(f, 4, -5, 6), 5),
        };
        for (int count = 5; count < POOL; count++)
            pool[count] = random_node(f, pool, count);
        Node *last[4];
        for (int i = 0; i < COUNT_OF(last); i++)
            last[i] = build_broadcast(f->b, build_cast(f->b, pool[POOL - 1 - i], DTYPE_F32),
                                      &pool[0]->shape);
        fold(f, build_concat(f->b, COUNT_OF(last), last, 1));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(a_literal_subgraph_becomes_one_constant),
        GRAPH_TEST(a_map_of_broadcasts_stays_small),
        GRAPH_TEST(symbolic_contents_become_iotas),
        GRAPH_TEST(much_data_or_much_work_is_left_to_the_run),
        GRAPH_TEST(random_graphs_keep_their_bits),
        GRAPH_TEST(a_literal_index_out_of_range_is_the_models_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
