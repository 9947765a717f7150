// The graph interpreter: plain loops that define the bits of every node.
//
// It is the oracle that compiled code is held to, and it does constant folding. It ignores the
// caller's floating-point state, and restores it.
#ifndef EAVES_COMPILER_GRAPH_INTERPRET_H
#define EAVES_COMPILER_GRAPH_INTERPRET_H

#include "compiler/graph/graph.h"

// Runs the graph's checks and then the graph. `symbols` gives each early symbol's value. Inputs and
// outputs are row-major arrays of the sizes that those values imply. Fails with
// EAVES_ERROR_ARGUMENT on a failed check or an index out of range. Not thread-safe on one graph.
// Random nodes draw as in a first run with the seed 0.
MUST_USE bool interpret_graph(Graph *graph, const int64_t *symbols, const void *const *inputs,
                              void *const *outputs, Diag *diag);

// Gives the memory for an output, or NULL after recording an error.
typedef void *OutputPlacer(void *state, int output, int64_t bytes, Diag *diag);

// What a run takes from its caller, besides the symbols and the inputs.
typedef struct InterpreterHost {
    OutputPlacer *place;
    void *state;
    uint64_t generator[2]; // the value of GENERATOR_INPUT
    const _Atomic int
        *stop; // if set, the run soon fails with EAVES_ERROR_CANCELLED once it is nonzero
} InterpreterHost;

// The same for outputs whose shapes may depend on the data. It sets the data-dependent ones among
// `symbols`.
MUST_USE bool interpret_graph_for(Graph *graph, int64_t *symbols, const void *const *inputs,
                                  const InterpreterHost *host, Diag *diag);

// The row-major data of a node that does not depend on the run, in a block of the graph's arena.
// NULL on failure.
void *interpret_constant(Graph *graph, const Node *node, Diag *diag);

// In units of about the time that it takes to read or write one element.
typedef struct FoldingWork {
    double computing; // what interpret_constant would take
    double planning;  // what it took to find that out
} FoldingWork;

FoldingWork interpret_constant_work(const Node *node, Diag *diag);

#endif
