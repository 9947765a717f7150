// A GPU's memory: allocating it, telling it from the host's, and copying.
#include "runtime/cuda/call.h"

enum { MEGABYTE = 1000 * 1000 };

static bool fail_for_room(CudaDevice *device, size_t size, const char *purpose, Diag *diag) {
    size_t available, total;
    return CUDA_CALL(device, diag, cuMemGetInfo, &available, &total) &&
           diag_fail(diag, EAVES_ERROR_MEMORY,
                     "cuda:%d is out of memory: %.1f MB are needed for %s, and %.1f MB of its %.1f "
                     "MB are free",
                     device->attributes.number, (double)size / MEGABYTE, purpose,
                     (double)available / MEGABYTE, (double)total / MEGABYTE);
}

void *cuda_allocate(CudaDevice *device, size_t size, const char *purpose, Diag *diag) {
    if (!cuda_enter(device, diag))
        return NULL;
    CUdeviceptr address = 0;
    size = size ? size : 1;
    // The driver calls a size that is far too large invalid.
    CUresult result = size > (size_t)1 << 46 ? CUDA_ERROR_OUT_OF_MEMORY
                                             : device->driver.cuMemAlloc(&address, size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && size <= device->attributes.memory_bytes &&
        cuda_drop_spare_blocks(device))
        result = device->driver.cuMemAlloc(&address, size);
    bool allocated = result == CUDA_ERROR_OUT_OF_MEMORY
                         ? fail_for_room(device, size, purpose, diag)
                         : cuda_check(device, result, "cuMemAlloc", diag);
    void *pointer = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
    if (cuda_leave(device, allocated, diag))
        return pointer;
    cuda_free(device, allocated ? pointer : NULL);
    return NULL;
}

void cuda_free(CudaDevice *device, void *address) {
    if (address)
        (void)CUDA_ENTER_AND_CALL(device, NULL, cuMemFree, cuda_address(address));
}

bool cuda_free_bytes(CudaDevice *device, size_t *size, Diag *diag) {
    size_t total;
    return CUDA_ENTER_AND_CALL(device, diag, cuMemGetInfo, size, &total);
}

bool cuda_locate_inside(CudaDevice *device, const void *address, bool *on_device, Diag *diag) {
    unsigned wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0; // which is also that of memory that the driver does not know
    int number = 0;
    void *answers[] = {&type, &number};
    if (!CUDA_CALL(device, diag, cuPointerGetAttributes, 2, wanted, answers, cuda_address(address)))
        return false;
    *on_device = type == CU_MEMORYTYPE_DEVICE;
    return !*on_device || number == device->attributes.number ||
           diag_fail(diag, EAVES_ERROR_ARGUMENT, "the data is on cuda:%d, not on cuda:%d", number,
                     device->attributes.number);
}

bool cuda_locate(CudaDevice *device, const void *address, bool *on_device, Diag *diag) {
    return cuda_enter(device, diag) &&
           cuda_leave(device, cuda_locate_inside(device, address, on_device, diag), diag);
}

bool cuda_copy(CudaDevice *device, CUstream stream, CudaDirection direction, void *to,
               const void *from, size_t size, Diag *diag) {
    if (!size)
        return true;
    switch (direction) {
    case CUDA_TO_DEVICE:
        return CUDA_ENTER_AND_CALL(device, diag, cuMemcpyHtoDAsync, cuda_address(to), from, size,
                                   stream);
    case CUDA_TO_HOST:
        return CUDA_ENTER_AND_CALL(device, diag, cuMemcpyDtoHAsync, to, cuda_address(from), size,
                                   stream);
    case CUDA_WITHIN_DEVICE: break;
    }
    return CUDA_ENTER_AND_CALL(device, diag, cuMemcpyDtoDAsync, cuda_address(to),
                               cuda_address(from), size, stream);
}

bool cuda_copy_and_wait(CudaDevice *device, CUstream stream, CudaDirection direction, void *to,
                        const void *from, size_t size, Diag *diag) {
    if (!cuda_enter(device, diag))
        return false;
    bool queued = cuda_copy(device, stream, direction, to, from, size, diag);
    return cuda_leave(device, CUDA_CALL(device, diag, cuStreamSynchronize, stream) && queued, diag);
}

bool cuda_fill(CudaDevice *device, CUstream stream, void *to, unsigned char byte, size_t size,
               Diag *diag) {
    return !size ||
           CUDA_ENTER_AND_CALL(device, diag, cuMemsetD8Async, cuda_address(to), byte, size, stream);
}
