// The text format: MLIR's syntax, with the dialect `dlc` for the graph (docs/text-format.md).
#ifndef EAVES_COMPILER_IMPORT_TEXT_TEXT_H
#define EAVES_COMPILER_IMPORT_TEXT_TEXT_H

#include "compiler/import/onnx/onnx.h"
#include "compiler/import/text/workloads.h"

enum { TEXT_FORMAT_VERSION = 1 };

// Whether bytes with no file name are a program in this format, rather than a serialised model.
bool text_is_program(const void *bytes, size_t size);

typedef struct TextRequest {
    const char *file_name;
    const void *bytes;
    size_t size;
    const DimBinding *bindings; // for the entry
    int binding_count;
    const char *entry; // NULL for @main, or the only function
    // If set, receives the program's cases. A program that has some then needs no entry, and
    // without one the model has no graph.
    Workloads *workloads;
} TextRequest;

// Like onnx_import, but stops at the first error, and sets `model->parsed` only on success. A
// message begins "FILE:LINE:COLUMN: error: ", and goes on with the source line and a caret.
MUST_USE bool text_read(Arena *arena, const TextRequest *request, OnnxModel *model, Diag *diag);

// Prints a sorted graph as a module. If no pass has run on the graph, text_read reads the module
// back to a graph that gives the same bits in every math mode. If every run of the graph must fail,
// it may refuse the module instead.
void text_print_graph(Text *text, const Graph *graph);
// The same for a program with cases: its functions under their own names, and then the cases.
void text_print_program(Text *text, const Workloads *workloads);

// Parts of a module.
void text_print_workloads(Text *text, const Workloads *workloads);
void text_print_string(Text *text, const char *string);
// After `before`, and in quotes if it needs them.
void text_print_name(Text *text, const char *before, const char *name);

#endif
