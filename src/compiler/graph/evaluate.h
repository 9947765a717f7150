// For the interpreter: the definition of each kind of node, as a loop over its elements.
#ifndef EAVES_COMPILER_GRAPH_EVALUATE_H
#define EAVES_COMPILER_GRAPH_EVALUATE_H

#include "compiler/graph/reader.h"

typedef struct Evaluator {
    Arena *arena;
    const int64_t *symbols;
    Diag *diag;
    const _Atomic int *stop; // may be NULL
} Evaluator;

// Writes the elements of `value` to `result`. Its operands are computed, or are views of values
// that are. Fails only when an index is out of range, or `stop` is raised.
MUST_USE bool evaluate_value(const Evaluator *e, const Value *value, void *result);
// Fails if `stop` is raised.
MUST_USE bool evaluate_may_continue(const _Atomic int *stop, Diag *diag);

#endif
