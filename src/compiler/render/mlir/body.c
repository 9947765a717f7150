// The lines of a function's body, and the values that they define.
#include "compiler/render/mlir/internal.h"

#include <inttypes.h>
#include <string.h>

typedef struct Region {
    struct Region *parent;
    bool closed;
} Region;

typedef struct Computed {
    const Region *region; // NULL for a constant
    const char *name;
} Computed;

Body *mlir_body(Arena *arena, int lanes) {
    Body *b = ARENA_NEW(arena, Body, 1);
    *b = (Body){.arena = arena, .depth = 1, .lanes = lanes};
    b->entry = b->text = (Text){.arena = arena};
    b->computed = b->bound = b->buffers = (Table){.arena = arena};
    mlir_enter(b);
    return b;
}

void mlir_line(Body *b, const char *format, ...) {
    va_list values;
    va_start(values, format);
    text_printf(&b->text, "%*s", 2 * b->depth, "");
    text_vprintf(&b->text, format, values);
    text_append(&b->text, "\n");
    va_end(values);
}

void mlir_enter(Body *b) {
    b->region = arena_copy(b->arena, &(Region){b->region, false}, sizeof(Region));
    b->depth++;
}

void mlir_leave(Body *b) {
    b->region->closed = true;
    b->region = b->region->parent;
    b->depth--;
}

void mlir_bind(Body *b, const void *key, Ssa value) {
    table_put(&b->bound, &key, sizeof key, arena_copy(b->arena, &value, sizeof value));
}

const Ssa *mlir_bound(const Body *b, const void *key) {
    return table_get(&b->bound, &key, sizeof key);
}

const char *mlir_type(const Body *b, Ssa value) {
    return value.vector ? FORMAT("vector<%dx%s>", b->lanes, value.element) : value.element;
}

Ssa mlir_fresh(Body *b, const char *element, bool vector) {
    return (Ssa){FORMAT("%%%d", b->value_count++), element, vector};
}

static const char *recall(const Body *b, const char *operation) {
    const Computed *known = table_get_string(&b->computed, operation);
    return known && !(known->region && known->region->closed) ? known->name : NULL;
}

static void remember(Body *b, const char *operation, Computed computed) {
    table_put_string(&b->computed, operation, arena_copy(b->arena, &computed, sizeof computed));
}

Ssa mlir_pure(Body *b, const char *element, bool vector, const char *operation) {
    const char *name = recall(b, operation);
    if (!name) {
        name = mlir_fresh(b, element, vector).name;
        mlir_line(b, "%s = %s", name, operation);
        remember(b, operation, (Computed){b->region, name});
    }
    return (Ssa){name, element, vector};
}

static Ssa constant(Body *b, Ssa value, const char *literal) {
    const char *operation = FORMAT("arith.constant %s : %s", literal, mlir_type(b, value));
    const char *known = recall(b, operation);
    if (known)
        return (Ssa){known, value.element, value.vector};
    if (!value.name)
        value.name = FORMAT("%%cst_%d", b->value_count++);
    text_printf(&b->entry, "    %s = %s\n", value.name, operation);
    remember(b, operation, (Computed){NULL, value.name});
    return value;
}

Ssa mlir_int(Body *b, const char *element, int64_t value) {
    const char *literal = FORMAT("%" PRId64, value);
    const char *name =
        strcmp(element, "index") ? FORMAT("%%c%s_%s", literal, element) : FORMAT("%%c%s", literal);
    return constant(b, (Ssa){name, element, false}, literal);
}

Ssa mlir_constant(Body *b, DType dtype, Scalar value) {
    if (!dtype_is_float(dtype) && !dtype_is_narrow(dtype))
        return mlir_int(b, mlir_element(dtype), value.i);
    return constant(b, (Ssa){.element = mlir_element(dtype)}, mlir_number(b->arena, dtype, value));
}

Ssa mlir_lane_numbers(Body *b) {
    Text numbers = {.arena = b->arena};
    for (int lane = 0; lane < b->lanes; lane++)
        text_printf(&numbers, "%s%d", lane ? ", " : "", lane);
    return constant(b, (Ssa){"%lanes", "index", true},
                    FORMAT("dense<[%s]>", text_string(&numbers)));
}

Ssa mlir_widen(Body *b, Ssa value, bool vector) {
    if (value.vector || !vector)
        return value;
    const char *type = mlir_type(b, (Ssa){.element = value.element, .vector = true});
    return mlir_pure(b, value.element, true,
                     FORMAT("vector.broadcast %s : %s to %s", value.name, value.element, type));
}

// Writes `op operands : type`, where the type is that of the last operand.
static Ssa apply(Body *b, const char *op, int count, const Ssa *operands, const char *gives) {
    Ssa last = operands[count - 1];
    for (int i = 0; i < count; i++)
        last.vector |= operands[i].vector;
    Text names = {.arena = b->arena};
    for (int i = 0; i < count; i++)
        text_printf(&names, "%s%s", i ? ", " : "", mlir_widen(b, operands[i], last.vector).name);
    return mlir_pure(b, gives, last.vector,
                     FORMAT("%s %s : %s", op, text_string(&names), mlir_type(b, last)));
}

Ssa mlir_apply(Body *b, const char *op, int count, const Ssa *operands) {
    return apply(b, op, count, operands, operands[0].element);
}

Ssa mlir_binary(Body *b, const char *op, Ssa x, Ssa y) {
    return mlir_apply(b, op, 2, (Ssa[]){x, y});
}

Ssa mlir_compare(Body *b, const char *predicate, Ssa x, Ssa y) {
    const char *op = FORMAT("arith.cmp%c %s,", x.element[0] == 'f' ? 'f' : 'i', predicate);
    return apply(b, op, 2, (Ssa[]){x, y}, "i1");
}

Ssa mlir_select(Body *b, Ssa condition, Ssa x, Ssa y) {
    bool vector = condition.vector || x.vector || y.vector;
    x = mlir_widen(b, x, vector);
    y = mlir_widen(b, y, vector);
    const char *mask = condition.vector ? FORMAT("%s, ", mlir_type(b, condition)) : "";
    return mlir_pure(b, x.element, vector,
                     FORMAT("arith.select %s, %s, %s : %s%s", condition.name, x.name, y.name, mask,
                            mlir_type(b, x)));
}

Ssa mlir_convert(Body *b, const char *op, Ssa value, const char *element) {
    if (!strcmp(value.element, element))
        return value;
    const char *to = mlir_type(b, (Ssa){.element = element, .vector = value.vector});
    return mlir_pure(b, element, value.vector,
                     FORMAT("%s %s : %s to %s", op, value.name, mlir_type(b, value), to));
}
