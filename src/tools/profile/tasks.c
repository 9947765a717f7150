// A run with a look at every task: which thread took it, when, and what the counters said.
#include <math.h>
#include <pthread.h>

#include "base/clock.h"
#include "engine/session/model.h"
#include "tools/profile/profile.h"

// One for each thread. A task learns which thread runs it only through its scratch pointer, so the
// array of watchers takes the place of the job's scratch, and each points at the real scratch.
typedef struct Watcher {
    RtKernel *kernel;
    char *scratch;
    const EventCode *events; // NULL if there are no counters
    CounterGroup group;
    pthread_t counted; // the thread that opened the group, or 0
    TaskSpan span;
    double busy, counts[COUNTER_COUNT];
    char gap[128]; // against false sharing with the next watcher
} Watcher;

static void watch_task(const RtCall *call, void *scratch, int64_t task) {
    Watcher *w = scratch;
    if (w->events && !pthread_equal(w->counted, pthread_self())) {
        counters_close(&w->group);
        counters_open(&w->group, w->events);
        w->counted = pthread_self();
    }
    double before[COUNTER_COUNT], after[COUNTER_COUNT];
    counters_read(&w->group, before);
    double start = clock_seconds();
    w->kernel(call, w->scratch, task);
    w->span.end = clock_seconds();
    counters_read(&w->group, after);
    w->span.start = w->span.tasks++ ? w->span.start : start;
    w->busy += w->span.end - start;
    for (int i = 0; i < COUNTER_COUNT; i++)
        w->counts[i] += after[i] - before[i];
}

static void keep_span(Profiler *profiler, TaskSpan span) {
    if (profiler->request.trace_path && profiler->spans.count < MAX_SPANS)
        LIST_PUSH(profiler->analysis->arena, profiler->spans, span);
}

// Puts watch_task in the place of the kernel.
static double *wrap_launch(void *state, const ObservedLaunch *launch) {
    Profiler *profiler = state;
    RtJob *job = launch->job;
    for (int thread = 0; thread < profiler->watcher_count; thread++) {
        Watcher *w = &profiler->watchers[thread];
        *w = (Watcher){.kernel = job->kernel,
                       .scratch = job->scratch + (size_t)thread * job->scratch_stride,
                       .events = w->events,
                       .group = w->group,
                       .counted = w->counted,
                       .span = {launch->number, thread}};
    }
    job->kernel = watch_task;
    job->scratch = (char *)profiler->watchers;
    job->scratch_stride = sizeof(Watcher);
    profiler->launch_start = clock_seconds();
    return NULL;
}

static bool sum_up_launch(void *state, const ObservedLaunch *launch, Diag *diag) {
    (void)diag;
    Profiler *profiler = state;
    keep_span(profiler, (TaskSpan){launch->number, -1, launch->tasks, profiler->launch_start,
                                   clock_seconds()});
    Measurement *measured = &profiler->analysis->kernels[launch->number].measured;
    double busiest = 0;
    for (const Watcher *w = profiler->watchers; w < profiler->watchers + profiler->watcher_count;
         w++) {
        if (w->span.tasks)
            keep_span(profiler, w->span);
        busiest = fmax(busiest, w->busy);
        measured->busy_time += w->busy;
        for (int i = 0; i < COUNTER_COUNT; i++)
            measured->counters[i] += w->counts[i];
    }
    measured->busiest_time += busiest;
    return true;
}

bool profiler_watch_tasks(Profiler *profiler) {
    Analysis *analysis = profiler->analysis;
    RtContext *context = context_runtime(profiler->runner.execution.context);
    CounterGroup trial = {0};
    analysis->profile->no_counters = counters_open(&trial, profiler->events);
    counters_close(&trial);
    profiler->watchers = ARENA_NEW(analysis->arena, Watcher, context->model->threads);
    profiler->watcher_count = context->model->threads;
    for (int thread = 0; thread < profiler->watcher_count; thread++)
        profiler->watchers[thread].events =
            analysis->profile->no_counters ? NULL : profiler->events;
    Observer observer = {wrap_launch, sum_up_launch, .state = profiler};
    bool ok = runner_run(&profiler->runner, &observer, profiler->diag);
    for (int thread = 0; thread < profiler->watcher_count; thread++)
        counters_close(&profiler->watchers[thread].group);
    return ok;
}

// The trace.

static json_t *name_track(int track, const char *name) {
    return json_pack("{ss ss si si s{ss}}", "ph", "M", "name", "thread_name", "pid", 1, "tid",
                     track, "args", "name", name);
}

static json_t *span_json(const Profiler *profiler, const TaskSpan *span, double origin) {
    Arena *arena = profiler->analysis->arena;
    const KernelReport *report = &profiler->analysis->kernels[span->kernel];
    const Kernel *kernel = report->kernel;
    // clang-format off
    return json_pack("{ss so ss si si sf sf s{ss so sI}}",
        "ph", "X",
        "name", report_string(arena, kernel->origin),
        "cat", span->thread < 0 ? "kernel" : "tasks",
        "pid", 1,
        "tid", span->thread + 2,
        "ts", 1e6 * (span->start - origin),
        "dur", 1e6 * (span->end - span->start),
        "args", "kernel", kernel->name,
                "nodes", report_strings(arena, kernel->origins.count, kernel->origins.items),
                "tasks", (json_int_t)span->tasks);
    // clang-format on
}

bool profiler_write_trace(const Profiler *profiler) {
    Text text = {.arena = profiler->analysis->arena};
    json_t *events = json_pack("[o]", name_track(1, "kernels"));
    for (int thread = 0; thread < profiler->watcher_count; thread++)
        json_array_append_new(
            events, name_track(thread + 2, arena_format(text.arena, "thread %d", thread)));
    LIST_EACH (span, profiler->spans)
        json_array_append_new(events, span_json(profiler, span, profiler->spans.items[0].start));
    json_t *trace = json_pack("{so ss si}", "traceEvents", events, "displayTimeUnit", "ns",
                              "schema_version", SCHEMA_VERSION);
    bool ok = report_dump(&text, trace, true, profiler->diag);
    json_decref(trace);
    return ok && file_write(profiler->request.trace_path, text.chars, text.length, profiler->diag);
}
