#include "support/graph_fixture.h"

static void shape_arithmetic_vanishes(void **state) {
    Fixture *f = *state;
    Builder *b = f->b;
    Expr batch = symbol(f, "batch", 2), seq = symbol(f, "seq", 5);
    Node *shape = build_ints(b, 3, (Expr[]){batch, seq, number(f, 768)});
    Node *picked =
        build_gather(b, shape, SHAPE(f, 2), &(Index){.rank = 1}, (Node *[]){INTS(f, 1, -3)});
    Node *total = build_reduce(b, OP_MUL, shape, 1, true);
    Node *per_head = build_binary_scalar(b, OP_DIV, total, 12);
    Node *wanted = build_concat(b, 3, (Node *[]){picked, INTS(f, -1), per_head}, 0);
    // How PyTorch exports the -1 of an expand.
    Node *unset = build_binary_scalar(b, OP_EQ, wanted, -1);
    Node *result = build_ternary(b, OP_SELECT, unset, INTS(f, 1), wanted);

    Expr expected[] = {seq, batch, number(f, 1), expr_mul_int(expr_mul(batch, seq), 64)};
    assert_non_null(build_known_ints(b, result));
    assert_memory_equal(result->contents, expected, sizeof(expected));
}

static void overflow_leaves_contents_unknown_and_is_no_error(void **state) {
    Fixture *f = *state;
    Expr seq = symbol(f, "seq", 5);
    Node *extent = build_ints(f->b, 1, &seq);
    Node *end = INTS(f, INT64_MAX);
    assert_ptr_equal(build_known_ints(f->b, build_binary(f->b, OP_MIN, end, extent))[0], seq);
    assert_true(expr_equals_int(build_binary(f->b, OP_LT, extent, end)->contents[0], 1));
    Node *product = build_binary(f->b, OP_MUL, build_binary(f->b, OP_MUL, extent, end), end);
    assert_null(build_known_ints(f->b, product));
    assert_int_equal(*(int64_t *)value_of(f, product), 5);
}

enum { POOL = 12 };

static Node *random_operation(Fixture *f, Node *const *pool, int count) {
    static const Op ops[] = {OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_REM, OP_MIN, OP_MAX};
    static const Op comparisons[] = {OP_EQ, OP_LT, OP_LE};
    static const Op logic[] = {OP_AND, OP_OR, OP_XOR};
    Builder *b = f->b;
    Random *random = &f->random;
    Node *x = pool[random_between(random, 0, count - 1)];
    Node *y = pool[random_between(random, 0, count - 1)];
    Op op = ops[random_between(random, 0, COUNT_OF(ops) - 1)];
    Node *test = build_binary(b, comparisons[random_between(random, 0, 2)], x, y);
    switch (random_between(random, 0, 9)) {
    case 0: return build_ternary(b, OP_SELECT, build_unary(b, OP_NOT, test), x, y);
    case 1:
        return build_binary(b, logic[random_between(random, 0, 2)], test,
                            build_cast(b, y, DTYPE_BOOL));
    case 2: return build_unary(b, random_between(random, 0, 1) ? OP_NEG : OP_ABS, x);
    case 3: return build_cast(b, x, (DType)random_between(random, DTYPE_BOOL, DTYPE_U64));
    case 4: return build_scan(b, OP_ADD, x, 0);
    case 5: return build_reduce(b, OP_MAX, x, 1, true);
    default: break;
    }
    // A symbolic divisor that turns out to be 0 gives unspecified contents.
    if ((op == OP_DIV || op == OP_REM) && !node_has_constant_contents(y))
        y = build_binary_scalar(b, OP_MAX, y, 1);
    return build_binary(b, op, x, y);
}

static void contents_agree_with_the_interpreter(void **state) {
    Fixture *f = *state;
    int symbolic = 0;
    for (int trial = 0; trial < 300; trial++) {
        arena_free(&f->arena);
        fixture_restart(f);
        Expr s = symbol(f, "s", trial % 7), t = symbol(f, "t", trial % 11 * 19);
        Node *pool[POOL] = {build_ints(f->b, 2, (Expr[]){s, t}), build_ints(f->b, 1, &s),
                            INTS(f, -3, 2), INTS(f, trial % 5)};
        for (int count = 4; count < POOL; count++) {
            Node *x = pool[count] = build_cast(f->b, random_operation(f, pool, count), DTYPE_I64);
            const int64_t *values = value_of(f, x);
            for (int64_t i = 0; x->contents && i < node_static_count(x); i++) {
                assert_int_equal(expr_evaluate(x->contents[i], f->symbols, NULL), values[i]);
                symbolic += x->contents[i]->has_symbol;
            }
        }
    }
    assert_true(symbolic > 1000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(shape_arithmetic_vanishes),
        GRAPH_TEST(overflow_leaves_contents_unknown_and_is_no_error),
        GRAPH_TEST(contents_agree_with_the_interpreter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
