// The circular and hyperbolic functions that are not scalar operations, and their inverses.
#include <math.h>

#include "compiler/import/onnx/formula.h"

// Above this, x * x + 1 rounds to x * x in every float type.
#define LARGE 0x1p28

static Node *operand(Call *c) {
    return formula_floats(c, 0, 0, MAX_VALUE_RANK);
}

// The odd function of `x` that is `value` at |x|.
static Node *odd(Builder *b, Node *x, Node *value) {
    return mul(b, formula_sign(b, x), value);
}

// atan(y / x), where neither is negative.
static Node *angle(Builder *b, Node *y, Node *x) {
    // Enough terms of the Taylor series for |t| <= tan(pi / 8).
    enum { F32_TERMS = 9, F64_TERMS = 21 };
    double series[F64_TERMS];
    for (int i = 0; i < F64_TERMS; i++)
        series[i] = (i % 2 ? 1.0 : -1.0) / (2 * i + 3);
    // The angle is taken from the nearest of 0, pi / 4 and pi / 2.
    Node *low = less(b, y, times(b, x, M_SQRT2 - 1)), *high = less(b, x, times(b, y, M_SQRT2 - 1));
    Node *rise = where(b, low, y, where(b, high, negated(b, x), sub(b, y, x)));
    Node *run = where(b, low, x, where(b, high, y, add(b, y, x)));
    Node *base = where(b, high, like(b, x, M_PI_2), like(b, x, M_PI_4));
    Node *t = divide(b, rise, run), *square = mul(b, t, t);
    Node *tail =
        formula_polynomial(b, square, x->dtype == DTYPE_F64 ? F64_TERMS : F32_TERMS, series);
    Node *rest = add(b, t, mul(b, mul(b, t, square), tail));
    return where(b, low, rest, add(b, base, rest));
}

// sqrt(1 - x * x)
static Node *other_side(Builder *b, Node *x) {
    return square_root(b, mul(b, sub(b, like(b, x, 1), x), plus(b, x, 1)));
}

static Node *tangent(Builder *b, Call *c) {
    Node *sine = build_unary(b, OP_SIN, c->in[0]);
    return divide(b, sine, build_unary(b, OP_COS, c->in[0]));
}

static Node *arctangent(Builder *b, Call *c) {
    Node *x = operand(c);
    return odd(b, x, angle(b, magnitude(b, x), like(b, x, 1)));
}

static Node *arcsine(Builder *b, Call *c) {
    Node *x = operand(c);
    return odd(b, x, angle(b, magnitude(b, x), other_side(b, x)));
}

static Node *arccosine(Builder *b, Call *c) {
    Node *x = operand(c), *acute = angle(b, other_side(b, x), magnitude(b, x));
    return where(b, less(b, x, like(b, x, 0)), sub(b, like(b, x, M_PI), acute), acute);
}

static Node *hyperbolic_cosine(Builder *b, Call *c) {
    // exp(|x|) / 2 is finite a little further than exp(|x|) is.
    Node *root = exponential(b, times(b, magnitude(b, operand(c)), 0.5));
    Node *half = mul(b, times(b, root, 0.5), root);
    return add(b, half, divide(b, like(b, half, 0.25), half));
}

// Unlike the difference of the exponentials, this does not cancel near 0.
static Node *hyperbolic_sine(Builder *b, Call *c) {
    return mul(b, hyperbolic_cosine(b, c), build_unary(b, OP_TANH, c->in[0]));
}

// log(1 + excess), or log(2 x) where x is so large that `excess` may have overflowed.
static Node *area(Builder *b, Node *x, Node *excess) {
    Node *large = less(b, like(b, x, LARGE), x);
    Node *y = formula_log1p(b, where(b, large, plus(b, x, -1), excess));
    return where(b, large, plus(b, y, M_LN2), y);
}

static Node *area_sine(Builder *b, Call *c) {
    Node *x = operand(c), *size = magnitude(b, x), *square = mul(b, x, x);
    Node *bend = divide(b, square, plus(b, square_root(b, plus(b, square, 1)), 1));
    return odd(b, x, area(b, size, add(b, size, bend)));
}

static Node *area_cosine(Builder *b, Call *c) {
    Node *x = operand(c), *t = plus(b, x, -1);
    Node *y = area(b, x, add(b, t, square_root(b, mul(b, t, plus(b, x, 1)))));
    return where(b, less(b, x, like(b, x, 1)), like(b, x, NAN), y);
}

static Node *area_tangent(Builder *b, Call *c) {
    Node *x = operand(c), *size = magnitude(b, x);
    Node *excess = times(b, divide(b, size, sub(b, like(b, x, 1), size)), 2);
    return odd(b, x, times(b, formula_log1p(b, excess), 0.5));
}

const Operator onnx_trigonometry[] = {
    {"Acos", arccosine, 7, 1, 1, 0},
    {"Acosh", area_cosine, 9, 1, 1, 0},
    {"Asin", arcsine, 7, 1, 1, 0},
    {"Asinh", area_sine, 9, 1, 1, 0},
    {"Atan", arctangent, 7, 1, 1, 0},
    {"Atanh", area_tangent, 9, 1, 1, 0},
    {"Cosh", hyperbolic_cosine, 9, 1, 1, 0},
    {"Sinh", hyperbolic_sine, 9, 1, 1, 0},
    {"Tan", tangent, 7, 1, 1, 0},
    {0},
};
