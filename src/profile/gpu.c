// A profile on a GPU. A plain run replays graphs, within which nothing can be timed. So there are
// three kinds of run: by the host's clock, between two timestamps, and launch by launch.
#include <math.h>

#include "driver/model.h"
#include "profile/profile.h"

enum { RUNS_TO_A_GRAPH = 2 };

static bool note_launch(void *state, int launch, CUstream stream, bool queued, Diag *diag) {
    (void)stream, (void)diag;
    Profiler *profiler = state;
    if (queued)
        analysis_add_launch(profiler->analysis, launch,
                            context_runtime(profiler->execution.context)->dims, 1);
    return true;
}

bool profiler_start_gpu(Profiler *profiler) {
    Analysis *analysis = profiler->analysis;
    const CudaModel *model = model_cuda(profiler->model);
    analysis->profile->no_counters = "Eaves does not read a GPU's";
    for (int k = 0; k < analysis->public.kernel_count; k++) {
        const CudaKernel *kernel = &model->kernels[model->tables->of_launch[k]];
        analysis->kernels[k].measured.registers = kernel->registers;
        analysis->kernels[k].measured.local_bytes = kernel->local_bytes;
    }
    profiler->stopwatch = cuda_stopwatch_new(model->device, profiler->diag);
    bool ok = profiler->stopwatch &&
              resident_run(&profiler->resident, note_launch, profiler, profiler->diag);
    for (int i = 0; ok && i < RUNS_TO_A_GRAPH; i++)
        ok = resident_run(&profiler->resident, NULL, NULL, profiler->diag);
    return ok;
}

typedef struct Timing {
    CudaStopwatch *stopwatch;
    double *times; // by kernel
} Timing;

static bool time_launch(void *state, int launch, CUstream stream, bool queued, Diag *diag) {
    const Timing *timing = state;
    return cuda_stopwatch_observe(timing->stopwatch, stream, queued, &timing->times[launch], diag);
}

bool profiler_time_gpu(Profiler *profiler, double *wall, double *device, double *times) {
    Resident *resident = &profiler->resident;
    CudaStopwatch *stopwatch = profiler->stopwatch;
    Diag *diag = profiler->diag;
    if (!resident_run(resident, NULL, NULL, diag))
        return false;
    *wall += profiler->execution.seconds;
    bool ok = cuda_stopwatch_start(stopwatch, resident->stream,
                                   cuda_hold_for(profiler->execution.seconds), device, diag) &&
              resident_queue(resident, diag) &&
              cuda_stopwatch_stop(stopwatch, resident->stream, diag) &&
              resident_run(resident, time_launch, &(Timing){stopwatch, times}, diag);
    return cuda_stopwatch_collect(stopwatch, ok, diag);
}

// The spans have their room already, as the stopwatch holds on to their addresses.
static bool time_span(void *state, int launch, CUstream stream, bool queued, Diag *diag) {
    Profiler *profiler = state;
    if (profiler->spans.count == profiler->spans.capacity)
        return true;
    const RtContext *host = context_runtime(profiler->execution.context);
    TaskSpan *span = &profiler->spans.items[profiler->spans.count];
    profiler->spans.count += queued;
    span->kernel = launch;
    span->thread = -1;
    span->tasks = host->values[host->model->module->launches[launch].tasks];
    return cuda_stopwatch_observe(profiler->stopwatch, stream, queued, &span->end, diag);
}

bool profiler_trace_gpu(Profiler *profiler) {
    double launches = 0, now = 0;
    LIST_EACH (launch, profiler->analysis->launches)
        launches += (*launch)->count;
    profiler->spans.capacity = (int)fmin(launches, MAX_SPANS);
    profiler->spans.items =
        ARENA_NEW(profiler->analysis->arena, TaskSpan, profiler->spans.capacity);
    bool ok = resident_run(&profiler->resident, time_span, profiler, profiler->diag);
    if (!cuda_stopwatch_collect(profiler->stopwatch, ok, profiler->diag))
        return false;
    LIST_EACH (span, profiler->spans) {
        span->start = now;
        now = span->end += now;
    }
    return true;
}
