#include "tools/bench/launches.h"

#include "compiler/schedule/gpu.h"
#include "engine/session/model.h"

// A loop may launch without end. Past these, launches are counted but not listed, or not timed.
enum { MAX_LISTED = 1 << 12, MAX_TIMED = 1 << 22 };

typedef LIST(double) Durations;

typedef struct Watch {
    struct Watcher *watcher;
    const Call *call;
    Observer observer;
    Durations *durations; // for each of the module's launches
} Watch;

// Its memory is allocated beforehand: an observer runs while the thread pool is held, where running
// out of memory must not jump to a guard.
typedef struct Watcher {
    Trial *trial;
    Watch *watches; // for each action
    int64_t count;
    struct Launch *launches;
    int capacity;
    int64_t *dims; // a row for each listed launch
    int dim_stride;
} Watcher;

typedef struct Launch {
    const Watch *watch;
    int number;
    int64_t tasks, scratch_bytes;
    double seconds;
} Launch;

static RtContext *runtime_of(const Call *call) {
    bool is_watched = call->action->kind == ACTION_CALL && !call->function;
    return is_watched ? context_runtime(call->execution.context) : NULL;
}

static double *note_launch(void *state, const ObservedLaunch *launch) {
    const Watch *watch = state;
    Watcher *watcher = watch->watcher;
    int64_t at = watcher->count++;
    if (at >= watcher->capacity)
        return NULL;
    watcher->launches[at] =
        (Launch){watch, launch->number, launch->tasks, launch->scratch_bytes, 0};
    for (int d = 0; watcher->dims && d < launch->context->model->module->dim_count; d++)
        watcher->dims[at * watcher->dim_stride + d] = launch->context->dims[d];
    return &watcher->launches[at].seconds;
}

// A GPU's launches are timed only if there is a stopwatch.
static void watcher_start(Watcher *watcher, Trial *trial, int capacity, CudaStopwatch *stopwatch) {
    Arena *arena = trial->e->scratch;
    int count = trial->written->actions.count;
    *watcher = (Watcher){trial, ARENA_NEW(arena, Watch, count),
                         .launches = ARENA_NEW(arena, Launch, capacity), .capacity = capacity};
    for (int i = 0; i < count; i++) {
        const RtContext *context = runtime_of(&trial->calls[i]);
        Watch *watch = &watcher->watches[i];
        *watch = (Watch){watcher, &trial->calls[i],
                         .observer = {note_launch, .state = watch, .stopwatch = stopwatch}};
        if (!context)
            continue;
        observer_attach(&watch->observer, watch->call->execution.context);
        if (context->model->module->dim_count > watcher->dim_stride)
            watcher->dim_stride = context->model->module->dim_count;
    }
}

// Gives the number of launches that it holds.
static int watcher_stop(const Watcher *watcher) {
    for (int i = 0; i < watcher->trial->written->actions.count; i++)
        if (runtime_of(&watcher->trial->calls[i]))
            observer_detach(watcher->trial->calls[i].execution.context);
    return watcher->count < watcher->capacity ? (int)watcher->count : watcher->capacity;
}

static json_t *name_launch(Arena *arena, const Call *call, int number) {
    const RtLaunch *launch = &runtime_of(call)->model->module->launches[number];
    return json_pack("{so so so}", "function", report_string(arena, call->action->target), "kernel",
                     report_string(arena, launch->name), "origin",
                     report_string(arena, launch->origin));
}

// clang-format off
static json_t *config_json(const Launch *launch) {
    const Call *call = launch->watch->call;
    const RtModel *model = runtime_of(call)->model;
    const CudaModel *gpu = model_cuda(call->routine->compiled);
    const CudaKernel *kernel = gpu ? &gpu->kernels[gpu->tables->of_launch[launch->number]] : NULL;
    json_t *config = json_pack("{sI si si sI sI ss}",
        "workgroup_count", (json_int_t)launch->tasks,
        "workgroup_size", kernel ? kernel->block_size : 1,
        "subgroup_size", kernel ? WARP_SIZE : options_target(call->routine->options)->lanes,
        "threads", (json_int_t)(kernel ? launch->tasks * kernel->block_size
                                : launch->tasks > 1 ? model->threads : 1),
        "scratch_bytes", (json_int_t)launch->scratch_bytes,
        "isa", model->module->isa);
    if (kernel)
        json_object_update_new(config, json_pack("{si si si}",
            "shared_bytes", kernel->shared_size,
            "registers", kernel->registers,
            "local_bytes", kernel->local_bytes));
    return config;
}

static json_t *launch_json(Arena *arena, const Launch *launch, const int64_t *dims) {
    const Call *call = launch->watch->call;
    const RtModel *model = runtime_of(call)->model;
    json_t *entry = name_launch(arena, call, launch->number), *workload = json_array();
    for (int d = 0; d < model->module->dim_count; d++)
        json_array_append_new(workload, json_pack("{so ss sI}",
                              "name", report_string(arena, model->module->dim_names[d]),
                              "type", "index",
                              "value", (json_int_t)dims[d]));
    json_object_set_new(entry, "workload", workload);
    json_object_set_new(entry, "launch_config", config_json(launch));
    return entry;
}
// clang-format on

bool launches_record(Trial *trial, json_t *record) {
    Arena *arena = trial->e->scratch;
    Watcher watcher;
    watcher_start(&watcher, trial, MAX_LISTED, NULL);
    watcher.dims = ARENA_NEW(arena, int64_t, MAX_LISTED * watcher.dim_stride);
    bool ok = trial_run(trial, PASS_SECOND);
    int listed = watcher_stop(&watcher);
    json_t *launches = json_array();
    json_object_set_new(record, "launches", launches);
    for (int i = 0; i < listed; i++)
        json_array_append_new(launches, launch_json(arena, &watcher.launches[i],
                                                    watcher.dims + i * watcher.dim_stride));
    // What a library does inside is not known, so each call of it counts as one.
    for (int i = 0; i < trial->written->actions.count; i++)
        watcher.count += trial->calls[i].function != NULL;
    json_object_set_new(record, "physical_dispatches_per_operation", json_integer(watcher.count));
    return ok;
}

static json_t *list_kernels(Watcher *watcher, int count) {
    Arena *arena = watcher->trial->e->scratch;
    int action_count = watcher->trial->written->actions.count;
    for (Watch *watch = watcher->watches; watch < watcher->watches + action_count; watch++)
        if (runtime_of(watch->call))
            watch->durations =
                ARENA_NEW(arena, Durations, runtime_of(watch->call)->model->module->launch_count);
    for (const Launch *launch = watcher->launches; launch < watcher->launches + count; launch++)
        LIST_PUSH(arena, launch->watch->durations[launch->number], 1e9 * launch->seconds);
    json_t *kernels = json_array();
    for (const Watch *watch = watcher->watches; watch < watcher->watches + action_count; watch++) {
        for (int i = 0;
             watch->durations && i < runtime_of(watch->call)->model->module->launch_count; i++) {
            const Durations *own = &watch->durations[i];
            if (!own->count)
                continue;
            json_t *kernel = name_launch(arena, watch->call, i);
            json_object_set_new(kernel, "duration_ns",
                                distribution_json(distribution_of(own->items, own->count)));
            json_array_append_new(kernels, kernel);
        }
    }
    return kernels;
}

static json_t *list_hazards(const Watcher *watcher, const Distribution *durations) {
    Arena *arena = watcher->trial->e->scratch;
    json_t *warnings = json_array();
    warning_add(arena, warnings, "separate_execution",
                "these times are from another run than the score's, with a clock around each "
                "launch; do not subtract one from the other");
    if (watcher->trial->stopwatch)
        warning_add(arena, warnings, "isolated_launches",
                    "each launch is timed alone, in no graph, to about 0.5 us; the host interval "
                    "includes the pauses that keep them apart");
    else if (durations->count && durations->p50 < 1000)
        warning_add(arena, warnings, "clock_overhead",
                    "most launches take under 1 us, so reading the clock is much of their time");
    if (watcher->trial->e->request->batch_size < FEW_SAMPLES)
        warning_add(arena, warnings, "few_samples",
                    "each kernel is timed fewer than %d times; raise --batch-size", FEW_SAMPLES);
    if (watcher->count > watcher->capacity)
        warning_add(arena, warnings, "incomplete", "only the first %d launches are timed",
                    watcher->capacity);
    return warnings;
}

json_t *launches_profile(Timer *timer) {
    Trial *trial = timer->candidate->trial;
    int64_t batch_size = trial->e->request->batch_size;
    int64_t expected =
        batch_size * json_integer_value(json_object_get(timer->candidate->record,
                                                        "physical_dispatches_per_operation"));
    Watcher watcher;
    watcher_start(&watcher, trial, expected < MAX_TIMED ? (int)expected : MAX_TIMED,
                  trial->stopwatch);
    double host_ns, sum = 0;
    bool ok = timer_batch(timer, &host_ns);
    ok = trial->stopwatch ? cuda_stopwatch_collect(trial->stopwatch, ok, trial->e->diag) : ok;
    int count = watcher_stop(&watcher);
    if (!ok)
        return NULL;
    double *all = ARENA_NEW(trial->e->scratch, double, count);
    for (int i = 0; i < count; i++)
        sum += all[i] = 1e9 * watcher.launches[i].seconds;
    Distribution durations = count ? distribution_of(all, count) : (Distribution){0};
    // clang-format off
    json_t *replay = json_pack("{s{ss sb sb} so sf s{ss si so s{so}}}",
        "measurement_relationship", "kind", "distinct_execution",
                                    "included_in_score", false,
                                    "comparable_with_score", false,
        "warnings", list_hazards(&watcher, &durations),
        "host_interval_ns", host_ns,
        "dispatch_timing", "clock", trial->stream ? "device" : "host",
                           "dispatch_count", count,
                           "kernels", list_kernels(&watcher, count),
                           "dispatch_distribution",
                               "duration_ns", count ? distribution_json(durations) : json_null());
    if (count && count == expected && sum <= host_ns)
        json_object_set_new(replay, "comparison", json_pack("{sf sf}",
                            "dispatch_sum_ns", sum,
                            "share_of_host_interval", sum / host_ns));
    // clang-format on
    return replay;
}
