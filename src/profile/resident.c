#include "profile/resident.h"

#include "base/clock.h"
#include "driver/error.h"
#include "driver/model.h"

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

// Those that have no data get none.
static bool place(Resident *resident, const eaves_tensor *tensors, int count, bool are_inputs,
                  eaves_tensor **placed, Diag *diag) {
    DeviceHeap *heap = &resident->heap;
    *placed = ARENA_NEW(heap->arena, eaves_tensor, count);
    for (int i = 0; i < count; i++) {
        eaves_tensor *own = &(*placed)[i];
        *own = tensors[i];
        if (!own->data)
            continue;
        size_t size = eaves_tensor_bytes(own);
        own->data = device_heap_take(heap, size, are_inputs ? "an input" : "an output", diag);
        if (!own->data || (are_inputs && !(cuda_copy(heap->device, resident->stream, CUDA_TO_DEVICE,
                                                     own->data, tensors[i].data, size, diag) &&
                                           cuda_wait(heap->device, resident->stream, diag))))
            return false;
    }
    return true;
}

bool resident_open(Resident *resident, Execution *execution, const eaves_model *model, Diag *diag) {
    *resident = (Resident){.execution = execution, .context = context_cuda(execution->context)};
    if (!resident->context)
        return true;
    resident->heap = (DeviceHeap){execution->arena, .device = model_cuda(model)->device};
    resident->stream = cuda_context_stream(resident->context);
    return place(resident, execution->inputs, eaves_model_input_count(model), true,
                 &resident->inputs, diag) &&
           place(resident, execution->bound, execution->output_count, false, &resident->outputs,
                 diag);
}

static bool submit(Resident *resident, bool wait, Diag *diag) {
    return cuda_context_run(resident->context, (const RtTensor *)resident->inputs,
                            (const RtTensor *)resident->outputs, resident->stream, wait, diag);
}

bool resident_run(Resident *resident, CudaObserver *observer, void *state, Diag *diag) {
    cuda_context_observe(resident->context, observer, state);
    double start = clock_seconds();
    bool ok = submit(resident, true, diag);
    resident->execution->seconds = clock_seconds() - start;
    cuda_context_observe(resident->context, NULL, NULL);
    return ok;
}

bool resident_queue(Resident *resident, Diag *diag) {
    return submit(resident, false, diag);
}

static bool zero(const Resident *resident, void *bytes, size_t size, Diag *diag) {
    return !bytes || cuda_fill(resident->heap.device, resident->stream, bytes, 0, size, diag);
}

bool resident_clear(Resident *resident, Diag *diag) {
    const RtContext *host = context_runtime(resident->execution->context);
    bool ok = zero(resident, host->workspace.bytes, host->workspace.size, diag);
    for (int i = 0; ok && i < host->model->module->store_count; i++)
        ok = zero(resident, host->stores[i].bytes, host->stores[i].size, diag);
    for (int i = 0; ok && i < resident->execution->output_count; i++)
        ok = !resident->outputs[i].data || zero(resident, resident->outputs[i].data,
                                                eaves_tensor_bytes(&resident->outputs[i]), diag);
    return cuda_wait(resident->heap.device, resident->stream, diag) && ok;
}

bool resident_fetch(Resident *resident, Diag *diag) {
    Execution *execution = resident->execution;
    CudaDevice *device = resident->heap.device;
    bool ok = true;
    for (int i = 0; ok && i < execution->output_count; i++) {
        eaves_tensor *output = &execution->outputs[i];
        *output = execution->bound[i];
        ok = output->data
                 ? cuda_copy(device, resident->stream, CUDA_TO_HOST, output->data,
                             resident->outputs[i].data, eaves_tensor_bytes(output), diag)
                 : error_to_diag(eaves_context_output(execution->context, i, output), diag);
    }
    return cuda_wait(device, resident->stream, diag) && ok;
}

void resident_close(Resident *resident) {
    if (resident->execution)
        execution_close(resident->execution);
    device_heap_release(&resident->heap);
    *resident = (Resident){0};
}
