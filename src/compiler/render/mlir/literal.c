// Types, numbers, strings and arrays in MLIR's syntax.
#include "compiler/render/mlir/internal.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A longer array is written as its bytes, as mlir-opt writes it.
enum { MAX_SPELLED_ELEMENTS = 100 };

// LLVM has no type for the floats of 8 bits and fewer, so they are stored as their bit patterns.
static bool is_llvm_float(DType dtype) {
    return dtype_is_float(dtype) && dtype_size(dtype) > 1;
}

const char *mlir_stored_element(DType dtype) {
    static const char *const integers[] = {[1] = "i8", [2] = "i16", [4] = "i32", [8] = "i64"};
    return is_llvm_float(dtype) ? dtype_info(dtype)->name : integers[dtype_size(dtype)];
}

const char *mlir_element(DType dtype) {
    return dtype == DTYPE_BOOL ? "i1" : mlir_stored_element(dtype);
}

const char *mlir_shaped(Arena *arena, const Shape *shape, DType dtype) {
    Text text = {.arena = arena};
    for (int d = 0; d < shape->rank; d++) {
        if (expr_is_const(shape->at[d]))
            text_printf(&text, "%" PRId64 "x", shape->at[d]->value);
        else
            text_append(&text, "?x");
    }
    text_append(&text, mlir_stored_element(dtype));
    return text_string(&text);
}

// MLIR reads a decimal as an f64, and then rounds it to its type.
static const char *decimal(Arena *arena, DType dtype, double value) {
    char digits[64];
    for (int precision = 6; precision <= 16; precision++) {
        snprintf(digits, sizeof digits, "%.*e", precision, fabs(value));
        double read = strtod(digits, NULL);
        if (scalar_to_double(dtype, scalar_from_double(dtype, read)) == fabs(value))
            break;
    }
    // The locale's radix character is left behind.
    return arena_format(arena, "%s%c.%s", signbit(value) ? "-" : "", digits[0],
                        strpbrk(digits + 1, "0123456789"));
}

const char *mlir_number(Arena *arena, DType dtype, Scalar value) {
    if (dtype_info(dtype)->class == CLASS_SIGNED && !dtype_is_narrow(dtype))
        return arena_format(arena, "%" PRId64, value.i);
    if (!is_llvm_float(dtype))
        return arena_format(arena, "%" PRIu64, scalar_bits(dtype, value));
    double real = scalar_to_double(dtype, value);
    return isfinite(real) ? decimal(arena, dtype, real)
                          : arena_format(arena, "0x%" PRIX64, value.u);
}

const char *mlir_string(Arena *arena, const char *string) {
    Text text = {.arena = arena};
    for (const char *at = string; *at; at++) {
        unsigned char c = (unsigned char)*at;
        text_printf(&text, c < ' ' || c > '~' || c == '"' || c == '\\' ? "\\%02X" : "%c", c);
    }
    return arena_format(arena, "\"%s\"", text_string(&text));
}

static void append_hex(Text *text, const unsigned char *bytes, int64_t size) {
    static const char digits[] = "0123456789ABCDEF";
    text_append(text, "\"0x");
    for (int64_t i = 0; i < size; i++)
        text_append_bytes(text, (char[]){digits[bytes[i] >> 4], digits[bytes[i] & 15]}, 2);
    text_append(text, "\"");
}

// `row` numbers the positions along the axes before `axis`.
static void append_nested(Text *text, const Shape *shape, DType dtype, const void *data, int axis,
                          int64_t row) {
    if (axis == shape->rank) {
        text_append(text, mlir_number(text->arena, dtype, scalar_load(dtype, data, row)));
        return;
    }
    int64_t extent = shape->at[axis]->value;
    text_append(text, "[");
    for (int64_t i = 0; i < extent; i++) {
        text_append(text, i ? ", " : "");
        append_nested(text, shape, dtype, data, axis + 1, row * extent + i);
    }
    text_append(text, "]");
}

void mlir_append_dense(Text *text, const Shape *shape, DType dtype, const void *data) {
    int64_t count = shape->rank ? shape_count(shape->at[0]->pool, shape)->value : 1;
    text_append(text, "dense<");
    if (count > MAX_SPELLED_ELEMENTS)
        append_hex(text, data, count * dtype_size(dtype));
    else if (count)
        append_nested(text, shape, dtype, data, 0, 0);
    text_append(text, ">");
}
