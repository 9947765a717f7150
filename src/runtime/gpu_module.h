// What code generated for a GPU and the CUDA runtime agree on, beyond runtime/module.h.
//
// The host's part is an RtModule like any other, but its launches have no `kernel`. A launch's
// `tasks` are the blocks of a grid, and scratch is one range of device memory for a whole launch.
#ifndef EAVES_RUNTIME_GPU_MODULE_H
#define EAVES_RUNTIME_GPU_MODULE_H

// Of every input, output and dynamic buffer, the weights, the workspace and scratch, in device
// memory.
#define RT_GPU_ALIGNMENT 16

// Grids and blocks have one dimension. The parameters are the launch's buffers, the scratch and an
// RtFault, all as device addresses, and then the values of `dims`, each an int64_t.
typedef struct RtGpuKernel {
    const char *name; // with C linkage
    int block_size;
    int shared_size; // bytes of dynamic shared memory
    int faults;      // nonzero if it may raise the fault. Later kernels are safe to run even then
    int dim_count;
    const int *dims;
} RtGpuKernel;

// A shared library for a GPU exports one, as `eaves_gpu_module`.
typedef struct RtGpuModule {
    int kernel_count;
    const RtGpuKernel *kernels;
    const int *of_launch; // which of them each launch runs
} RtGpuModule;

// The kernels' machine code. The build adds one, as `eaves_gpu_code`.
typedef struct RtGpuCode {
    const char *architecture; // such as "sm_90a"
    int capability;           // 90 for 9.0
    int cubin_count;
    const char *const *cubins;
    const int *of_kernel; // which of them holds each kernel
} RtGpuCode;

#endif
