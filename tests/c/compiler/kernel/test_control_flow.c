// Random nests of branches, loops, data-dependent extents, scatters and sorts, compiled and held to
// the interpreter. Every value is a matrix of WIDTH columns, whose rows may depend on the data.
#include "support/bits.h"

enum { WIDTH = 5, MAX_VALUES_IN_SCOPE = 64, SEEDS = 12, DEPTH = 3 };

typedef struct Scope {
    Fixture *f;
    int depth, count;
    Node *values[MAX_VALUES_IN_SCOPE];
} Scope;

static void grow(Scope *scope, int steps);

static int draw(const Scope *scope, int low, int high) {
    return random_between(&scope->f->random, low, high);
}

static Node *any(const Scope *scope) {
    return scope->values[draw(scope, 0, scope->count - 1)];
}

static Node *newest(const Scope *scope) {
    return scope->values[scope->count - 1];
}

static void keep(Scope *scope, Node *x) {
    scope->values[scope->count++] = x;
}

static Node *column_sums(Builder *b, Node *x) {
    return build_reduce(b, OP_ADD, x, 1, true);
}

static Node *is_positive(Builder *b, Node *x) {
    return build_binary(b, OP_LT, build_scalar(b, DTYPE_F32, 0),
                        build_reduce(b, OP_ADD, x, 3, false));
}

// From 0 to `most`, by the data.
static Node *some_count(Builder *b, Node *x, int most) {
    Node *large = build_binary_scalar(b, OP_MUL, build_reduce(b, OP_ADD, x, 3, false), 100);
    Node *whole = build_cast(b, build_unary(b, OP_ABS, large), DTYPE_I32);
    return build_binary_scalar(b, OP_REM, whole, most + 1);
}

static Node *sorted_rows(Builder *b, Node *x) {
    Node *keys = build_cast(b, build_binary_scalar(b, OP_MUL, x, 4), DTYPE_I8);
    Node *order = build_transpose(b, build_argsort(b, build_transpose(b, keys, (int[]){1, 0})),
                                  (int[]){1, 0});
    Index axes = shape_axes(&x->shape);
    return build_gather(b, x, &x->shape, &axes, (Node *[]){order, NULL});
}

// Many updates go to one place.
static Node *scattered(const Scope *scope, Node *x) {
    Builder *b = scope->f->b;
    Node *data = build_concat(b, 2,
                              (Node *[]){
                                  any(scope),
                                  column_sums(b, x),
                              },
                              0);
    data = build_concat(b, 2, (Node *[]){data, column_sums(b, data)}, 0);
    Node *source = draw(scope, 0, 1) ? x : build_reduce(b, OP_ADD, x, 2, true);
    Node *picks = build_cast(b, build_binary_scalar(b, OP_MUL, source, 9), DTYPE_I64);
    Index axes = shape_axes(&x->shape);
    const Op *combine = draw(scope, 0, 1) ? &(Op){OP_ADD} : NULL;
    return build_scatter(b, data, x, &axes,
                         (Node *[]){build_binary_scalar(b, OP_REM, picks, 2), NULL}, combine);
}

static const char *build_branch(Builder *b, void *state, bool taken, bool certain, Node **results) {
    (void)certain;
    (void)b;
    Scope inner = *(Scope *)state;
    inner.depth++;
    grow(&inner, draw(&inner, 0, 2 + taken));
    results[0] = newest(&inner);
    results[1] = any(&inner);
    return NULL;
}

typedef struct Body {
    const Scope *outer;
    Random random; // so that each attempt builds the same body
    bool breaks;
} Body;

static Node *build_body(Builder *b, void *state, Expr counter, Node **carried, Node **stacked) {
    const Body *body = state;
    Scope inner = *body->outer;
    inner.f->random = body->random;
    inner.depth++;
    Node *step = build_cast(b, build_iota(b, &(Shape){0}, counter), DTYPE_F32);
    keep(&inner, carried[1]);
    keep(&inner, carried[0]);
    keep(&inner, build_binary(b, OP_SUB, carried[0], step));
    grow(&inner, draw(&inner, 0, 2));
    Node *x = newest(&inner);
    carried[1] = any(&inner);
    carried[0] = build_slice(b, x, 0, build_extent(b, 0), expr_min_int(x->shape.at[0], 20), 1);
    stacked[0] = column_sums(b, x);
    // One row, though that cannot be proved.
    Expr one = build_read_extent(b, build_binary_scalar(b, OP_MAX, some_count(b, x, 1), 1));
    stacked[1] = build_broadcast(b, stacked[0], &(Shape){2, {one, build_extent(b, WIDTH)}});
    return body->breaks ? is_positive(b, x) : NULL;
}

static void add_loop(Scope *scope) {
    Builder *b = scope->f->b;
    Node *carried[2], *stacked[2];
    for (int i = 0; i < 2; i++)
        carried[i] = any(scope);
    Loop loop = {.body = build_body,
                 .carried_count = 2,
                 .stacked_count = 2,
                 .carried = carried,
                 .stacked = stacked};
    loop.trips = draw(scope, 0, 1) ? build_read_extent(b, some_count(b, any(scope), 3))
                                   : expr_min_int(b->graph->symbols.items[1], 3);
    loop.condition = draw(scope, 0, 3) ? NULL : is_positive(b, any(scope));
    Body body = {.outer = scope, .breaks = draw(scope, 0, 1)};
    body.random = scope->f->random;
    loop.state = &body;
    build_loop(b, &loop);
    keep(scope, carried[1]);
    keep(scope, build_squeeze(b, stacked[0], 2));
    Node *total = build_reduce(b, OP_ADD, stacked[1], 7, false);
    keep(scope, build_binary(b, OP_ADD, carried[0], total));
}

static void grow(Scope *scope, int steps) {
    Builder *b = scope->f->b;
    for (int i = 0; i < steps && !diag_failed(b->diag); i++) {
        Node *x = draw(scope, 0, 1) ? newest(scope) : any(scope), *results[2];
        Node *y = any(scope);
        switch (draw(scope, 0, scope->depth < DEPTH - 1 ? 8 : 5)) {
        case 0: keep(scope, build_binary(b, OP_SUB, x, column_sums(b, y))); break;
        case 1: keep(scope, build_concat(b, 2, (Node *[]){x, column_sums(b, y)}, 0)); break;
        case 2: keep(scope, build_unary(b, OP_TANH, build_matmul(b, x, scope->values[0]))); break;
        case 3: {
            Expr rows = expr_min(x->shape.at[0], build_read_extent(b, some_count(b, y, 6)));
            keep(scope, build_slice(b, x, 0, build_extent(b, 0), rows, 1));
            break;
        }
        case 4: keep(scope, sorted_rows(b, x)); break;
        case 5: keep(scope, scattered(scope, x)); break;
        case 6:
            build_if(b, is_positive(b, x), build_branch, scope, 2, results);
            keep(scope, results[1]);
            keep(scope, results[0]);
            break;
        default: add_loop(scope);
        }
    }
}

static void build_nest(Fixture *f) {
    Scope scope = {.f = f};
    keep(&scope, plain_input(f, SHAPE(f, WIDTH, WIDTH)));
    keep(&scope, plain_input(f, SHAPE(f, SYMBOL(0), WIDTH)));
    grow(&scope, 5);
    add_output(f, newest(&scope));
    add_output(f, any(&scope));
    add_output(f, any(&scope));
}

static void test_nests_keep_their_bits(void **state) {
    (void)state;
    for (uint64_t seed = first_seed(); seed < first_seed() + SEEDS; seed++)
        expect_same_bits(&(Trial){.build = build_nest,
                                  .seed = seed,
                                  .math = MATH_REPRO,
                                  .skipped = seed % 4 == 3 ? ALL_STEPS : 0,
                                  .schedules = seed % 4 == 2 ? SCHEDULES_RANDOM : SCHEDULES_DEFAULT,
                                  .threads = 2,
                                  .runs = 4,
                                  .symbols = {{3, 2}, {0, 3}, {37, 3}, {1, 0}}});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_nests_keep_their_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
