// A trial's calls on a GPU. The case's tensors live in the host's memory, where they are generated
// and checked, and those that a call uses have a mirror on the GPU.
#include "engine/error.h"
#include "engine/session/model.h"
#include "tools/bench/trial.h"

static bool copy(Trial *trial, int tensor, CudaDirection direction) {
    void *host = trial->tensors[tensor].data, *mirror = trial->mirrors[tensor].data;
    bool up = direction == CUDA_TO_DEVICE;
    trial->mirrors[tensor].current = true;
    return !mirror || cuda_copy(trial->heap.device, trial->stream, direction, up ? mirror : host,
                                up ? host : mirror, eaves_tensor_bytes(&trial->tensors[tensor]),
                                trial->e->diag);
}

static bool make_mirror(Trial *trial, int tensor) {
    Mirror *mirror = &trial->mirrors[tensor];
    return mirror->data || mirror->data_dependent ||
           (mirror->data =
                device_heap_take(&trial->heap, eaves_tensor_bytes(&trial->tensors[tensor]),
                                 "a tensor of the case", trial->e->diag));
}

bool gpu_open_call(Trial *trial, Call *call) {
    const Action *action = call->action;
    if (!trial->stream) {
        trial->heap =
            (DeviceHeap){trial->e->scratch, .device = model_cuda(call->routine->compiled)->device};
        trial->stream = cuda_context_stream(context_cuda(call->execution.context));
    }
    LIST_EACH (operand, action->operands)
        if (!make_mirror(trial, *operand))
            return false;
    call->gpu_outputs = ARENA_NEW(trial->e->scratch, eaves_tensor, action->result_count);
    for (int i = 0; i < action->result_count; i++) {
        if (!make_mirror(trial, action->first_result + i))
            return false;
        call->gpu_outputs[i] = call->execution.bound[i];
        call->gpu_outputs[i].data = trial->mirrors[action->first_result + i].data;
    }
    return true;
}

bool gpu_queue_call(Trial *trial, Call *call) {
    eaves_context *context = call->execution.context;
    Diag *diag = trial->e->diag;
    bool ok =
        cuda_context_run(context_cuda(context), (const RtTensor *)call->inputs,
                         (const RtTensor *)call->gpu_outputs, trial->stream, call->fetches, diag);
    for (int i = 0; ok && call->fetches && i < call->action->result_count; i++) {
        eaves_tensor *output = &trial->tensors[call->action->first_result + i];
        ok = call->gpu_outputs[i].data ||
             error_to_diag(eaves_context_output(context, i, output), diag);
    }
    return ok;
}

bool gpu_wait(Trial *trial, bool ok) {
    return (!trial->stream || cuda_wait(trial->heap.device, trial->stream, trial->e->diag)) && ok;
}

static bool copy_results(Trial *trial, const Action *action, CudaDirection direction) {
    bool ok = true;
    for (int i = 0; ok && i < action->result_count; i++)
        ok = copy(trial, action->first_result + i, direction);
    return ok;
}

bool gpu_run_call(Trial *trial, Call *call, bool marked) {
    const Action *action = call->action;
    bool ok = !marked || copy_results(trial, action, CUDA_TO_DEVICE);
    for (int i = 0; ok && i < action->operands.count; i++) {
        int tensor = action->operands.items[i];
        ok = trial->mirrors[tensor].current || copy(trial, tensor, CUDA_TO_DEVICE);
        call->inputs[i].data = trial_operand(trial, tensor);
    }
    return gpu_wait(trial,
                    ok && gpu_queue_call(trial, call) && copy_results(trial, action, CUDA_TO_HOST));
}

bool gpu_fetch_results(Trial *trial) {
    bool ok = true;
    for (int i = 0; ok && i < trial->written->actions.count; i++)
        ok = !trial->calls[i].gpu_outputs ||
             copy_results(trial, trial->calls[i].action, CUDA_TO_HOST);
    return gpu_wait(trial, ok);
}
