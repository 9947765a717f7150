#include "support/layers.h"

// Pads `x`, and gives the shape [n, c, rows, columns, size, size] of its windows.
static Node *pad_for_windows(Fixture *f, Node *x, Window window, double fill, Shape *domain) {
    Expr zero = number(f, 0), pad = number(f, window.pad), pads[] = {zero, zero, pad, pad};
    x = build_pad(f->b, x, pads, pads, build_scalar(f->b, x->dtype, fill));
    *domain = (Shape){6, {x->shape.at[0], x->shape.at[1]}};
    for (int d = 2; d < 4; d++) {
        domain->at[d] = expr_add_int(
            expr_div_int(expr_add_int(x->shape.at[d], -window.size), window.stride), 1);
        domain->at[d + 2] = number(f, window.size);
    }
    return x;
}

static Index window_index(const Index *i, Expr channel, Window window) {
    return (Index){4,
                   {i->at[0], channel, expr_add(expr_mul_int(i->at[2], window.stride), i->at[4]),
                    expr_add(expr_mul_int(i->at[3], window.stride), i->at[5])}};
}

Node *layer_conv(Fixture *f, Node *x, int outputs, int groups, Window window) {
    int64_t channels = x->shape.at[1]->value / groups;
    Shape domain;
    x = pad_for_windows(f, x, window, 0, &domain);
    domain.at[1] = number(f, outputs);
    domain.at[domain.rank++] = number(f, channels);
    Index i = shape_axes(&domain);
    Expr channel =
        expr_add(expr_mul_int(expr_div_int(i.at[1], outputs / groups), channels), i.at[6]);
    Index pixel = window_index(&i, channel, window),
          tap = {4, {i.at[1], i.at[6], i.at[4], i.at[5]}};
    Node *filter = random_constant(f, SHAPE(f, outputs, channels, window.size, window.size));
    Node *windows = build_view(f->b, x, &domain, &pixel);
    Node *sums = build_contract(f->b, windows, build_view(f->b, filter, &domain, &tap), 3);
    return build_binary(f->b, OP_ADD, sums, random_constant(f, SHAPE(f, outputs, 1, 1)));
}

Node *layer_pool(Fixture *f, Node *x, Op op, Window window) {
    Shape domain;
    x = pad_for_windows(f, x, window, op_identity(op, DTYPE_F32).f32, &domain);
    Index i = shape_axes(&domain), pixel = window_index(&i, i.at[1], window);
    return build_reduce_window(f->b, op, build_view(f->b, x, &domain, &pixel), 2);
}

Node *layer_dense(Fixture *f, Node *x, int outputs) {
    Node *weights = random_constant(f, SHAPE(f, x->shape.at[x->shape.rank - 1]->value, outputs));
    Node *sums = build_matmul(f->b, x, weights);
    return build_binary(f->b, OP_ADD, sums, random_constant(f, SHAPE(f, outputs)));
}

Node *layer_relu(Fixture *f, Node *x) {
    return build_binary_scalar(f->b, OP_MAX, x, 0);
}

Node *layer_gelu(Fixture *f, Node *x) {
    Node *erf = build_unary(f->b, OP_ERF, build_binary_scalar(f->b, OP_DIV, x, 1.41421356));
    Node *scaled = build_binary(f->b, OP_MUL, x, build_binary_scalar(f->b, OP_ADD, erf, 1));
    return build_binary_scalar(f->b, OP_MUL, scaled, 0.5);
}

Node *layer_softmax(Fixture *f, Node *x, int axis) {
    Node *largest = build_reduce(f->b, OP_MAX, x, 1U << axis, true);
    Node *e = build_unary(f->b, OP_EXP, build_binary(f->b, OP_SUB, x, largest));
    return build_binary(f->b, OP_DIV, e, build_reduce(f->b, OP_ADD, e, 1U << axis, true));
}

static Node *scaled_sum(Fixture *f, Node *x, AxisSet axes) {
    return build_binary_scalar(f->b, OP_DIV, build_reduce(f->b, OP_ADD, x, axes, true), 24);
}

Node *layer_norm(Fixture *f, Node *x, AxisSet axes) {
    Node *centred = build_binary(f->b, OP_SUB, x, scaled_sum(f, x, axes));
    Node *variance = scaled_sum(f, build_binary(f->b, OP_MUL, centred, centred), axes);
    Node *spread = build_unary(f->b, OP_SQRT, build_binary_scalar(f->b, OP_ADD, variance, 1e-5));
    return build_binary(f->b, OP_DIV, centred, spread);
}

Node *layer_attention(Fixture *f, Node *x, int heads) {
    static const int heads_first[] = {0, 2, 1, 3}, keys_last[] = {0, 2, 3, 1};
    int width = (int)x->shape.at[2]->value;
    Shape split = {4, {x->shape.at[0], x->shape.at[1], number(f, heads), number(f, width / heads)}};
    Node *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = build_transpose(f->b, build_reshape(f->b, layer_dense(f, x, width), &split),
                                   i == 1 ? keys_last : heads_first);
    Node *scores = build_binary_scalar(f->b, OP_MUL, build_matmul(f->b, parts[0], parts[1]), 0.125);
    Node *mixed = build_matmul(f->b, layer_softmax(f, scores, 3), parts[2]);
    return layer_dense(f, build_reshape(f->b, build_transpose(f->b, mixed, heads_first), &x->shape),
                       width);
}
