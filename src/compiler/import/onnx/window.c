#include "compiler/import/onnx/window.h"

#include <inttypes.h>

void window_attribute(Call *c, const char *name, int count, int64_t least, int64_t *values) {
    Ints given = attr_ints(c, name);
    if (given.count && given.count != count)
        call_fail(c, "%s has %d values, and needs %d", name, given.count, count);
    for (int i = 0; i < count; i++) {
        values[i] = given.count ? given.at[i] : least;
        if (values[i] < least || values[i] > MAX_WINDOW)
            call_fail(c, "%s has the value %" PRId64 ", outside %" PRId64 " to %d", name, values[i],
                      least, MAX_WINDOW);
    }
}

static void check_rank(Call *c, int rank) {
    if (rank > MAX_SPATIAL)
        call_refuse(c, "it has %d spatial axes, above the limit of %d", rank, MAX_SPATIAL);
}

static Window read_geometry(Call *c, Ints kernel, bool pools) {
    static const char *const modes[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    int rank = kernel.count;
    check_rank(c, rank);
    int64_t strides[MAX_SPATIAL], dilations[MAX_SPATIAL], pads[2 * MAX_SPATIAL] = {0};
    window_attribute(c, "strides", rank, 1, strides);
    window_attribute(c, "dilations", rank, 1, dilations);
    window_attribute(c, "pads", 2 * rank, 0, pads);

    Window window = {
        .rank = rank, .auto_pad = (AutoPad)attr_choice(c, "auto_pad", modes), .pools = pools};
    for (int d = 0; d < rank; d++) {
        int64_t taps = kernel.at[d];
        if (taps < 1 || taps > MAX_WINDOW)
            call_fail(c, "its kernel has extent %" PRId64 ", outside 1 to %d", taps, MAX_WINDOW);
        if (window.auto_pad != AUTO_NOT_SET && pools)
            pads[d] = pads[rank + d] = 0;
        if (window.auto_pad != AUTO_NOT_SET && (pads[d] || pads[rank + d]))
            call_fail(c, "it has both pads and auto_pad");
        window.axes[d] = (WindowAxis){.kernel = taps,
                                      .stride = strides[d],
                                      .dilation = dilations[d],
                                      .before = build_extent(c->b, pads[d]),
                                      .after = build_extent(c->b, pads[rank + d])};
    }
    return window;
}

Window window_with_kernel(Call *c, Ints kernel) {
    return read_geometry(c, kernel, false);
}

Window window_read(Call *c, const Node *filter) {
    int rank = input_ranked(c, 0, 3, EAVES_MAX_RANK)->shape.rank - 2;
    check_rank(c, rank);
    bool has_kernel = attr_ints(c, "kernel_shape").count > 0;
    if (!filter && !has_kernel)
        call_fail(c, "the attribute 'kernel_shape' is missing");
    int64_t kernel[MAX_SPATIAL];
    window_attribute(c, "kernel_shape", rank, 1, kernel);
    for (int d = 0; filter && d < rank; d++) {
        int64_t taps = call_fixed(c, filter->shape.at[2 + d], "kernel");
        if (has_kernel && taps != kernel[d])
            call_fail(c, "kernel_shape differs from the shape of the weights");
        kernel[d] = taps;
    }
    return read_geometry(c, (Ints){rank, kernel}, !filter);
}

// From the first tap of the first window to the last tap of the last.
static Expr covered(const WindowAxis *axis) {
    return expr_add_int(expr_mul_int(axis->count, axis->stride), window_span(axis) - axis->stride);
}

static void place_same(WindowAxis *axis, Expr extent, bool upper) {
    axis->count = expr_ceil_div_int(extent, axis->stride);
    Expr total = expr_max_int(expr_sub(covered(axis), extent), 0);
    Expr half = expr_div_int(total, 2);
    axis->before = upper ? half : expr_sub(total, half);
    axis->after = expr_sub(total, axis->before);
}

// ONNX Runtime rounds the count towards zero. So an input that is up to a stride too short for a
// pool has one window, which sticks out, and one that is up to two strides too short has none.
static void place_on_short_input(Builder *b, WindowAxis *axis, Expr padded) {
    Expr spare = expr_add_int(padded, axis->stride - window_span(axis));
    build_require_le(b, build_extent(b, 1 - axis->stride), spare,
                     "the window must fit in the padded input");
    axis->count = expr_max(axis->count, expr_min_int(expr_max_int(spare, 0), 1));
    axis->overhang = build_extent(b, axis->stride - 1);
}

static void place_padded(Builder *b, WindowAxis *axis, Expr extent, bool pools, bool ceil_mode) {
    int64_t span = window_span(axis), overhang = 0;
    if (ceil_mode) {
        // The count is rounded up, but no window starts in the padding at the end.
        int64_t most = span - 1 - axis->after->value;
        overhang = most < axis->stride - 1 ? most : axis->stride - 1;
    }
    Expr padded = expr_add(extent, expr_add(axis->before, axis->after));
    Expr room = expr_add_int(padded, overhang), least = build_extent(b, span);
    axis->count = expr_div_int(expr_add_int(room, axis->stride - span), axis->stride);
    axis->overhang = build_extent(b, overhang > 0 ? overhang : 0);
    if (!pools)
        build_require_le(b, least, room, "the window must fit in the padded input");
    else if (room->high < span || (room->low < span && builder_takes_any_extents(b)))
        place_on_short_input(b, axis, padded);
    else
        build_assume_le(b, least, room, "the window does not fit in the padded input");
}

void window_place(Call *c, Window *window, const Node *x, bool ceil_mode) {
    for (int d = 0; d < window->rank; d++) {
        WindowAxis *axis = &window->axes[d];
        axis->overhang = build_extent(c->b, 0);
        if (window->auto_pad == AUTO_SAME_UPPER || window->auto_pad == AUTO_SAME_LOWER)
            place_same(axis, x->shape.at[2 + d], window->auto_pad == AUTO_SAME_UPPER);
        else
            place_padded(c->b, axis, x->shape.at[2 + d], window->pools, ceil_mode);
    }
    call_settle(c);
}

void window_extend_domain(Builder *b, const Window *window, Shape *domain) {
    for (int d = 0; d < window->rank; d++)
        domain->at[domain->rank++] = window->axes[d].count;
    for (int d = 0; d < window->rank; d++)
        domain->at[domain->rank++] = build_extent(b, window->axes[d].kernel);
}

Node *window_view(Builder *b, const Window *window, Node *x, double fill, const Shape *domain,
                  Expr channel) {
    Expr zero = build_extent(b, 0);
    Expr before[MAX_RANK] = {zero, zero}, after[MAX_RANK] = {zero, zero};
    Index at = shape_axes(domain), index = {2 + window->rank, {at.at[0], channel}};
    for (int d = 0; d < window->rank; d++) {
        const WindowAxis *axis = &window->axes[d];
        // Where it is known how much of the padding is read, the rest is left out.
        Expr read = expr_sub(covered(axis), expr_add(axis->before, x->shape.at[2 + d]));
        before[2 + d] = axis->before;
        after[2 + d] =
            expr_is_const(read) ? expr_max_int(read, 0) : expr_add(axis->after, axis->overhang);
        index.at[2 + d] = window_position(axis, at.at[2 + d], at.at[2 + window->rank + d]);
    }
    Node *padded = build_pad(b, x, before, after, build_scalar(b, x->dtype, fill));
    return build_view(b, padded, domain, &index);
}

int64_t window_groups(Call *c) {
    int64_t groups = attr_int(c, "group", 1);
    int64_t extent = call_fixed(c, c->in[1]->shape.at[0], "number of channels");
    if (groups < 1 || extent < 1 || extent % groups)
        call_fail(c, "%" PRId64 " channels do not make %" PRId64 " groups", extent, groups);
    return groups;
}

Convolution window_convolution(Call *c, const Window *window, const Node *x, Node *filter,
                               int64_t groups) {
    Expr outputs = filter->shape.at[0], channels = filter->shape.at[1];
    build_same_extent(c->b, x->shape.at[1], expr_mul_int(channels, groups),
                      "the input must have as many channels as the weights take");
    Shape domain = {2, {x->shape.at[0], outputs}};
    window_extend_domain(c->b, window, &domain);
    domain.at[domain.rank++] = channels;

    Index at = shape_axes(&domain);
    Expr output = at.at[1], channel = at.at[domain.rank - 1];
    Expr group = expr_div(output, expr_div_int(outputs, groups));
    Index tap = {2 + window->rank, {output, channel}};
    for (int d = 0; d < window->rank; d++)
        tap.at[2 + d] = at.at[2 + window->rank + d];
    return (Convolution){domain, build_view(c->b, filter, &domain, &tap),
                         expr_add(expr_mul(group, channels), channel)};
}

Node *window_convolve(Call *c, const Window *window, Node *x, Node *filter, int64_t groups) {
    Convolution convolution = window_convolution(c, window, x, filter, groups);
    Node *data = window_view(c->b, window, x, 0, &convolution.domain, convolution.channel);
    Node *result = build_contract(c->b, data, convolution.filter, window->rank + 1);
    bool plain = window->rank == 2 && groups == 1 && result->kind == NODE_CONTRACT;
    for (int d = 0; d < window->rank; d++)
        plain &= window->axes[d].stride == 1 && window->axes[d].dilation == 1;
    if (plain)
        result->reduction.convolution = true;
    return result;
}
