#include <math.h>

#include "passes/passes.h"
#include "support/graph_fixture.h"

// Runs the pass, expects the same values within rounding, and tells whether it took the product off
// the run's path.
static bool folds(Fixture *f, MathMode math) {
    const float *before = run(f);
    assert_true(pass_fold_scales(f->graph, math, &f->diag));
    const float *after = run(f);
    for (size_t i = 0; i < output_size(f) / sizeof(float); i++)
        assert_true(fabsf(after[i] - before[i]) < 1e-5F);
    LIST_EACH (node, f->graph->nodes)
        if ((*node)->kind == NODE_MAP && (*node)->op == OP_MUL &&
            (*node)->dependence == DEPENDS_ON_RUN)
            return false;
    return true;
}

static Node *with_literal(Fixture *f, Op op, Node *x, const Shape *shape) {
    return build_binary(f->b, op, x, random_constant(f, shape));
}

// A 1-D convolution in 2 groups, of [batch, 4, 7] by [6, 2, 3], with a bias and a batch norm.
static void build_normalised_convolution(Fixture *f, Expr batch) {
    Shape shape = *SHAPE(f, 0, 4, 7), space = *SHAPE(f, 0, 6, 5, 3, 2);
    shape.at[0] = space.at[0] = batch;
    Index axes = shape_axes(&space);
    Expr n = axes.at[0], o = axes.at[1], w = axes.at[2], k = axes.at[3], c = axes.at[4];
    Expr channel = expr_add(expr_mul_int(expr_div_int(o, 3), 2), c);
    Node *x = build_view(f->b, random_input(f, &shape), &space,
                         &(Index){3, {n, channel, expr_add(w, k)}});
    Node *filter =
        build_view(f->b, random_constant(f, SHAPE(f, 6, 2, 3)), &space, &(Index){3, {o, c, k}});
    Node *y = with_literal(f, OP_ADD, build_contract(f->b, x, filter, 2), SHAPE(f, 6, 1));
    Node *scale = build_unary(f->b, OP_EXP, random_constant(f, SHAPE(f, 6, 1)));
    set_output(f, with_literal(f, OP_ADD, build_binary(f->b, OP_MUL, scale, y), SHAPE(f, 6, 1)));
}

static void a_batch_norm_folds_alike_for_any_batch(void **state) {
    Fixture *f = *state;
    const float *results[2];
    for (int bound = 0; bound < 2; bound++) {
        fixture_restart(f);
        f->random = (Random){1};
        build_normalised_convolution(f, bound ? number(f, 1) : symbol(f, "batch", 1));
        assert_false(folds(f, MATH_STRICT));
        assert_true(folds(f, MATH_REPRO));
        assert_int_equal(output_node(f)->operands[0]->kind, NODE_CONTRACT);
        results[bound] = run(f);
    }
    assert_memory_equal(results[0], results[1], output_size(f));
}

// [4, 3] by literal weights [3, 5], in a new graph.
static Node *dense(Fixture *f) {
    fixture_restart(f);
    Node *x = random_input(f, SHAPE(f, 4, 3));
    return build_matmul(f->b, x, random_constant(f, SHAPE(f, 3, 5)));
}

static void scalars_chains_and_weights_on_the_left_fold(void **state) {
    Fixture *f = *state;
    Node *y = dense(f);
    set_output(f, build_binary_scalar(f->b, OP_MUL, y, 0.3));
    assert_true(folds(f, MATH_REPRO));

    y = dense(f);
    for (int i = 0; i < 4; i++)
        y = with_literal(f, i % 2 ? OP_ADD : OP_MUL, y, SHAPE(f, 5));
    set_output(f, y);
    assert_true(folds(f, MATH_FAST));
    assert_int_equal(output_node(f)->operands[0]->kind, NODE_CONTRACT);

    fixture_restart(f);
    Node *x = random_input(f, SHAPE(f, 3, 5));
    y = build_matmul(f->b, random_constant(f, SHAPE(f, 4, 3)), x);
    set_output(f, with_literal(f, OP_MUL, y, SHAPE(f, 4, 1)));
    assert_true(folds(f, MATH_REPRO));
}

static void scales_that_the_weights_cannot_take_stay(void **state) {
    Fixture *f = *state;
    Node *y = dense(f);
    set_output(f, with_literal(f, OP_MUL, y, SHAPE(f, 4, 1)));
    assert_false(folds(f, MATH_REPRO));

    y = dense(f);
    set_output(f, build_binary(f->b, OP_MUL, y, random_input(f, SHAPE(f, 5))));
    assert_false(folds(f, MATH_REPRO));

    y = dense(f);
    Node *extent = build_cast(f->b, build_ints(f->b, 1, y->shape.at), DTYPE_F32);
    set_output(f, build_binary(f->b, OP_MUL, y, extent));
    assert_false(folds(f, MATH_REPRO));

    y = dense(f);
    y = build_matmul(f->b, y, random_input(f, SHAPE(f, 5, 5)));
    set_output(f, with_literal(f, OP_MUL, y, SHAPE(f, 5)));
    assert_false(folds(f, MATH_REPRO));
}

static void values_with_other_users_stay(void **state) {
    Fixture *f = *state;
    Node *y = dense(f);
    set_output(f, build_binary(f->b, OP_SUB, with_literal(f, OP_MUL, y, SHAPE(f, 5)), y));
    assert_false(folds(f, MATH_REPRO));

    y = dense(f);
    y = with_literal(f, OP_ADD, y, SHAPE(f, 5));
    set_output(f, with_literal(f, OP_MUL, y, SHAPE(f, 5)));
    build_output(f->b, "biased", y);
    assert_false(folds(f, MATH_REPRO));

    y = dense(f);
    set_output(f, with_literal(f, OP_MUL, y, SHAPE(f, 5)));
    build_output(f->b, "weights", y->operands[1]->operands[0]);
    assert_false(folds(f, MATH_REPRO));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(a_batch_norm_folds_alike_for_any_batch),
        GRAPH_TEST(scalars_chains_and_weights_on_the_left_fold),
        GRAPH_TEST(scales_that_the_weights_cannot_take_stay),
        GRAPH_TEST(values_with_other_users_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
