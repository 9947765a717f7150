// The ONNX front end.
#ifndef EAVES_IMPORT_ONNX_ONNX_H
#define EAVES_IMPORT_ONNX_ONNX_H

#include "graph/graph.h"

typedef struct DimBinding {
    const char *name;
    int64_t value;
} DimBinding;

// An input or output as the file declares it, for describing a model that may not compile.
typedef struct OnnxPort {
    const char *name;
    const char *type;       // "f32", or the name of a type that is not supported
    int rank;               // -1 if the file does not say
    const char **dim_names; // NULL for a fixed extent
    const int64_t *dims;    // -1 for a symbolic one
} OnnxPort;

// One reason why a model cannot compile.
typedef struct OnnxProblem {
    const char *node; // the user's name for it; "" if the problem is not a node's
    const char *op;   // likewise
    const char *reason;
} OnnxProblem;

typedef struct OnnxModel {
    bool parsed; // the bytes were a model, so the fields below describe it
    int64_t opset;
    const char *producer;
    int node_count;
    int64_t weight_bytes;
    LIST(OnnxPort) inputs;
    LIST(OnnxPort) outputs;
    LIST(OnnxProblem) problems;
    Graph *graph; // sorted; NULL unless the import succeeded
} OnnxModel;

// Reads a serialised model into `model`, which starts zeroed. Everything is put in the arena, and
// `bytes` is not needed afterwards. The import goes on past a node that fails, so that the
// diagnostic and `problems` list every reason. A binding for a dimension that the model lacks is
// an error. Call it under arena_guard, with a diagnostic that holds no failure.
MUST_USE bool onnx_import(Arena *arena, const void *bytes, size_t size, const DimBinding *bindings,
                          int binding_count, OnnxModel *model, Diag *diag);

// Reads a serialised TensorProto, as in a `.pb` file. The data is put in the arena.
MUST_USE bool onnx_read_tensor(Arena *arena, const void *bytes, size_t size, eaves_tensor *tensor,
                               Diag *diag);

#endif
