// Running a model again and again on the same inputs, on a CPU or a GPU. On a GPU the inputs and
// outputs stay in its memory, so that what is timed includes no copy.
#ifndef EAVES_TOOLS_MEASURE_RUNNER_H
#define EAVES_TOOLS_MEASURE_RUNNER_H

#include "engine/session/execution.h"
#include "tools/measure/observer.h"

// A GPU's context has built its CUDA graphs after this many runs with no observer.
enum { GPU_WARM_UP_RUNS = 2 };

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

// Starts zeroed. It is used under a guard on its arena, and closed outside that guard.
typedef struct Runner {
    Execution execution; // whose `seconds` are those of the last run, by the host's clock

    CudaContext *gpu; // NULL on a CPU, which uses none of the members below
    DeviceHeap heap;
    CUstream stream;
    eaves_tensor *inputs, *outputs; // in the GPU's memory
} Runner;

// Closes the runner if it is open, and makes a new context. `inputs` is kept.
MUST_USE bool runner_open(Runner *runner, Arena *arena, eaves_model *model,
                          const eaves_tensor *inputs, Diag *diag);
// Runs the model to its end. The observer may be NULL; if not, it has all its times on return.
MUST_USE bool runner_run(Runner *runner, Observer *observer, Diag *diag);
// The first run of a runner whose results are to be checked. No earlier result can hide a missing
// store, and the execution's `outputs` are left in the host's memory.
MUST_USE bool runner_run_for_outputs(Runner *runner, Observer *observer, Diag *diag);
// On a GPU, after a run: adds the time of one more, by the GPU's clock, to `*seconds`.
MUST_USE bool runner_time_on_gpu(Runner *runner, CudaStopwatch *stopwatch, double *seconds,
                                 Diag *diag);
// Frees the context and the outputs. Safe in any state, and more than once.
void runner_close(Runner *runner);

#endif
