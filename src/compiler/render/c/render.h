// The C back end.
#ifndef EAVES_COMPILER_RENDER_C_RENDER_H
#define EAVES_COMPILER_RENDER_C_RENDER_H

#include "compiler/host/program.h"
#include "compiler/render/source.h"

// `schedules` has one for each kernel, for its comment. Kernels with the same body share one
// function, unless `unshared`.
Source render_c(const HostProgram *host, const Schedule *schedules, const uint64_t *weights_id,
                bool unshared);

#endif
