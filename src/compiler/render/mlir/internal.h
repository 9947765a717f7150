// What the files of the MLIR renderer share.
#ifndef EAVES_COMPILER_RENDER_MLIR_INTERNAL_H
#define EAVES_COMPILER_RENDER_MLIR_INTERNAL_H

#include "compiler/render/mlir/render.h"

// An SSA value. MLIR's integers have no sign: the operations on them do.
typedef struct Ssa {
    const char *name;
    const char *element; // "index", "i1", "f32", ...
    bool vector;
} Ssa;

// A memref of rank 1, and where a tensor starts in it.
typedef struct Buffer {
    const char *name, *type;
    Expr start; // in elements
} Buffer;

// Writes the body of one func.func.
typedef struct Body {
    Arena *arena;
    Text entry; // constants, which go before everything else
    Text text;
    int depth, value_count, lanes;
    struct Region *region;
    Table computed;          // values by the text of their operation
    Table bound;             // the Ssa of each register and variable, by address
    Table buffers;           // the Buffer of each Memory, by address
    bool calls[OP_COUNT][2]; // the recipes in use, on scalars and on vectors
} Body;

#define FORMAT(...) arena_format(b->arena, __VA_ARGS__)

// literal.c: types and attributes.

const char *mlir_element(DType dtype);
// A bool takes a byte in memory.
const char *mlir_stored_element(DType dtype);
// As "2x?xf32".
const char *mlir_shaped(Arena *arena, const Shape *shape, DType dtype);
const char *mlir_number(Arena *arena, DType dtype, Scalar value);
const char *mlir_string(Arena *arena, const char *string);
// Appends `dense<...>` for row-major data of a static shape.
void mlir_append_dense(Text *text, const Shape *shape, DType dtype, const void *data);

// body.c: lines, regions and values.

Body *mlir_body(Arena *arena, int lanes);
void mlir_line(Body *b, const char *format, ...) PRINTF_LIKE(2, 3);
// Between these, lines are indented, and the values that they define are forgotten afterwards.
void mlir_enter(Body *b);
void mlir_leave(Body *b);

void mlir_bind(Body *b, const void *key, Ssa value);
// NULL if `key` has not been bound.
const Ssa *mlir_bound(const Body *b, const void *key);

const char *mlir_type(const Body *b, Ssa value);
// A name that nothing defines yet.
Ssa mlir_fresh(Body *b, const char *element, bool vector);
// The result of an operation that touches no memory. It is written once in a region.
Ssa mlir_pure(Body *b, const char *element, bool vector, const char *operation);

Ssa mlir_int(Body *b, const char *element, int64_t value);
Ssa mlir_constant(Body *b, DType dtype, Scalar value);
// The vector 0, 1, 2, ...
Ssa mlir_lane_numbers(Body *b);

// Broadcasts a scalar if `vector` is set. The operations below do so where their operands differ.
Ssa mlir_widen(Body *b, Ssa value, bool vector);
Ssa mlir_apply(Body *b, const char *op, int count, const Ssa *operands);
Ssa mlir_binary(Body *b, const char *op, Ssa x, Ssa y);
Ssa mlir_compare(Body *b, const char *predicate, Ssa x, Ssa y);
Ssa mlir_select(Body *b, Ssa condition, Ssa x, Ssa y);
// Gives `value` itself if it has that element type already.
Ssa mlir_convert(Body *b, const char *op, Ssa value, const char *element);

// ops.c: arithmetic.

// `from` is the type of the last operand, and `to` that of the result.
Ssa mlir_op(Body *b, Op op, DType from, DType to, const Ssa *operands);
// An index, or a vector of them if `e` uses the lane.
Ssa mlir_expr(Body *b, Expr e);
const char *mlir_recipe_name(const Body *b, Op op, bool vector);

// function.c: statements.

// Writes the statements of a function whose task, arguments and memories are bound.
void mlir_statements(Body *b, const Function *function);

#endif
