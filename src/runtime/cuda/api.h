// The part of NVIDIA's driver API and of NVRTC that Eaves calls, declared here so that it builds
// with no CUDA installed. Every symbol is in CUDA 12.0 and later.
//
// This file may also follow the real cuda.h and nvrtc.h, which is how a test holds it to them.
#ifndef EAVES_RUNTIME_CUDA_API_H
#define EAVES_RUNTIME_CUDA_API_H

#include <stddef.h>

#define CUDA_CONSTANTS(X)                                           \
    X(CUDA_SUCCESS, 0)                                              \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                  \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                                  \
    X(CUDA_ERROR_NO_DEVICE, 100)                                    \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                              \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                               \
    X(CUDA_ERROR_ASSERT, 710)                                       \
    X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714)                         \
    X(CUDA_ERROR_LAUNCH_FAILED, 719)                                \
    X(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13)                           \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                 \
    X(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                    \
    X(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)              \
    X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                        \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)       \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)             \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)             \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81) \
    X(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 82)     \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)    \
    X(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 3)                        \
    X(CU_FUNC_ATTRIBUTE_NUM_REGS, 4)                                \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)           \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                          \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                       \
    X(CU_MEMORYTYPE_DEVICE, 2)                                      \
    X(CU_STREAM_DEFAULT, 0)                                         \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                             \
    X(CU_EVENT_DEFAULT, 0)                                          \
    X(CU_EVENT_DISABLE_TIMING, 2)

#define NVRTC_CONSTANTS(X) \
    X(NVRTC_SUCCESS, 0)    \
    X(NVRTC_ERROR_OUT_OF_MEMORY, 1)

typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;
typedef unsigned long long CUdeviceptr;
typedef int CUdevice;

#ifndef CUDA_VERSION
#define CUDA_ENUMERATOR(name, value) name = (value),
enum { CUDA_CONSTANTS(CUDA_ENUMERATOR) NVRTC_CONSTANTS(CUDA_ENUMERATOR) };
typedef unsigned CUresult, nvrtcResult;
typedef struct NvrtcProgram *nvrtcProgram;

typedef struct CUDA_KERNEL_NODE_PARAMS {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ;
    unsigned blockDimX, blockDimY, blockDimZ;
    unsigned sharedMemBytes;
    void **kernelParams;
    void **extra;
    struct CUkern_st *kern;
    CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS;
#endif

// The documented name, the suffix that the library's symbol has after it, and the parameters. Each
// returns a CUresult. Enumerations are passed as `unsigned`.
#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuDriverGetVersion, , (int *))                                                               \
    X(cuGetErrorName, , (CUresult, const char **))                                                 \
    X(cuGetErrorString, , (CUresult, const char **))                                               \
    X(cuInit, , (unsigned))                                                                        \
    X(cuDeviceGetCount, , (int *))                                                                 \
    X(cuDeviceGet, , (CUdevice *, int))                                                            \
    X(cuDeviceGetName, , (char *, int, CUdevice))                                                  \
    X(cuDeviceGetAttribute, , (int *, unsigned, CUdevice))                                         \
    X(cuDeviceTotalMem, _v2, (size_t *, CUdevice))                                                 \
    X(cuDevicePrimaryCtxRetain, , (CUcontext *, CUdevice))                                         \
    X(cuDevicePrimaryCtxRelease, _v2, (CUdevice))                                                  \
    X(cuCtxPushCurrent, _v2, (CUcontext))                                                          \
    X(cuCtxPopCurrent, _v2, (CUcontext *))                                                         \
    X(cuCtxSynchronize, , (void))                                                                  \
    X(cuMemGetInfo, _v2, (size_t *, size_t *))                                                     \
    X(cuMemAlloc, _v2, (CUdeviceptr *, size_t))                                                    \
    X(cuMemFree, _v2, (CUdeviceptr))                                                               \
    X(cuMemcpyHtoDAsync, _v2, (CUdeviceptr, const void *, size_t, CUstream))                       \
    X(cuMemcpyDtoHAsync, _v2, (void *, CUdeviceptr, size_t, CUstream))                             \
    X(cuMemcpyDtoDAsync, _v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream))                        \
    X(cuMemsetD32Async, , (CUdeviceptr, unsigned, size_t, CUstream))                               \
    X(cuMemsetD8Async, , (CUdeviceptr, unsigned char, size_t, CUstream))                           \
    X(cuPointerGetAttributes, , (unsigned, unsigned *, void **, CUdeviceptr))                      \
    X(cuStreamCreate, , (CUstream *, unsigned))                                                    \
    X(cuStreamDestroy, _v2, (CUstream))                                                            \
    X(cuStreamSynchronize, , (CUstream))                                                           \
    X(cuStreamWaitEvent, , (CUstream, CUevent, unsigned))                                          \
    X(cuStreamIsCapturing, , (CUstream, unsigned *))                                               \
    X(cuEventCreate, , (CUevent *, unsigned))                                                      \
    X(cuEventDestroy, _v2, (CUevent))                                                              \
    X(cuEventRecord, , (CUevent, CUstream))                                                        \
    X(cuEventSynchronize, , (CUevent))                                                             \
    X(cuEventElapsedTime, , (float *, CUevent, CUevent))                                           \
    X(cuModuleLoadData, , (CUmodule *, const void *))                                              \
    X(cuModuleUnload, , (CUmodule))                                                                \
    X(cuModuleGetFunction, , (CUfunction *, CUmodule, const char *))                               \
    X(cuFuncGetAttribute, , (int *, unsigned, CUfunction))                                         \
    X(cuFuncSetAttribute, , (CUfunction, unsigned, int))                                           \
    X(cuLaunchKernel, ,                                                                            \
      (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, \
       void **, void **))                                                                          \
    X(cuGraphCreate, , (CUgraph *, unsigned))                                                      \
    X(cuGraphDestroy, , (CUgraph))                                                                 \
    X(cuGraphAddKernelNode, _v2,                                                                   \
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_KERNEL_NODE_PARAMS *))      \
    X(cuGraphInstantiateWithFlags, , (CUgraphExec *, CUgraph, unsigned long long))                 \
    X(cuGraphExecKernelNodeSetParams, _v2,                                                         \
      (CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS *))                                 \
    X(cuGraphLaunch, , (CUgraphExec, CUstream))                                                    \
    X(cuGraphExecDestroy, , (CUgraphExec))

// The result, the name, and the parameters.
#define NVRTC_FUNCTIONS(X)                                                                         \
    X(nvrtcResult, nvrtcVersion, (int *, int *))                                                   \
    X(const char *, nvrtcGetErrorString, (nvrtcResult))                                            \
    X(nvrtcResult, nvrtcGetNumSupportedArchs, (int *))                                             \
    X(nvrtcResult, nvrtcGetSupportedArchs, (int *))                                                \
    X(nvrtcResult, nvrtcCreateProgram,                                                             \
      (nvrtcProgram *, const char *, const char *, int, const char *const *, const char *const *)) \
    X(nvrtcResult, nvrtcDestroyProgram, (nvrtcProgram *))                                          \
    X(nvrtcResult, nvrtcCompileProgram, (nvrtcProgram, int, const char *const *))                  \
    X(nvrtcResult, nvrtcGetProgramLogSize, (nvrtcProgram, size_t *))                               \
    X(nvrtcResult, nvrtcGetProgramLog, (nvrtcProgram, char *))                                     \
    X(nvrtcResult, nvrtcGetCUBINSize, (nvrtcProgram, size_t *))                                    \
    X(nvrtcResult, nvrtcGetCUBIN, (nvrtcProgram, char *))

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarators.
#define CUDA_POINTER(name, suffix, parameters) CUresult(*name) parameters;
#define NVRTC_POINTER(result, name, parameters) result(*name) parameters;
// NOLINTEND(bugprone-macro-parentheses)

typedef struct CudaDriver {
    CUDA_FUNCTIONS(CUDA_POINTER)
} CudaDriver;

typedef struct NvrtcLibrary {
    NVRTC_FUNCTIONS(NVRTC_POINTER)
} NvrtcLibrary;

#endif
