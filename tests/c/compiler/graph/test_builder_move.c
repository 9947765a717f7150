// Random chains of movements, against the same movements done on a plain array.
#include "support/graph_fixture.h"

enum { RANK = 4, MOST_ELEMENTS = 3000 };

typedef struct Array {
    Node *node;
    int64_t extents[RANK];
    const float *data;
} Array;

static int64_t count_of(const Array *a) {
    return a->extents[0] * a->extents[1] * a->extents[2] * a->extents[3];
}

static void position_of(const Array *a, int64_t element, int64_t *position) {
    for (int d = RANK - 1; d >= 0; d--) {
        position[d] = element % a->extents[d];
        element /= a->extents[d];
    }
}

static float element_at(const Array *a, const int64_t *p) {
    return a->data[((p[0] * a->extents[1] + p[1]) * a->extents[2] + p[2]) * a->extents[3] + p[3]];
}

// Element i of the result's `axis` is element from[i] of x's, or `fill` where that is out of range.
static Array pick_along(Fixture *f, const Array *x, Node *node, int axis, int64_t count,
                        const int64_t *from, float fill) {
    Array y = *x;
    y.node = node;
    y.extents[axis] = count;
    float *data = ARENA_NEW(&f->arena, float, count_of(&y));
    for (int64_t i = 0; i < count_of(&y); i++) {
        int64_t p[RANK];
        position_of(&y, i, p);
        p[axis] = from[p[axis]];
        data[i] = p[axis] < 0 || p[axis] >= x->extents[axis] ? fill : element_at(x, p);
    }
    y.data = data;
    return y;
}

static int64_t *sequence(Fixture *f, int64_t start, int64_t step, int64_t count) {
    int64_t *values = ARENA_NEW(&f->arena, int64_t, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = start + i * step;
    return values;
}

static Array transpose(Fixture *f, const Array *x, int axis) {
    int order[RANK] = {0, 1, 2, 3};
    int other = random_between(&f->random, 0, RANK - 1);
    order[axis] = other;
    order[other] = axis;
    Array y = {build_transpose(f->b, x->node, order), {0}, NULL};
    for (int d = 0; d < RANK; d++)
        y.extents[d] = x->extents[order[d]];
    float *data = ARENA_NEW(&f->arena, float, count_of(&y));
    for (int64_t i = 0; i < count_of(&y); i++) {
        int64_t p[RANK];
        position_of(&y, i, p);
        data[i] = element_at(x, (int64_t[]){p[order[0]], p[order[1]], p[order[2]], p[order[3]]});
    }
    y.data = data;
    return y;
}

// Moves a factor of one extent, or all of it, to another axis.
static Array reshape(Fixture *f, const Array *x, int axis) {
    Array y = *x;
    Shape shape = x->node->shape;
    int other = (axis + random_between(&f->random, 1, RANK - 1)) % RANK;
    int64_t factor = random_between(&f->random, 2, 3);
    bool splits = expr_equals_int(expr_mod_int(shape.at[axis], factor), 0);
    shape.at[other] = expr_mul(shape.at[other], splits ? number(f, factor) : shape.at[axis]);
    shape.at[axis] = splits ? expr_div_int(shape.at[axis], factor) : number(f, 1);
    y.extents[other] *= splits ? factor : y.extents[axis];
    y.extents[axis] = splits ? y.extents[axis] / factor : 1;
    y.node = build_reshape(f->b, x->node, &shape);
    return y;
}

static Array slice(Fixture *f, const Array *x, int axis) {
    int64_t step = random_between(&f->random, 1, 2);
    int64_t count = (x->extents[axis] + step - 1) / step;
    Expr extent = x->node->shape.at[axis];
    bool backwards = random_between(&f->random, 0, 1);
    Node *node =
        build_slice(f->b, x->node, axis, backwards ? expr_add_int(extent, -1) : number(f, 0),
                    expr_ceil_div_int(extent, step), backwards ? -step : step);
    int64_t *from =
        backwards ? sequence(f, x->extents[axis] - 1, -step, count) : sequence(f, 0, step, count);
    return pick_along(f, x, node, axis, count, from, 0);
}

static Array pad(Fixture *f, const Array *x, int axis) {
    int64_t before[RANK] = {0}, after[RANK] = {0};
    before[axis] = random_between(&f->random, -1, 2);
    after[axis] = random_between(&f->random, -1, 2);
    int64_t count = x->extents[axis] + before[axis] + after[axis];
    if (count < 0)
        return *x;
    Node *node = build_pad(f->b, x->node, shape_from(f, RANK, before)->at,
                           shape_from(f, RANK, after)->at, build_scalar(f->b, DTYPE_F32, 7));
    return pick_along(f, x, node, axis, count, sequence(f, -before[axis], 1, count), 7);
}

static Array repeat(Fixture *f, const Array *x, int axis) {
    if (expr_equals_int(x->node->shape.at[axis], 1)) {
        Shape shape = x->node->shape;
        shape.at[axis] = number(f, 3);
        return pick_along(f, x, build_broadcast(f->b, x->node, &shape), axis, 3,
                          sequence(f, 0, 0, 3), 0);
    }
    int64_t extent = x->extents[axis];
    int64_t *from = sequence(f, 0, 1, 2 * extent);
    memcpy(from + extent, from, (size_t)extent * sizeof(int64_t));
    Node *node = build_concat(f->b, 2, (Node *[]){x->node, x->node}, axis - RANK);
    return pick_along(f, x, node, axis, 2 * extent, from, 0);
}

static Array gather(Fixture *f, const Array *x, int axis) {
    int extent = (int)x->extents[axis];
    if (extent == 0)
        return *x;
    int count = random_between(&f->random, 1, 3);
    int64_t written[3], from[3];
    for (int i = 0; i < count; i++) {
        written[i] = random_between(&f->random, -extent, extent - 1);
        from[i] = (written[i] + extent) % extent;
    }
    Node *picks[RANK] = {0};
    picks[axis] = build_unsqueeze(f->b, ints_from(f, count, written), 15U & ~(1U << axis));
    Shape shape = x->node->shape;
    shape.at[axis] = number(f, count);
    Index axes = shape_axes(&shape);
    return pick_along(f, x, build_gather(f->b, x->node, &shape, &axes, picks), axis, count, from,
                      0);
}

static void chains_of_movements_agree_with_index_loops(void **state) {
    static Array (*const moves[])(Fixture *, const Array *, int) = {
        transpose, transpose, reshape, reshape, reshape, slice, pad, repeat, gather};
    static const char *const names[RANK] = {"a", "b", "c", "d"};
    Fixture *f = *state;
    for (int trial = 0; trial < 600; trial++) {
        arena_free(&f->arena);
        fixture_restart(f);
        Array x = {0};
        Shape shape = {.rank = RANK};
        for (int d = 0; d < RANK; d++) {
            x.extents[d] = random_between(&f->random, trial % 8 ? 1 : 0, 6);
            shape.at[d] = random_between(&f->random, 0, 3) ? number(f, x.extents[d])
                                                           : symbol(f, names[d], x.extents[d]);
        }
        x.node = random_input(f, &shape);
        x.data = f->inputs[0];
        for (int step = 0; step < 8 && count_of(&x) < MOST_ELEMENTS; step++) {
            int move = random_between(&f->random, 0, COUNT_OF(moves) - 1);
            x = moves[move](f, &x, random_between(&f->random, 0, RANK - 1));
            const float *got = value_of(f, x.node);
            for (int d = 0; d < RANK; d++)
                assert_int_equal(expr_evaluate(x.node->shape.at[d], f->symbols, NULL),
                                 x.extents[d]);
            if (memcmp((const void *)got, (const void *)x.data, output_size(f)) != 0)
                fail_msg("trial %d differs after step %d", trial, step);
        }
    }
}

static void long_chains_stack_instead_of_growing(void **state) {
    Fixture *f = *state;
    Array x = {random_input(f, SHAPE(f, 2, 3, 5, 7)), {2, 3, 5, 7}, f->inputs[0]};
    for (int step = 0; step < 60; step++) {
        x = transpose(f, &x, step % RANK);
        x.node = build_reshape(f->b, x.node, SHAPE(f, 2, 3, 5, 7));
        memcpy(x.extents, (int64_t[]){2, 3, 5, 7}, sizeof(x.extents));
    }
    assert_int_equal(x.node->operands[0]->kind, NODE_VIEW);
    const float *got = value_of(f, x.node);
    assert_memory_equal(got, x.data, output_size(f));
}

static void a_constant_pick_is_a_view(void **state) {
    Fixture *f = *state;
    symbol(f, "seq", 3);
    Node *x = random_input(f, SHAPE(f, SYMBOL(0), 2));
    Index index = {2, {NULL, expr_index(0, number(f, 2))}};
    Node *row = build_gather(f->b, x, SHAPE(f, 2), &index, (Node *[]){INTS(f, -2), NULL});
    assert_int_equal(row->kind, NODE_VIEW);
    assert_memory_equal(value_of(f, row), (const float *)f->inputs[0] + 2, 2 * sizeof(float));
    f->symbols[0] = 1;
    assert_null(try_run(f));
    expect_failure(f, EAVES_ERROR_ARGUMENT, "index -2 is out of range");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(chains_of_movements_agree_with_index_loops),
        GRAPH_TEST(long_chains_stack_instead_of_growing),
        GRAPH_TEST(a_constant_pick_is_a_view),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
