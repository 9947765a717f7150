// For the tools that measure: timing work by the GPU's own clock, and reading what a launch stored.
//
// A GPU that has caught up with the host stamps an event at once, and then idles until the work
// after it arrives, which takes longer than a small kernel runs. So a lap begins with a kernel that
// only spins, behind which the host queues the rest. What two events in a row read is taken off.
#ifndef EAVES_CUDA_WATCH_H
#define EAVES_CUDA_WATCH_H

#include "cuda/model.h"

// Seconds in which a host queues an event and a launch, several times over.
#define CUDA_LAUNCH_HOLD 25e-6

// The hold for work that a host has been seen to queue and complete in `seconds`.
double cuda_hold_for(double seconds);

// Serves one thread at a time, and keeps its device open.
typedef struct CudaStopwatch CudaStopwatch;

// Needs NVRTC. NULL on failure.
MUST_USE CudaStopwatch *cuda_stopwatch_new(CudaDevice *device, Diag *diag);
void cuda_stopwatch_free(CudaStopwatch *watch);

// Begins a lap that gives the host `hold` seconds to queue its work. Its seconds are added to
// `*sum` by the time that cuda_stopwatch_collect returns.
MUST_USE bool cuda_stopwatch_start(CudaStopwatch *watch, CUstream stream, double hold, double *sum,
                                   Diag *diag);
MUST_USE bool cuda_stopwatch_stop(CudaStopwatch *watch, CUstream stream, Diag *diag);
// Waits for the laps, and reads them. It must follow them even after a failure, which `ok` tells
// it of: it then only forgets them, and returns false.
MUST_USE bool cuda_stopwatch_collect(CudaStopwatch *watch, bool ok, Diag *diag);
// What a CudaObserver does to time its launch.
MUST_USE bool cuda_stopwatch_observe(CudaStopwatch *watch, CUstream stream, bool queued,
                                     double *sum, Diag *diag);

// For a CudaObserver: the device address of one of its launch's buffers.
const void *cuda_observed_buffer(const CudaContext *context, int launch, int buffer);

#endif
