// NVRTC: from CUDA source to a cubin, which is machine code for one architecture.
#ifndef EAVES_ENGINE_TOOLCHAIN_NVRTC_H
#define EAVES_ENGINE_TOOLCHAIN_NVRTC_H

#include "runtime/cuda/device.h"

typedef struct CudaCompiler {
    NvrtcLibrary library;
    int major, minor;      // NVRTC's version
    int capability;        // that the code is for: 90 for 9.0
    char architecture[16]; // such as "sm_90a"
} CudaCompiler;

// Opens an NVRTC whose code this GPU and its driver can run. It needs no closing.
MUST_USE bool cuda_compiler_find(CudaCompiler *compiler, const CudaAttributes *gpu, Diag *diag);

typedef struct Cubin {
    char *bytes; // for free()
    size_t size;
} Cubin;

// No multiply and add are fused unless the source says so. Threads may share the compiler.
MUST_USE bool cuda_compile(const CudaCompiler *compiler, const char *source, Cubin *cubin,
                           Diag *diag);
// Finds a compiler, compiles, and loads the result.
MUST_USE bool cuda_build(CudaDevice *device, const char *source, CUmodule *module, Diag *diag);

#endif
