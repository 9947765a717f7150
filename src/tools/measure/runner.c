#include "tools/measure/runner.h"

#include "base/clock.h"
#include "engine/error.h"
#include "engine/session/model.h"

void *device_heap_take(DeviceHeap *heap, size_t size, const char *purpose, Diag *diag) {
    LIST_PUSH(heap->arena, heap->blocks, NULL);
    return heap->blocks.items[heap->blocks.count - 1] =
               cuda_allocate(heap->device, size, purpose, diag);
}

void device_heap_release(DeviceHeap *heap) {
    LIST_EACH (block, heap->blocks)
        cuda_free(heap->device, *block);
    heap->blocks.count = 0;
}

// Gives each tensor that has data a counterpart on the GPU, and copies the inputs there.
static bool place(Runner *runner, const eaves_tensor *tensors, int count, bool are_inputs,
                  eaves_tensor **placed, Diag *diag) {
    DeviceHeap *heap = &runner->heap;
    *placed = ARENA_NEW(heap->arena, eaves_tensor, count);
    for (int i = 0; i < count; i++) {
        eaves_tensor *own = &(*placed)[i];
        *own = tensors[i];
        if (!own->data)
            continue;
        size_t size = eaves_tensor_bytes(own);
        own->data = device_heap_take(heap, size, are_inputs ? "an input" : "an output", diag);
        if (!own->data || (are_inputs && !(cuda_copy(heap->device, runner->stream, CUDA_TO_DEVICE,
                                                     own->data, tensors[i].data, size, diag) &&
                                           cuda_wait(heap->device, runner->stream, diag))))
            return false;
    }
    return true;
}

bool runner_open(Runner *runner, Arena *arena, eaves_model *model, const eaves_tensor *inputs,
                 Diag *diag) {
    runner_close(runner);
    Execution *execution = &runner->execution;
    if (!execution_open(execution, arena, model, inputs, diag))
        return false;
    runner->gpu = context_cuda(execution->context);
    if (!runner->gpu)
        return true;
    runner->heap = (DeviceHeap){arena, .device = model_cuda(model)->device};
    runner->stream = cuda_context_stream(runner->gpu);
    return place(runner, inputs, eaves_model_input_count(model), true, &runner->inputs, diag) &&
           place(runner, execution->bound, execution->output_count, false, &runner->outputs, diag);
}

static bool submit(Runner *runner, bool wait, Diag *diag) {
    return cuda_context_run(runner->gpu, (const RtTensor *)runner->inputs,
                            (const RtTensor *)runner->outputs, runner->stream, wait, diag);
}

static bool run_on_gpu(Runner *runner, Diag *diag) {
    double start = clock_seconds();
    bool ok = submit(runner, true, diag);
    runner->execution.seconds = clock_seconds() - start;
    return ok;
}

bool runner_run(Runner *runner, Observer *observer, Diag *diag) {
    if (observer)
        observer_attach(observer, runner->execution.context);
    bool ok = runner->gpu ? run_on_gpu(runner, diag) : execution_run(&runner->execution, diag);
    observer_detach(runner->execution.context);
    return observer && observer->stopwatch ? cuda_stopwatch_collect(observer->stopwatch, ok, diag)
                                           : ok;
}

bool runner_time_on_gpu(Runner *runner, CudaStopwatch *stopwatch, double *seconds, Diag *diag) {
    double hold = cuda_hold_for(runner->execution.seconds);
    bool ok = cuda_stopwatch_start(stopwatch, runner->stream, hold, seconds, diag) &&
              submit(runner, false, diag) && cuda_stopwatch_stop(stopwatch, runner->stream, diag);
    return cuda_stopwatch_collect(stopwatch, ok, diag);
}

static bool zero(const Runner *runner, void *bytes, size_t size, Diag *diag) {
    return !bytes || cuda_fill(runner->heap.device, runner->stream, bytes, 0, size, diag);
}

static bool zero_gpu_memory(Runner *runner, Diag *diag) {
    const RtContext *host = context_runtime(runner->execution.context);
    bool ok = zero(runner, host->workspace.bytes, host->workspace.size, diag);
    for (int i = 0; ok && i < host->model->module->dynamic_count; i++)
        ok = zero(runner, host->dynamic_buffers[i].bytes, host->dynamic_buffers[i].size, diag);
    for (int i = 0; ok && i < runner->execution.output_count; i++)
        ok = !runner->outputs[i].data ||
             zero(runner, runner->outputs[i].data, eaves_tensor_bytes(&runner->outputs[i]), diag);
    return cuda_wait(runner->heap.device, runner->stream, diag) && ok;
}

static bool fetch_outputs(Runner *runner, Diag *diag) {
    Execution *execution = &runner->execution;
    CudaDevice *device = runner->heap.device;
    bool ok = true;
    for (int i = 0; ok && i < execution->output_count; i++) {
        eaves_tensor *output = &execution->outputs[i];
        *output = execution->bound[i];
        ok = output->data
                 ? cuda_copy(device, runner->stream, CUDA_TO_HOST, output->data,
                             runner->outputs[i].data, eaves_tensor_bytes(output), diag)
                 : error_to_diag(eaves_context_output(execution->context, i, output), diag);
    }
    return cuda_wait(device, runner->stream, diag) && ok;
}

// A GPU's new memory may hold another context's results. It is allocated by a run, so it can be
// zeroed only after one.
bool runner_run_for_outputs(Runner *runner, Observer *observer, Diag *diag) {
    if (!runner->gpu)
        return runner_run(runner, observer, diag);
    return runner_run(runner, NULL, diag) && zero_gpu_memory(runner, diag) &&
           runner_run(runner, observer, diag) && fetch_outputs(runner, diag);
}

void runner_close(Runner *runner) {
    Execution *execution = &runner->execution;
    for (int i = 0; execution->context && i < execution->output_count; i++)
        if (execution->bound[i].data)
            tensor_release(execution->arena, &execution->bound[i]);
    execution_close(execution);
    device_heap_release(&runner->heap);
    *runner = (Runner){0};
}
