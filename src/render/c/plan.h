// The host's arithmetic: every size, offset and extent that the runtime needs, as numbered values
// that one generated function computes from the dimensions. It notices overflow.
#ifndef EAVES_RENDER_C_PLAN_H
#define EAVES_RENDER_C_PLAN_H

#include "expr/expr.h"

typedef struct Plan {
    Arena *arena;
    Table numbers; // of expressions
    int count;
    Text constants; // each value's initial one
    Text steps;
} Plan;

Plan plan_new(Arena *arena);
// These give a value's number.
int plan_value(Plan *plan, Expr e);
int plan_sum(Plan *plan, int a, int b);
int plan_max(Plan *plan, int a, int b);

// Defines `plan`, as runtime/module.h describes it.
void plan_append(Text *text, const Plan *plan);

#endif
