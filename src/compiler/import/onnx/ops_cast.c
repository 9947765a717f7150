// Casts of values, and of bits.
#include <math.h>

#include "compiler/import/onnx/formula.h"
#include "compiler/import/onnx/narrow.h"

typedef enum RoundMode { ROUND_UP, ROUND_DOWN, ROUND_NEAREST } RoundMode;

static Node *to_power_of_two(Builder *b, Node *x, RoundMode mode, bool saturate) {
    double largest = minifloat_largest(dtype_format(DTYPE_F8E8M0));
    Node *size = build_unary(b, OP_ABS, build_cast_towards(b, x, DTYPE_F8E8M0));
    Node *within = build_binary_scalar(b, OP_AT_MOST, size, largest);
    within = build_binary_scalar(b, OP_AT_LEAST, within, 1 / largest);
    Node *power = build_widen(b, build_cast(b, within, DTYPE_F8E8M0));
    if (mode == ROUND_UP)
        power = where(b, less(b, power, within), times(b, power, 2), power);
    if (mode == ROUND_DOWN)
        power = where(b, less(b, within, power), times(b, power, 0.5), power);
    if (!saturate)
        power = where(b, equal(b, within, size), power, like(b, power, NAN));
    return build_cast(b, power, DTYPE_F8E8M0);
}

// CastLike is the one with a second operand.
static Node *cast(Builder *b, Call *c) {
    bool saturate = attr_flag(c, "saturate", true);
    int mode = attr_choice(c, "round_mode", (const char *[]){"up", "down", "nearest", NULL});
    DType to = c->input_count > 1 ? c->in[1]->dtype : call_dtype(c, attr_required_int(c, "to"));
    if (to == DTYPE_F8E8M0)
        return to_power_of_two(b, c->in[0], (RoundMode)mode, saturate);
    return saturate ? narrow_saturating_cast(b, c->in[0], to) : build_cast(b, c->in[0], to);
}

// A bool is a byte that holds 0 or 1.
static Node *bit_cast(Builder *b, Call *c) {
    Node *x = c->in[0];
    DType to = call_dtype(c, attr_required_int(c, "to"));
    if (dtype_info(to)->bits != dtype_info(x->dtype)->bits)
        call_fail(c, "%s and %s differ in size", dtype_info(x->dtype)->name, dtype_info(to)->name);
    if (x->dtype == DTYPE_BOOL)
        x = build_cast(b, x, DTYPE_U8);
    return build_cast(b, build_bitcast(b, x, to == DTYPE_BOOL ? DTYPE_U8 : to), to);
}

const Operator onnx_casts[] = {
    {"BitCast", bit_cast, 26, 1, 1, 0},
    {"Cast", cast, 1, 1, 1, 0},
    {"CastLike", cast, 15, 2, 2, 0},
    {0},
};
