#include "import/onnx/formula.h"

#include <math.h>

// Beyond this, repeated multiplication of floats is less accurate than pow.
enum { MAX_FLOAT_MULTIPLIES = 4, MAX_INT_MULTIPLIES = 64 };

Node *formula_extent(Builder *b, Expr extent, DType dtype) {
    return build_cast(b, build_iota(b, &(Shape){0}, extent), dtype);
}

Node *formula_positions(Builder *b, const Shape *shape, int axis) {
    Shape line = {.rank = shape->rank - axis};
    for (int d = 0; d < line.rank; d++)
        line.at[d] = d ? build_extent(b, 1) : shape->at[axis];
    return build_iota(b, &line, expr_index(0, shape->at[axis]));
}

Node *formula_mean(Builder *b, Node *x, AxisSet axes, bool keep_axes) {
    Expr count = build_extent(b, 1);
    for (int d = 0; d < x->shape.rank; d++)
        if (axes >> d & 1)
            count = expr_mul(count, x->shape.at[d]);
    Node *sum = build_reduce(b, OP_ADD, x, axes, keep_axes);
    return divide(b, sum, formula_extent(b, count, x->dtype));
}

Node *formula_per_channel(Call *c, int i, Expr channels, int rank) {
    Node *vector = input_ranked(c, i, 1, 1);
    build_same_extent(c->b, vector->shape.at[0], channels,
                      "a scale, bias or statistic needs one element for each channel");
    return build_unsqueeze(c->b, vector, ((1U << (rank - 1)) - 1) & ~1U);
}

Node *formula_take(Call *c, Node *data, Node *indices, int axis) {
    call_settle(c);
    int rank = data->shape.rank, inserted = indices->shape.rank;
    Shape shape = {.rank = call_rank(c, rank - 1 + inserted)};
    for (int d = 0; d < shape.rank; d++)
        shape.at[d] = d < axis              ? data->shape.at[d]
                      : d < axis + inserted ? indices->shape.at[d - axis]
                                            : data->shape.at[d - inserted + 1];
    Index axes = shape_axes(&shape), index = {.rank = rank};
    for (int d = 0; d < rank; d++)
        index.at[d] = d == axis ? build_extent(c->b, 0) : axes.at[d < axis ? d : d + inserted - 1];
    Node *picks[MAX_RANK] = {0};
    picks[axis] =
        build_unsqueeze(c->b, indices, axes_from(data, axis + 1) >> (axis + 1) << inserted);
    return build_gather(c->b, data, &shape, &index, picks);
}

// By squaring; exponent > 0.
static Node *multiply_out(Builder *b, Node *x, int exponent) {
    Node *product = NULL;
    for (;; x = mul(b, x, x)) {
        if (exponent & 1)
            product = product ? mul(b, product, x) : x;
        exponent >>= 1;
        if (!exponent)
            return product;
    }
}

Node *formula_power(Builder *b, Node *x, double exponent) {
    bool floating = dtype_is_float(x->dtype);
    if (exponent >= 1 && exponent == floor(exponent) &&
        exponent <= (floating ? MAX_FLOAT_MULTIPLIES : MAX_INT_MULTIPLIES))
        return multiply_out(b, x, (int)exponent);
    if (!floating) {
        Node *power = build_binary_scalar(b, OP_POW, build_cast(b, x, DTYPE_F64), exponent);
        return build_cast(b, power, x->dtype);
    }
    if (exponent == 0.5)
        return build_unary(b, OP_SQRT, x);
    if (exponent == -0.5)
        return reciprocal(b, build_unary(b, OP_SQRT, x));
    if (exponent == -1 || exponent == -2)
        return multiply_out(b, reciprocal(b, x), (int)-exponent);
    return build_binary_scalar(b, OP_POW, x, exponent);
}

Node *formula_log1p(Builder *b, Node *x) {
    // The factor x / (u - 1) undoes the rounding of u. It is 1 where there was none.
    Node *u = plus(b, x, 1);
    Node *kept = plus(b, u, -1);
    Node *logarithm = build_unary(b, OP_LOG, u);
    Node *mended = where(b, equal(b, kept, x), logarithm, mul(b, logarithm, divide(b, x, kept)));
    return where(b, equal(b, u, like(b, x, 1)), x, mended);
}
