// Tensors that stay on a GPU from run to run, so that what is timed copies none of them.
#ifndef EAVES_PROFILE_RESIDENT_H
#define EAVES_PROFILE_RESIDENT_H

#include "cuda/model.h"
#include "driver/execution.h"

// Device memory that is freed all at once. It is used under a guard on its arena, and is released
// outside that guard, once nothing queued uses it and before its model is freed.
typedef struct DeviceHeap {
    Arena *arena;
    CudaDevice *device;
    LIST(void *) blocks;
} DeviceHeap;

// NULL on failure.
MUST_USE void *device_heap_take(DeviceHeap *heap, size_t size, const char *purpose, Diag *diag);
// Safe if it is zeroed, and more than once.
void device_heap_release(DeviceHeap *heap);

// An execution's inputs and outputs, as they are on the GPU. Starts zeroed.
typedef struct Resident {
    DeviceHeap heap;
    Execution *execution;
    CudaContext *context; // NULL if the model is on the CPU
    CUstream stream;
    eaves_tensor *inputs, *outputs;
} Resident;

// The execution is open. For a model on the CPU, this does nothing.
MUST_USE bool resident_open(Resident *resident, Execution *execution, const eaves_model *model,
                            Diag *diag);
// Runs the model to its end, and sets the execution's `seconds`. The observer may be NULL.
MUST_USE bool resident_run(Resident *resident, CudaObserver *observer, void *state, Diag *diag);
// Only queues a run.
MUST_USE bool resident_queue(Resident *resident, Diag *diag);
// Zeroes all the memory that runs have written.
MUST_USE bool resident_clear(Resident *resident, Diag *diag);
// Sets the execution's `outputs`, in the host's memory, from the last run.
MUST_USE bool resident_fetch(Resident *resident, Diag *diag);
// Closes the execution too. Safe in any state.
void resident_close(Resident *resident);

#endif
