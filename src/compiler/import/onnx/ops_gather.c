// Operators that read a tensor at positions which another one gives.
#include <inttypes.h>

#include "compiler/import/onnx/formula.h"

static Node *gather(Builder *b, Call *c) {
    (void)b;
    int axis = call_axis(c, attr_int(c, "axis", 0), c->in[0]->shape.rank);
    return formula_take(c, c->in[0], formula_indices(c, 1, 0, MAX_VALUE_RANK), axis);
}

static Node *gather_elements(Builder *b, Call *c) {
    Node *data = c->in[0];
    int rank = data->shape.rank, axis = call_axis(c, attr_int(c, "axis", 0), rank);
    Node *indices = formula_indices(c, 1, rank, rank);
    for (int d = 0; d < rank; d++)
        if (d != axis)
            build_require_le(b, indices->shape.at[d], data->shape.at[d],
                             "the indices must not be larger than the data on the other axes");
    return formula_take_along(b, data, indices, axis);
}

static Node *gather_nd(Builder *b, Call *c) {
    Node *data = c->in[0], *indices = formula_indices(c, 1, 1, MAX_VALUE_RANK),
         *picks[MAX_RANK] = {0};
    int rank = data->shape.rank, outer = indices->shape.rank - 1;
    int64_t batch = attr_int(c, "batch_dims", 0);
    int64_t depth = call_fixed(c, indices->shape.at[outer], "output's rank");
    if (batch < 0 || batch > outer || depth < 1 || depth > rank - batch)
        call_fail(c,
                  "batch_dims of %" PRId64 " and indices of length %" PRId64
                  " do not fit data of rank %d",
                  batch, depth, rank);
    int rest = (int)(batch + depth); // the first axis of the data that is copied whole
    Shape shape = {.rank = call_rank(c, outer + rank - rest)};
    for (int d = 0; d < shape.rank; d++)
        shape.at[d] = d < outer ? indices->shape.at[d] : data->shape.at[rest + d - outer];

    Index axes = shape_axes(&shape), index = {.rank = rank};
    for (int d = 0; d < rank; d++) {
        if (d < batch) {
            build_same_extent(b, data->shape.at[d], shape.at[d], "the batch axes must match");
            index.at[d] = axes.at[d];
        } else if (d < rest) {
            Index component = axes;
            component.rank = outer + 1;
            component.at[outer] = build_extent(b, d - batch);
            picks[d] = build_view(b, indices, &shape, &component);
            index.at[d] = build_extent(b, 0);
        } else {
            index.at[d] = axes.at[outer + d - rest];
        }
    }
    return build_gather(b, data, &shape, &index, picks);
}

static Node *reverse_sequence(Builder *b, Call *c) {
    Node *x = input_ranked(c, 0, 2, MAX_VALUE_RANK);
    int64_t time = attr_int(c, "time_axis", 0), batch = attr_int(c, "batch_axis", 1);
    if ((time != 0 && time != 1) || batch != 1 - time)
        call_fail(c, "one of time_axis and batch_axis must be 0, and the other 1");
    Node *lengths =
        formula_shaped(c, formula_indices(c, 1, 1, 1), &(Shape){1, {x->shape.at[batch]}},
                       "it needs one length for each sequence");
    Node *last = formula_along(b, plus(b, lengths, -1), x->shape.rank, (int)batch);
    Node *t = formula_positions(b, &x->shape, (int)time);
    Node *from = where(b, at_most(b, t, last), sub(b, last, t), t);
    return formula_take_along(b, x, build_broadcast(b, from, &x->shape), (int)time);
}

const Operator onnx_gathers[] = {
    {"Gather", gather, 1, 2, 2, 0},
    {"GatherElements", gather_elements, 11, 2, 2, 0},
    {"GatherND", gather_nd, 11, 2, 2, 0},
    {"ReverseSequence", reverse_sequence, 10, 2, 2, 0},
    {0},
};
