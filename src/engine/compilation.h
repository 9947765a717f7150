// One model on its way from a file to generated C: the steps that loading, deploying and inspecting
// have in common.
#ifndef EAVES_ENGINE_COMPILATION_H
#define EAVES_ENGINE_COMPILATION_H

#include "base/file.h"
#include "base/hash.h"
#include "engine/options.h"

// Starts zeroed but for `options`, `diag`, and either `path` or `input`.
typedef struct Compilation {
    const eaves_options *options;
    Diag *diag;
    const char *path;
    FileMap input;               // unmapped after the import, if it came from `path`
    struct Workloads *workloads; // may be set, as in a TextRequest
    Arena *arena;
    ExternalFiles external; // mapped by the arena
    struct json_t *tuning;  // the file that the options name, or NULL
    Hash id;                // of everything that the generated C and the weights depend on
    OnnxModel model;
    Compiled compiled;
} Compilation;

// The steps, in order. Each later one needs the ones before, except that `id` may be left zero.
MUST_USE bool compilation_open(Compilation *compilation);
void compilation_identify(Compilation *compilation);
MUST_USE bool compilation_import(Compilation *compilation);
MUST_USE bool compilation_generate(Compilation *compilation);

// Puts the model's path before the recorded message. Returns false.
bool compilation_blame_file(Compilation *compilation);

// Hands over the arena, for compilation_free_arena.
Arena *compilation_take_arena(Compilation *compilation);
void compilation_free_arena(Arena *arena);
// Safe in any state, and more than once.
void compilation_close(Compilation *compilation);

#endif
