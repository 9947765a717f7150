// What the files that write recipes share.
//
// No call may have two arguments that append steps: C leaves their order to the compiler.
#ifndef EAVES_COMPILER_GRAPH_RECIPE_CORE_H
#define EAVES_COMPILER_GRAPH_RECIPE_CORE_H

#include <assert.h>

#include "compiler/graph/recipe.h"

// A value's position in its recipe.
typedef int Ref;

static inline Ref append(Recipe *r, RecipeValue step) {
    assert(r->count < MAX_RECIPE_VALUES);
    r->values[r->count] = step;
    return r->count++;
}

static inline Ref argument(Recipe *r, DType dtype) {
    return append(r, (RecipeValue){.kind = RECIPE_ARGUMENT, .dtype = dtype});
}

static inline Ref constant(Recipe *r, DType dtype, Scalar value) {
    return append(r, (RecipeValue){.kind = RECIPE_CONSTANT, .dtype = dtype, .constant = value});
}

// A constant of the same type as `other`.
static inline Ref like(Recipe *r, Ref other, double value) {
    DType dtype = r->values[other].dtype;
    return constant(r, dtype, scalar_from_double(dtype, value));
}

static inline Ref convert(Recipe *r, Op op, Ref a, DType dtype) {
    return append(r, (RecipeValue){.kind = RECIPE_OP, .dtype = dtype, .op = op, .operands = {a}});
}

static inline Ref unary(Recipe *r, Op op, Ref a) {
    return convert(r, op, a, r->values[a].dtype);
}

static inline Ref binary(Recipe *r, Op op, Ref a, Ref b) {
    DType dtype = op_info(op)->gives == GIVES_BOOL ? DTYPE_BOOL : r->values[a].dtype;
    return append(r,
                  (RecipeValue){.kind = RECIPE_OP, .dtype = dtype, .op = op, .operands = {a, b}});
}

static inline Ref ternary(Recipe *r, Op op, Ref a, Ref b, Ref c) {
    DType dtype = r->values[c].dtype;
    return append(
        r, (RecipeValue){.kind = RECIPE_OP, .dtype = dtype, .op = op, .operands = {a, b, c}});
}

static inline Ref with(Recipe *r, Op op, Ref a, double b) {
    return binary(r, op, a, like(r, a, b));
}

#endif
