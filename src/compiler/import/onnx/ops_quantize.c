// Linear quantisation, and the products of quantised tensors. Their sums are exact, in i32.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "compiler/import/onnx/formula.h"
#include "compiler/import/onnx/narrow.h"

static bool has_one_element(Builder *b, const Node *x) {
    return expr_equals_int(shape_count(b->graph->pool, &x->shape), 1);
}

// Scales and zero points.

// Operand `i`, if it is a scalar or a vector, shaped to broadcast along an axis of `x`.
static Node *along_axis(Builder *b, Call *c, int i, const Shape *shape, int64_t axis) {
    if (!c->in[i] || has_one_element(b, c->in[i]))
        return input_scalar(c, i);
    Node *vector = input_ranked(c, i, 1, 1);
    int along = call_axis(c, axis, shape->rank);
    build_same_extent(b, vector->shape.at[0], shape->at[along],
                      "a scale or zero point needs one element, or one for each along its axis");
    return build_unsqueeze(b, vector, ((1U << (shape->rank - along)) - 1) & ~1U);
}

// Operand `i` of QuantizeLinear or DequantizeLinear, shaped to broadcast against the first.
static Node *parameter(Builder *b, Call *c, int i) {
    const Shape *shape = &c->in[0]->shape;
    int64_t axis = attr_int(c, "axis", 1), block = attr_int(c, "block_size", 0);
    if (block < 0)
        call_fail(c, "block_size is %" PRId64 ", and may not be negative", block);
    if (!block || !c->in[i] || has_one_element(b, c->in[i]))
        return along_axis(b, c, i, shape, axis);
    Node *blocks = input_ranked(c, i, shape->rank, shape->rank);
    int along = call_axis(c, axis, shape->rank);
    for (int d = 0; d < shape->rank; d++)
        build_same_extent(b, blocks->shape.at[d],
                          d == along ? expr_ceil_div_int(shape->at[d], block) : shape->at[d],
                          "a scale or zero point needs one element for each block");
    Index index = shape_axes(shape);
    index.at[along] = expr_div_int(index.at[along], block);
    return build_view(b, blocks, shape, &index);
}

// Operand `i` for each row of a matrix, or, with `axis` -1, for each column.
static Node *matrix_parameter(Builder *b, Call *c, int i, const Node *matrix, int axis) {
    Node *given = c->in[i];
    if (!given || given->shape.rank < 2 || has_one_element(b, given))
        return along_axis(b, c, i, &matrix->shape, axis);
    input_ranked(c, i, 2, matrix->shape.rank);
    build_same_extent(b, given->shape.at[given->shape.rank - 3 - axis], build_extent(b, 1),
                      "a scale or zero point may not vary along the summed axis");
    return given;
}

// The formulas.

// x - zero_point, in i32 if they are integers and otherwise in f32. `zero_point` may be NULL.
static Node *centred(Builder *b, Call *c, Node *x, Node *zero_point) {
    DType type = dtype_is_float(x->dtype) ? DTYPE_F32 : DTYPE_I32;
    call_settle(c);
    if (zero_point && zero_point->dtype != x->dtype)
        call_fail(c, "a tensor of %s has a zero point of %s", dtype_info(x->dtype)->name,
                  dtype_info(zero_point->dtype)->name);
    x = build_cast(b, x, type);
    return zero_point ? sub(b, x, build_cast(b, zero_point, type)) : x;
}

// saturate(round(x) + zero_point), for an f32 `x`.
static Node *quantized(Builder *b, Node *x, Node *zero_point, DType to, bool saturate) {
    if (!dtype_is_float(to))
        x = build_unary(b, OP_ROUND, x);
    if (zero_point)
        x = add(b, x, build_cast(b, zero_point, DTYPE_F32));
    if (dtype_is_narrow(to) && !dtype_is_float(to)) {
        double lowest = scalar_to_double(to, scalar_from_double(to, -INFINITY));
        x = build_binary_scalar(b, OP_AT_LEAST, x, lowest);
        x = build_binary_scalar(b, OP_AT_MOST, x, lowest + (1 << dtype_info(to)->bits) - 1);
    }
    return saturate ? narrow_saturating_cast(b, x, to) : build_cast(b, x, to);
}

// The type that an attribute names, where 0 stands for none.
static DType attr_type(Call *c, const char *name, DType absent) {
    int64_t code = attr_int(c, name, 0);
    return code ? call_dtype(c, code) : absent;
}

// The type for arithmetic with a scale, which may be an integer or a bare exponent.
static DType scale_type(const Node *scale) {
    return dtype_is_float(scale->dtype) && dtype_size(scale->dtype) > 1 ? scale->dtype : DTYPE_F32;
}

static Node *quantize(Builder *b, Call *c) {
    DType to = attr_type(c, "output_dtype", c->in[2] ? c->in[2]->dtype : DTYPE_U8);
    if (c->in[2] && c->in[2]->dtype != to)
        call_fail(c, "output_dtype is %s, but the zero point is %s", dtype_info(to)->name,
                  dtype_info(c->in[2]->dtype)->name);
    // Opset 23 brought the rule that the division is in the scale's type.
    DType usual = scale_type(c->in[1]);
    DType precision = attr_type(c, "precision", c->opset < 23 ? dtype_wide(usual) : usual);
    Node *scale = build_cast(b, parameter(b, c, 1), precision), *zero_point = parameter(b, c, 2);
    Node *quotient = divide(b, build_cast(b, c->in[0], precision), scale);
    return quantized(b, build_cast(b, quotient, DTYPE_F32), zero_point, to,
                     attr_flag(c, "saturate", true));
}

static Node *dequantize(Builder *b, Call *c) {
    DType to = attr_type(c, "output_dtype", scale_type(c->in[1]));
    Node *scale = build_cast(b, parameter(b, c, 1), DTYPE_F32);
    Node *steps = build_cast(b, centred(b, c, c->in[0], parameter(b, c, 2)), DTYPE_F32);
    return build_cast(b, mul(b, steps, scale), to);
}

static Node *dynamic_quantize(Builder *b, Call *c) {
    Node *x = c->in[0], *zero = like(b, x, 0);
    if (x->dtype != DTYPE_F32)
        call_fail(c, "its input is %s, and must be f32", dtype_info(x->dtype)->name);
    Node *low = build_binary(b, OP_MIN, build_reduce(b, OP_MIN, x, axes_from(x, 0), false), zero);
    Node *high = build_binary(b, OP_MAX, build_reduce(b, OP_MAX, x, axes_from(x, 0), false), zero);
    Node *step = build_binary_scalar(b, OP_DIV, sub(b, high, low), UINT8_MAX);
    Node *scale = where(b, equal(b, low, high), like(b, x, 1), step);
    Node *zero_point = quantized(b, sub(b, zero, divide(b, low, scale)), NULL, DTYPE_U8, true);
    if (c->output_count > 1)
        c->out[1] = scale;
    if (c->output_count > 2)
        c->out[2] = zero_point;
    return quantized(b, divide(b, x, scale), zero_point, DTYPE_U8, true);
}

// Products. The QLinear forms have the operands x, its scale and its zero point, then the same
// three for w, and the scale and the zero point of the result.

enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

static Node *requantized(Builder *b, Call *c, Node *sums, Node *x_scale, Node *w_scale) {
    Node *factor = divide(b, mul(b, x_scale, w_scale), input_scalar(c, Y_SCALE));
    Node *y = mul(b, build_cast(b, sums, DTYPE_F32), factor);
    return quantized(b, y, input_scalar(c, Y_ZERO), c->in[Y_ZERO]->dtype, true);
}

// The arguments number the operands.
static Node *centred_matmul(Builder *b, Call *c, int x_zero, int w, int w_zero) {
    Node *zero_point = matrix_parameter(b, c, x_zero, c->in[X], -2);
    Node *left = centred(b, c, c->in[X], zero_point);
    Node *right = centred(b, c, c->in[w], matrix_parameter(b, c, w_zero, c->in[w], -1));
    if (left->dtype != right->dtype)
        return build_matmul(b, build_cast(b, left, DTYPE_F32), build_cast(b, right, DTYPE_F32));
    if (!zero_point || c->in[X]->dtype != DTYPE_U8 || right->shape.rank != 2 ||
        right->dependence == DEPENDS_ON_RUN)
        return build_matmul(b, left, right);
    // Bytes multiply faster than their differences, and the columns' sums are constants.
    Node *columns = build_reduce(b, OP_ADD, right, 1, false);
    return sub(b, build_matmul(b, build_cast(b, c->in[X], DTYPE_I32), right),
               mul(b, build_cast(b, zero_point, DTYPE_I32), columns));
}

static Node *matmul_integer(Builder *b, Call *c) {
    return centred_matmul(b, c, 2, 1, 3);
}

static Node *qlinear_matmul(Builder *b, Call *c) {
    Node *sums = centred_matmul(b, c, X_ZERO, W, W_ZERO);
    Node *x_scale = matrix_parameter(b, c, X_SCALE, c->in[X], -2);
    Node *w_scale = matrix_parameter(b, c, W_SCALE, c->in[W], -1);
    if (c->in[W]->shape.rank == 1 && x_scale->shape.rank) // the result has no columns
        x_scale = build_squeeze(b, x_scale, 1U << (x_scale->shape.rank - 1));
    if (c->in[X]->shape.rank == 1 && w_scale->shape.rank > 1) // or no rows
        w_scale = build_squeeze(b, w_scale, 1U << (w_scale->shape.rank - 2));
    return requantized(b, c, sums, x_scale, w_scale);
}

// The zero points are taken off first, so Conv's padding with 0 stands for the zero point.
static Node *centred_conv(Builder *b, Call *c, int x_zero, int w, int w_zero) {
    int rank = input_ranked(c, X, 3, EAVES_MAX_RANK)->shape.rank;
    Node *filter = input_ranked(c, w, rank, rank);
    Node *x = centred(b, c, c->in[X], input_scalar(c, x_zero));
    filter = centred(b, c, filter, along_axis(b, c, w_zero, &filter->shape, 0));
    call_settle(c);
    Call plain = *c;
    plain.in = (Node *[]){x, filter, NULL};
    plain.input_count = 2;
    for (plain.row = onnx_convolutions; strcmp(plain.row->name, "Conv") != 0;)
        plain.row++;
    Node *sums = plain.row->build(b, &plain);
    call_settle(c);
    return sums;
}

static Node *conv_integer(Builder *b, Call *c) {
    return centred_conv(b, c, 2, 1, 3);
}

static Node *qlinear_conv(Builder *b, Call *c) {
    Node *sums = centred_conv(b, c, X_ZERO, W, W_ZERO);
    Shape shape = sums->shape;
    if (c->in[BIAS])
        sums = add(b, sums, formula_per_channel(c, BIAS, shape.at[1], shape.rank));
    Node *w_scale = along_axis(b, c, W_SCALE, &shape, 1);
    return requantized(b, c, sums, input_scalar(c, X_SCALE), w_scale);
}

const Operator onnx_quantizations[] = {
    {"ConvInteger", conv_integer, 10, 2, 4, 0},
    {"DequantizeLinear", dequantize, 10, 2, 3, 0},
    {"DynamicQuantizeLinear", dynamic_quantize, 11, 1, 1, 0},
    {"MatMulInteger", matmul_integer, 10, 2, 4, 0},
    {"QLinearConv", qlinear_conv, 10, 8, 9, 0},
    {"QLinearMatMul", qlinear_matmul, 10, 8, 8, 0},
    {"QuantizeLinear", quantize, 10, 2, 3, 0},
    {0},
};
