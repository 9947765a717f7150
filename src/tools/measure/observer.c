#include "tools/measure/observer.h"

#include <assert.h>
#include <string.h>

#include "base/clock.h"
#include "engine/session/model.h"
#include "runtime/cuda/context.h"

static void observe_cpu(void *state, RtContext *context, int number, const RtJob *given) {
    Observer *observer = state;
    RtJob job = *given;
    ObservedLaunch launch = {number, context, job.tasks, (int64_t)job.scratch_stride, .job = &job};
    double *seconds = observer->before(observer->state, &launch);
    double start = observer->last_end;
    if (seconds && (!observer->includes_gaps || start == 0))
        start = clock_seconds();
    rt_context_launch(context, &job);
    if (seconds) {
        observer->last_end = clock_seconds();
        *seconds += observer->last_end - start;
    }
    bool ok = !observer->after || observer->after(observer->state, &launch, NULL);
    assert(ok);
}

static bool observe_gpu(void *state, int number, CUstream stream, bool queued, Diag *diag) {
    Observer *observer = state;
    const RtContext *host = context_runtime(observer->context);
    const RtModule *module = host->model->module;
    ObservedLaunch launch = {.number = number,
                             .context = host,
                             .tasks = host->values[module->launches[number].tasks],
                             .scratch_bytes = host->values[module->scratch_size],
                             .gpu = context_cuda(observer->context),
                             .stream = stream};
    if (!queued)
        observer->seconds = observer->before(observer->state, &launch);
    CudaStopwatch *watch = observer->seconds ? observer->stopwatch : NULL;
    if (!queued)
        return !watch ||
               cuda_stopwatch_start(watch, stream, CUDA_LAUNCH_HOLD, observer->seconds, diag);
    return (!watch || cuda_stopwatch_stop(watch, stream, diag)) &&
           (!observer->after || observer->after(observer->state, &launch, diag));
}

static void set_observer(eaves_context *context, Observer *observer) {
    if (context_cuda(context)) {
        cuda_context_observe(context_cuda(context), observer ? observe_gpu : NULL, observer);
    } else {
        context_runtime(context)->observer = observer ? observe_cpu : NULL;
        context_runtime(context)->observer_state = observer;
    }
}

void observer_attach(Observer *observer, eaves_context *context) {
    observer->context = context;
    observer->last_end = 0;
    set_observer(context, observer);
}

void observer_detach(eaves_context *context) {
    set_observer(context, NULL);
}

bool observer_copy_gpu_buffer(const ObservedLaunch *launch, int buffer, void *copy, size_t size,
                              Diag *diag) {
    // A launch's arguments are its count of blocks, and then its buffers' addresses.
    const CudaQueue *queue = &launch->gpu->queue;
    const void *address;
    memcpy((void *)&address, queue->arguments + queue->starts[launch->number] + 1 + buffer,
           sizeof address);
    CudaDevice *device = launch->gpu->device;
    return cuda_copy(device, launch->stream, CUDA_TO_HOST, copy, address, size, diag) &&
           cuda_wait(device, launch->stream, diag);
}
