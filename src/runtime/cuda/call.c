#include "runtime/cuda/call.h"

#include <unistd.h>

static bool spoils_the_process(CUresult result) {
    return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
           result == CUDA_ERROR_ASSERT ||
           (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

bool cuda_check(const CudaDevice *device, CUresult result, const char *name, Diag *diag) {
    if (result == CUDA_SUCCESS || !diag)
        return result == CUDA_SUCCESS;
    const char *code, *meaning;
    if (device->driver.cuGetErrorName(result, &code) != CUDA_SUCCESS ||
        device->driver.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
        code = "error";
        meaning = "the driver does not say why";
    }
    int number = device->attributes.number;
    if (spoils_the_process(result))
        return diag_fail(diag, EAVES_ERROR_DEVICE,
                         "a kernel failed on cuda:%d: %s (%s %u, from %s). CUDA cannot be used "
                         "again in this process",
                         number, meaning, code, result, name);
    return diag_fail(diag,
                     result == CUDA_ERROR_OUT_OF_MEMORY ? EAVES_ERROR_MEMORY : EAVES_ERROR_DEVICE,
                     "%s failed on cuda:%d: %s (%s %u)", name, number, meaning, code, result);
}

bool cuda_enter(const CudaDevice *device, Diag *diag) {
    if (device->process != getpid())
        return diag && diag_fail(diag, EAVES_ERROR_DEVICE,
                                 "CUDA cannot be used after a fork. Start the process afresh, as "
                                 "Python's \"spawn\" method does");
    return CUDA_CALL(device, diag, cuCtxPushCurrent, device->context);
}

bool cuda_leave(const CudaDevice *device, bool ok, Diag *diag) {
    CUcontext popped;
    return CUDA_CALL(device, diag, cuCtxPopCurrent, &popped) && ok;
}
