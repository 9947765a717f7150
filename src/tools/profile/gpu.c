// The parts of a profile that only a GPU has.
#include <math.h>

#include "engine/session/model.h"
#include "tools/profile/profile.h"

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
    bool ok = profiler->stopwatch;
    for (int i = 0; ok && i < GPU_WARM_UP_RUNS; i++)
        ok = runner_run(&profiler->runner, NULL, profiler->diag);
    return ok;
}

// The list must not grow here, since the stopwatch keeps the spans' addresses.
static double *time_span(void *state, const ObservedLaunch *launch) {
    Profiler *profiler = state;
    if (profiler->spans.count == profiler->spans.capacity)
        return NULL;
    TaskSpan *span = &profiler->spans.items[profiler->spans.count++];
    *span = (TaskSpan){.kernel = launch->number, .thread = -1, .tasks = launch->tasks};
    return &span->end;
}

bool profiler_trace_gpu(Profiler *profiler) {
    double launches = 0, now = 0;
    LIST_EACH (launch, profiler->analysis->launches)
        launches += (*launch)->count;
    profiler->spans.capacity = (int)fmin(launches, MAX_SPANS);
    profiler->spans.items =
        ARENA_NEW(profiler->analysis->arena, TaskSpan, profiler->spans.capacity);
    Observer observer = {time_span, .state = profiler, .stopwatch = profiler->stopwatch};
    if (!runner_run(&profiler->runner, &observer, profiler->diag))
        return false;
    LIST_EACH (span, profiler->spans) {
        span->start = now;
        now = span->end += now;
    }
    return true;
}
