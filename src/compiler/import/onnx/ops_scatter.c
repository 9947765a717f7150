// Operators that write into a copy of a tensor, at positions which another one gives.
#include <inttypes.h>

#include "compiler/import/onnx/formula.h"
#include "compiler/import/onnx/window.h"

// Where the updates go, as for build_scatter.
typedef struct Targets {
    Index index;
    Node *picks[MAX_RANK];
} Targets;

static Node *scatter_add(Builder *b, Node *data, Node *updates, const Targets *to) {
    return build_scatter(b, data, updates, &to->index, to->picks, &(Op){OP_ADD});
}

static Node *floor_quotient(Builder *b, Node *x, Node *count) {
    Node *inexact = less(b, build_binary(b, OP_REM, x, count), like(b, x, 0));
    return sub(b, divide(b, x, count), build_cast(b, inexact, x->dtype));
}

static Node *scatter_mean(Builder *b, Node *data, Node *updates, const Targets *to) {
    Node *counts = scatter_add(b, formula_full(b, &data->shape, DTYPE_I64, 1),
                               formula_full(b, &updates->shape, DTYPE_I64, 1), to);
    if (dtype_is_float(data->dtype))
        return divide(b, scatter_add(b, data, updates, to), build_cast(b, counts, data->dtype));
    // A sum of integers may overflow, so the terms are divided first, and their remainders kept.
    DType wide = data->dtype == DTYPE_U64 ? DTYPE_U64 : DTYPE_I64;
    counts = build_cast(b, counts, wide);
    Node *x = build_cast(b, data, wide), *u = build_cast(b, updates, wide);
    Node *shares = build_gather(b, counts, &updates->shape, &to->index, to->picks);
    Node *wholes = scatter_add(b, floor_quotient(b, x, counts), floor_quotient(b, u, shares), to);
    Node *rests =
        scatter_add(b, formula_floor_mod(b, x, counts), formula_floor_mod(b, u, shares), to);
    return build_cast(b, add(b, wholes, divide(b, rests, counts)), data->dtype);
}

static Node *scatter_reduced(Builder *b, Call *c, Node *updates, const Targets *to) {
    enum { NONE, ADD, MUL, MAX, MIN, MEAN };
    static const char *const names[] = {"none", "add", "mul", "max", "min", "mean", NULL};
    static const Op on_numbers[] = {[ADD] = OP_ADD, [MUL] = OP_MUL, [MAX] = OP_MAX, [MIN] = OP_MIN};
    static const Op on_bools[] = {[ADD] = OP_OR, [MUL] = OP_AND, [MAX] = OP_OR, [MIN] = OP_AND};
    Node *data = c->in[0];
    int reduction = attr_choice(c, "reduction", names);
    if (updates->dtype != data->dtype)
        call_fail(c, "its data and its updates differ in type");
    if (reduction == MEAN && data->dtype == DTYPE_BOOL)
        call_fail(c, "bools have no mean");
    if (reduction == MEAN)
        return scatter_mean(b, data, updates, to);
    const Op *ops = data->dtype == DTYPE_BOOL ? on_bools : on_numbers;
    return build_scatter(b, data, updates, &to->index, to->picks,
                         reduction == NONE ? NULL : &ops[reduction]);
}

static Node *scatter_elements(Builder *b, Call *c) {
    Node *data = c->in[0];
    int rank = data->shape.rank, axis = call_axis(c, attr_int(c, "axis", 0), rank);
    Node *indices = formula_indices(c, 1, rank, rank);
    Node *updates =
        formula_shaped(c, c->in[2], &indices->shape, "it needs one update for each index");
    for (int d = 0; d < rank; d++)
        if (d != axis)
            build_require_le(b, indices->shape.at[d], data->shape.at[d],
                             "the indices must not be larger than the data on the other axes");
    Targets to = {.index = shape_axes(&indices->shape)};
    to.picks[axis] = indices;
    return scatter_reduced(b, c, updates, &to);
}

static Node *scatter_nd(Builder *b, Call *c) {
    Node *data = c->in[0], *indices = formula_indices(c, 1, 1, MAX_VALUE_RANK);
    int rank = data->shape.rank, outer = indices->shape.rank - 1;
    int64_t depth = call_fixed(c, indices->shape.at[outer], "indices' length");
    if (depth > rank)
        call_fail(c, "indices of length %" PRId64 " do not fit data of rank %d", depth, rank);
    Shape shape = {.rank = call_rank(c, outer + rank - depth)};
    for (int d = 0; d < shape.rank; d++)
        shape.at[d] = d < outer ? indices->shape.at[d] : data->shape.at[depth + d - outer];
    Node *updates = formula_shaped(c, c->in[2], &shape, "it needs one update for each index");
    Index axes = shape_axes(&shape);
    Targets to = {.index.rank = rank};
    for (int d = 0; d < depth; d++)
        to.picks[d] = build_unsqueeze(b, formula_component(b, indices, outer, build_extent(b, d)),
                                      axes_from(updates, outer));
    for (int d = (int)depth; d < rank; d++)
        to.index.at[d] = axes.at[outer + d - depth];
    return scatter_reduced(b, c, updates, &to);
}

static Node *tensor_scatter(Builder *b, Call *c) {
    Node *cache = input_ranked(c, 0, 2, MAX_VALUE_RANK);
    int rank = cache->shape.rank, axis = call_axis(c, attr_int(c, "axis", -2), rank);
    if (axis == 0)
        call_fail(c, "its axis must not be the batch");
    Shape shape = cache->shape;
    shape.at[axis] = input_ranked(c, 1, rank, rank)->shape.at[axis];
    Node *updates = formula_shaped(c, c->in[1], &shape, "the update must match the cache");
    build_require_le(b, shape.at[axis], cache->shape.at[axis], "the update must fit in the cache");
    Node *slots = formula_positions(b, &shape, axis);
    if (c->in[2]) {
        Node *starts = formula_shaped(c, formula_indices(c, 2, 1, 1), &(Shape){1, {shape.at[0]}},
                                      "it needs one write index for each sequence");
        slots = add(b, slots, formula_along(b, starts, rank, 0));
    }
    if (attr_choice(c, "mode", (const char *[]){"linear", "circular", NULL}))
        slots = formula_floor_mod(b, slots, formula_extent(b, cache->shape.at[axis], DTYPE_I64));
    Targets to = {.index = shape_axes(&shape)};
    to.picks[axis] = slots;
    return build_scatter(b, cache, updates, &to.index, to.picks, NULL);
}

static Node *max_unpool(Builder *b, Call *c) {
    Node *x = c->in[0];
    Window window = window_read(c, NULL);
    Node *indices = formula_shaped(c, formula_indices(c, 1, 0, MAX_VALUE_RANK), &x->shape,
                                   "it needs one index for each element");
    Shape shape = c->in[2] ? formula_extents(c, 2, "output_shape") : x->shape;
    if (shape.rank != x->shape.rank)
        call_fail(c, "output_shape has %d values, and needs %d", shape.rank, x->shape.rank);
    for (int d = 0; !c->in[2] && d < window.rank; d++) {
        const WindowAxis *axis = &window.axes[d];
        Expr last = expr_mul_int(expr_add_int(x->shape.at[2 + d], -1), axis->stride);
        shape.at[2 + d] =
            expr_sub(expr_add_int(last, window_span(axis)), expr_add(axis->before, axis->after));
    }
    Node *zeros = formula_flatten(b, formula_full(b, &shape, x->dtype, 0));
    Node *y = build_scatter(b, zeros, x, &(Index){.rank = 1}, (Node *[]){indices}, NULL);
    return build_reshape(b, y, &shape);
}

// Adds each element of [batch, channel * tap, window] to its place in the padded image.
static Node *col2im(Builder *b, Call *c) {
    const Expr *in = input_ranked(c, 0, 3, 3)->shape.at;
    Shape image = formula_extents(c, 1, "image_shape"), kernel = {.rank = image.rank};
    Ints block = input_ints(c, 2, "block_shape");
    if (block.count != image.rank || !image.rank)
        call_fail(c, "its image has %d axes, and its block %d", image.rank, block.count);
    Window window = window_with_kernel(c, block);
    Shape shape = {2 + image.rank, {in[0]}}, counts = {.rank = image.rank};
    for (int d = 0; d < image.rank; d++) {
        kernel.at[d] = build_extent(b, block.at[d]);
        shape.at[2 + d] = image.at[d];
    }
    ExprPool *pool = b->graph->pool;
    shape.at[1] = expr_div(in[1], shape_count(pool, &kernel));
    Node *blank = formula_full(b, &shape, DTYPE_BOOL, 0);
    call_settle(c);
    window_place(c, &window, blank, false);

    Shape domain = {2 + 2 * image.rank, {in[0], shape.at[1]}};
    for (int d = 0; d < image.rank; d++) {
        domain.at[2 + d] = kernel.at[d];
        domain.at[2 + image.rank + d] = counts.at[d] = window.axes[d].count;
        shape.at[2 + d] =
            expr_add(image.at[d], expr_add(window.axes[d].before, window.axes[d].after));
    }
    build_same_extent(b, in[2], shape_count(pool, &counts), "it needs one column for each window");
    Index at = shape_axes(&domain);
    Targets to = {.index = {shape.rank, {at.at[0], at.at[1]}}};
    for (int d = 0; d < image.rank; d++)
        to.index.at[2 + d] =
            window_position(&window.axes[d], at.at[2 + image.rank + d], at.at[2 + d]);
    Node *y = scatter_add(b, formula_full(b, &shape, c->in[0]->dtype, 0),
                          build_reshape(b, c->in[0], &domain), &to);
    for (int d = 0; d < image.rank; d++)
        y = build_slice(b, y, 2 + d, window.axes[d].before, image.at[d], 1);
    return y;
}

const Operator onnx_scatters[] = {
    {"Col2Im", col2im, 18, 3, 3, 0},
    {"MaxUnpool", max_unpool, 9, 2, 3, 0},
    {"Scatter", scatter_elements, 9, 3, 3, 0},
    {"ScatterElements", scatter_elements, 11, 3, 3, 0},
    {"ScatterND", scatter_nd, 11, 3, 3, 0},
    {"TensorScatter", tensor_scatter, 24, 2, 3, 0},
    {0},
};
