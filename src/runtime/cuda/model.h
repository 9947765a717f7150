// A model on a GPU, and the contexts that run it. They stand beside the runtime's, which still bind
// the dimensions and carry out the instructions.
//
// engine/session/model.h gives those of an eaves_model and an eaves_context.
#ifndef EAVES_RUNTIME_CUDA_MODEL_H
#define EAVES_RUNTIME_CUDA_MODEL_H

#include "runtime/cuda/device.h"
#include "runtime/gpu_module.h"
#include "runtime/runtime.h"

// Any number of threads may share one.
typedef struct CudaModel {
    CudaDevice *device;
    const RtGpuModule *tables;
    CudaKernel *kernels; // one for each of the tables'
    CUmodule *modules;
    int module_count;
    char *weights; // on the device
} CudaModel;

// Loads the cubins, and copies the weights to the GPU. NULL on failure.
MUST_USE CudaModel *cuda_model_new(int number, const RtModel *host, const RtGpuModule *tables,
                                   const RtGpuCode *code, Diag *diag);
// Free its contexts first.
void cuda_model_free(CudaModel *model);

// Serves one thread at a time.
typedef struct CudaContext CudaContext;

// Keeps device addresses in the workspace, scratch and dynamic buffers of `host`, and so is freed
// before that is destroyed. NULL on failure.
MUST_USE CudaContext *cuda_context_new(CudaModel *model, RtContext *host, Diag *diag);
// Waits for whatever it has queued.
void cuda_context_free(CudaContext *context);
// The context's own, on which a run costs least.
CUstream cuda_context_stream(const CudaContext *context);

// Each tensor may be in the host's memory or the GPU's. With `wait`, returns when the run is
// complete. Without, it returns once the run is queued, unless a tensor is in the host's memory, a
// kernel checks indices, or an instruction needs a value from the GPU. Either way, after a failure
// nothing is left in the queue.
MUST_USE bool cuda_context_run(CudaContext *context, const RtTensor *inputs,
                               const RtTensor *outputs, CUstream stream, bool wait, Diag *diag);
// Like rt_context_output, whose data is on the device, but with a copy in the host's memory.
MUST_USE bool cuda_context_output(CudaContext *context, int index, RtTensor *output, Diag *diag);

// For profilers. It is called on the running thread just before a launch is queued on `stream`, and
// with `queued` just after, but not for a launch of no blocks. Meanwhile the host context's `dims`
// and `values` are those of that launch. Failing ends the run.
typedef bool CudaObserver(void *state, int launch, CUstream stream, bool queued, Diag *diag);
// While there is an observer, no graphs are used. NULL removes it.
void cuda_context_observe(CudaContext *context, CudaObserver *observer, void *state);

#endif
