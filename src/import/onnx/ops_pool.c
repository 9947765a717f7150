// Pooling.
#include <math.h>

#include "import/onnx/formula.h"
#include "import/onnx/window.h"

static Window pool_window(Call *c) {
    Window window = window_read(c, NULL);
    window_place(c, &window, c->in[0], attr_flag(c, "ceil_mode", false));
    return window;
}

static Node *pool(Builder *b, Op op, Node *x, const Window *window, double fill) {
    Shape domain = {2, {x->shape.at[0], x->shape.at[1]}};
    window_extend_domain(b, window, &domain);
    Node *windows = window_view(b, window, x, fill, &domain, shape_axes(&domain).at[1]);
    return build_reduce_window(b, op, windows, window->rank);
}

static Node *max_pool(Builder *b, Call *c) {
    attr_skip(c, "storage_order"); // concerns only the second output
    Window window = pool_window(c);
    return pool(b, OP_MAX, c->in[0], &window, -INFINITY);
}

// How many taps of window number `position` count towards its average.
static Expr counted_taps(Builder *b, const WindowAxis *axis, Expr position, Expr extent,
                         bool with_padding) {
    Expr zero = build_extent(b, 0), taps = build_extent(b, axis->kernel);
    // In the padded axis, the taps that count are in [low, high).
    Expr start = expr_mul_int(position, axis->stride);
    Expr low = with_padding ? zero : axis->before;
    Expr high = expr_add(expr_add(axis->before, extent), with_padding ? axis->after : zero);
    if (axis->overhang != zero || (!with_padding && axis->after != zero))
        taps = expr_min(taps, expr_ceil_div_int(expr_sub(high, start), axis->dilation));
    return expr_sub(taps, expr_max_int(expr_ceil_div_int(expr_sub(low, start), axis->dilation), 0));
}

static Node *average_pool(Builder *b, Call *c) {
    Node *x = c->in[0];
    Window window = pool_window(c);
    bool with_padding = attr_flag(c, "count_include_pad", false);
    Shape positions = {.rank = window.rank};
    Expr count = build_extent(b, 1);
    for (int d = 0; d < window.rank; d++) {
        positions.at[d] = window.axes[d].count;
        count = expr_mul(count, counted_taps(b, &window.axes[d], expr_index(d, positions.at[d]),
                                             x->shape.at[2 + d], with_padding));
    }
    Node *sums = pool(b, OP_ADD, x, &window, 0);
    Node *counts = build_iota(b, count->has_index ? &positions : &(Shape){0}, count);
    return divide(b, sums, build_cast(b, counts, x->dtype));
}

static Node *global_max_pool(Builder *b, Call *c) {
    Node *x = input_ranked(c, 0, 2, EAVES_MAX_RANK);
    return build_reduce(b, OP_MAX, x, axes_from(x, 2), true);
}

static Node *global_average_pool(Builder *b, Call *c) {
    Node *x = input_ranked(c, 0, 2, EAVES_MAX_RANK);
    return formula_mean(b, x, axes_from(x, 2), true);
}

const Operator onnx_pools[] = {
    {"AveragePool", average_pool, 1, 1, 1, 0},
    {"GlobalAveragePool", global_average_pool, 1, 1, 1, 0},
    {"GlobalMaxPool", global_max_pool, 1, 1, 1, 0},
    {"MaxPool", max_pool, 1, 1, 1, 0},
    {0},
};
