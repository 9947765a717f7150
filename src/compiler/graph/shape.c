#include "compiler/graph/shape.h"

bool shape_equal(const Shape *a, const Shape *b) {
    if (a->rank != b->rank)
        return false;
    for (int d = 0; d < a->rank; d++)
        if (a->at[d] != b->at[d])
            return false;
    return true;
}

bool shape_is_static(const Shape *shape) {
    for (int d = 0; d < shape->rank; d++)
        if (!expr_is_const(shape->at[d]))
            return false;
    return true;
}

Expr shape_count(ExprPool *pool, const Shape *shape) {
    Expr count = expr_const(pool, 1);
    for (int d = 0; d < shape->rank; d++)
        count = expr_mul(count, shape->at[d]);
    return count;
}

Index shape_axes(const Shape *shape) {
    Index axes = {.rank = shape->rank};
    for (int d = 0; d < shape->rank; d++)
        axes.at[d] = expr_index(d, shape->at[d]);
    return axes;
}

Index index_at(const Index *index, const Shape *shape, const Index *position) {
    Index axes = shape_axes(shape);
    Index result = {.rank = index->rank};
    for (int d = 0; d < index->rank; d++)
        result.at[d] = expr_substitute(index->at[d], axes.rank, axes.at, position->at);
    return result;
}

Expr index_flatten(ExprPool *pool, const Index *index, const Shape *shape) {
    Expr flat = expr_const(pool, 0);
    for (int d = 0; d < shape->rank; d++)
        flat = expr_add(expr_mul(flat, shape->at[d]), index->at[d]);
    return expr_recombine(flat);
}

Index index_unflatten(Expr flat, const Shape *shape) {
    Index index = {.rank = shape->rank};
    int outermost = 0;
    while (outermost < shape->rank - 1 && expr_equals_int(shape->at[outermost], 1))
        index.at[outermost++] = expr_const(flat->pool, 0);
    for (int d = shape->rank - 1; d > outermost; d--) {
        index.at[d] = expr_mod(flat, shape->at[d]);
        flat = expr_div(flat, shape->at[d]);
    }
    if (shape->rank)
        index.at[outermost] =
            expr_equals_int(shape->at[outermost], 1) ? expr_const(flat->pool, 0) : flat;
    return index;
}

const char *shape_string(Arena *arena, const Shape *shape) {
    Text text = {.arena = arena};
    text_append(&text, "[");
    for (int d = 0; d < shape->rank; d++) {
        text_append(&text, d ? ", " : "");
        expr_print(&text, shape->at[d]);
    }
    text_append(&text, "]");
    return text_string(&text);
}
