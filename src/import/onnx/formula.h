// Short spellings of the builder's calls, so that an operator reads like its formula, and the
// pieces of formulas that several families share.
#ifndef EAVES_IMPORT_ONNX_FORMULA_H
#define EAVES_IMPORT_ONNX_FORMULA_H

#include "import/onnx/operator.h"

static inline Node *add(Builder *b, Node *x, Node *y) {
    return build_binary(b, OP_ADD, x, y);
}

static inline Node *sub(Builder *b, Node *x, Node *y) {
    return build_binary(b, OP_SUB, x, y);
}

static inline Node *mul(Builder *b, Node *x, Node *y) {
    return build_binary(b, OP_MUL, x, y);
}

static inline Node *divide(Builder *b, Node *x, Node *y) {
    return build_binary(b, OP_DIV, x, y);
}

static inline Node *less(Builder *b, Node *x, Node *y) {
    return build_binary(b, OP_LT, x, y);
}

static inline Node *equal(Builder *b, Node *x, Node *y) {
    return build_binary(b, OP_EQ, x, y);
}

static inline Node *where(Builder *b, Node *condition, Node *x, Node *y) {
    return build_ternary(b, OP_SELECT, condition, x, y);
}

// A scalar of the type of `x`.
static inline Node *like(Builder *b, const Node *x, double value) {
    return build_scalar(b, x->dtype, value);
}

static inline Node *plus(Builder *b, Node *x, double y) {
    return build_binary_scalar(b, OP_ADD, x, y);
}

static inline Node *times(Builder *b, Node *x, double y) {
    return build_binary_scalar(b, OP_MUL, x, y);
}

static inline Node *reciprocal(Builder *b, Node *x) {
    return divide(b, like(b, x, 1), x);
}

static inline Node *is_nan(Builder *b, Node *x) {
    return build_unary(b, OP_NOT, equal(b, x, x));
}

// The axes from `first` to the last of `x`.
static inline AxisSet axes_from(const Node *x, int first) {
    return ((1U << x->shape.rank) - 1) >> first << first;
}

// An extent as a scalar. It is never a literal, not even when it is constant, so that no pass can
// round differently because a dimension was bound.
Node *formula_extent(Builder *b, Expr extent, DType dtype);
// 0, 1, ... along an axis of `shape`, as an i64 tensor that broadcasts to that shape.
Node *formula_positions(Builder *b, const Shape *shape, int axis);
Node *formula_mean(Builder *b, Node *x, AxisSet axes, bool keep_axes);
// Operand `i`, a vector with an element for each channel, shaped to broadcast along axis 1 of a
// tensor of `rank` axes.
Node *formula_per_channel(Call *c, int i, Expr channels, int rank);
// The elements of `data` at `indices` along an axis, as in numpy.take.
Node *formula_take(Call *c, Node *data, Node *indices, int axis);
// x ** exponent, by multiplication and square roots where the exponent allows.
Node *formula_power(Builder *b, Node *x, double exponent);
// log(1 + x), accurate near 0.
Node *formula_log1p(Builder *b, Node *x);

#endif
