// Pack and Unpack: small codes in a stream of bits along an axis, lowest bit first.
#include <inttypes.h>

#include "compiler/import/onnx/formula.h"

// `group` codes are the digits of one number in base `radix`, which takes `width` bits.
typedef struct Coding {
    int64_t radix, group, width;
    Node *powers; // u64[group]
} Coding;

static Coding read_coding(Builder *b, Call *c) {
    Coding coding = {.group = 1};
    if (attr_given(c, "bits") == (attr_given(c, "radix") || attr_given(c, "group_size")))
        call_fail(c, "it needs either 'bits', or 'radix' and 'group_size'");
    if (attr_given(c, "bits")) {
        int64_t bits = attr_required_int(c, "bits");
        if (bits < 1 || bits > 8)
            call_fail(c, "bits is %" PRId64 ", and must be from 1 to 8", bits);
        coding.radix = INT64_C(1) << bits;
    } else {
        coding.radix = attr_required_int(c, "radix");
        coding.group = formula_positive(c, "group_size", 0);
    }
    if (coding.radix < 2 || coding.radix > 256)
        call_fail(c, "radix is %" PRId64 ", and must be from 2 to 256", coding.radix);
    int64_t *powers = ARENA_NEW(b->graph->arena, int64_t, 64), limit = 1;
    for (int64_t digit = 0; digit < coding.group; digit++) {
        powers[digit] = limit;
        if (__builtin_mul_overflow(limit, coding.radix, &limit))
            call_fail(c, "radix to the power of group_size must fit in 63 bits");
    }
    coding.width = 64 - __builtin_clzll((uint64_t)limit - 1);
    coding.powers =
        build_constant(b, DTYPE_U64, &(Shape){1, {build_extent(b, coding.group)}}, powers);
    return coding;
}

static int64_t word_bits(Call *c, DType dtype) {
    if (dtype != DTYPE_U8 && dtype != DTYPE_U32)
        call_fail(c, "its words are %s, and must be u8 or u32", dtype_info(dtype)->name);
    return dtype_info(dtype)->bits;
}

// The functions below work along the last axis.

static Node *with_zeros(Builder *b, Node *x, int64_t count) {
    Expr before[MAX_RANK], after[MAX_RANK];
    for (int d = 0; d < x->shape.rank; d++) {
        before[d] = build_extent(b, 0);
        after[d] = build_extent(b, d == x->shape.rank - 1 ? count : 0);
    }
    return count ? build_pad(b, x, before, after, like(b, x, 0)) : x;
}

// `count` runs of `length` elements, as u64. Run i starts at element i * step / per.
static Node *runs(Builder *b, Call *c, Node *x, Expr count, int64_t length, int64_t step,
                  int64_t per) {
    call_settle(c);
    int last = x->shape.rank - 1;
    Shape shape = x->shape;
    shape.at[last] = count;
    shape.at[shape.rank++] = build_extent(b, length);
    Index index = shape_axes(&shape);
    index.at[last] =
        expr_add(expr_div_int(expr_mul_int(index.at[last], step), per), index.at[last + 1]);
    index.rank--;
    return build_cast(b, build_view(b, with_zeros(b, x, length - 1), &shape, &index), DTYPE_U64);
}

// A stream of numbers of `from` bits, as `count` of `to` bits. Above those, other bits may be set.
static Node *recut(Builder *b, Call *c, Node *x, int64_t from, int64_t to, Expr count) {
    int64_t overlaps = from % to == 0 ? 1 : to % from == 0 ? to / from : (to + from - 2) / from + 1;
    Node *parts = runs(b, c, x, count, overlaps, to, from);
    Shape shape = {2, {count, build_extent(b, overlaps)}};
    Index at = shape_axes(&shape);
    Expr place = expr_sub(expr_mul_int(at.at[1], from),
                          expr_mod(expr_mul_int(at.at[0], to), build_extent(b, from)));
    // One of these two counts is negative, unless both are 0, and moves every bit out.
    Node *up = build_cast(b, build_iota(b, &shape, place), DTYPE_U64);
    Node *raised = build_binary(b, OP_SHL, parts, up);
    parts = either(b, raised, build_binary(b, OP_SHR, parts, negated(b, up)));
    return build_reduce(b, OP_OR, parts, 1U << x->shape.rank, false);
}

static Node *pack(Builder *b, Call *c) {
    Node *x = input_ranked(c, 0, 1, MAX_VALUE_RANK);
    if (x->dtype != DTYPE_U8)
        call_fail(c, "its input is %s, and must be u8", dtype_info(x->dtype)->name);
    int last = x->shape.rank - 1, axis = call_axis(c, attr_int(c, "axis", -1), last + 1);
    Coding coding = read_coding(b, c);
    DType word = call_dtype(c, attr_int(c, "output_type", EAVES_U8));
    int64_t bits = word_bits(c, word);
    Expr groups = expr_ceil_div_int(x->shape.at[axis], coding.group);
    x = runs(b, c, formula_swap_axes(b, x, axis, last), groups, coding.group, coding.group, 1);
    x = build_reduce(b, OP_ADD, mul(b, x, coding.powers), 1U << (last + 1), false);
    x = recut(b, c, x, coding.width, bits,
              expr_ceil_div_int(expr_mul_int(groups, coding.width), bits));
    call_settle(c);
    return formula_swap_axes(b, build_cast(b, x, word), axis, last);
}

static Node *unpack(Builder *b, Call *c) {
    Node *x = input_ranked(c, 0, 1, MAX_VALUE_RANK);
    int last = x->shape.rank - 1, axis = call_axis(c, attr_int(c, "axis", -1), last + 1);
    Coding coding = read_coding(b, c);
    int64_t bits = word_bits(c, x->dtype);
    Expr count = formula_length(c, 1, "count"), groups = expr_ceil_div_int(count, coding.group);
    build_same_extent(b, x->shape.at[axis],
                      expr_ceil_div_int(expr_mul_int(groups, coding.width), bits),
                      "the number of words must be what the count needs");
    x = recut(b, c, formula_swap_axes(b, x, axis, last), bits, coding.width, groups);
    Node *ones = build_unary(b, OP_NOT, like(b, x, 0));
    x = both(b, x, build_binary_scalar(b, OP_SHR, ones, (double)(64 - coding.width)));
    call_settle(c);
    if (coding.group > 1) {
        Shape shape = x->shape;
        shape.at[last] = count;
        Index number = shape_axes(&shape);
        Index digit = {1, {expr_mod(number.at[last], build_extent(b, coding.group))}};
        number.at[last] = expr_div_int(number.at[last], coding.group);
        x = build_view(b, x, &shape, &number);
        x = divide(b, x, build_view(b, coding.powers, &shape, &digit));
        x = build_binary_scalar(b, OP_REM, x, (double)coding.radix);
        call_settle(c);
    }
    return formula_swap_axes(b, build_cast(b, x, DTYPE_U8), axis, last);
}

const Operator onnx_packings[] = {
    {"Pack", pack, 29, 1, 1, 0},
    {"Unpack", unpack, 29, 2, 2, 0},
    {0},
};
