// The builder's casts. The plain one, build_cast, is in builder.h.
//
// The builder takes narrow types everywhere: it widens the operands of one operation, and rounds
// its result. A formula of several steps widens first, so that it rounds once.
#ifndef EAVES_COMPILER_GRAPH_BUILDER_CAST_H
#define EAVES_COMPILER_GRAPH_BUILDER_CAST_H

#include "compiler/graph/builder.h"

// `x` in the wide type of its own.
Node *build_widen(Builder *b, Node *x);
// The same, but a view's source is widened in its place, as it may be far smaller.
Node *builder_widen_source(Builder *b, Node *x);
// `x` in the wide type of `narrow`, such that a cast from there rounds as one from `x` would.
Node *build_cast_towards(Builder *b, Node *x, DType narrow);
// A cast of an f32 that pass_keep_wide may drop, if it is to f16 or bf16.
Node *build_optional_rounding(Builder *b, Node *x, DType narrow);
// The same bits as another numeric type of the same size.
Node *build_bitcast(Builder *b, Node *x, DType dtype);

#endif
