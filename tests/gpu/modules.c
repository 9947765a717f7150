// Modules, which are shared objects from nvrtc.c, and the launching of their kernels.
#include "driver.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_SHARED_BYTES = 48 << 10 };

struct CUmod_st {
    Object object;
    void *library;
    CUfunction functions;
};

struct CUfunc_st {
    Object object;
    Code code;
    unsigned max_shared_size, runs;
    CUfunction next;
};

int max_shared_bytes(void) {
    long capability = setting("capability", 90);
    return capability == 90 ? SIM_SHARED_BYTES : capability == 80 ? 163 << 10 : 99 << 10;
}

static void *open_image(const ElfW(Ehdr) * image) {
    size_t size = image->e_shoff + (size_t)image->e_shnum * image->e_shentsize;
    char path[] = P_tmpdir "/simulated-module-XXXXXX";
    int descriptor = mkstemp(path);
    bool written = write(descriptor, image, size) == (ssize_t)size;
    close(descriptor);
    void *library = written ? dlopen(path, RTLD_NOW) : NULL;
    unlink(path);
    return library;
}

// Code for 8.0 runs on 8.6, but code for "90a" only on 9.0.
static bool runs_here(const char *architecture) {
    char *suffix;
    long built = strtol(architecture, &suffix, 10), here = setting("capability", 90);
    return *suffix ? built == here : built / 10 == here / 10 && built <= here;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER(CONTEXT);
    REQUIRE(strncmp(image, ELFMAG, SELFMAG) == 0, CUDA_ERROR_INVALID_IMAGE);
    void *library = open_image(image);
    if (!library)
        return complain(CUDA_ERROR_INVALID_IMAGE, "%s", dlerror());
    if (!runs_here(dlsym(library, "sim_architecture"))) {
        dlclose(library);
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    }
    *module = object_new(MODULE, sizeof **module);
    (*module)->library = library;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER(CONTEXT_TO_FREE);
    REQUIRE(is_usable(module, MODULE), CUDA_ERROR_INVALID_HANDLE);
    for (CUfunction function = module->functions; function; function = function->next)
        object_end(function);
    dlclose(module->library);
    object_end(module);
    return driver.failure;
}

CUresult cuModuleGetFunction(CUfunction *found, CUmodule module, const char *name) {
    ENTER(CONTEXT);
    REQUIRE(is_usable(module, MODULE), CUDA_ERROR_INVALID_HANDLE);
    for (*found = module->functions; *found; *found = (*found)->next)
        if (strcmp((*found)->code.name, name) == 0)
            return CUDA_SUCCESS;
    char symbol[512];
    snprintf(symbol, sizeof symbol, "sim_entry_%s", name);
    const SimEntry *entry = dlsym(module->library, symbol);
    if (!entry)
        return CUDA_ERROR_NOT_FOUND;
    struct link_map *map;
    dlinfo(module->library, RTLD_DI_LINKMAP, &map);
    char *const *shared = dlsym(module->library, "sim_shared");
    CUfunction function = object_new(FUNCTION, sizeof *function);
    function->code = (Code){strdup(name), entry, *shared, map->l_addr, (uintptr_t)map->l_ld};
    function->max_shared_size = DEFAULT_SHARED_BYTES;
    function->next = module->functions;
    *found = module->functions = function;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, unsigned attribute, CUfunction function) {
    ENTER(CONTEXT);
    REQUIRE(is_usable(function, FUNCTION), CUDA_ERROR_INVALID_HANDLE);
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: *value = 0; break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = 32; break;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *value = function->max_shared_size; break;
    default: return complain(CUDA_ERROR_INVALID_VALUE, "no function attribute %u", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, unsigned attribute, int value) {
    ENTER(CONTEXT);
    REQUIRE(is_usable(function, FUNCTION), CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(value >= 0 && value <= max_shared_bytes(), CUDA_ERROR_INVALID_VALUE);
    function->max_shared_size = value;
    return CUDA_SUCCESS;
}

CUresult launch_prepare(Launch *launch, const CUDA_KERNEL_NODE_PARAMS *given) {
    CUfunction function = given->func;
    REQUIRE(is_usable(function, FUNCTION), CUDA_ERROR_INVALID_HANDLE);
    const SimEntry *entry = function->code.entry;
    REQUIRE(given->gridDimX >= 1 && given->gridDimX <= INT32_MAX, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(given->blockDimX >= 1 && given->blockDimX <= MAX_THREADS, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(given->blockDimX <= (unsigned)entry->max_block_size, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(given->gridDimY == 1 && given->gridDimZ == 1, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(given->blockDimY == 1 && given->blockDimZ == 1, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(given->sharedMemBytes <= function->max_shared_size, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!given->extra, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(given->kernelParams || !entry->parameter_count, CUDA_ERROR_INVALID_VALUE);
    *launch = (Launch){function, given->gridDimX, given->blockDimX, given->sharedMemBytes, {0}};
    for (int i = 0; i < entry->parameter_count; i++) {
        unsigned long long *parameter = &launch->parameters[i];
        REQUIRE(entry->parameter_sizes[i] <= sizeof *parameter, CUDA_ERROR_INVALID_VALUE);
        memcpy(parameter, given->kernelParams[i], entry->parameter_sizes[i]);
        if (*parameter / DEVICE_BIT == 1)
            *parameter ^= DEVICE_BIT;
    }
    return CUDA_SUCCESS;
}

CUresult launch_run(const Launch *launch) {
    CUfunction function = launch->function;
    if (!is_alive(function, FUNCTION))
        return complain(CUDA_ERROR_LAUNCH_FAILED, "%s was unloaded while it was queued",
                        function->code.name);
    // Plain turns would give one order for ever to a kernel that a model launches twice.
    bool backwards = setting("backwards", __builtin_parity(function->runs++));
    Grid grid = {&function->code, launch->blocks, launch->threads, launch->shared_size,
                 launch->parameters};
    char message[1024];
    driver.kernels++;
    if (!grid_run(&grid, backwards, message, sizeof message))
        return complain(CUDA_ERROR_ILLEGAL_ADDRESS, "%s", message);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_size,
                        CUstream stream, void **parameters, void **extra) {
    ENTER(CONTEXT);
    CUDA_KERNEL_NODE_PARAMS given = {function, grid_x,      grid_y,     grid_z, block_x, block_y,
                                     block_z,  shared_size, parameters, extra,  NULL,    NULL};
    Launch launch;
    CUresult error = launch_prepare(&launch, &given);
    return error ? error : queue_launch(stream, &launch);
}
