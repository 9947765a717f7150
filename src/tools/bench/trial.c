#include "tools/bench/trial.h"

#include <stdlib.h>
#include <string.h>

#include "engine/error.h"
#include "engine/session/model.h"
#include "tools/measure/compare.h"
#include "tools/measure/inputs.h"

Trial *trial_new(Experiment *e, const WorkItem *item) {
    const Case *written = item->subject->written;
    Trial *trial = ARENA_NEW(e->scratch, Trial, 1);
    *trial = (Trial){e,
                     item,
                     written,
                     .tensors = ARENA_NEW(e->scratch, eaves_tensor, written->tensors.count),
                     .calls = ARENA_NEW(e->scratch, Call, written->actions.count),
                     .mirrors = ARENA_NEW(e->scratch, Mirror, written->tensors.count)};
    for (int i = 0; i < written->actions.count; i++) {
        const Action *action = &written->actions.items[i];
        trial->calls[i] = (Call){
            action, item->routines[i], action->kind == ACTION_CALL ? item->variant->function : NULL,
            .inputs = ARENA_NEW(e->scratch, eaves_tensor, action->operands.count)};
    }
    return trial;
}

void trial_close(Trial *trial) {
    if (!trial)
        return;
    for (int i = 0; i < trial->written->actions.count; i++)
        execution_close(&trial->calls[i].execution);
    device_heap_release(&trial->heap);
    cuda_stopwatch_free(trial->stopwatch);
}

void *trial_operand(const Trial *trial, int tensor) {
    return trial->mirrors[tensor].data ? trial->mirrors[tensor].data : trial->tensors[tensor].data;
}

int64_t trial_cache_bytes(const Trial *trial) {
    return trial->stream ? cuda_attributes(trial->heap.device)->l2_bytes
                         : machine_cache_bytes(trial->e);
}

static bool move_to_own_block(Trial *trial, eaves_tensor *tensor) {
    size_t size = eaves_tensor_bytes(tensor);
    const void *contents = tensor->data;
    if (!trial->separate_blocks || !contents)
        return true;
    if (posix_memalign(&tensor->data, RT_ALIGNMENT, size) != 0)
        return fail_for_memory(trial->e->diag);
    memcpy(tensor->data, contents, size);
    return true;
}

// For a model's own case, whose first tensors are its inputs.
static void draw_input(const WorkItem *item, int input, const eaves_tensor *tensor) {
    const eaves_model *model = item->variant->routines.items[0]->interpreted;
    input_draw(tensor, eaves_model_input(model, input), input);
}

static bool make_source(Trial *trial, const Action *action, Pass pass) {
    const WorkItem *item = trial->item;
    eaves_tensor *tensor = &trial->tensors[action->first_result];
    bool read = action->kind == ACTION_READ;
    if (pass == PASS_FIRST) {
        *tensor = read ? item->subject->given[action->first_result]
                       : item_declared_shape(item, action->first_result);
        // A copy, so that no candidate can spoil a fixture for the next.
        const void *contents = tensor->data;
        tensor_allocate(trial->e->scratch, tensor);
        if (contents)
            memcpy(tensor->data, contents, eaves_tensor_bytes(tensor));
        else if (read)
            draw_input(item, action->first_result, tensor);
        if (!move_to_own_block(trial, tensor))
            return false;
    }
    const CaseInteger *seed = &action->seed;
    bool seeded = action->kind == ACTION_UNIFORM && seed->parameter != LITERAL;
    if (!read && pass != PASS_SECOND) {
        input_generate(action, seeded ? item->values[seed->parameter] : seed->literal, tensor);
        trial->mirrors[action->first_result].current = false;
    }
    return true;
}

static eaves_model *model_for(const Call *call) {
    if (call->action->kind == ACTION_CALL)
        return call->function ? call->routine->interpreted : call->routine->compiled;
    return call->action->interpreted ? call->routine->interpreted : call->routine->unoptimized;
}

static bool open_call(Trial *trial, Call *call) {
    Execution *execution = &call->execution;
    if (!execution_open(execution, trial->e->scratch, model_for(call), call->inputs,
                        trial->e->diag))
        return false;
    for (int i = 0; i < execution->output_count; i++) {
        call->fetches |= trial->mirrors[call->action->first_result + i].data_dependent =
            !execution->bound[i].data;
        if (!move_to_own_block(trial, &execution->bound[i]))
            return false;
        trial->tensors[call->action->first_result + i] = execution->bound[i];
    }
    return call->action->kind != ACTION_CALL || !context_cuda(execution->context) ||
           gpu_open_call(trial, call);
}

bool trial_call(Trial *trial, Call *call) {
    Execution *execution = &call->execution;
    Diag *diag = trial->e->diag;
    if (call->gpu_outputs)
        return gpu_queue_call(trial, call);
    if (call->function) {
        int status = call->function(call->inputs, execution->bound);
        return !status || diag_fail(diag, EAVES_ERROR_ARGUMENT, "'%s' returned %d",
                                    trial->item->variant->contender->symbol, status);
    }
    // Without execution_run's clock, which would be timed too.
    if (!call->fetches)
        return error_to_diag(eaves_context_run(execution->context, call->inputs, execution->bound),
                             diag);
    if (!execution_run(execution, diag))
        return false;
    for (int i = 0; i < execution->output_count; i++)
        trial->tensors[call->action->first_result + i] = execution->outputs[i];
    return true;
}

static Hash hash_inputs(const Call *call) {
    Hash hash = {0};
    for (int i = 0; call->function && i < call->action->operands.count; i++)
        hash_add(&hash, call->inputs[i].data, eaves_tensor_bytes(&call->inputs[i]));
    return hash;
}

static bool run_call(Trial *trial, Call *call, Pass pass) {
    const Action *action = call->action;
    bool oracle = action->kind == ACTION_ORACLE;
    // The oracle of a model's own case stands for files of expected outputs.
    if (oracle && (pass == PASS_SECOND || (pass == PASS_TIMED && trial->item->subject->implicit)))
        return true;
    for (int i = 0; i < action->operands.count; i++)
        call->inputs[i] = trial->tensors[action->operands.items[i]];
    for (int i = 0; i < action->result_count; i++)
        trial->mirrors[action->first_result + i].current = false;
    if (pass == PASS_TIMED)
        return call->gpu_outputs ? gpu_run_call(trial, call, false) : trial_call(trial, call);
    if (pass == PASS_FIRST && !open_call(trial, call))
        return false;

    // The outputs are filled with a marker byte, so that an element which is never written fails
    // the comparison. The two passes use different markers, since one could be the right value.
    int marker = oracle ? 0x3C : pass == PASS_FIRST ? 0x5A : 0xFF;
    for (int i = 0; i < call->execution.output_count; i++) {
        const eaves_tensor *output = &call->execution.bound[i];
        if (output->data)
            memset(output->data, marker, eaves_tensor_bytes(output));
    }
    if (call->gpu_outputs)
        return gpu_run_call(trial, call, true);
    Hash before = hash_inputs(call);
    progress_watch_run(&trial->e->options->progress, call->execution.context);
    bool ok = trial_call(trial, call);
    progress_watch_run(&trial->e->options->progress, NULL);
    if (!ok)
        return false;
    Hash after = hash_inputs(call);
    return memcmp(&before, &after, sizeof before) == 0 ||
           diag_fail(trial->e->diag, EAVES_ERROR_ARGUMENT, "'%s' changed one of its inputs",
                     trial->item->variant->contender->symbol);
}

// A model with no cases has verify's allowance for tensor cores, unless the user gives a tolerance.
static bool is_tensor_core_rounding(const Trial *trial, const eaves_tensor *actual,
                                    const eaves_tensor *expected) {
    const eaves_options *options = item_options(trial->item);
    LIST_EACH (setting, trial->e->request->history)
        if (strcmp(setting->key, "atol") == 0 || strcmp(setting->key, "rtol") == 0)
            return false;
    return trial->item->subject->implicit && options->on_gpu && options->math == MATH_FAST &&
           compare_under_options(options, actual, expected).agreement != EAVES_FAILED;
}

static Mismatch find_mismatch(const Action *expectation, const eaves_tensor *actual,
                              const eaves_tensor *expected) {
    Mismatch mismatch = {.expectation = expectation};
    Diag unlike = {0};
    if (!compare_types(actual, expected, &unlike)) {
        diag_clear(&unlike);
        return mismatch;
    }
    Tolerance tolerance = {expectation->numbers[0].real, expectation->numbers[1].real};
    eaves_difference difference = compare_within(
        actual, expected, expectation->kind == ACTION_CLOSE ? &tolerance : NULL, &mismatch.first);
    mismatch.differing = difference.differing;
    mismatch.count = difference.count;
    return mismatch.differing ? mismatch : (Mismatch){0};
}

static void check(Trial *trial, const Action *expectation) {
    const eaves_tensor *actual = &trial->tensors[expectation->operands.items[0]];
    const eaves_tensor *expected = &trial->tensors[expectation->operands.items[1]];
    trial->mismatch = find_mismatch(expectation, actual, expected);
    if (trial->mismatch.differing && is_tensor_core_rounding(trial, actual, expected))
        trial->mismatch = (Mismatch){0};
}

void trial_check(Trial *trial) {
    LIST_EACH (action, trial->written->actions)
        if (!trial->mismatch.expectation &&
            (action->kind == ACTION_BITWISE || action->kind == ACTION_CLOSE))
            check(trial, action);
}

bool trial_run(Trial *trial, Pass pass) {
    bool ok = true;
    for (int i = 0; ok && !trial->mismatch.expectation && i < trial->written->actions.count; i++) {
        const Action *action = trial->calls[i].action;
        switch (action->kind) {
        case ACTION_FILL:
        case ACTION_IOTA:
        case ACTION_UNIFORM:
        case ACTION_READ: ok = make_source(trial, action, pass); break;
        case ACTION_CALL:
        case ACTION_ORACLE: ok = run_call(trial, &trial->calls[i], pass); break;
        case ACTION_BITWISE:
        case ACTION_CLOSE: check(trial, action); break;
        case ACTION_KIND_COUNT: break;
        }
    }
    return ok;
}
