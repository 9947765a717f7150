// The state of one import, shared by its steps: ports.c reads the inputs and outputs, import.c
// walks the nodes, and problems.c gathers what goes wrong.
#ifndef EAVES_IMPORT_ONNX_IMPORTER_H
#define EAVES_IMPORT_ONNX_IMPORTER_H

#include "import/onnx/onnx.h"
#include "import/onnx/wire.h"

// A name in the model's graph.
typedef struct Value {
    const char *name;
    struct Step *producer;           // NULL unless a node gives it
    const Onnx__Tensor *initializer; // NULL unless it is one
    bool sparse;
    bool needed; // an output depends on it
    Node *node;  // stays NULL if it, or something it depends on, has failed
} Value;

typedef struct Importer {
    Arena *arena;
    const Onnx__Model *file;
    OnnxModel *model;
    Builder builder; // its diagnostic holds the failure at hand, until problem_take
    Table values;
    bool malformed; // some problem is the model's fault, rather than something that Eaves lacks
} Importer;

// Fills in the model's inputs and outputs. Initializers are already among the values.
void ports_describe(Importer *importer);
// Fails unless each binding names a dimension of an input and has a value in range.
MUST_USE bool ports_check_bindings(Importer *importer, const DimBinding *bindings, int count);
// Adds the inputs to the graph and the values.
void ports_build_inputs(Importer *importer, const DimBinding *bindings, int count);
void ports_build_outputs(Importer *importer);

// Moves the builder's failure, if there is one, to the model's problems. Returns whether there was.
bool problem_take(Importer *importer, const char *node, const char *op);
// Records a problem that is not a node's.
void problem_add(Importer *importer, eaves_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);
// Fails with all of the problems, those that differ only in their node on one line.
MUST_USE bool problems_report(Importer *importer);

#endif
