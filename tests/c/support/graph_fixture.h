// An empty graph for each test, and short ways to fill and run it.
#ifndef EAVES_TESTS_GRAPH_FIXTURE_H
#define EAVES_TESTS_GRAPH_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "compiler/graph/builder.h"
#include "compiler/graph/interpret.h"
#include "support/random.h"

enum { FIXTURE_PORTS = 8 };

typedef struct Fixture {
    Arena arena;
    Diag diag;
    Graph *graph;
    Builder builder;
    Builder *b;
    Random random;
    int64_t symbols[FIXTURE_PORTS];
    const void *inputs[FIXTURE_PORTS];
} Fixture;

// Starts another graph, and forgets any failure.
static inline void fixture_restart(Fixture *f) {
    diag_clear(&f->diag);
    f->graph = graph_new(&f->arena);
    f->builder = builder_new(f->graph, &f->diag);
    f->b = &f->builder;
}

static inline int fixture_setup(void **state) {
    Fixture *f = *state = calloc(1, sizeof(Fixture));
    if (f)
        fixture_restart(f);
    return !f;
}

static inline int fixture_teardown(void **state) {
    Fixture *f = *state;
    diag_clear(&f->diag);
    arena_free(&f->arena);
    free(f);
    return 0;
}

#define GRAPH_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

// A new symbol, with the value that it has in runs.
static inline Expr symbol(Fixture *f, const char *name, int64_t value) {
    f->symbols[f->graph->symbols.count] = value;
    return build_symbol(f->b, name);
}

static inline Expr number(Fixture *f, int64_t value) {
    return build_extent(f->b, value);
}

// An extent for SHAPE that stands for symbol number `n`.
#define SYMBOL(n) (INT64_MIN + (n))

static inline Shape *shape_from(Fixture *f, int rank, const int64_t *extents) {
    Shape *shape = ARENA_NEW(&f->arena, Shape, 1);
    shape->rank = rank;
    for (int d = 0; d < rank; d++)
        shape->at[d] = extents[d] < SYMBOL(FIXTURE_PORTS)
                           ? f->graph->symbols.items[extents[d] - SYMBOL(0)]
                           : number(f, extents[d]);
    return shape;
}

#define COUNTED(Type, ...) COUNT_OF(((Type[]){__VA_ARGS__})), ((Type[]){__VA_ARGS__})
#define SHAPE(f, ...) shape_from(f, COUNTED(int64_t, __VA_ARGS__))

static inline Node *ints_from(Fixture *f, int count, const int64_t *values) {
    return build_constant(f->b, DTYPE_I64, SHAPE(f, count),
                          arena_copy(&f->arena, values, (size_t)count * sizeof(int64_t)));
}

// A literal i64 vector.
#define INTS(f, ...) ints_from(f, COUNTED(int64_t, __VA_ARGS__))

static inline int64_t element_count(Fixture *f, const Shape *shape) {
    return expr_evaluate(shape_count(f->graph->pool, shape), f->symbols, NULL);
}

static inline float *random_floats(Fixture *f, int64_t count) {
    float *data = ARENA_NEW(&f->arena, float, count);
    for (int64_t i = 0; i < count; i++)
        data[i] = random_float(&f->random);
    return data;
}

static inline Node *random_constant(Fixture *f, const Shape *shape) {
    return build_constant(f->b, DTYPE_F32, shape, random_floats(f, element_count(f, shape)));
}

static inline Node *input(Fixture *f, DType dtype, const Shape *shape, const void *data) {
    f->inputs[f->graph->inputs.count] = data;
    return build_input(f->b, "x", dtype, shape);
}

static inline Node *random_input(Fixture *f, const Shape *shape) {
    return input(f, DTYPE_F32, shape, random_floats(f, element_count(f, shape)));
}

static inline Node *output_node(const Fixture *f) {
    return f->graph->outputs.items[0].node;
}

static inline size_t output_size(Fixture *f) {
    const Node *node = output_node(f);
    return (size_t)element_count(f, &node->shape) * (size_t)dtype_size(node->dtype);
}

// Verifies and interprets the graph. Gives the first output, or NULL if the run fails.
static inline void *try_run(Fixture *f) {
    bool sound = !diag_failed(&f->diag) && graph_verify(f->graph, &f->diag);
    if (!sound)
        fail_msg("%s", diag_message(&f->diag));
    void *outputs[FIXTURE_PORTS] = {0};
    for (int i = 0; i < f->graph->outputs.count; i++)
        outputs[i] =
            ARENA_NEW(&f->arena, Scalar, element_count(f, &f->graph->outputs.items[i].node->shape));
    return interpret_graph(f->graph, f->symbols, f->inputs, outputs, &f->diag) ? outputs[0] : NULL;
}

static inline void *run(Fixture *f) {
    void *result = try_run(f);
    if (!result) {
        fail_msg("%s", diag_message(&f->diag));
        abort(); // not reached, which cmocka does not tell the analyser
    }
    return result;
}

// Makes `x` the only output.
static inline void set_output(Fixture *f, Node *x) {
    f->graph->outputs.count = 0;
    build_output(f->b, "y", x);
}

static inline void *value_of(Fixture *f, Node *x) {
    set_output(f, x);
    return run(f);
}

static inline int count_kind(const Fixture *f, NodeKind kind) {
    int count = 0;
    for (int i = 0; i < f->graph->nodes.count; i++)
        count += f->graph->nodes.items[i]->kind == kind;
    return count;
}

// Expects a failure whose message holds `part`, and clears it.
static inline void expect_failure(Fixture *f, eaves_status status, const char *part) {
    if (!strstr(diag_message(&f->diag), part))
        fail_msg("expected \"%s\" in \"%s\"", part, diag_message(&f->diag));
    assert_int_equal(f->diag.status, status);
    diag_clear(&f->diag);
}

#endif
