// Streams, events and kernels: one checked call each, or little more.
#include <assert.h>

#include "runtime/cuda/call.h"

// More than this is given only to a kernel that has asked.
enum { USUAL_SHARED_BYTES = 48 << 10 };

bool cuda_stream_new(CudaDevice *device, CUstream *stream, Diag *diag) {
    return CUDA_ENTER_AND_CALL(device, diag, cuStreamCreate, stream, CU_STREAM_DEFAULT);
}

void cuda_stream_free(CudaDevice *device, CUstream stream) {
    if (stream)
        (void)CUDA_ENTER_AND_CALL(device, NULL, cuStreamDestroy, stream);
}

bool cuda_wait(CudaDevice *device, CUstream stream, Diag *diag) {
    return CUDA_ENTER_AND_CALL(device, diag, cuStreamSynchronize, stream);
}

bool cuda_wait_for_all(CudaDevice *device, Diag *diag) {
    return CUDA_ENTER_AND_CALL(device, diag, cuCtxSynchronize, );
}

bool cuda_event_new(CudaDevice *device, CUevent *event, Diag *diag) {
    return CUDA_ENTER_AND_CALL(device, diag, cuEventCreate, event, CU_EVENT_DEFAULT);
}

void cuda_event_free(CudaDevice *device, CUevent event) {
    if (event)
        (void)CUDA_ENTER_AND_CALL(device, NULL, cuEventDestroy, event);
}

bool cuda_event_record(CudaDevice *device, CUstream stream, CUevent event, Diag *diag) {
    return CUDA_ENTER_AND_CALL(device, diag, cuEventRecord, event, stream);
}

bool cuda_event_seconds(CudaDevice *device, CUevent start, CUevent end, double *seconds,
                        Diag *diag) {
    float milliseconds = 0;
    bool ok = CUDA_ENTER_AND_CALL(device, diag, cuEventSynchronize, end) &&
              CUDA_ENTER_AND_CALL(device, diag, cuEventElapsedTime, &milliseconds, start, end);
    *seconds = milliseconds * 1e-3;
    return ok;
}

bool cuda_module_load(CudaDevice *device, const void *cubin, CUmodule *module, Diag *diag) {
    return CUDA_ENTER_AND_CALL(device, diag, cuModuleLoadData, module, cubin);
}

void cuda_module_free(CudaDevice *device, CUmodule module) {
    if (module)
        (void)CUDA_ENTER_AND_CALL(device, NULL, cuModuleUnload, module);
}

static bool find_kernel(CudaDevice *device, CUmodule module, CudaKernel *kernel, Diag *diag) {
    return CUDA_CALL(device, diag, cuModuleGetFunction, &kernel->function, module, kernel->name) &&
           CUDA_CALL(device, diag, cuFuncGetAttribute, &kernel->registers,
                     CU_FUNC_ATTRIBUTE_NUM_REGS, kernel->function) &&
           CUDA_CALL(device, diag, cuFuncGetAttribute, &kernel->local_bytes,
                     CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel->function) &&
           (kernel->shared_size <= USUAL_SHARED_BYTES ||
            CUDA_CALL(device, diag, cuFuncSetAttribute, kernel->function,
                      CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel->shared_size));
}

bool cuda_kernel_find(CudaDevice *device, CUmodule module, CudaKernel *kernel, Diag *diag) {
    return (cuda_enter(device, diag) &&
            cuda_leave(device, find_kernel(device, module, kernel, diag), diag)) ||
           diag_context(diag, "kernel %s", kernel->name);
}

bool cuda_launch_inside(CudaDevice *device, CUstream stream, const CudaKernel *kernel,
                        int64_t blocks, void **parameters, Diag *diag) {
    assert(blocks > 0 && blocks <= INT32_MAX);
    return CUDA_CALL(device, diag, cuLaunchKernel, kernel->function, (unsigned)blocks, 1, 1,
                     (unsigned)kernel->block_size, 1, 1, (unsigned)kernel->shared_size, stream,
                     parameters, NULL) ||
           diag_context(diag, "launching %s", kernel->name);
}

bool cuda_launch(CudaDevice *device, CUstream stream, const CudaKernel *kernel, int64_t blocks,
                 void **parameters, Diag *diag) {
    return cuda_enter(device, diag) &&
           cuda_leave(device, cuda_launch_inside(device, stream, kernel, blocks, parameters, diag),
                      diag);
}
