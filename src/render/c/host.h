// The host program: the launches with their buffers, and the steps that lead through them. Each
// table is given as the C text of its rows, in the terms of runtime/module.h.
#ifndef EAVES_RENDER_C_HOST_H
#define EAVES_RENDER_C_HOST_H

#include "loops/executable.h"
#include "render/c/plan.h"

typedef struct Rows {
    Text text;
    int count;
} Rows;

typedef struct Host {
    Rows launches, buffers, checks, steps;
    Text assumptions; // a row for each of `checks`
    int early_checks;
    int workspace_size, scratch_size; // values
    int *output_extents;              // values: MAX_RANK for each output
} Host;

// `functions` names each launch's C function, and is NULL for a GPU.
Host host_program(const Executable *executable, const char *const *functions, Plan *plan);

// As a C string literal.
const char *c_quoted(Arena *arena, const char *string);

#endif
