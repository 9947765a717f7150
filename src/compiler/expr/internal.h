// What the files of this folder share.
#ifndef EAVES_COMPILER_EXPR_INTERNAL_H
#define EAVES_COMPILER_EXPR_INTERNAL_H

#include "base/integer.h"
#include "compiler/expr/expr.h"

enum { MAX_TERMS = 64, MAX_EXPR_SIZE = 4096 };

// A sum being collected. Its terms are sorted by serial, and none is zero.
typedef struct Sum {
    ExprPool *pool;
    int64_t constant;
    int count;
    ExprTerm terms[MAX_TERMS];
} Sum;

void sum_start(Sum *sum, ExprPool *pool);
void sum_add(Sum *sum, Expr e, int64_t coefficient);
Expr sum_finish(const Sum *sum);

// The one node with this kind and operands, as they are.
Expr expr_binary(ExprKind kind, Expr a, Expr b);

// `product` without the factors of `divisor`, or NULL if it lacks one. Neither is a sum.
Expr expr_cancel(Expr product, Expr divisor);

#endif
