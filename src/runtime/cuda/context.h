// A context's fields, and the parts of a run, for the files of this folder.
#ifndef EAVES_RUNTIME_CUDA_CONTEXT_H
#define EAVES_RUNTIME_CUDA_CONTEXT_H

#include "runtime/cuda/call.h"
#include "runtime/cuda/queue.h"

// Where the last run may still be going on. The next one shares its memory, and so must follow it.
typedef enum CudaUnfinished { CUDA_NOWHERE, CUDA_IN_OWN_STREAM, CUDA_BEFORE_EVENT } CudaUnfinished;

typedef struct CudaPort {
    RtRegion bounce; // on the device: for a tensor that is in the host's memory, or misaligned
    RtRegion copy;   // in the host's: of an input with a fixed value, or of a data-dependent output
    bool on_device;  // of the caller's tensor in this run
    bool copied;     // `copy` is the last run's output
} CudaPort;

struct CudaContext {
    CudaModel *model;
    CudaDevice *device;
    RtContext *host;
    CudaQueue queue;
    CUstream stream;
    CUevent event;
    CUevent marks[2]; // for a loop that the host must not get far ahead of; made when first needed
    CudaUnfinished unfinished;
    // Both have the inputs, then the outputs. The tensors are those that the kernels get.
    CudaPort *ports;
    RtTensor *tensors;
    // One for each launch, on the device and in the host's memory. NULL if no kernel can fault.
    RtFault *faults, *faults_seen;
    bool faults_clear;
    void *generator;    // on the device; NULL unless the model has random nodes
    int64_t value_read; // not on the stack, as a copy into it may outlast a failed wait
    CudaObserver *observer;
    void *observer_state;
};

// The state of one run, which is between cuda_enter and cuda_leave.
typedef struct CudaRun {
    RtRun runtime;
    CudaContext *context;
    CUstream stream;
    bool must_wait;
    int64_t unawaited; // the instructions of launches that have been queued since the last wait
    int unchecked_first, unchecked_end; // the launches whose faults have not been looked at
    Diag *diag;
} CudaRun;

// Makes a region of device memory at least `size` bytes.
MUST_USE bool cuda_run_grow(CudaRun *run, RtRegion *region, size_t size, bool keep,
                            const char *purpose);
// Queues the module's instructions, for the context's `tensors`.
MUST_USE bool cuda_execute(CudaRun *run);
// Waits for all that is queued, and fails if a kernel has raised a fault.
MUST_USE bool cuda_run_wait(CudaRun *run);

#endif
