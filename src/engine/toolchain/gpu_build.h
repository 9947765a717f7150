// The GPU's part of a build: NVRTC on every core, and its cubins as C for the host's library.
#ifndef EAVES_ENGINE_TOOLCHAIN_GPU_BUILD_H
#define EAVES_ENGINE_TOOLCHAIN_GPU_BUILD_H

#include <pthread.h>

#include "base/hash.h"
#include "engine/options.h"
#include "engine/toolchain/nvrtc.h"

// Adds the GPU's architecture and NVRTC's version to a hash, if the options ask for a GPU. Fails if
// either is lacking.
MUST_USE bool gpu_build_identify(const eaves_options *options, Hash *hash, Diag *diag);

// Starts zeroed. It is used under a guard on the arena, and stopped outside that guard.
typedef struct GpuBuild {
    CudaCompiler compiler;
    const Source *source;
    LIST(struct GpuProgram) programs;
    int *program_of_kernel;
    LIST(pthread_t) workers;
    _Atomic int next, finished; // of the programs
    _Atomic bool stopping;
} GpuBuild;

// Returns while the compiles go on.
MUST_USE bool gpu_build_start(GpuBuild *build, Arena *arena, const Compiled *compiled,
                              int gpu_number, Diag *diag);
// Waits for them, and appends what the source's `module` must follow.
MUST_USE bool gpu_build_finish(GpuBuild *build, const Progress *progress, Text *file, Diag *diag);
// NVRTC cannot be interrupted, so this waits for the programs that have begun. Safe in any state.
void gpu_build_stop(GpuBuild *build);

#endif
