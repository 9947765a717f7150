// The optimizers of the training domain. Each takes a learning rate, the number of earlier steps,
// and then lists of equal length: the tensors, their gradients, and each kind of state. It gives
// the lists again, without the gradients.
#include "compiler/import/onnx/formula.h"

enum { FIRST_LIST = 2, MAX_STATES = 2 };

// One tensor's step. A rule replaces `x` and `states`.
typedef struct Update {
    Node *rate, *steps;
    Node *x, *gradient, *states[MAX_STATES];
} Update;

static float required_float(Call *c, const char *name) {
    if (!attr_given(c, name))
        call_fail(c, "the attribute '%s' is missing", name);
    return attr_float(c, name, 0);
}

static Node *optimize(Builder *b, Call *c, int states, void (*rule)(Builder *, Call *, Update *)) {
    int count = (c->input_count - FIRST_LIST) / (2 + states);
    if (c->input_count != FIRST_LIST + count * (2 + states) ||
        c->output_count != count * (1 + states))
        call_fail(c, "each tensor needs %d inputs and %d outputs", 2 + states, 1 + states);
    for (int i = 0; i < count; i++) {
        Node *x = formula_floats(c, FIRST_LIST + i, 0, MAX_VALUE_RANK);
        Node *penalty = times(b, x, attr_float(c, "norm_coefficient", 0));
        Update u = {.x = x, .gradient = add(b, penalty, c->in[FIRST_LIST + count + i])};
        u.rate = build_cast(b, input_scalar(c, 0), x->dtype);
        u.steps = build_cast(b, input_scalar(c, 1), x->dtype);
        for (int s = 0; s < states; s++)
            u.states[s] = c->in[FIRST_LIST + (2 + s) * count + i];
        rule(b, c, &u);
        c->out[i] = u.x;
        for (int s = 0; s < states; s++)
            c->out[(1 + s) * count + i] = u.states[s];
    }
    return c->out[0];
}

static Node *after_first_step(Builder *b, const Update *u, Node *later, Node *first) {
    return where(b, less(b, like(b, u->x, 0), u->steps), later, first);
}

// x - rate * direction / (sqrt(squares) + epsilon)
static Node *scaled_step(Builder *b, Call *c, Node *x, Node *rate, Node *direction, Node *squares) {
    Node *size = plus(b, square_root(b, squares), attr_float(c, "epsilon", 1e-6F));
    return sub(b, x, mul(b, rate, divide(b, direction, size)));
}

static void adagrad_rule(Builder *b, Call *c, Update *u) {
    Node *decay = plus(b, times(b, u->steps, attr_float(c, "decay_factor", 0)), 1);
    u->states[0] = add(b, u->states[0], mul(b, u->gradient, u->gradient));
    u->x = scaled_step(b, c, u->x, divide(b, u->rate, decay), u->gradient, u->states[0]);
}

static Node *moving_average(Builder *b, Node *average, Node *x, double kept) {
    return add(b, times(b, average, kept), times(b, x, 1 - kept));
}

// 1 - kept ** steps
static Node *filled(Builder *b, const Update *u, double kept) {
    return sub(b, like(b, u->x, 1), build_binary(b, OP_POW, like(b, u->x, kept), u->steps));
}

static void adam_rule(Builder *b, Call *c, Update *u) {
    double alpha = attr_float(c, "alpha", 0.9F), beta = attr_float(c, "beta", 0.999F);
    u->states[0] = moving_average(b, u->states[0], u->gradient, alpha);
    u->states[1] = moving_average(b, u->states[1], mul(b, u->gradient, u->gradient), beta);
    Node *correction = divide(b, square_root(b, filled(b, u, beta)), filled(b, u, alpha));
    Node *rate = after_first_step(b, u, mul(b, u->rate, correction), u->rate);
    u->x = times(b, scaled_step(b, c, u->x, rate, u->states[0], u->states[1]),
                 1 - attr_float(c, "norm_coefficient_post", 0));
}

static void momentum_rule(Builder *b, Call *c, Update *u) {
    double alpha = required_float(c, "alpha"), beta = required_float(c, "beta");
    Node *push = after_first_step(b, u, times(b, u->gradient, beta), u->gradient);
    Node *direction = u->states[0] = add(b, times(b, u->states[0], alpha), push);
    if (attr_choice(c, "mode", (const char *[]){"standard", "nesterov", NULL}))
        direction = add(b, u->gradient, times(b, direction, alpha));
    u->x = sub(b, u->x, mul(b, u->rate, direction));
}

static Node *adagrad(Builder *b, Call *c) {
    return optimize(b, c, 1, adagrad_rule);
}

static Node *adam(Builder *b, Call *c) {
    return optimize(b, c, 2, adam_rule);
}

static Node *momentum(Builder *b, Call *c) {
    return optimize(b, c, 1, momentum_rule);
}

const Operator onnx_optimizers[] = {
    {"ai.onnx.preview.training.Adagrad", adagrad, 1, 5, MANY, 0},
    {"ai.onnx.preview.training.Adam", adam, 1, 6, MANY, 0},
    {"ai.onnx.preview.training.Momentum", momentum, 1, 5, MANY, 0},
    {0},
};
