// What the files of this folder share: the device's fields, and checked calls of the driver.
#ifndef EAVES_RUNTIME_CUDA_CALL_H
#define EAVES_RUNTIME_CUDA_CALL_H

#include <pthread.h>
#include <sys/types.h>

#include "runtime/cuda/device.h"

enum { CUDA_OLDEST_VERSION = 12 };

struct CudaDevice {
    CudaDriver driver;
    CudaAttributes attributes;
    CUdevice handle;
    CUcontext context;
    pid_t process; // nothing of CUDA's survives a fork
    _Atomic int holders;
    pthread_mutex_t lock; // over the rest
    struct CudaBlock *spare;
    int spare_count;
    size_t spare_bytes;
};

// Turns a result of the function `name` into a diagnostic. `diag` may be NULL.
bool cuda_check(const CudaDevice *device, CUresult result, const char *name, Diag *diag);

// Makes the device's context current on this thread. `diag` may be NULL.
MUST_USE bool cuda_enter(const CudaDevice *device, Diag *diag);
// Restores the context that was current. Returns false if `ok` is.
bool cuda_leave(const CudaDevice *device, bool ok, Diag *diag);

// Between cuda_enter and cuda_leave.
#define CUDA_CALL(device, diag, name, ...) \
    cuda_check(device, (device)->driver.name(__VA_ARGS__), #name, diag)
// Anywhere.
#define CUDA_ENTER_AND_CALL(device, diag, name, ...) \
    (cuda_enter(device, diag) &&                     \
     cuda_leave(device, CUDA_CALL(device, diag, name, __VA_ARGS__), diag))

static inline CUdeviceptr cuda_address(const void *pointer) {
    return (uintptr_t)pointer;
}

// The same as their namesakes in device.h, for a caller that has entered.
MUST_USE bool cuda_locate_inside(CudaDevice *device, const void *address, bool *on_device,
                                 Diag *diag);
MUST_USE bool cuda_launch_inside(CudaDevice *device, CUstream stream, const CudaKernel *kernel,
                                 int64_t blocks, void **parameters, Diag *diag);

// Frees the blocks that wait to be used again. Returns whether there were any.
bool cuda_drop_spare_blocks(CudaDevice *device);

#endif
