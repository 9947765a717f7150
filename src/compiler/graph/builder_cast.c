// The builder's casts. In the graph, a narrow type is cast only to and from its wide one.
#include "compiler/graph/builder_cast.h"

#include <math.h>

#include "compiler/graph/builder_core.h"

static Node *convert(Builder *b, Op op, Node *x, DType dtype) {
    if (x->dtype == dtype && !builder_failed(b))
        return x;
    return builder_add(b, &(Node){.kind = NODE_MAP,
                                  .dtype = dtype,
                                  .shape = x->shape,
                                  .operand_count = 1,
                                  .operands = &x,
                                  .op = op});
}

// Rounding to odd sets the last bit if anything was cut off. A second rounding, to at least two
// bits fewer, then gives what one rounding would have.

// A 64-bit integer, rounded to odd where an f64 cannot hold it.
static Node *integer_to_odd(Builder *b, Node *x) {
    enum { CUT_OFF = 0x7ff };
    Node *low = build_scalar(b, x->dtype, CUT_OFF);
    Node *carry = build_binary(b, OP_ADD, build_binary(b, OP_AND, x, low), low);
    Node *sticky = build_binary(b, OP_OR, x, carry);
    Node *odd = build_binary(b, OP_AND, sticky, build_unary(b, OP_NOT, low));
    Node *near = convert(b, OP_CAST, x, DTYPE_F64);
    Node *exact = build_binary_scalar(b, OP_LT, build_unary(b, OP_ABS, near), 0x1p53);
    return build_ternary(b, OP_SELECT, exact, near, convert(b, OP_CAST, odd, DTYPE_F64));
}

static Node *f64_to_odd(Builder *b, Node *x) {
    Node *near = convert(b, OP_CAST, x, DTYPE_F32), *back = convert(b, OP_CAST, near, DTYPE_F64);
    Node *size = build_unary(b, OP_ABS, x);
    Node *grew = build_binary(b, OP_LT, size, build_unary(b, OP_ABS, back));
    Node *inexact = build_unary(b, OP_NOT, build_binary(b, OP_EQ, back, x));
    Node *bits = convert(b, OP_BITCAST, near, DTYPE_I32);
    bits = build_binary(b, OP_SUB, bits, convert(b, OP_CAST, grew, DTYPE_I32));
    bits = build_binary(b, OP_OR, bits, convert(b, OP_CAST, inexact, DTYPE_I32));
    return convert(b, OP_BITCAST, bits, DTYPE_F32);
}

// A float that the narrow integer type cannot hold becomes 0, as in ml_dtypes and ONNX's own cases.
static Node *truncate_or_zero(Builder *b, Node *x, DType narrow) {
    Node *low = build_scalar(b, x->dtype, (double)scalar_from_double(narrow, -INFINITY).i - 1);
    Node *high = build_scalar(b, x->dtype, (double)scalar_from_double(narrow, INFINITY).i + 1);
    Node *above = build_binary(b, OP_LT, low, x);
    Node *fits = build_binary(b, OP_AND, above, build_binary(b, OP_LT, x, high));
    Node *whole = convert(b, OP_CAST, x, DTYPE_I32);
    return build_ternary(b, OP_SELECT, fits, whole, build_scalar(b, DTYPE_I32, 0));
}

Node *build_cast_towards(Builder *b, Node *x, DType narrow) {
    x = build_widen(b, x);
    if (!dtype_is_float(narrow) && dtype_is_float(x->dtype))
        return truncate_or_zero(b, x, narrow);
    if (!dtype_is_float(narrow) || x->dtype == DTYPE_F32 || dtype_size(x->dtype) < 4)
        return convert(b, OP_CAST, x, dtype_wide(narrow));
    if (x->dtype == DTYPE_F64)
        return f64_to_odd(b, x);
    // Any integer that an f32 would round overflows such a type anyway.
    if (minifloat_largest(dtype_format(narrow)) < 0x1p23)
        return convert(b, OP_CAST, x, DTYPE_F32);
    return f64_to_odd(b, dtype_size(x->dtype) == 8 ? integer_to_odd(b, x)
                                                   : convert(b, OP_CAST, x, DTYPE_F64));
}

Node *build_widen(Builder *b, Node *x) {
    return convert(b, OP_CAST, x, dtype_wide(x->dtype));
}

Node *builder_widen_source(Builder *b, Node *x) {
    if (!dtype_is_narrow(x->dtype) || x->kind != NODE_VIEW || builder_failed(b))
        return build_widen(b, x);
    Node *source = build_widen(b, x->operands[0]);
    return build_view(b, source, &x->shape, &x->index);
}

Node *build_cast(Builder *b, Node *x, DType dtype) {
    if (x->dtype != dtype)
        x = dtype_is_narrow(dtype) ? build_cast_towards(b, x, dtype) : build_widen(b, x);
    return convert(b, OP_CAST, x, dtype);
}

Node *build_optional_rounding(Builder *b, Node *x, DType narrow) {
    Node *rounded = build_cast(b, x, narrow);
    if (!builder_failed(b) && x->dtype == DTYPE_F32 &&
        (narrow == DTYPE_F16 || narrow == DTYPE_BF16))
        rounded->optional_rounding = true;
    return rounded;
}

Node *build_bitcast(Builder *b, Node *x, DType dtype) {
    if (!op_takes(OP_BITCAST, x->dtype) || !op_takes(OP_BITCAST, dtype) ||
        dtype_info(x->dtype)->bits != dtype_info(dtype)->bits)
        return build_fail(b, "requires two numeric types of the same size, not %s and %s",
                          dtype_info(x->dtype)->name, dtype_info(dtype)->name);
    return convert(b, OP_BITCAST, x, dtype);
}
