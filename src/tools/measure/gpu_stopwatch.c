#include "tools/measure/gpu_stopwatch.h"

#include <math.h>
#include <stdlib.h>

#include "base/distribution.h"
#include "engine/toolchain/nvrtc.h"
#include "runtime/cuda/call.h"

// No lap reads less, so that it can be divided by.
#define SHORTEST_LAP 100e-9
// In longer work, the host stays ahead by itself.
#define LONGEST_HOLD 10e-3

enum {
    LAPS = 128, // in flight. Each is four entries in the driver's queue, which has about a thousand
    EMPTY_LAPS = 31,
};

static const char source[] = "extern \"C\" __global__ void hold(long long cycles) {\n"
                             "    for (long long start = clock64(); clock64() - start < cycles;)\n"
                             "        continue;\n"
                             "}\n";

typedef struct Lap {
    CUevent start, end; // made when first needed
    double *sum;
} Lap;

struct CudaStopwatch {
    CudaDevice *device;
    CUmodule module;
    CudaKernel hold;
    double empty; // what a lap with no work reads
    int count;    // of the laps that have stopped and are unread
    Lap laps[LAPS];
};

double cuda_hold_for(double seconds) {
    return CUDA_LAUNCH_HOLD + fmin(seconds, LONGEST_HOLD);
}

static bool time_empty_laps(CudaStopwatch *watch, Diag *diag) {
    double seconds[EMPTY_LAPS] = {0};
    CUstream stream = NULL;
    bool ok = cuda_stream_new(watch->device, &stream, diag);
    for (int i = 0; ok && i < EMPTY_LAPS; i++)
        ok = cuda_stopwatch_start(watch, stream, CUDA_LAUNCH_HOLD, &seconds[i], diag) &&
             cuda_stopwatch_stop(watch, stream, diag);
    ok = cuda_stopwatch_collect(watch, ok, diag);
    cuda_stream_free(watch->device, stream);
    watch->empty = distribution_of(seconds, EMPTY_LAPS).p50;
    return ok;
}

CudaStopwatch *cuda_stopwatch_new(CudaDevice *device, Diag *diag) {
    CudaStopwatch *watch = calloc(1, sizeof *watch);
    if (!watch) {
        diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    watch->device = cuda_device_share(device);
    watch->hold = (CudaKernel){.name = "hold", .block_size = 1};
    if (cuda_build(device, source, &watch->module, diag) &&
        cuda_kernel_find(device, watch->module, &watch->hold, diag) && time_empty_laps(watch, diag))
        return watch;
    cuda_stopwatch_free(watch);
    return NULL;
}

void cuda_stopwatch_free(CudaStopwatch *watch) {
    if (!watch)
        return;
    for (const Lap *lap = watch->laps; lap < watch->laps + LAPS; lap++) {
        cuda_event_free(watch->device, lap->start);
        cuda_event_free(watch->device, lap->end);
    }
    cuda_module_free(watch->device, watch->module);
    cuda_device_close(watch->device);
    free(watch);
}

bool cuda_stopwatch_start(CudaStopwatch *watch, CUstream stream, double hold, double *sum,
                          Diag *diag) {
    CudaDevice *device = watch->device;
    if (watch->count == LAPS && !cuda_stopwatch_collect(watch, true, diag))
        return false;
    Lap *lap = &watch->laps[watch->count];
    lap->sum = sum;
    // At the highest clock. A slower one holds for longer, which does no harm.
    long long cycles = llround(hold * 1e3 * cuda_attributes(device)->clock_khz);
    return (lap->start || cuda_event_new(device, &lap->start, diag)) &&
           (lap->end || cuda_event_new(device, &lap->end, diag)) &&
           cuda_launch(device, stream, &watch->hold, 1, (void *[]){&cycles}, diag) &&
           cuda_event_record(device, stream, lap->start, diag);
}

bool cuda_stopwatch_stop(CudaStopwatch *watch, CUstream stream, Diag *diag) {
    return cuda_event_record(watch->device, stream, watch->laps[watch->count++].end, diag);
}

bool cuda_stopwatch_collect(CudaStopwatch *watch, bool ok, Diag *diag) {
    const CudaDevice *device = watch->device;
    for (const Lap *lap = watch->laps; ok && lap < watch->laps + watch->count; lap++) {
        double seconds;
        ok = cuda_event_seconds(watch->device, lap->start, lap->end, &seconds, diag);
        *lap->sum += fmax(seconds - watch->empty, SHORTEST_LAP);
    }
    watch->count = 0;
    // After a failure, what is still queued must end before the caller frees what it uses.
    if (!ok && cuda_enter(device, NULL))
        cuda_leave(device, cuda_check(device, device->driver.cuCtxSynchronize(), "", NULL), NULL);
    return ok;
}
