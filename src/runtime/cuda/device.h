// A GPU, through the driver API: its attributes, memory, streams, events and kernels.
//
// A device uses the GPU's primary context, as the CUDA runtime does, so addresses and streams pass
// freely between Eaves and other libraries. Every function makes that context current only while
// it runs, and any thread may call it. Device addresses are held in plain pointers.
//
// The functions that free something accept NULL, and report nothing: what makes them fail is an
// earlier failure, which has been reported or will be by the next call.
#ifndef EAVES_RUNTIME_CUDA_DEVICE_H
#define EAVES_RUNTIME_CUDA_DEVICE_H

#include <stdint.h>

#include "base/diag.h"
#include "runtime/cuda/api.h"

typedef struct CudaAttributes {
    int number; // as in "cuda:N"
    char name[256];
    int major, minor;   // the compute capability
    int driver_version; // the newest CUDA that the driver serves: 13000 for 13.0
    size_t memory_bytes;
    int multiprocessors;
    int clock_khz, memory_clock_khz, memory_bus_bits; // the clocks are the highest
    int l2_bytes;
    int threads_per_multiprocessor, registers_per_multiprocessor;
    int shared_bytes_per_multiprocessor, shared_bytes_per_block;
} CudaAttributes;

typedef struct CudaDevice CudaDevice;

// Fails, with the reason, unless Eaves can use this GPU. Far quicker than opening it.
MUST_USE bool cuda_describe(int number, CudaAttributes *attributes, Diag *diag);
// NULL on failure.
MUST_USE CudaDevice *cuda_device_open(int number, Diag *diag);
// Returns the device, which now needs one more close.
CudaDevice *cuda_device_share(CudaDevice *device);
void cuda_device_close(CudaDevice *device);
const CudaAttributes *cuda_attributes(const CudaDevice *device);

// Memory. It is aligned to 256 bytes, and starts with any contents.

// `purpose` is for the message, as in "the weights". NULL only on failure, even for a size of 0.
MUST_USE void *cuda_allocate(CudaDevice *device, size_t size, const char *purpose, Diag *diag);
// Nothing that is queued may still use it.
void cuda_free(CudaDevice *device, void *address);
MUST_USE bool cuda_free_bytes(CudaDevice *device, size_t *size, Diag *diag);
// Whether an address is in this GPU's memory or in the host's. Fails if it is in another GPU's.
MUST_USE bool cuda_locate(CudaDevice *device, const void *address, bool *on_device, Diag *diag);

// Streams. Work that is queued on one is done in order, and later. Those that Eaves makes also keep
// order with the default stream, which is NULL.

MUST_USE bool cuda_stream_new(CudaDevice *device, CUstream *stream, Diag *diag);
void cuda_stream_free(CudaDevice *device, CUstream stream);
// A kernel that fails is usually found here.
MUST_USE bool cuda_wait(CudaDevice *device, CUstream stream, Diag *diag);
// Likewise for every stream, other libraries' too.
MUST_USE bool cuda_wait_for_all(CudaDevice *device, Diag *diag);

typedef enum CudaDirection { CUDA_TO_DEVICE, CUDA_TO_HOST, CUDA_WITHIN_DEVICE } CudaDirection;

// The next two queue their work, so host memory is in use until the stream has been waited for.
MUST_USE bool cuda_copy(CudaDevice *device, CUstream stream, CudaDirection direction, void *to,
                        const void *from, size_t size, Diag *diag);
MUST_USE bool cuda_fill(CudaDevice *device, CUstream stream, void *to, unsigned char byte,
                        size_t size, Diag *diag);
MUST_USE bool cuda_copy_and_wait(CudaDevice *device, CUstream stream, CudaDirection direction,
                                 void *to, const void *from, size_t size, Diag *diag);

// Events: the GPU's own timestamps, good to about half a microsecond.

MUST_USE bool cuda_event_new(CudaDevice *device, CUevent *event, Diag *diag);
void cuda_event_free(CudaDevice *device, CUevent event);
// Queues the taking of a timestamp, which replaces the event's last.
MUST_USE bool cuda_event_record(CudaDevice *device, CUstream stream, CUevent event, Diag *diag);
// Waits for `end`, which was recorded after `start` in the same stream.
MUST_USE bool cuda_event_seconds(CudaDevice *device, CUevent start, CUevent end, double *seconds,
                                 Diag *diag);

// Kernels. Grids and blocks have one dimension.

typedef struct CudaKernel {
    const char *name; // with C linkage
    int block_size;
    int shared_size; // bytes of dynamic shared memory
    // cuda_kernel_find sets the rest.
    CUfunction function;
    int registers, local_bytes; // of a thread. Spills are in local memory
} CudaKernel;

// `cubin` is not kept. cuda_build in engine/toolchain/nvrtc.h makes a module from source.
MUST_USE bool cuda_module_load(CudaDevice *device, const void *cubin, CUmodule *module, Diag *diag);
// Nothing that is queued may still use it.
void cuda_module_free(CudaDevice *device, CUmodule module);
MUST_USE bool cuda_kernel_find(CudaDevice *device, CUmodule module, CudaKernel *kernel, Diag *diag);
// Queues the kernel. `parameters` points at each in turn, and `blocks` is 1 to INT32_MAX.
MUST_USE bool cuda_launch(CudaDevice *device, CUstream stream, const CudaKernel *kernel,
                          int64_t blocks, void **parameters, Diag *diag);

#endif
