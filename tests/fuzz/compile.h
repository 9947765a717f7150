// Puts a model through all that comes before the C compiler, and aborts on a broken promise.
#ifndef EAVES_TESTS_FUZZ_COMPILE_H
#define EAVES_TESTS_FUZZ_COMPILE_H

#include "compiler/import/onnx/onnx.h"

// A front end. It may succeed and give no graph.
typedef bool Import(Arena *arena, const void *bytes, size_t size, OnnxModel *model, Diag *diag);

// The model may be refused, but not as an internal error. If it imports, then
//  - the interpreter stays within its buffers, where the model is small enough to run;
//  - its text reads back, if it has run;
//  - its C, or its CUDA, is printable ASCII.
// The size of the model chooses the options, so that a file alone repeats a finding.
void exercise_compiler(Import *import, const void *bytes, size_t size);

#endif
