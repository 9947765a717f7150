// Random operators. An element is a function of a seed, the number of earlier runs and its own
// position. That is written in the graph's primitives, so it has the same bits on every target.
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "compiler/graph/builder_cast.h"
#include "compiler/import/onnx/formula.h"
#include "compiler/import/onnx/importer.h"

static Node *word(Builder *b, uint64_t value) {
    return build_constant(b, DTYPE_U64, &(Shape){0},
                          arena_copy(b->graph->arena, &value, sizeof value));
}

static Node *folded(Builder *b, Node *x, int shift) {
    return build_binary(b, OP_XOR, x, build_binary_scalar(b, OP_SHR, x, shift));
}

// SplitMix64's finalizer: a permutation of the words, in which each bit affects all the others.
static Node *mix(Builder *b, Node *x) {
    x = folded(b, x, 30);
    x = folded(b, mul(b, x, word(b, UINT64_C(0xbf58476d1ce4e5b9))), 27);
    return folded(b, mul(b, x, word(b, UINT64_C(0x94d049bb133111eb))), 31);
}

// The output of SplitMix64 (Steele, Lea and Flood) that is `steps` on from a state. It is short
// enough to share a kernel with its user, and any output can seed another stream.
static Node *split_mix(Builder *b, Node *state, Node *steps) {
    return mix(b, add(b, state, mul(b, steps, word(b, UINT64_C(0x9e3779b97f4a7c15)))));
}

static Node *steps_to(Builder *b, const Shape *shape, Expr position) {
    return build_cast(b, build_iota(b, shape, expr_add_int(position, 1)), DTYPE_U64);
}

// FNV-1a of the output's name.
static uint64_t name_hash(Call *c) {
    const char *name =
        arena_format(c->b->graph->arena, "%s%s", c->scope->place, c->node->output[0]);
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (const char *at = name; *at; at++)
        hash = (hash ^ (unsigned char)*at) * UINT64_C(0x100000001b3);
    return hash;
}

// The bits of the node's own seed. Without one, the model's seed, and a name so that nodes differ.
static Node *node_key(Builder *b, Call *c, Node *model_seed) {
    if (!attr_given(c, "seed"))
        return add(b, word(b, name_hash(c)), mix(b, model_seed));
    if (strcmp(c->row->name, "Dropout") == 0)
        return word(b, (uint64_t)attr_int(c, "seed", 0));
    return word(b, scalar_from_double(DTYPE_F32, attr_float(c, "seed", 0)).u);
}

static Node *element(Builder *b, Node *list, int position) {
    return build_view(b, list, &(Shape){0}, &(Index){1, {build_extent(b, position)}});
}

// The state that starts a node's stream, in this run and this iteration of the loops around it.
static Node *first_state(Builder *b, Call *c, const Turn *turn) {
    if (turn) {
        Node *outer = first_state(b, c, turn->outer);
        return split_mix(b, outer, steps_to(b, &(Shape){0}, turn->counter));
    }
    Node *generator = build_generator(b);
    Node *key = node_key(b, c, element(b, generator, 1));
    return split_mix(b, key, plus(b, element(b, generator, 0), 1));
}

// A random u64 for each element, in row-major order.
static Node *random_words(Builder *b, Call *c, const Shape *shape) {
    Index axes = shape_axes(shape);
    Expr position = build_extent(b, 0);
    for (int d = 0; d < shape->rank; d++)
        position = expr_add(expr_mul(position, shape->at[d]), axes.at[d]);
    Node *state = first_state(b, c, c->turn);
    return split_mix(b, state, steps_to(b, shape, position));
}

// The `bits` bits of a word that follow the `skipped` highest, as a fraction.
static Node *fraction(Builder *b, Node *words, int skipped, int bits, DType dtype) {
    words = skipped ? build_binary_scalar(b, OP_SHL, words, skipped) : words;
    Node *top = build_binary_scalar(b, OP_SHR, words, 64 - bits);
    top = build_cast(b, top, bits < 32 ? DTYPE_I32 : DTYPE_I64);
    return times(b, build_cast(b, top, dtype), ldexp(1, -bits));
}

// Uniform in [0, 1), with no more digits than `dtype` holds, in the type that it is computed in.
static Node *unit_uniform(Builder *b, Call *c, const Shape *shape, DType dtype) {
    const Minifloat *format = dtype_format(dtype);
    int digits = format               ? format->mantissa_bits + 1
                 : dtype == DTYPE_F32 ? FLT_MANT_DIG
                                      : DBL_MANT_DIG;
    return fraction(b, random_words(b, c, shape), 0, digits, dtype_wide(dtype));
}

// Box and Muller's transform. It is in f32, since the f64 functions differ between C libraries.
static Node *unit_normal(Builder *b, Call *c, const Shape *shape) {
    Node *words = random_words(b, c, shape);
    Node *above_zero = plus(b, fraction(b, words, 0, 31, DTYPE_F32), 0x1p-32);
    Node *radius = build_unary(b, OP_SQRT, times(b, build_unary(b, OP_LOG, above_zero), -2));
    Node *angle = times(b, fraction(b, words, 32, 24, DTYPE_F32), 2 * M_PI);
    return mul(b, radius, build_unary(b, OP_COS, angle));
}

// The Like forms take the shape, and the default type, from their operand.

static Shape result_shape(Builder *b, Call *c) {
    if (c->input_count)
        return c->in[0]->shape;
    Ints extents = attr_ints(c, "shape");
    if (!extents.at)
        call_fail(c, "the attribute 'shape' is missing");
    Shape shape = {.rank = call_rank(c, extents.count)};
    for (int d = 0; d < shape.rank; d++)
        shape.at[d] = build_extent(b, extents.at[d]);
    return call_shape(c, (Exprs){shape.rank, shape.at});
}

static DType result_type(Call *c) {
    if (attr_given(c, "dtype"))
        return call_dtype(c, attr_required_int(c, "dtype"));
    return c->input_count ? c->in[0]->dtype : DTYPE_F32;
}

static DType required_float(Call *c, DType dtype, const char *what) {
    if (!dtype_is_float(dtype))
        call_fail(c, "its %s is %s, and must be a float", what, dtype_info(dtype)->name);
    return dtype;
}

static Node *random_uniform(Builder *b, Call *c) {
    Shape shape = result_shape(b, c);
    DType dtype = required_float(c, result_type(c), "result");
    double low = attr_float(c, "low", 0), high = attr_float(c, "high", 1);
    return build_cast(b, plus(b, times(b, unit_uniform(b, c, &shape, dtype), high - low), low),
                      dtype);
}

static Node *random_normal(Builder *b, Call *c) {
    Shape shape = result_shape(b, c);
    DType dtype = required_float(c, result_type(c), "result");
    Node *z = build_cast(b, unit_normal(b, c, &shape), dtype_wide(dtype));
    z = times(b, z, attr_float(c, "scale", 1));
    return build_cast(b, plus(b, z, attr_float(c, "mean", 0)), dtype);
}

static Node *bernoulli(Builder *b, Call *c) {
    DType wide = dtype_wide(required_float(c, c->in[0]->dtype, "input"));
    Node *u = unit_uniform(b, c, &c->in[0]->shape, wide);
    return build_cast(b, less(b, u, build_widen(b, c->in[0])), result_type(c));
}

// A sample's class is the number of cumulative weights that do not exceed its draw.
static Node *multinomial(Builder *b, Call *c) {
    Node *x = input_ranked(c, 0, 2, 2);
    int64_t samples = attr_int(c, "sample_size", 1);
    if (samples < 0)
        call_fail(c, "sample_size is %" PRId64 ", and may not be negative", samples);
    DType to = call_dtype(c, attr_int(c, "dtype", EAVES_I32));
    build_require_le(b, build_extent(b, 1), x->shape.at[1], "there must be a class to draw");
    Shape shape = {3, {x->shape.at[0], build_extent(b, samples), build_extent(b, 1)}};
    Node *u = unit_uniform(b, c, &shape, required_float(c, x->dtype, "input"));
    Node *logits = sub(b, x, build_reduce(b, OP_MAX, x, 1U << 1, true));
    Node *weights = build_unary(b, OP_EXP, build_cast(b, logits, DTYPE_F32));
    Node *sums =
        build_unsqueeze(b, build_scan(b, OP_ADD, build_cast(b, weights, x->dtype), 1), 1U << 1);
    Node *total = build_slice(b, sums, 2, expr_add_int(x->shape.at[1], -1), shape.at[2], 1);
    Node *passed = build_binary(b, OP_LE, sums, mul(b, u, total));
    return build_reduce(b, OP_ADD, build_cast(b, passed, to), 1U << 2, false);
}

static bool known_zero(Builder *b, Node *scalar) {
    const void *data = build_known_data(b, scalar);
    return data && scalar_load(scalar->dtype, data, 0).u == 0;
}

static Node *dropout(Builder *b, Call *c) {
    Node *x = c->in[0], *training = input_scalar(c, 2);
    Node *kept = build_scalar(b, c->opset < 10 ? x->dtype : DTYPE_BOOL, 1);
    attr_skip(c, "ratio"); // before opset 12, which has no training mode
    attr_skip(c, "seed");
    if (training && !known_zero(b, training)) {
        required_float(c, x->dtype, "input");
        Node *ratio = c->in[1] ? build_cast(b, input_scalar(c, 1), x->dtype) : like(b, x, 0.5);
        ratio = where(b, training, ratio, like(b, x, 0));
        kept = build_binary(b, OP_LE, ratio, unit_uniform(b, c, &x->shape, x->dtype));
        Node *scale = reciprocal(b, sub(b, like(b, x, 1), ratio));
        x = mul(b, mul(b, x, scale), build_cast(b, kept, x->dtype));
    }
    if (c->output_count > 1)
        c->out[1] = build_broadcast(b, kept, &c->in[0]->shape);
    return x;
}

const Operator onnx_randoms[] = {
    {"Bernoulli", bernoulli, 15, 1, 1, 0},
    {"Dropout", dropout, 1, 1, 3, 0},
    {"Multinomial", multinomial, 7, 1, 1, 0},
    {"RandomNormal", random_normal, 1, 0, 0, 0},
    {"RandomNormalLike", random_normal, 1, 1, 1, 0},
    {"RandomUniform", random_uniform, 1, 0, 0, 0},
    {"RandomUniformLike", random_uniform, 1, 1, 1, 0},
    {0},
};
