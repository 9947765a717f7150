// What the files of the CUDA back end share.
#ifndef EAVES_COMPILER_RENDER_CUDA_INTERNAL_H
#define EAVES_COMPILER_RENDER_CUDA_INTERNAL_H

#include "compiler/render/c/writer.h"
#include "compiler/render/cuda/render.h"
#include "compiler/schedule/gpu.h"

// A kernel's parameters, and its body.
const char *cuda_function(Writer *w);
// Writes a statement, unless C's spelling serves.
bool cuda_write(Writer *w, const Stmt *stmt);

// What comes before and after kernels, given the math functions that they call.
void cuda_frame(Renderer *r, ExprPool *pool, bool warpgroups, Source *source);
void cuda_append_warpgroups(Text *text);

#endif
