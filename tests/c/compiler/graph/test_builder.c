#include "support/graph_fixture.h"

static Node *declare(Fixture *f, const Shape *shape) {
    return input(f, DTYPE_F32, shape, NULL);
}

static void mismatches_name_both_sides(void **state) {
    Fixture *f = *state;
    Builder *b = f->b;
    Node *x = declare(f, SHAPE(f, 2, 3));
    Node *y = declare(f, SHAPE(f, 4, 5));
    Node *ints = INTS(f, 0, 1, 2);

    build_binary(b, OP_ADD, x, y);
    expect_failure(f, EAVES_ERROR_MODEL, "[2, 3] and [4, 5] do not broadcast");
    build_binary(b, OP_ADD, x, ints);
    expect_failure(f, EAVES_ERROR_MODEL, "f32[2, 3] and i64[3]");
    build_unary(b, OP_SQRT, ints);
    expect_failure(f, EAVES_ERROR_MODEL, "sqrt is not defined on i64[3]");
    build_ternary(b, OP_SELECT, x, x, x);
    expect_failure(f, EAVES_ERROR_MODEL, "bool, not f32[2, 3]");
    build_broadcast(b, x, SHAPE(f, 3));
    expect_failure(f, EAVES_ERROR_MODEL, "cannot broadcast f32[2, 3] to [3]");
    build_reshape(b, x, SHAPE(f, 7));
    expect_failure(f, EAVES_ERROR_MODEL, "cannot reshape f32[2, 3] to [7]");
    build_matmul(b, x, y);
    expect_failure(f, EAVES_ERROR_MODEL, "f32[2, 3] by f32[4, 5]");
    build_concat(b, 2, (Node *[]){x, y}, 0);
    expect_failure(f, EAVES_ERROR_MODEL, "f32[2, 3] and f32[4, 5] along axis 0");
    build_transpose(b, x, (int[]){1, -1});
    expect_failure(f, EAVES_ERROR_MODEL, "axis 1 twice");
    build_squeeze(b, x, 1);
    expect_failure(f, EAVES_ERROR_MODEL, "cannot squeeze axis 0 of f32[2, 3]");
    build_reduce(b, OP_ADD, x, 1U << 4, false);
    expect_failure(f, EAVES_ERROR_MODEL, "axis 4 is out of range for a tensor of rank 2");
    build_scan(b, OP_ADD, x, -3);
    expect_failure(f, EAVES_ERROR_MODEL, "axis -3 is out of range");
    build_pad(b, x, SHAPE(f, 1, 1)->at, SHAPE(f, 1, 1)->at, ints);
    expect_failure(f, EAVES_ERROR_MODEL, "cannot pad f32[2, 3] with i64[3]");
    Index axes = shape_axes(SHAPE(f, 3, 3));
    build_gather(b, x, SHAPE(f, 3, 3), &axes, (Node *[]){ints, NULL});
    expect_failure(f, EAVES_ERROR_MODEL, "index 2 is out of range for axis 0 of f32[2, 3]");
}

static void limits_are_refused(void **state) {
    Fixture *f = *state;
    Node *x = declare(f, SHAPE(f, 1));
    build_broadcast(f->b, x, SHAPE(f, -2));
    expect_failure(f, EAVES_ERROR_MODEL, "negative extent");
    build_unsqueeze(f->b, x, (1U << MAX_RANK) - 1);
    expect_failure(f, EAVES_ERROR_UNSUPPORTED, "17 axes");

    Node *huge = build_broadcast(f->b, x, SHAPE(f, 1 << 20, 1 << 20));
    assert_false(diag_failed(&f->diag));
    build_unary(f->b, OP_NEG, huge);
    expect_failure(f, EAVES_ERROR_UNSUPPORTED, "f32[1048576, 1048576] is too large");
    build_output(f->b, "y", huge);
    expect_failure(f, EAVES_ERROR_UNSUPPORTED, "too large");
    build_broadcast(f->b, x, SHAPE(f, INT64_MAX, INT64_MAX, 0));
    expect_failure(f, EAVES_ERROR_UNSUPPORTED, "too large");

    Expr overflowing = expr_mul_int(number(f, INT64_MAX), 4);
    build_iota(f->b, SHAPE(f, 1), overflowing);
    expect_failure(f, EAVES_ERROR_UNSUPPORTED, "to represent");
}

static void the_first_failure_sticks(void **state) {
    Fixture *f = *state;
    Builder *b = f->b;
    Node *x = declare(f, SHAPE(f, 2, 3));
    Node *poison = build_fail(b, "first");
    Index axes = shape_axes(&x->shape);
    Node *results[] = {
        build_cast(b, x, DTYPE_F32),
        build_broadcast(b, x, &x->shape),
        build_view(b, poison, &x->shape, &axes),
        build_concat(b, 1, &x, 0),
        build_slice(b, poison, 1, number(f, 0), number(f, 1), 1),
        build_gather(b, poison, &x->shape, &axes, (Node *[]){x, x}),
        build_contract(b, x, poison, 2),
        build_reduce_window(b, OP_MAX, poison, 2),
        build_matmul(b, poison, x),
        build_scalar(b, DTYPE_I8, 1),
    };
    for (int i = 0; i < COUNT_OF(results); i++)
        assert_ptr_equal(results[i], poison);
    assert_null(build_known_data(b, poison));
    assert_int_equal(f->graph->nodes.count, 1);
    assert_string_equal(diag_message(&f->diag), "first");
}

static void unproved_equalities_are_checked_once_at_entry(void **state) {
    Fixture *f = *state;
    Expr n = symbol(f, "n", 3);
    symbol(f, "m", 3);
    Node *x = random_input(f, SHAPE(f, SYMBOL(0)));
    Node *y = random_input(f, SHAPE(f, SYMBOL(1)));
    f->b->origin = "join";
    Node *sum = build_binary(f->b, OP_ADD, build_binary(f->b, OP_MUL, y, x), y);
    assert_ptr_equal(sum->shape.at[0], n);
    assert_int_equal(f->graph->checks.count, 1);
    const float *xs = f->inputs[0], *ys = f->inputs[1];
    assert_true(((float *)value_of(f, sum))[2] == ys[2] * xs[2] + ys[2]);

    f->symbols[1] = 2;
    assert_null(try_run(f));
    expect_failure(f, EAVES_ERROR_ARGUMENT,
                   "join: broadcasting: m must equal n, but they are 2 and 3");
}

static void an_extent_that_may_be_negative_is_checked(void **state) {
    Fixture *f = *state;
    Expr n = symbol(f, "n", 1);
    Node *x = random_input(f, SHAPE(f, SYMBOL(0)));
    set_output(f, build_reduce(f->b, OP_ADD,
                               build_slice(f->b, x, 0, number(f, 2), expr_add_int(n, -2), 1), 1,
                               false));
    assert_null(try_run(f));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "an extent cannot be negative");
}

static void splitting_and_joining_heads_leaves_no_division(void **state) {
    Fixture *f = *state;
    symbol(f, "batch", 2);
    symbol(f, "seq", 3);
    Node *x = declare(f, SHAPE(f, SYMBOL(0), SYMBOL(1), 64));
    Node *heads = build_reshape(f->b, x, SHAPE(f, SYMBOL(0), SYMBOL(1), 4, 16));
    Node *turned = build_transpose(f->b, heads, (int[]){0, 2, 1, 3});
    Index at = shape_axes(&turned->shape);
    Index expected = {3, {at.at[0], at.at[2], expr_add(expr_mul_int(at.at[1], 16), at.at[3])}};
    assert_ptr_equal(turned->operands[0], x);
    assert_true(shape_equal(&turned->index, &expected));

    Node *back = build_reshape(f->b, heads, &x->shape);
    expected = shape_axes(&x->shape);
    assert_true(shape_equal(&back->index, &expected));
    assert_int_equal(f->graph->checks.count, 0);
}

static void dependence_follows_the_operands(void **state) {
    Fixture *f = *state;
    Expr n = symbol(f, "n", 2);
    Node *literal = build_unary(f->b, OP_EXP, random_constant(f, SHAPE(f, 3)));
    assert_int_equal(literal->dependence, DEPENDS_ON_LITERALS);
    assert_int_equal(build_broadcast(f->b, literal, SHAPE(f, SYMBOL(0), 3))->dependence,
                     DEPENDS_ON_RUN);

    Node *extents = build_ints(f->b, 2, (Expr[]){n, number(f, 16)});
    assert_null(build_known_data(f->b, extents));
    Node *width = build_slice(f->b, extents, 0, number(f, 1), number(f, 1), 1);
    Node *root = build_unary(f->b, OP_SQRT, build_cast(f->b, width, DTYPE_F32));
    assert_int_equal(root->dependence, DEPENDS_ON_EXTENTS);
    const Expr *known = build_known_ints(f->b, build_cast(f->b, root, DTYPE_I32));
    assert_true(known && expr_equals_int(known[0], 4));
}

static void values_that_take_too_much_work_are_not_known(void **state) {
    Fixture *f = *state;
    Node *ones =
        build_broadcast(f->b, build_scalar(f->b, DTYPE_I64, 1), SHAPE(f, 1 << 20, 1 << 20));
    assert_null(build_known_ints(f->b, build_reduce(f->b, OP_ADD, ones, 3, false)));
    assert_false(diag_failed(&f->diag));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(mismatches_name_both_sides),
        GRAPH_TEST(limits_are_refused),
        GRAPH_TEST(the_first_failure_sticks),
        GRAPH_TEST(unproved_equalities_are_checked_once_at_entry),
        GRAPH_TEST(an_extent_that_may_be_negative_is_checked),
        GRAPH_TEST(splitting_and_joining_heads_leaves_no_division),
        GRAPH_TEST(dependence_follows_the_operands),
        GRAPH_TEST(values_that_take_too_much_work_are_not_known),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
