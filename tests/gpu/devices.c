// Devices, their primary contexts, and their memory.
#include "driver.h"

#include <stdio.h>

enum { MAX_DEVICES = 8, MAX_DEPTH = 8 };

static struct CUctx_st contexts[MAX_DEVICES];
static _Thread_local CUcontext pushed[MAX_DEPTH];
static _Thread_local int depth;

static bool exists(CUdevice device) {
    return device >= 0 && device < setting("devices", 1) && device < MAX_DEVICES;
}

static size_t total_bytes(void) {
    return setting("memory", ARENA_BYTES / 2);
}

CUcontext current_context(void) {
    return depth && pushed[depth - 1]->retained ? pushed[depth - 1] : NULL;
}

CUresult cuDriverGetVersion(int *version) {
    ENTER(NOTHING);
    *version = setting("driver", 13000);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    ENTER(NOTHING);
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    driver.initialized = exists(0);
    return driver.initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(DRIVER);
    *count = setting("devices", 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int number) {
    ENTER(DRIVER);
    *device = number;
    return exists(number) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    ENTER(DRIVER);
    REQUIRE(exists(device), CUDA_ERROR_INVALID_DEVICE);
    snprintf(name, size, "Simulated GPU");
    return CUDA_SUCCESS;
}

// An H100's.
CUresult cuDeviceGetAttribute(int *value, unsigned attribute, CUdevice device) {
    ENTER(DRIVER);
    REQUIRE(exists(device), CUDA_ERROR_INVALID_DEVICE);
    int capability = setting("capability", 90);
    const int attributes[] = {
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1980000,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = setting("multiprocessors", 132),
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 2619000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = setting("l2", 50 << 20),
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = capability / 10,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = capability % 10,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = max_shared_bytes() + 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = max_shared_bytes(),
    };
    REQUIRE(attribute < sizeof attributes / sizeof *attributes, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(attributes[attribute] || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            CUDA_ERROR_INVALID_VALUE);
    *value = attributes[attribute];
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *size, CUdevice device) {
    ENTER(DRIVER);
    REQUIRE(exists(device), CUDA_ERROR_INVALID_DEVICE);
    *size = total_bytes();
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER(DRIVER);
    REQUIRE(exists(device), CUDA_ERROR_INVALID_DEVICE);
    *context = &contexts[device];
    (*context)->device = device;
    (*context)->retained++;
    driver.objects++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER(DRIVER);
    REQUIRE(device >= 0 && device < MAX_DEVICES, CUDA_ERROR_INVALID_DEVICE);
    REQUIRE(contexts[device].retained > 0, CUDA_ERROR_INVALID_CONTEXT);
    contexts[device].retained--;
    driver.objects--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER(DRIVER);
    REQUIRE(context && context->retained > 0 && depth < MAX_DEPTH, CUDA_ERROR_INVALID_CONTEXT);
    pushed[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    // Even a pop that is told to fail takes place, or the thread would be of no more use.
    CUcontext popped = depth ? pushed[--depth] : NULL;
    ENTER(DRIVER);
    REQUIRE(popped, CUDA_ERROR_INVALID_CONTEXT);
    if (context)
        *context = popped;
    return CUDA_SUCCESS;
}

static size_t free_bytes(void) {
    size_t used = current_context()->bytes;
    return used < total_bytes() ? total_bytes() - used : 0;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    ENTER(CONTEXT);
    *available = free_bytes();
    *total = total_bytes();
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    ENTER(CONTEXT);
    REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!setting("capturing", 0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUcontext context = current_context();
    if (size > free_bytes() || !(*address = memory_allocate(size, context->device)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->bytes += size;
    driver.bytes += size;
    driver.objects++;
    return CUDA_SUCCESS;
}

// It does not wait. Queued work that uses the memory fails.
CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER(CONTEXT_TO_FREE);
    if (!address)
        return driver.failure;
    Allocation allocation = memory_find(address);
    REQUIRE(allocation.address == address, CUDA_ERROR_INVALID_VALUE);
    memory_free(allocation);
    contexts[allocation.device].bytes -= allocation.size;
    driver.bytes -= allocation.size;
    driver.objects--;
    return driver.failure;
}

CUresult cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values,
                                CUdeviceptr address) {
    ENTER(DRIVER);
    Allocation allocation = memory_find(address);
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
            *(unsigned *)values[i] = allocation.size ? CU_MEMORYTYPE_DEVICE : 0;
        } else {
            REQUIRE(attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CUDA_ERROR_INVALID_VALUE);
            *(int *)values[i] = allocation.size ? allocation.device : -2;
        }
    }
    return CUDA_SUCCESS;
}
