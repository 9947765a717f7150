// Watching and timing each launch of a run, in the same way on a CPU and on a GPU.
#ifndef EAVES_TOOLS_MEASURE_OBSERVER_H
#define EAVES_TOOLS_MEASURE_OBSERVER_H

#include "eaves.h"
#include "tools/measure/gpu_stopwatch.h"

typedef struct ObservedLaunch {
    int number;               // in the module's list of launches
    const RtContext *context; // whose `dims` are those of this launch
    int64_t tasks, scratch_bytes;
    RtJob *job;       // on a CPU, where `before` may change what is run; otherwise NULL
    CudaContext *gpu; // on a GPU; otherwise NULL
    CUstream stream;
} ObservedLaunch;

// The callbacks run on the caller's thread. A GPU calls neither for a launch of no blocks, and uses
// no CUDA graphs while it is observed.
typedef struct Observer {
    // Returns where to add the launch's seconds, or NULL to leave it untimed.
    double *(*before)(void *state, const ObservedLaunch *launch);
    // Optional. On a GPU the launch has only been queued, and failing ends the run. On a CPU the
    // launch is complete, and this must not fail.
    bool (*after)(void *state, const ObservedLaunch *launch, Diag *diag);
    void *state;
    // A GPU times nothing without one, and the seconds arrive with cuda_stopwatch_collect.
    CudaStopwatch *stopwatch;
    // On a CPU, the runtime's work between two launches counts towards the second, so that the
    // times add up to that of the run.
    bool includes_gaps;

    // Private.
    eaves_context *context;
    double *seconds;
    double last_end;
} Observer;

// An observer serves one context at a time, and must not move until it is detached.
void observer_attach(Observer *observer, eaves_context *context);
void observer_detach(eaves_context *context);

// For `after`, on a GPU: waits for the launch, and copies the start of one of its buffers.
MUST_USE bool observer_copy_gpu_buffer(const ObservedLaunch *launch, int buffer, void *copy,
                                       size_t size, Diag *diag);

#endif
