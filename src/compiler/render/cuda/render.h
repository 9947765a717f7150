// The CUDA back end. It is the C one's, but for the frame, the functions' heads, and what a GPU
// spells in its own way.
#ifndef EAVES_COMPILER_RENDER_CUDA_RENDER_H
#define EAVES_COMPILER_RENDER_CUDA_RENDER_H

#include "compiler/host/program.h"
#include "compiler/render/source.h"

// `schedules` has one for each kernel, for its comment. Kernels that are alike share one function.
Source render_cuda(const HostProgram *host, const Schedule *schedules, const uint64_t *weights_id);

#endif
