// Casts between a narrow type and its wide one, as operations on 32-bit integers and floats.
#include <math.h>

#include "compiler/graph/recipe_core.h"

enum { F32_MANTISSA = 23, F32_BIAS = 127, F32_INFINITY = 0x7f800000, F32_NAN = 0x7fc00000 };

static DType carrier(DType narrow) {
    return dtype_size(narrow) == 1 ? DTYPE_U8 : DTYPE_U16;
}

static Ref choose(Recipe *r, Ref condition, double chosen, Ref otherwise) {
    return ternary(r, OP_SELECT, condition, like(r, otherwise, chosen), otherwise);
}

// bf16 is the top half of an f32.
static bool has_f32_exponent(const Minifloat *format) {
    return format->bias == F32_BIAS && format->specials == SPECIALS_IEEE;
}

// The functions below take and give bit patterns, as i32.

static Ref widen_exponent(Recipe *r, const Minifloat *format, Ref bits) {
    Ref wide = with(r, OP_MAX, with(r, OP_SHL, bits, F32_MANTISSA), 1 << (F32_MANTISSA - 1));
    return choose(r, with(r, OP_EQ, bits, minifloat_nan(format)), F32_NAN, wide);
}

static Ref widen_float(Recipe *r, const Minifloat *format, Ref bits) {
    int mantissa = format->mantissa_bits, shift = F32_MANTISSA - mantissa;
    if (has_f32_exponent(format))
        return with(r, OP_SHL, bits, shift);
    if (!mantissa)
        return widen_exponent(r, format, bits);
    uint32_t sign = minifloat_sign(format);
    Ref size = with(r, OP_AND, bits, sign - 1), moved = with(r, OP_SHL, size, shift);
    Ref normal = with(r, OP_ADD, moved, (F32_BIAS - format->bias) << F32_MANTISSA);
    Ref steps = convert(r, OP_CAST, size, DTYPE_F32);
    Ref small = with(r, OP_MUL, steps, ldexp(1, 1 - format->bias - mantissa));
    small = convert(r, OP_BITCAST, small, DTYPE_I32);
    Ref wide = ternary(r, OP_SELECT, with(r, OP_LT, size, 1 << mantissa), small, normal);
    if (format->specials == SPECIALS_IEEE) {
        Ref special = with(r, OP_OR, moved, F32_INFINITY);
        Ref finite = with(r, OP_LT, size, minifloat_overflow(format));
        wide = ternary(r, OP_SELECT, finite, wide, special);
    } else if (format->specials != SPECIALS_NONE) {
        Ref tested = format->specials == SPECIALS_TOP_NAN ? size : bits;
        wide = choose(r, with(r, OP_EQ, tested, minifloat_nan(format)), F32_NAN, wide);
    }
    Ref top = with(r, OP_SHL, with(r, OP_AND, bits, sign), 31 - format->exponent_bits - mantissa);
    return binary(r, OP_OR, wide, top);
}

// The pattern nearest to a magnitude that is not NaN, in a format with no upper limit.
static Ref round_magnitude(Recipe *r, const Minifloat *format, Ref size) {
    int mantissa = format->mantissa_bits, shift = F32_MANTISSA - mantissa, half = 1 << (shift - 1);
    if (!mantissa) {
        // Between the two smallest values an f32 is subnormal, so the midpoint is elsewhere.
        Ref rounded = with(r, OP_SHR, with(r, OP_ADD, size, half), shift);
        return choose(r, with(r, OP_LT, size, half + (half >> 1)), 0, rounded);
    }
    Ref odd = with(r, OP_AND, with(r, OP_SHR, size, shift), 1);
    Ref biased = with(r, OP_ADD, size, half - 1 - ((F32_BIAS - format->bias) << F32_MANTISSA));
    Ref normal = with(r, OP_SHR, binary(r, OP_ADD, biased, odd), shift);
    if (has_f32_exponent(format))
        return normal;
    // The last place of this power of two is the format's smallest step, so a sum with it rounds.
    int magic = F32_MANTISSA + 1 - format->bias - mantissa;
    Ref x = convert(r, OP_BITCAST, size, DTYPE_F32);
    Ref sum = convert(r, OP_BITCAST, with(r, OP_ADD, x, ldexp(1, magic)), DTYPE_I32);
    Ref small = with(r, OP_SUB, sum, (magic + F32_BIAS) << F32_MANTISSA);
    return ternary(r, OP_SELECT, with(r, OP_LT, x, ldexp(1, 1 - format->bias)), small, normal);
}

static Ref narrow_float(Recipe *r, const Minifloat *format, Ref bits) {
    Ref size = with(r, OP_AND, bits, INT32_MAX);
    Ref is_nan = binary(r, OP_LT, like(r, size, F32_INFINITY), size);
    Ref narrow = round_magnitude(r, format, size);
    if (!has_f32_exponent(format))
        narrow = with(r, OP_MIN, narrow, minifloat_overflow(format));
    narrow = choose(r, is_nan, minifloat_nan(format), narrow);
    if (!format->mantissa_bits)
        return narrow;
    Ref sign = with(r, OP_SHR, bits, 31 - format->exponent_bits - format->mantissa_bits);
    sign = with(r, OP_AND, sign, minifloat_sign(format));
    if (format->specials == SPECIALS_ZERO_NAN)
        sign = choose(r, with(r, OP_EQ, narrow, 0), 0, sign);
    if (format->specials == SPECIALS_NONE)
        sign = choose(r, is_nan, 0, sign);
    return binary(r, OP_OR, narrow, sign);
}

static void build_widening(Recipe *r, DType from) {
    const DTypeInfo *info = dtype_info(from);
    Ref stored = convert(r, OP_BITCAST, argument(r, from), carrier(from));
    Ref bits = convert(r, OP_CAST, stored, DTYPE_I32);
    switch (info->class) {
    case CLASS_FLOAT:
        convert(r, OP_BITCAST, widen_float(r, dtype_format(from), bits), DTYPE_F32);
        break;
    case CLASS_SIGNED:
        with(r, OP_SHR, with(r, OP_SHL, bits, 32 - info->bits), 32 - info->bits);
        break;
    case CLASS_UNSIGNED:
    case CLASS_BOOL: with(r, OP_AND, bits, (1 << info->bits) - 1); break;
    }
}

static void build_narrowing(Recipe *r, DType to) {
    Ref x = argument(r, dtype_wide(to));
    Ref bits = dtype_is_float(to)
                   ? narrow_float(r, dtype_format(to), convert(r, OP_BITCAST, x, DTYPE_I32))
                   : with(r, OP_AND, x, (1 << dtype_info(to)->bits) - 1);
    convert(r, OP_BITCAST, convert(r, OP_CAST, bits, carrier(to)), to);
}

void recipe_build_cast(DType from, DType to, Recipe *recipe) {
    assert(from != to && (from == dtype_wide(to) || to == dtype_wide(from)));
    recipe->count = 0;
    if (dtype_is_narrow(from))
        build_widening(recipe, from);
    else
        build_narrowing(recipe, to);
}
