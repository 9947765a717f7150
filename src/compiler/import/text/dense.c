// The elements of a constant. Their type is written after them, so they are read in a second pass.
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/import/text/syntax.h"

// What all the constants that are written as one element may grow to.
#define MAX_SPLAT_BYTES (INT64_C(1) << 30)

enum { MAX_NUMBER_BYTES = 1100 }; // any f64 can be written out exactly

typedef struct Dense {
    Lexer *lexer;
    const TensorType *type;
    int64_t count;    // that the type asks for
    void *data;       // with room for `capacity` elements
    int64_t capacity; // no more than the source could hold
    int64_t stored;
} Dense;

static bool is_word(Span span, const char *word) {
    return span.length == strlen(word) && memcmp(span.start, word, span.length) == 0;
}

static bool is_hex(Span span) {
    return span.length >= 2 && span.start[0] == '0' && span.start[1] == 'x';
}

// False unless `digits` is a decimal or hexadecimal number of at most 64 bits.
static bool read_unsigned(Span digits, uint64_t *value) {
    int base = is_hex(digits) ? 16 : 10;
    size_t first = base == 16 ? 2 : 0;
    *value = 0;
    for (size_t i = first; i < digits.length; i++) {
        int digit = hex_digit_value(digits.start[i]);
        if (digit < 0 || digit >= base || __builtin_mul_overflow(*value, base, value) ||
            __builtin_add_overflow(*value, digit, value))
            return false;
    }
    return digits.length > first;
}

// A type with no sign in its name takes the values of both the signed and the unsigned one.
static bool read_integer(Span literal, DType dtype, Scalar *value) {
    bool negative = *literal.start == '-';
    uint64_t most = dtype == DTYPE_BOOL ? 1 : scalar_bits(dtype, (Scalar){UINT64_MAX});
    if (negative)
        most = dtype_info(dtype)->class == CLASS_SIGNED ? most / 2 + 1 : 0;
    if (!read_unsigned((Span){literal.start + negative, literal.length - negative}, &value->u) ||
        value->u > most)
        return false;
    value->u = negative ? 0 - value->u : value->u;
    return true;
}

static bool read_float(Span literal, DType dtype, Scalar *value) {
    char digits[MAX_NUMBER_BYTES + 1] = {0}, *end;
    if (literal.length > MAX_NUMBER_BYTES)
        return false;
    memcpy(digits, literal.start, literal.length);
    if (strspn(digits, "0123456789+-.eE") != literal.length)
        return false;
    // For this locale, glibc allocates nothing and cannot fail.
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (dtype == DTYPE_F32)
        value->f32 = strtof_l(digits, &end, plain);
    else // as in MLIR, a narrow float is rounded from the nearest f64
        *value = scalar_from_double(dtype, strtod_l(digits, &end, plain));
    freelocale(plain);
    return !*end && isfinite(scalar_to_double(dtype, *value));
}

// element ::= `true` | `false` | `-`? digits | `-`? float | `0x` hex-digits
static void parse_element(Dense *dense) {
    Lexer *lexer = dense->lexer;
    DType dtype = dense->type->dtype;
    Span literal = lex_literal(lexer);
    Scalar value = {0};
    if (!literal.length) {
        lex_expected(lexer, "an element");
        return;
    }
    if (dtype == DTYPE_BOOL && (is_word(literal, "true") || is_word(literal, "false")))
        value.u = *literal.start == 't';
    else if (dtype_is_float(dtype) && !is_hex(literal) ? !read_float(literal, dtype, &value)
                                                       : !read_integer(literal, dtype, &value))
        lex_fail(lexer, literal.start, "'%.*s' is not a value that %s can hold",
                 (int)(literal.length < 40 ? literal.length : 40), literal.start,
                 tensor_type_string(lexer->arena, dense->type));
    if (dense->stored < dense->capacity)
        scalar_store(dtype, dense->data, dense->stored++, value);
}

// list ::= `[` (item (`,` item)*)? `]`, where an item is an element on the last axis, else a list
static void parse_list(Dense *dense, int axis) {
    Lexer *lexer = dense->lexer;
    const TensorType *type = dense->type;
    const char *at = lex_here(lexer);
    if (lex_accept(lexer, "[") != (axis < type->rank)) {
        lex_fail(lexer, at, "the elements do not have the rank of %s: expected %s here",
                 tensor_type_string(lexer->arena, type),
                 axis < type->rank ? "a list" : "an element");
    } else if (axis == type->rank) {
        parse_element(dense);
    } else {
        int count = 0;
        while (lex_next_item(lexer, "]", &count))
            parse_list(dense, axis + 1);
        if (lex_ok(lexer) && count != type->dims[axis])
            lex_fail(lexer, at, "this list has %d element%s, but axis %d of %s has %" PRId64, count,
                     count == 1 ? "" : "s", axis, tensor_type_string(lexer->arena, type),
                     type->dims[axis]);
    }
}

// blob ::= `"0x` hex-digits `"`: the little-endian bytes of one element, or of all. Elements of i1
// take a bit each.
static void parse_blob(Dense *dense) {
    Lexer *lexer = dense->lexer;
    Span blob = lex_raw_string(lexer);
    bool packed = dense->type->dtype == DTYPE_BOOL;
    int size = dtype_size(dense->type->dtype);
    int64_t wanted = packed ? (dense->count + 7) / 8 : dense->count * size;
    if (!is_hex(blob) || blob.length % 2) {
        lex_fail(lexer, blob.start, "expected \"0x\" and two hexadecimal digits for each byte");
        return;
    }
    int64_t given = (int64_t)blob.length / 2 - 1;
    unsigned char *bytes =
        packed || given > wanted ? arena_alloc(lexer->arena, (size_t)given + 1) : dense->data;
    for (int64_t i = 0; i < given; i++) {
        const char *pair = blob.start + 2 + 2 * i;
        int high = hex_digit_value(pair[0]), low = hex_digit_value(pair[1]);
        if (high < 0 || low < 0) {
            lex_fail(lexer, pair + (high >= 0), "expected a hexadecimal digit");
            return;
        }
        bytes[i] = (unsigned char)(high * 16 + low);
    }
    bool splat = given == size && (!packed || bytes[0] == 0 || bytes[0] == 0xFF);
    if (given != wanted && !splat) {
        lex_fail(lexer, blob.start, "the data has %" PRId64 " bytes, but %s has %" PRId64, given,
                 tensor_type_string(lexer->arena, dense->type), wanted);
        return;
    }
    dense->stored = given == wanted ? dense->count : 1;
    for (int64_t i = 0; packed && i < dense->stored && i < dense->capacity; i++)
        scalar_store(DTYPE_BOOL, dense->data, i, (Scalar){bytes[i / 8] >> i % 8 & 1});
}

static void spread_first_element(Parser *p, Dense *dense, const char *at) {
    DType dtype = dense->type->dtype;
    p->splat_bytes += dense->count * dtype_size(dtype);
    if (p->splat_bytes > MAX_SPLAT_BYTES) {
        lex_refuse(dense->lexer, at,
                   "the constants that are written as one element may take at most %d GiB in all",
                   (int)(MAX_SPLAT_BYTES >> 30));
        return;
    }
    Scalar value = scalar_load(dtype, dense->data, 0);
    dense->data = arena_alloc(dense->lexer->arena, (size_t)(dense->count * dtype_size(dtype)));
    for (int64_t i = 0; value.u && i < dense->count; i++)
        scalar_store(dtype, dense->data, i, value);
}

static int64_t element_count(Lexer *lexer, const TensorType *type, const char *at) {
    double count = 1;
    for (int d = 0; d < type->rank; d++) {
        if (type->dims[d] == DYNAMIC)
            lex_fail(lexer, at, "a constant's type cannot have a '?'");
        count *= (double)type->dims[d];
    }
    if (count * dtype_size(type->dtype) > (double)MAX_TENSOR_BYTES)
        lex_refuse(lexer, at, "a constant of this type is too large: the limit is %d GiB",
                   (int)(MAX_TENSOR_BYTES >> 30));
    return lex_ok(lexer) ? (int64_t)count : 0;
}

// dense ::= `dense` `<` (element | list | blob)? `>` `:` tensor-type
void parse_dense(Parser *p, Attribute *attribute) {
    Lexer *lexer = &p->lexer;
    const char *open = lex_here(lexer);
    if (lex_peek(lexer) != '<')
        lex_expected(lexer, "'<'");
    lex_skip_group(lexer);
    lex_expect(lexer, ":");
    const char *type_at = lex_here(lexer);
    Dense dense = {.lexer = lexer, .type = parse_tensor_type(p)};
    const char *after = lexer->at;
    int size = dtype_size(dense.type->dtype);
    dense.count = element_count(lexer, dense.type, type_at);
    int64_t most = (after - open) * (size == 1 ? 4 : 1); // a digit of a blob may hold four
    dense.capacity = dense.count < most ? dense.count : most;
    dense.data = arena_alloc(lexer->arena, (size_t)(dense.capacity * size) + 1);

    lexer->at = open;
    lex_expect(lexer, "<");
    if (lex_peek(lexer) == '"')
        parse_blob(&dense);
    else if (lex_peek(lexer) == '[')
        parse_list(&dense, 0);
    else if (lex_peek(lexer) != '>' || dense.count)
        parse_element(&dense);
    lex_expect(lexer, ">");
    if (lex_ok(lexer) && dense.stored < dense.count)
        spread_first_element(p, &dense, attribute->at);
    lexer->at = after;
    p->constant_bytes += dense.count * size;
    attribute->kind = ATTRIBUTE_DENSE;
    attribute->dense.type = dense.type;
    attribute->dense.data = dense.data;
}
