// Reductions and running sums.
#include <math.h>

#include "compiler/import/onnx/formula.h"

typedef struct Reduced {
    AxisSet axes;
    bool keep;
} Reduced;

// The axes became an operand in opset `since`. None means all, unless the node says otherwise.
static Reduced reduced_axes(Call *c, int since) {
    Node *x = c->in[0];
    Ints given = moved_ints(c, "axes", since, 1);
    bool none_is_none = attr_flag(c, "noop_with_empty_axes", false);
    AxisSet axes = given.count || none_is_none ? 0 : axes_from(x, 0);
    for (int i = 0; i < given.count; i++)
        axes |= 1U << call_axis(c, given.at[i], x->shape.rank);
    return (Reduced){axes, attr_flag(c, "keepdims", true)};
}

static Node *reduce_over(Builder *b, Op op, Node *x, Reduced over) {
    return build_reduce(b, op, x, over.axes, over.keep);
}

static Node *reduce(Builder *b, Call *c) {
    Op op = (Op)c->row->variant;
    Reduced over = reduced_axes(c, op == OP_ADD ? 13 : 18);
    if (c->in[0]->dtype == DTYPE_BOOL && (op == OP_MIN || op == OP_MAX))
        op = op == OP_MIN ? OP_AND : OP_OR;
    return reduce_over(b, op, c->in[0], over);
}

static Node *reduce_mean(Builder *b, Call *c) {
    Reduced over = reduced_axes(c, 18);
    return formula_mean(b, c->in[0], over.axes, over.keep);
}

static Node *reduce_l1(Builder *b, Call *c) {
    return reduce_over(b, OP_ADD, build_unary(b, OP_ABS, c->in[0]), reduced_axes(c, 18));
}

static Node *reduce_sum_square(Builder *b, Call *c) {
    return reduce_over(b, OP_ADD, mul(b, c->in[0], c->in[0]), reduced_axes(c, 18));
}

// For the operators that allow integers, and whose sum is larger than their result.
static Node *as_float(Builder *b, Node *x) {
    return dtype_is_float(x->dtype) ? x : build_cast(b, x, DTYPE_F64);
}

static Node *reduce_l2(Builder *b, Call *c) {
    Node *x = as_float(b, c->in[0]);
    Node *sum = reduce_over(b, OP_ADD, mul(b, x, x), reduced_axes(c, 18));
    return build_cast(b, square_root(b, sum), c->in[0]->dtype);
}

static Node *reduce_log_sum(Builder *b, Call *c) {
    Node *sum = reduce_over(b, OP_ADD, as_float(b, c->in[0]), reduced_axes(c, 18));
    return build_cast(b, logarithm(b, sum), c->in[0]->dtype);
}

static Node *reduce_log_sum_exp(Builder *b, Call *c) {
    Node *x = as_float(b, c->in[0]);
    Reduced over = reduced_axes(c, 18);
    // Shifting by the maximum avoids overflow, but an infinite shift would give NaN.
    Node *top = build_reduce(b, OP_MAX, x, over.axes, true);
    Node *finite = less(b, build_unary(b, OP_ABS, top), like(b, x, INFINITY));
    Node *shift = where(b, finite, top, like(b, x, 0));
    Node *sum = build_reduce(b, OP_ADD, build_unary(b, OP_EXP, sub(b, x, shift)), over.axes, true);
    Node *result = build_cast(b, add(b, logarithm(b, sum), shift), c->in[0]->dtype);
    return over.keep ? result : build_squeeze(b, result, over.axes);
}

static Node *arg_extreme(Builder *b, Call *c) {
    Node *x = c->in[0];
    int axis = call_axis(c, attr_int(c, "axis", 0), x->shape.rank);
    bool last = attr_flag(c, "select_last_index", false);
    build_require_le(b, build_extent(b, 1), x->shape.at[axis], "the axis must not be empty");
    Node *position = formula_arg_extreme(b, (Op)c->row->variant, x, axis, last);
    return attr_flag(c, "keepdims", true) ? position : build_squeeze(b, position, 1U << axis);
}

static Node *reversed(Builder *b, Node *x, int axis, Expr extent) {
    return build_slice(b, x, axis, expr_add_int(extent, -1), extent, -1);
}

static Node *cumulative(Builder *b, Call *c) {
    Op op = (Op)c->row->variant;
    Node *x = c->in[0];
    Ints given = input_ints(c, 1, "axis");
    if (given.count != 1)
        call_fail(c, "its axis must be a scalar");
    int axis = call_axis(c, given.at[0], x->shape.rank);
    Expr extent = x->shape.at[axis];
    bool reverse = attr_flag(c, "reverse", false);
    Node *y = build_scan(b, op, reverse ? reversed(b, x, axis, extent) : x, axis);
    if (attr_flag(c, "exclusive", false)) {
        Shape one = x->shape;
        one.at[axis] = build_extent(b, 1);
        Node *parts[] = {build_broadcast(b, like(b, x, op == OP_MUL), &one), y};
        y = build_slice(b, build_concat(b, 2, parts, axis), axis, build_extent(b, 0), extent, 1);
    }
    return reverse ? reversed(b, y, axis, extent) : y;
}

// log(exp(x) + exp(y))
static Node *log_add_exp(Builder *b, Node *x, Node *y) {
    // Equal infinities have no difference.
    Node *gap = where(b, equal(b, x, y), like(b, x, 0), magnitude(b, sub(b, x, y)));
    return add(b, maximum(b, x, y), formula_log1p(b, exponential(b, negated(b, gap))));
}

// After round r, each element covers the 2^(r + 1) that end with it along the last axis.
static Node *double_reach(Builder *b, void *state, Expr round, Node **sums, Node **stacked) {
    (void)stacked;
    const Shape *shape = state;
    int last = shape->rank - 1;
    Node *reach =
        build_binary(b, OP_SHL, build_scalar(b, DTYPE_I64, 1), formula_extent(b, round, DTYPE_I64));
    Node *from = sub(b, formula_positions(b, shape, last), reach), *zero = like(b, from, 0);
    Node *earlier =
        formula_take_along(b, *sums, build_broadcast(b, maximum(b, from, zero), shape), last);
    *sums = where(b, less(b, from, zero), *sums, log_add_exp(b, earlier, *sums));
    return less(b, times(b, reach, 2), formula_extent(b, shape->at[last], DTYPE_I64));
}

// No one shift suits every prefix, so the terms are joined in pairs.
static Node *log_cum_sum_exp(Builder *b, Call *c) {
    Node *x = formula_floats(c, 0, 1, MAX_VALUE_RANK);
    int axis = call_axis(c, attr_int(c, "axis", 0), x->shape.rank);
    Node *sums = formula_swap_axes(b, x, axis, -1);
    call_settle(c);
    build_loop(
        b,
        &(Loop){.body = double_reach, .state = &sums->shape, .carried_count = 1, .carried = &sums});
    return formula_swap_axes(b, sums, axis, -1);
}

const Operator onnx_reductions[] = {
    {"ArgMax", arg_extreme, 1, 1, 1, OP_MAX},
    {"ArgMin", arg_extreme, 1, 1, 1, OP_MIN},
    {"CumProd", cumulative, 26, 2, 2, OP_MUL},
    {"CumSum", cumulative, 11, 2, 2, OP_ADD},
    {"LogCumSumExp", log_cum_sum_exp, 29, 1, 1, 0},
    {"ReduceL1", reduce_l1, 1, 1, 2, 0},
    {"ReduceL2", reduce_l2, 1, 1, 2, 0},
    {"ReduceLogSum", reduce_log_sum, 1, 1, 2, 0},
    {"ReduceLogSumExp", reduce_log_sum_exp, 1, 1, 2, 0},
    {"ReduceMax", reduce, 1, 1, 2, OP_MAX},
    {"ReduceMean", reduce_mean, 1, 1, 2, 0},
    {"ReduceMin", reduce, 1, 1, 2, OP_MIN},
    {"ReduceProd", reduce, 1, 1, 2, OP_MUL},
    {"ReduceSum", reduce, 1, 1, 2, OP_ADD},
    {"ReduceSumSquare", reduce_sum_square, 1, 1, 2, 0},
    {0},
};
