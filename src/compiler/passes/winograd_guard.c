// The padded image is cut into blocks of 2 x 2 pixels. A tile is made of whole blocks, and every
// window of 3 x 3 holds exactly one. So one pass over the image, which finds each block's size, is
// enough to compare any window with its tile.
#include "compiler/passes/winograd_guard.h"

#include <math.h>

#include "compiler/graph/builder_cast.h"

enum {
    KERNEL_TAPS = TAPS * TAPS,
    BLOCK = 2,
    // Of a small multiple. Trained weights span more, even in bf16, since their exponents vary.
    FEW_BITS = 12,
};

// A tile's largest block may be this many times the block in an output's window.
#define MOST_CONTRAST 32.0
// A filter selects if more than this share of the taps are zero, in the channels that it reads.
#define MOST_ZEROS 0.1
// A channel's gain is its largest weight times HEADROOM, so a block's size overflows long before
// the products can. LEAST_WEIGHT keeps that true of the transforms of the image.
#define HEADROOM 0x1p40
#define LEAST_WEIGHT 0x1p-30
// More than the method's error, for one input and weights of 1.
#define NOISE 0x1p-18

// The largest magnitude in the 3 x 3 taps of one output and one channel, and how many are zero.
typedef struct KernelFacts {
    float largest;
    int zeros;
} KernelFacts;

static KernelFacts kernel_facts(const Filters *filters, int64_t output, int64_t channel) {
    KernelFacts facts = {0};
    int64_t first = (output * filters->channels + channel) * KERNEL_TAPS;
    for (int k = 0; k < KERNEL_TAPS; k++) {
        float size = fabsf(weight_at(filters->taps, first + k));
        facts.largest = size > facts.largest ? size : facts.largest;
        facts.zeros += size == 0;
    }
    return facts;
}

// Whether weights are integers, or small multiples of one power of two. Their products with small
// integers then add up with no rounding.
static bool sum_exactly(const void *taps, int64_t first, int64_t count, float largest) {
    int exponent;
    frexpf(largest, &exponent);
    double scale = ldexp(1, exponent < FEW_BITS ? FEW_BITS - exponent : 0);
    for (int64_t i = first; i < first + count; i++)
        if (weight_at(taps, i) * scale != floor(weight_at(taps, i) * scale))
            return false;
    return true;
}

static bool filter_mixes(const Filters *filters, int64_t output) {
    int64_t count = filters->channels * KERNEL_TAPS, first = output * count, read = 0, zeros = 0;
    float least = 0, most = 0;
    for (int64_t i = first; i < first + count; i++) {
        float weight = weight_at(filters->taps, i);
        if (!isfinite(weight))
            return false;
        least = weight < least ? weight : least;
        most = weight > most ? weight : most;
    }
    if (least == 0 && most == 0)
        return true;
    if (least == 0 || most == 0 || sum_exactly(filters->taps, first, count, fmaxf(-least, most)))
        return false;
    for (int64_t channel = 0; channel < filters->channels; channel++) {
        KernelFacts facts = kernel_facts(filters, output, channel);
        read += facts.largest > 0 ? KERNEL_TAPS : 0;
        zeros += facts.largest > 0 ? facts.zeros : 0;
    }
    return (double)zeros <= MOST_ZEROS * (double)read && 2 * read >= count;
}

bool guard_admits(const Filters *filters) {
    for (int64_t output = 0; output < filters->outputs; output++)
        if (!filter_mixes(filters, output))
            return false;
    return true;
}

static Node *constant_vector(Builder *b, int64_t count, const float *elements) {
    return build_constant(b, DTYPE_F32, &(Shape){1, {build_extent(b, count)}}, elements);
}

// Outputs lie side by side, as they do in the kernel's vectors.
static Node *direct_taps(Builder *b, const Filters *filters) {
    int64_t outputs = filters->outputs, channels = filters->channels;
    float *taps = arena_alloc_block(b->graph->arena,
                                    (size_t)(KERNEL_TAPS * channels * outputs) * sizeof(float));
    for (int64_t channel = 0; channel < channels; channel++)
        for (int k = 0; k < KERNEL_TAPS; k++)
            for (int64_t output = 0; output < outputs; output++)
                taps[(k * channels + channel) * outputs + output] =
                    weight_at(filters->taps, (output * channels + channel) * KERNEL_TAPS + k);
    Expr side = build_extent(b, TAPS);
    Shape shape = {4, {side, side, build_extent(b, channels), build_extent(b, outputs)}};
    return build_constant(b, DTYPE_F32, &shape, taps);
}

Guard guard_prepare(Builder *b, const Filters *filters) {
    float *gains = ARENA_NEW(b->graph->arena, float, filters->channels);
    float *noise = ARENA_NEW(b->graph->arena, float, filters->outputs);
    bool *has_zero = ARENA_NEW(b->graph->arena, bool, filters->outputs), any_zero = false;
    for (int64_t output = 0; output < filters->outputs; output++) {
        for (int64_t channel = 0; channel < filters->channels; channel++) {
            KernelFacts facts = kernel_facts(filters, output, channel);
            double weight = facts.largest > LEAST_WEIGHT ? facts.largest : LEAST_WEIGHT;
            float gain = (float)(HEADROOM * weight);
            gains[channel] = gain > gains[channel] ? gain : gains[channel];
            has_zero[output] |= facts.zeros > 0;
        }
    }
    for (int64_t output = 0; output < filters->outputs; output++) {
        any_zero |= has_zero[output];
        for (int64_t channel = 0; has_zero[output] && channel < filters->channels; channel++) {
            float share = kernel_facts(filters, output, channel).largest / gains[channel];
            noise[output] = fmaxf(noise[output], (float)(NOISE * share));
        }
    }
    return (Guard){.taps = direct_taps(b, filters),
                   .gains = constant_vector(b, filters->channels, gains),
                   .noise = any_zero ? constant_vector(b, filters->outputs, noise) : NULL};
}

// [batch, block row, block column]: the sum of the magnitudes in a block, each times its channel's
// gain. It is not finite if one of them is not.
static Node *block_sizes(Builder *b, const Guard *guard, Node *image) {
    const Expr *extents = image->shape.at;
    Shape shape = {
        4,
        {extents[0], expr_div_int(extents[2], BLOCK), expr_div_int(extents[3], BLOCK), extents[1]}};
    Index at = shape_axes(&shape);
    Node *sum = NULL;
    for (int pixel = 0; pixel < BLOCK * BLOCK; pixel++) {
        Index index = {4,
                       {at.at[0], at.at[3],
                        expr_add_int(expr_mul_int(at.at[1], BLOCK), pixel / BLOCK),
                        expr_add_int(expr_mul_int(at.at[2], BLOCK), pixel % BLOCK)}};
        Node *size = build_unary(b, OP_ABS, build_view(b, image, &shape, &index));
        sum = sum ? build_binary(b, OP_ADD, sum, size) : size;
    }
    Node *sizes =
        build_reduce(b, OP_ADD, build_binary(b, OP_MUL, sum, guard->gains), 1U << 3, false);
    if (!diag_failed(b->diag))
        sizes->reduction.order = ORDER_LANES;
    return sizes;
}

// For each output, the size of the largest block in its tile. Sizes are never negative, so their
// bits are in the same order, with any NaN on top; and integers are quicker to compare.
static Node *tile_sizes(Builder *b, Node *blocks, int side, const Shape *shape) {
    Index at = shape_axes(shape);
    int step = side / BLOCK;
    Expr top = expr_mul_int(expr_div_int(at.at[ROW], side), step);
    Expr left = expr_mul_int(expr_div_int(at.at[COLUMN], side), step);
    Node *largest = NULL;
    for (int row = 0; row <= step; row++) {
        for (int column = 0; column <= step; column++) {
            Index index = {3, {at.at[BATCH], expr_add_int(top, row), expr_add_int(left, column)}};
            Node *bits = build_view(b, blocks, shape, &index);
            largest = largest ? build_binary(b, OP_MAX, largest, bits) : bits;
        }
    }
    return build_bitcast(b, largest, DTYPE_F32);
}

// For each output, the size of the block in its window.
static Node *window_sizes(Builder *b, Node *blocks, const Shape *shape) {
    Index at = shape_axes(shape), index = {3, {at.at[BATCH]}};
    for (int d = 0; d < 2; d++)
        index.at[1 + d] = expr_div_int(expr_add_int(at.at[ROW + d], 1), BLOCK);
    return build_bitcast(b, build_view(b, blocks, shape, &index), DTYPE_F32);
}

static Node *trusted_outputs(Builder *b, const Guard *guard, Node *image, int side,
                             Node *estimate) {
    const Shape *shape = &estimate->shape;
    Node *blocks = build_bitcast(b, block_sizes(b, guard, image), DTYPE_U32);
    if (diag_failed(b->diag))
        return b->poison;
    Node *tile = tile_sizes(b, blocks, side, shape);
    // Where the tile's size is not finite, this is infinite or NaN.
    Node *excess = build_ternary(b, OP_FMA, window_sizes(b, blocks, shape),
                                 build_scalar(b, DTYPE_F32, -MOST_CONTRAST), tile);
    Node *trusted = build_binary_scalar(b, OP_LE, excess, 0);
    if (!guard->noise)
        return trusted;
    // An input that meets only zero taps lies within the window, and yet must leave no trace.
    Index at = shape_axes(shape);
    Node *noise = build_view(b, guard->noise, shape, &(Index){1, {at.at[OUTPUT]}});
    Node *audible = build_binary(b, OP_LE, build_binary(b, OP_MUL, tile, noise),
                                 build_unary(b, OP_ABS, estimate));
    return build_binary(b, OP_AND, trusted, audible);
}

Node *guard_apply(Builder *b, const Guard *guard, Node *image, int side, Node *estimate) {
    if (diag_failed(b->diag))
        return b->poison;
    int first = b->graph->nodes.count;
    Node *trusted = trusted_outputs(b, guard, image, side, estimate);
    for (int id = first; id < b->graph->nodes.count; id++)
        b->graph->nodes.items[id]->overhead = true;
    Shape domain = estimate->shape;
    domain.rank = CHANNEL + 1;
    domain.at[TAP_ROW] = domain.at[TAP_COLUMN] = build_extent(b, TAPS);
    domain.at[CHANNEL] = image->shape.at[1];
    const Index axes = shape_axes(&domain);
    const Expr *at = axes.at;
    Index pixel = {4,
                   {at[BATCH], at[CHANNEL], expr_add(at[ROW], at[TAP_ROW]),
                    expr_add(at[COLUMN], at[TAP_COLUMN])}};
    Index tap = {4, {at[TAP_ROW], at[TAP_COLUMN], at[CHANNEL], at[OUTPUT]}};
    Node *windows = build_view(b, image, &domain, &pixel);
    return build_fallback(b, trusted, estimate, windows, build_view(b, guard->taps, &domain, &tap));
}
