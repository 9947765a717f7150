// A lowered program as upstream MLIR, in the dialects func, memref, scf, arith, math, vector and
// cf.
#ifndef EAVES_COMPILER_RENDER_MLIR_RENDER_H
#define EAVES_COMPILER_RENDER_MLIR_RENDER_H

#include "compiler/host/program.h"

// Appends one module, weights included, whose `@main` takes the inputs and returns the outputs.
// Every statement of the host program is a launch.
void render_mlir(Text *text, const HostProgram *host);

#endif
