// Shapes, and positions within them. Rank is static and extents are expressions.
#ifndef EAVES_COMPILER_GRAPH_SHAPE_H
#define EAVES_COMPILER_GRAPH_SHAPE_H

#include "compiler/expr/expr.h"

enum {
    MAX_RANK = 16,       // of any node, with the summed axes of a contraction
    MAX_VALUE_RANK = 12, // of a value within a model. An input or an output has EAVES_MAX_RANK
};

// One expression per axis: the extents of a tensor, a position in it, or its strides.
typedef struct Shape {
    int rank;
    Expr at[MAX_RANK];
} Shape;
typedef Shape Index;

bool shape_equal(const Shape *a, const Shape *b);
bool shape_is_static(const Shape *shape);
Expr shape_count(ExprPool *pool, const Shape *shape);

// The position (i0, i1, ...) in which a node writes its index expressions: variable number d,
// with the extent of axis d.
Index shape_axes(const Shape *shape);
// `index`, written in the axes of `shape`, at `position`.
Index index_at(const Index *index, const Shape *shape, const Index *position);

// Between a position and its row-major number.
Expr index_flatten(ExprPool *pool, const Index *index, const Shape *shape);
Index index_unflatten(Expr flat, const Shape *shape);

// As "[batch, 3, 224]".
const char *shape_string(Arena *arena, const Shape *shape);

#endif
