// The correctness gate: a candidate is compiled, run and checked before anything times it.
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/error.h"
#include "engine/toolchain/process.h"
#include "tools/bench/launches.h"
#include "tools/measure/compare.h"

enum { REPORT_SHOWN = 1500 };

bool gate_blame(Experiment *e, Candidate *candidate, const char *stage) {
    if (e->diag->status == EAVES_ERROR_CANCELLED)
        return false;
    const char *message = arena_format(e->arena, "%s", diag_message(e->diag));
    diag_clear(e->diag);
    candidate->failed = true;
    record_failure(e, candidate, stage, message);
    return true;
}

// Compiling.

static bool load(Experiment *e, Candidate *candidate, Routine *routine, bool is_oracle) {
    eaves_model **model = is_oracle ? &routine->unoptimized : &routine->compiled;
    if (*model)
        return true;
    if (routine->refusal)
        return diag_fail(e->diag, EAVES_ERROR_COMPILER, "%s", routine->refusal);
    eaves_options options = *routine->options; // shares the lists, and is never freed
    if (is_oracle) {
        options.skipped = ALL_STEPS;
        options.schedules.count = 0; // they name the kernels of another level
        options.tuning = NULL;
    } else {
        options.sanitizers = (unsigned)e->request->sanitizers;
    }
    double start = clock_seconds();
    if (!error_to_diag(eaves_model_load(routine->source->path, &options, model), e->diag)) {
        routine->refusal = arena_format(e->arena, "%s", diag_message(e->diag));
        return false;
    }
    json_t *event =
        json_pack("{so ss sf}", "function", report_string(e->arena, routine->function), "role",
                  is_oracle ? "oracle" : "candidate", "seconds", clock_seconds() - start);
    record_event(e, "compile", candidate, event);
    json_decref(event);
    return true;
}

static bool compile(Experiment *e, Candidate *candidate) {
    const WorkItem *item = candidate->item;
    for (int i = 0; i < item->subject->written->actions.count; i++) {
        const Action *action = &item->subject->written->actions.items[i];
        bool is_oracle = action->kind == ACTION_ORACLE;
        if ((is_oracle ? !action->interpreted
                       : action->kind == ACTION_CALL && !item->variant->function) &&
            !load(e, candidate, item->routines[i], is_oracle))
            return false;
    }
    return true;
}

// Memory that is promised but cannot be had would end the process when it is first written.
static bool check_memory(Experiment *e, WorkItem *item) {
    const eaves_tensor *tensors = item_infer_shapes(e, item);
    double needed = 0, present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    for (int i = 0; tensors && i < item->subject->written->tensors.count; i++)
        needed += tensor_has_shape(&tensors[i]) ? (double)eaves_tensor_bytes(&tensors[i]) : 0;
    return tensors &&
           (needed < present || diag_fail(e->diag, EAVES_ERROR_MEMORY,
                                          "its tensors take %.3g GB, and the machine has %.3g GB",
                                          needed / 1e9, present / 1e9));
}

// A sanitizer ends the process in which it finds something, so a child goes first.

static bool run_with_separate_blocks(void *state) {
    Trial *trial = state;
    trial->separate_blocks = true;
    return trial_run(trial, PASS_FIRST);
}

// A failure that does not end the child is ignored, since the parent's own run will report it.
static void run_in_child(void *state) {
    Trial *trial = state;
    bool ran = arena_guard(trial->e->scratch, trial->e->diag, run_with_separate_blocks, trial);
    (void)ran;
}

static bool try_in_child(Experiment *e, const WorkItem *item) {
    char report[REPORT_SHOWN + 1];
    int status;
    int cause = process_fork(run_in_child, trial_new(e, item), &status, report, sizeof report);
    if (cause)
        return diag_fail(e->diag, EAVES_ERROR_IO, "cannot start a process: %s", strerror(cause));
    return !status || diag_fail(e->diag, EAVES_ERROR_INTERNAL, "it ended under the sanitizer:\n%s",
                                report + strspn(report, "=\n"));
}

// Failed samples.

// JSON has no infinity and no NaN, and here it matters which one was found.
static json_t *element_json(Arena *arena, const eaves_tensor *tensor, int64_t index, Text *shown) {
    DType dtype = tensor_dtype(tensor);
    Scalar element = scalar_load(dtype, tensor->data, index);
    double value = scalar_to_double(dtype, element);
    bool exact = !dtype_is_float(dtype) && (dtype != DTYPE_U64 || element.i >= 0);
    const char *text = exact ? arena_format(arena, "%" PRId64, element.i)
                       : isnan(value)
                           ? "nan"
                           : arena_format(arena, "%.*g", dtype_size(dtype) > 4 ? 17 : 9, value);
    text_append(shown, text);
    return exact ? json_integer(element.i) : isfinite(value) ? json_real(value) : json_string(text);
}

static json_t *describe_mismatch(const Trial *trial, Text *message) {
    Arena *arena = message->arena;
    const Mismatch *mismatch = &trial->mismatch;
    const int *operands = mismatch->expectation->operands.items;
    const eaves_tensor *actual = &trial->tensors[operands[0]];
    const eaves_tensor *expected = &trial->tensors[operands[1]];
    const char *name = trial->written->tensors.items[operands[0]].name;
    const char *place = mismatch->expectation->place;
    text_printf(message, place ? "%%%s" : "output '%s'", name);
    json_t *first = json_null();
    Diag unlike = {0};
    if (compare_types(actual, expected, &unlike)) {
        int64_t index[EAVES_MAX_RANK], rest = mismatch->first;
        for (int axis = actual->rank - 1; axis >= 0; rest /= actual->shape[axis--])
            index[axis] = rest % actual->shape[axis];
        text_append(message, " first differs at [");
        for (int axis = 0; axis < actual->rank; axis++)
            text_printf(message, "%s%" PRId64, axis ? ", " : "", index[axis]);
        text_append(message, "]: ");
        json_t *found = element_json(arena, actual, mismatch->first, message);
        text_append(message, ", not ");
        json_t *wanted = element_json(arena, expected, mismatch->first, message);
        text_printf(message, " (%" PRId64 " of %" PRId64 " differ)", mismatch->differing,
                    mismatch->count);
        first = json_pack("{so sI so so}", "index", report_shape(arena, actual->rank, index, NULL),
                          "flat_index", (json_int_t)mismatch->first, "actual", found, "expected",
                          wanted);
    } else {
        text_printf(message, ": %s", diag_message(&unlike));
        diag_clear(&unlike);
    }
    if (place)
        text_printf(message, ", against the expectation at %s", place);
    // clang-format off
    return json_pack("{ss so so so sI sI}",
                     "expectation", action_name(mismatch->expectation->kind),
                     "location", report_string(arena, place),
                     "tensor", report_string(arena, name),
                     "first_difference", first,
                     "differing", (json_int_t)mismatch->differing,
                     "count", (json_int_t)mismatch->count);
    // clang-format on
}

// For a mismatch, or else for the recorded error.
static bool fail_sample(Experiment *e, Candidate *candidate, const char *stage) {
    const Trial *trial = candidate->trial;
    json_t *details = NULL;
    if (trial && trial->mismatch.expectation && !diag_failed(e->diag)) {
        Text message = {.arena = e->arena};
        details = describe_mismatch(trial, &message);
        diag_fail(e->diag, EAVES_ERROR_MODEL, "%s", text_string(&message));
    }
    json_t *sample = record_identity(e, candidate);
    json_object_set_new(sample, "message", report_string(e->arena, diag_message(e->diag)));
    json_object_update_new(sample, details);
    record_append(e, "failed_samples", sample);
    record_field(e, candidate, "correctness", "correctness",
                 json_pack("{ss sO}", "state", "failed", "failed_sample", sample));
    return gate_blame(e, candidate, stage);
}

static int count_expectations(const Case *written) {
    int count = 0;
    LIST_EACH (action, written->actions)
        count += action->kind == ACTION_BITWISE || action->kind == ACTION_CLOSE;
    return count;
}

bool gate_candidate(Experiment *e, Candidate *candidate) {
    WorkItem *item = candidate->item;
    if (e->request->sanitizers && item_options(item)->on_gpu) {
        diag_fail(e->diag, EAVES_ERROR_ARGUMENT,
                  "--sanitizer is for the CPU; on a GPU, run the command under NVIDIA's "
                  "compute-sanitizer");
        return gate_blame(e, candidate, "sanitizer");
    }
    if (!check_memory(e, item))
        return gate_blame(e, candidate, "allocation");
    if (!compile(e, candidate))
        return gate_blame(e, candidate, "compile");
    if (!progress_report(&e->options->progress, "checking", 0, 1, e->diag))
        return false;
    if (e->request->sanitizers && !try_in_child(e, item))
        return fail_sample(e, candidate, "sanitizer");
    Trial *trial = candidate->trial = trial_new(e, item);
    if (!trial_run(trial, PASS_FIRST) || trial->mismatch.expectation ||
        !launches_record(trial, candidate->record) || trial->mismatch.expectation)
        return fail_sample(e, candidate, "correctness");
    record_field(e, candidate, "correctness", "correctness",
                 json_pack("{ss si}", "state", "ok", "expectation_count",
                           count_expectations(trial->written)));
    return true;
}

bool gate_recheck(Experiment *e, Candidate *candidate) {
    if (!gpu_fetch_results(candidate->trial))
        return gate_blame(e, candidate, "measurement");
    trial_check(candidate->trial);
    return !candidate->trial->mismatch.expectation || fail_sample(e, candidate, "measurement");
}
