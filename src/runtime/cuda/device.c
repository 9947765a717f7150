// Opening the driver and a GPU, with a reason for each way in which that can fail.
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "runtime/cuda/call.h"

enum { OLDEST_MAJOR = 8 };

static bool open_driver(CudaDevice *device, Diag *diag) {
    const char *chosen = getenv("EAVES_LIBCUDA");
    // The driver has threads of its own, so it is never closed.
    void *library = dlopen(chosen && *chosen ? chosen : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        diag_fail(diag, EAVES_ERROR_DEVICE,
                  "there is no NVIDIA driver: %s. Install one, give the container the GPU, "
                  "or set EAVES_LIBCUDA to the path of libcuda.so.1",
                  dlerror());
        return false;
    }
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {
#define SYMBOL(name, suffix, parameters) {#name #suffix, offsetof(CudaDriver, name)},
        CUDA_FUNCTIONS(SYMBOL)};
    for (int i = 0; i < COUNT_OF(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function) {
            diag_fail(diag, EAVES_ERROR_DEVICE,
                      "the NVIDIA driver is too old: it lacks %s. Eaves needs one for CUDA "
                      "%d or later",
                      symbols[i].name, CUDA_OLDEST_VERSION);
            return false;
        }
        memcpy((char *)&device->driver + symbols[i].offset, (void *)&function, sizeof function);
    }
    return true;
}

static bool start_driver(CudaDevice *device, int *count, Diag *diag) {
    CUresult result = device->driver.cuInit(0);
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return diag_fail(diag, EAVES_ERROR_DEVICE,
                         "there is no NVIDIA driver: the libcuda that was found is the toolkit's "
                         "stub. Take its directory out of LD_LIBRARY_PATH");
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        return diag_fail(diag, EAVES_ERROR_DEVICE,
                         "the NVIDIA driver did not start (CUDA_ERROR_NOT_INITIALIZED), as happens "
                         "after a fork from a process that has used CUDA");
    if (result == CUDA_ERROR_NO_DEVICE)
        return true;
    int *version = &device->attributes.driver_version;
    if (!cuda_check(device, result, "cuInit", diag) ||
        !CUDA_CALL(device, diag, cuDriverGetVersion, version))
        return false;
    if (*version < CUDA_OLDEST_VERSION * 1000)
        return diag_fail(diag, EAVES_ERROR_DEVICE,
                         "the NVIDIA driver is too old: it is for CUDA %d.%d. Eaves needs one for "
                         "CUDA %d or later",
                         *version / 1000, *version % 1000 / 10, CUDA_OLDEST_VERSION);
    return CUDA_CALL(device, diag, cuDeviceGetCount, count);
}

static bool read_attributes(CudaDevice *device, Diag *diag) {
    CudaAttributes *gpu = &device->attributes;
    const struct {
        int *value;
        unsigned attribute;
    } wanted[] = {
        {&gpu->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&gpu->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&gpu->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&gpu->clock_khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
        {&gpu->memory_clock_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
        {&gpu->memory_bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
        {&gpu->l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
        {&gpu->threads_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
        {&gpu->registers_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR},
        {&gpu->shared_bytes_per_multiprocessor,
         CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
        {&gpu->shared_bytes_per_block, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    };
    for (int i = 0; i < COUNT_OF(wanted); i++) {
        if (!CUDA_CALL(device, diag, cuDeviceGetAttribute, wanted[i].value, wanted[i].attribute,
                       device->handle))
            return false;
    }
    return CUDA_CALL(device, diag, cuDeviceGetName, gpu->name, (int)sizeof gpu->name - 1,
                     device->handle) &&
           CUDA_CALL(device, diag, cuDeviceTotalMem, &gpu->memory_bytes, device->handle);
}

// Does all that needs no context. `device` starts zeroed.
static bool find_device(CudaDevice *device, int number, Diag *diag) {
    const CudaAttributes *gpu = &device->attributes;
    device->attributes.number = number;
    int count = 0;
    if (!open_driver(device, diag) || !start_driver(device, &count, diag))
        return false;
    const char *hint = getenv("CUDA_VISIBLE_DEVICES") ? ". CUDA_VISIBLE_DEVICES is set" : "";
    if (count == 0)
        return diag_fail(diag, EAVES_ERROR_DEVICE,
                         "there is no GPU: the NVIDIA driver is installed, but finds none%s", hint);
    if (number < 0 || number >= count)
        return diag_fail(diag, EAVES_ERROR_DEVICE,
                         "there is no cuda:%d: the driver finds %d GPU%s, numbered from 0%s",
                         number, count, count == 1 ? "" : "s", hint);
    if (!CUDA_CALL(device, diag, cuDeviceGet, &device->handle, number) ||
        !read_attributes(device, diag))
        return false;
    return gpu->major >= OLDEST_MAJOR ||
           diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
                     "cuda:%d (%s) has compute capability %d.%d, but Eaves needs %d.0 or later",
                     number, gpu->name, gpu->major, gpu->minor, OLDEST_MAJOR);
}

bool cuda_describe(int number, CudaAttributes *attributes, Diag *diag) {
    CudaDevice device = {0};
    bool found = find_device(&device, number, diag);
    *attributes = device.attributes;
    return found;
}

CudaDevice *cuda_device_open(int number, Diag *diag) {
    CudaDevice *device = malloc(sizeof *device);
    if (!device) {
        diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    *device = (CudaDevice){.process = getpid(), .holders = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (find_device(device, number, diag) &&
        CUDA_CALL(device, diag, cuDevicePrimaryCtxRetain, &device->context, device->handle))
        return device;
    free(device);
    return NULL;
}

CudaDevice *cuda_device_share(CudaDevice *device) {
    atomic_fetch_add(&device->holders, 1);
    return device;
}

void cuda_device_close(CudaDevice *device) {
    if (!device || atomic_fetch_sub(&device->holders, 1) > 1)
        return;
    if (device->process == getpid()) {
        cuda_drop_spare_blocks(device);
        CUDA_CALL(device, NULL, cuDevicePrimaryCtxRelease, device->handle);
        pthread_mutex_destroy(&device->lock);
    }
    free(device);
}

const CudaAttributes *cuda_attributes(const CudaDevice *device) {
    return &device->attributes;
}
