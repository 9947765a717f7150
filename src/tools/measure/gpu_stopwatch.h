// Timing work by the GPU's own clock. A lap is the work between two timestamps on a stream.
//
// An idle GPU would take the first timestamp at once, and then wait for the host to queue the work,
// which takes longer than a small kernel runs. So each lap is preceded by a kernel that spins for a
// while, the hold, during which the host queues everything else:
//
//     hold | timestamp | work | timestamp
//
// The time of a lap with no work is subtracted.
#ifndef EAVES_TOOLS_MEASURE_GPU_STOPWATCH_H
#define EAVES_TOOLS_MEASURE_GPU_STOPWATCH_H

#include "runtime/cuda/model.h"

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

#endif
