// The host's arithmetic: every size, offset and extent that the runtime needs, as numbered values
// that one generated function computes from the dimensions. It notices overflow.
#ifndef EAVES_COMPILER_RENDER_C_PLAN_H
#define EAVES_COMPILER_RENDER_C_PLAN_H

#include "compiler/graph/graph.h"

// Phase 0 has the values that use no data-dependent symbol. A later phase computes those that one
// basic block of the run needs, and shares none with another.
typedef struct Plan {
    const Graph *graph;
    Table numbers[2];          // of expressions and sums: the early ones, and the present phase's
    LIST(bool) data_dependent; // by value
    Text constants;            // each value's initial one
    Text ops[2];
    Text phases;          // those that are finished
    int op_counts[2];     // the early ops, and those of all later phases
    LIST(int) phase_ends; // in the second count
} Plan;

Plan plan_new(const Graph *graph);
// Ends the present phase, and gives its number, or 0 if it is empty.
int plan_end_phase(Plan *plan);
// These give a value's number.
int plan_value(Plan *plan, Expr e);
int plan_sum(Plan *plan, int a, int b);
int plan_max(Plan *plan, int a, int b);

// Defines `plan`, as runtime/module.h describes it.
void plan_append(Text *text, const Plan *plan);

#endif
