// Putting a model's code and weights on a GPU.
#include "runtime/cuda/model.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/call.h"

static bool check_architecture(const CudaAttributes *gpu, const RtGpuCode *code, Diag *diag) {
    int major = code->capability / 10, minor = code->capability % 10;
    bool for_one_only = strchr(code->architecture, 'a');
    return (major == gpu->major && (for_one_only ? minor == gpu->minor : minor <= gpu->minor)) ||
           diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
                     "the model was compiled for %s, which cuda:%d (%s, compute capability %d.%d) "
                     "cannot run; compile it again there",
                     code->architecture, gpu->number, gpu->name, gpu->major, gpu->minor);
}

static bool load_kernels(CudaModel *model, const RtGpuCode *code, Diag *diag) {
    const RtGpuModule *tables = model->tables;
    model->modules = (CUmodule *)calloc((size_t)code->cubin_count + 1, sizeof(CUmodule));
    model->kernels = calloc((size_t)tables->kernel_count + 1, sizeof(CudaKernel));
    if (!model->modules || !model->kernels)
        return diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
    model->module_count = code->cubin_count;
    for (int i = 0; i < code->cubin_count; i++) {
        if (!cuda_module_load(model->device, code->cubins[i], &model->modules[i], diag))
            return false;
    }
    for (int i = 0; i < tables->kernel_count; i++) {
        const RtGpuKernel *kernel = &tables->kernels[i];
        model->kernels[i] = (CudaKernel){.name = kernel->name,
                                         .block_size = kernel->block_size,
                                         .shared_size = kernel->shared_size};
        if (!cuda_kernel_find(model->device, model->modules[code->of_kernel[i]], &model->kernels[i],
                              diag))
            return false;
    }
    return true;
}

// In a stream of its own, since the default one would wait for every other model's runs.
static bool copy_weights(const CudaModel *model, const RtModel *host, Diag *diag) {
    CUstream stream;
    if (!CUDA_CALL(model->device, diag, cuStreamCreate, &stream, CU_STREAM_DEFAULT))
        return false;
    bool copied = cuda_copy_and_wait(model->device, stream, CUDA_TO_DEVICE, model->weights,
                                     host->weights, (size_t)host->module->weights_size, diag);
    return CUDA_CALL(model->device, diag, cuStreamDestroy, stream) && copied;
}

static bool load_weights(CudaModel *model, const RtModel *host, Diag *diag) {
    CudaDevice *device = model->device;
    model->weights = cuda_allocate(device, (size_t)host->module->weights_size, "the weights", diag);
    return model->weights && cuda_enter(device, diag) &&
           cuda_leave(device, copy_weights(model, host, diag), diag);
}

CudaModel *cuda_model_new(int number, const RtModel *host, const RtGpuModule *tables,
                          const RtGpuCode *code, Diag *diag) {
    CudaModel *model = calloc(1, sizeof *model);
    if (!model) {
        diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    model->tables = tables;
    model->device = cuda_device_open(number, diag);
    if (model->device && check_architecture(cuda_attributes(model->device), code, diag) &&
        load_kernels(model, code, diag) && load_weights(model, host, diag))
        return model;
    cuda_model_free(model);
    return NULL;
}

void cuda_model_free(CudaModel *model) {
    if (!model)
        return;
    cuda_free(model->device, model->weights);
    for (int i = 0; i < model->module_count; i++)
        cuda_module_free(model->device, model->modules[i]);
    cuda_device_close(model->device);
    free((void *)model->modules);
    free(model->kernels);
    free(model);
}
