// Fusion, layout and the memory plan change no bit of a random graph.
#include "support/bits.h"
#include "support/layers.h"

enum { GRAPHS = 8, STEPS = 28, MAX_ELEMENTS = 20000 };

typedef struct Grower {
    Fixture *f;
    Node *nodes[STEPS + 2];
    int count;
} Grower;

static int draw(Grower *g, int low, int high) {
    return random_between(&g->f->random, low, high);
}

// Mostly the newest, so that chains form.
static Node *any_node(Grower *g) {
    return g->nodes[draw(g, 0, 2) ? g->count - 1 : draw(g, 0, g->count - 1)];
}

// An earlier node of the same shape if there is one, or else something that broadcasts to it.
static Node *partner(Grower *g, const Node *x) {
    for (int i = draw(g, 0, g->count - 1); i < g->count - 1; i++)
        if (shape_equal(&g->nodes[i]->shape, &x->shape))
            return g->nodes[i];
    Shape shape = x->shape;
    for (int d = 0; d < shape.rank; d++)
        if (!expr_is_const(shape.at[d]) || draw(g, 0, 1))
            shape.at[d] = number(g->f, 1);
    return draw(g, 0, 1) ? random_constant(g->f, &shape) : plain_input(g->f, &shape);
}

static Node *moved(Grower *g, Node *x, int axis) {
    Builder *b = g->f->b;
    Shape shape = x->shape;
    int other = (axis + 1) % 4, order[] = {0, 1, 2, 3}, step = draw(g, 1, 2);
    Expr zero = number(g->f, 0), pads[] = {zero, zero, zero, zero};
    switch (draw(g, 0, 5)) {
    case 0:
        order[axis] = other;
        order[other] = axis;
        return build_transpose(b, x, order);
    case 1:
        shape.at[axis] = x->shape.at[other];
        shape.at[other] = x->shape.at[axis];
        return build_reshape(b, x, &shape);
    case 2:
        shape.at[other] = expr_mul(shape.at[other], shape.at[axis]);
        shape.at[axis] = number(g->f, 1);
        return build_reshape(b, x, &shape);
    case 3:
        return build_slice(b, x, axis, expr_add_int(shape.at[axis], -1),
                           expr_ceil_div_int(shape.at[axis], step), -step);
    case 4:
        pads[axis] = number(g->f, step);
        return build_pad(b, x, pads, pads, build_scalar(b, DTYPE_F32, 0.25));
    default:
        return build_concat(b, 2, (Node *[]){build_broadcast(b, partner(g, x), &shape), x}, axis);
    }
}

static Node *grown(Grower *g, Node *x) {
    Fixture *f = g->f;
    int axis = draw(g, 0, 3);
    AxisSet axes = (AxisSet)draw(g, 1, 15);
    Window window = {3, draw(g, 1, 2), 1};
    bool fixed_channels = expr_is_const(x->shape.at[1]);
    int channels = (int)x->shape.at[1]->value;
    switch (draw(g, 0, 15)) {
    case 0: return layer_relu(f, x);
    case 1: return build_unary(f->b, OP_TANH, x);
    case 2:
    case 3: return build_binary(f->b, OP_ADD, x, partner(g, x));
    case 4: return build_binary(f->b, OP_MUL, partner(g, x), x);
    case 5: return build_reduce(f->b, draw(g, 0, 1) ? OP_ADD : OP_MAX, x, 1U << axis, true);
    case 6: return draw(g, 0, 1) ? layer_softmax(f, x, axis) : layer_norm(f, x, axes);
    case 7: return expr_is_const(x->shape.at[3]) ? layer_dense(f, x, draw(g, 1, 20)) : x;
    case 8: return fixed_channels ? layer_conv(f, x, draw(g, 1, 20), 1, window) : x;
    case 9:
        return fixed_channels ? layer_conv(f, x, channels * draw(g, 1, 2), channels, window) : x;
    case 10:
        return draw(g, 0, 1) ? layer_pool(f, x, OP_MAX, window) : build_scan(f->b, OP_ADD, x, axis);
    case 11: return build_matmul(f->b, x, build_transpose(f->b, x, (int[]){0, 1, 3, 2}));
    default: return moved(g, x, axis);
    }
}

static void random_graph(Fixture *f) {
    Grower g = {f,
                {plain_input(f, SHAPE(f, 2, 6, 5, 9)),
                 plain_input(f, SHAPE(f, SYMBOL(0), 4, SYMBOL(1), 8))},
                2};
    f->b->origin = "random";
    while (g.count < COUNT_OF(g.nodes)) {
        Node *x = grown(&g, any_node(&g));
        Expr count = shape_count(f->graph->pool, &x->shape);
        if (expr_evaluate(count, (int64_t[]){3, 7, 1}, NULL) > MAX_ELEMENTS)
            continue;
        g.nodes[g.count++] = x;
        if (g.count == COUNT_OF(g.nodes) || !draw(&g, 0, 4))
            add_output(f, x);
    }
}

static void random_graphs_keep_their_bits(void **state) {
    (void)state;
    for (int i = 0; i < GRAPHS; i++)
        expect_same_bits(&(Trial){
            .build = random_graph,
            .seed = first_seed() + (uint64_t)i,
            .math = i % 4 == 3 ? MATH_STRICT : MATH_REPRO,
            .target = i % 8 == 5 ? target_find("generic") : NULL,
            .schedules = i % 2 ? SCHEDULES_RANDOM : SCHEDULES_DEFAULT,
            .skipped =
                i % 4 == 2 ? (unsigned)(first_seed() * 7 + (uint64_t)i * 13) % (ALL_STEPS + 1) : 0,
            .threads = 1 + i % 3,
            .runs = 2,
            .symbols = {{3, 7, 1}, {1, 1, 1}}});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_graphs_keep_their_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
