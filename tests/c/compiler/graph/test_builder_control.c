// Control flow, data-dependent extents, scatter and sort in the interpreter, against values worked
// out by hand.
#include "support/graph_fixture.h"

static Node *scalar_input(Fixture *f, const int64_t *value) {
    return input(f, DTYPE_I64, &(Shape){0}, value);
}

static int64_t sum_of(Fixture *f, Node *x) {
    return *(int64_t *)value_of(f, build_reduce(f->b, OP_ADD, x, (1U << x->shape.rank) - 1, false));
}

static void an_extent_is_read_in_the_run(void **state) {
    Fixture *f = *state;
    int64_t count = 5;
    Shape shape = {1, {build_read_extent(f->b, scalar_input(f, &count))}};
    assert_int_equal(graph_data_dependent_axes(f->graph, &shape), 1);
    assert_int_equal(sum_of(f, build_iota(f->b, &shape, shape_axes(&shape).at[0])), 10);
    count = -1;
    assert_null(try_run(f));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "is -1, but must be 0 to 2147483647");
}

static void signed_values_are_clamped(void **state) {
    Fixture *f = *state;
    Node *x = input(f, DTYPE_I64, SHAPE(f, 3), (int64_t[]){-7, INT64_MAX, INT64_MIN});
    const Expr *values = build_read_ints(f->b, x);
    assert_ptr_equal(build_read_ints(f->b, x), values);
    int64_t expected[] = {-7, INT32_MAX, -INT32_MAX};
    assert_memory_equal(value_of(f, build_ints(f->b, 3, values)), expected, sizeof expected);
}

// [1, 2] or [7]. The second also requires what never holds.
static const char *two_lists(Builder *b, void *state, bool taken, bool certain, Node **results) {
    (void)certain;
    Fixture *f = state;
    results[0] = taken ? INTS(f, 1, 2) : INTS(f, 7);
    if (!taken && f->graph->symbols.count > f->graph->data_dependent_symbols)
        build_require_le(b, f->graph->symbols.items[0], number(f, 0), "only in this branch");
    return NULL;
}

static void branches_may_differ_in_extent(void **state) {
    Fixture *f = *state;
    bool condition = true;
    Node *result;
    build_if(f->b, input(f, DTYPE_BOOL, SHAPE(f, 1), &condition), two_lists, f, 1, &result);
    assert_int_equal(sum_of(f, result), 3);
    condition = false;
    assert_int_equal(*(int64_t *)run(f), 7);
}

static void a_check_holds_only_in_its_branch(void **state) {
    Fixture *f = *state;
    symbol(f, "n", 2);
    random_input(f, SHAPE(f, SYMBOL(0)));
    bool condition = true;
    Node *result;
    build_if(f->b, input(f, DTYPE_BOOL, SHAPE(f, 1), &condition), two_lists, f, 1, &result);
    assert_int_equal(sum_of(f, result), 3);
    condition = false;
    assert_null(try_run(f));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "only in this branch");
}

static void a_known_condition_builds_one_branch(void **state) {
    Fixture *f = *state;
    Node *result;
    build_if(f->b, build_scalar(f->b, DTYPE_BOOL, 0), two_lists, f, 1, &result);
    assert_int_equal(count_kind(f, NODE_CONTROL), 0);
    assert_int_equal(sum_of(f, result), 7);
}

// (a, b, list) becomes (b, a + b, list and a), while b stays below 20. It stacks a.
static Node *fibonacci(Builder *b, void *state, Expr counter, Node **carried, Node **stacked) {
    (void)state, (void)counter;
    Node *first = stacked[0] = carried[0];
    carried[0] = carried[1];
    carried[1] = build_binary(b, OP_ADD, first, carried[1]);
    carried[2] = build_concat(b, 2, (Node *[]){carried[2], first}, 0);
    return build_binary_scalar(b, OP_LT, carried[1], 20);
}

static void a_loop_carries_stacks_grows_and_stops(void **state) {
    Fixture *f = *state;
    int64_t trips = 0;
    Expr limit = build_read_extent(f->b, scalar_input(f, &trips));
    Node *carried[] = {INTS(f, 1), INTS(f, 1), INTS(f, 100)}, *stacked;
    build_loop(f->b, &(Loop){limit, NULL, fibonacci, NULL, 3, 1, carried, &stacked});
    static const int64_t cases[][4] = {{0, 1, 100, 0}, {3, 5, 104, 4}, {50, 21, 120, 20}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        trips = cases[i][0];
        assert_int_equal(sum_of(f, carried[1]), cases[i][1]);
        assert_int_equal(sum_of(f, carried[2]), cases[i][2]);
        assert_int_equal(sum_of(f, stacked), cases[i][3]);
    }
}

static Node *add_axis(Builder *b, void *state, Expr counter, Node **carried, Node **stacked) {
    (void)state, (void)counter, (void)stacked;
    carried[0] = build_unsqueeze(b, carried[0], 1);
    return NULL;
}

static void a_carried_value_keeps_its_rank(void **state) {
    Fixture *f = *state;
    Node *carried = INTS(f, 1);
    build_loop(f->b, &(Loop){number(f, 2), NULL, add_axis, NULL, 1, 0, &carried, NULL});
    expect_failure(f, EAVES_ERROR_UNSUPPORTED, "differ in rank");
}

static void updates_apply_in_order(void **state) {
    Fixture *f = *state;
    int64_t at[] = {2, -1, 0, 2};
    Node *picks = input(f, DTYPE_I64, SHAPE(f, 4), at), *updates = INTS(f, 5, 6, 7, 8);
    Node *data = INTS(f, 10, 20, 30);
    Index unused = {.rank = 1};
    Node *replaced = build_scatter(f->b, data, updates, &unused, &picks, NULL);
    assert_memory_equal(value_of(f, replaced), ((int64_t[]){7, 20, 8}), 3 * sizeof(int64_t));
    Node *added = build_scatter(f->b, data, updates, &unused, &picks, &(Op){OP_ADD});
    assert_memory_equal(value_of(f, added), ((int64_t[]){17, 20, 49}), 3 * sizeof(int64_t));
    at[1] = 3;
    assert_null(try_run(f));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "index 3 is out of range [-3, 2]");
}

static void a_sort_is_stable_and_knows_signs(void **state) {
    Fixture *f = *state;
    int64_t keys[] = {3, -1, 3, 0, -1};
    Node *as_signed = build_argsort(f->b, input(f, DTYPE_I64, SHAPE(f, 5), keys));
    assert_memory_equal(value_of(f, as_signed), ((int64_t[]){1, 4, 3, 0, 2}), sizeof keys);
    Node *as_unsigned = build_argsort(f->b, input(f, DTYPE_U64, SHAPE(f, 5), keys));
    assert_memory_equal(value_of(f, as_unsigned), ((int64_t[]){3, 0, 2, 1, 4}), sizeof keys);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(an_extent_is_read_in_the_run),
        GRAPH_TEST(signed_values_are_clamped),
        GRAPH_TEST(branches_may_differ_in_extent),
        GRAPH_TEST(a_check_holds_only_in_its_branch),
        GRAPH_TEST(a_known_condition_builds_one_branch),
        GRAPH_TEST(a_loop_carries_stacks_grows_and_stops),
        GRAPH_TEST(a_carried_value_keeps_its_rank),
        GRAPH_TEST(updates_apply_in_order),
        GRAPH_TEST(a_sort_is_stable_and_knows_signs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
