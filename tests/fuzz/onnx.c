// A libFuzzer target for the ONNX importer, through to generated C. Its mutator is onnx_mutator.c.
#include "compile.h"
#include "fuzz.h"

// With no path, so that no location in the bytes leads to a file.
static bool import(Arena *arena, const void *bytes, size_t size, OnnxModel *model, Diag *diag) {
    ExternalFiles external = {0};
    external_map(&external, arena, NULL, bytes, size);
    OnnxRequest request = {.bytes = bytes, .size = size, .external = &external};
    return onnx_import(arena, &request, model, diag);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    exercise_compiler(import, bytes, size);
    return 0;
}
