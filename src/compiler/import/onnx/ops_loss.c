// Losses. The scores are [batch, class, ...], and the targets [batch, ...].
#include "compiler/import/onnx/formula.h"

typedef enum LossReduction { LOSS_MEAN, LOSS_SUM, LOSS_NONE } LossReduction;

static Node *loss(Builder *b, Call *c, Node *log_probabilities) {
    static const char *const reductions[] = {"mean", "sum", "none", NULL};
    LossReduction reduction = (LossReduction)attr_choice(c, "reduction", reductions);
    Node *x = c->in[0];
    Shape samples = {x->shape.rank - 1, {x->shape.at[0]}};
    for (int d = 1; d < samples.rank; d++)
        samples.at[d] = x->shape.at[d + 1];
    Node *target = formula_shaped(c, formula_indices(c, 1, 1, MAX_VALUE_RANK), &samples,
                                  "it needs one target for each sample");
    Node *ignored = formula_full(b, &samples, DTYPE_BOOL, 0), *zero = like(b, x, 0);
    if (attr_given(c, "ignore_index")) {
        Expr index = build_extent(b, attr_int(c, "ignore_index", 0));
        ignored = equal(b, target, formula_extent(b, index, DTYPE_I64));
        target = where(b, ignored, like(b, target, 0), target);
    }
    Node *weight = like(b, x, 1);
    if (c->in[2])
        weight = formula_take(c, formula_per_channel(c, 2, x->shape.at[1], 2), target, 0);
    Node *picked = formula_take_along(b, log_probabilities, build_unsqueeze(b, target, 1U << 1), 1);
    Node *losses = mul(b, negated(b, build_squeeze(b, picked, 1U << 1)), weight);
    losses = where(b, ignored, zero, losses);
    if (reduction == LOSS_NONE)
        return losses;
    AxisSet all = axes_from(losses, 0);
    Node *sum = build_reduce(b, OP_ADD, losses, all, false);
    if (reduction == LOSS_SUM)
        return sum;
    return divide(b, sum, build_reduce(b, OP_ADD, where(b, ignored, zero, weight), all, false));
}

static Node *negative_log_likelihood(Builder *b, Call *c) {
    return loss(b, c, formula_floats(c, 0, 2, MAX_VALUE_RANK));
}

static Node *softmax_cross_entropy(Builder *b, Call *c) {
    Node *logs = formula_log_softmax(b, formula_floats(c, 0, 2, MAX_VALUE_RANK), 1U << 1);
    if (c->output_count > 1)
        c->out[1] = logs;
    return loss(b, c, logs);
}

const Operator onnx_losses[] = {
    {"NegativeLogLikelihoodLoss", negative_log_likelihood, 12, 2, 3, 0},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy, 12, 2, 3, 0},
    {0},
};
