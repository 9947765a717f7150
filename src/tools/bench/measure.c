// A candidate's score, and the reasons to doubt it.
#include <math.h>

#include "tools/bench/launches.h"
#include "tools/report/display.h"

#define SHORT_WINDOW_SECONDS 0.1
#define SHORT_BATCH_NS 1000
#define SHORT_GPU_BATCH_NS 50000
#define WIDE_SPREAD 0.25

#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define IS_DEBUG_BUILD false
#else
#define IS_DEBUG_BUILD true
#endif

json_t *distribution_json(Distribution d) {
    return json_pack("{sI sf sf sf sf sf sf}", "count", (json_int_t)d.count, "min", d.min, "p10",
                     d.p10, "p50", d.p50, "p90", d.p90, "max", d.max, "mean", d.mean);
}

void warning_add(Arena *arena, json_t *warnings, const char *code, const char *format, ...) {
    Text text = {.arena = arena};
    text_printf(&text, "%s: ", code);
    va_list values;
    va_start(values, format);
    text_vprintf(&text, format, values);
    va_end(values);
    json_array_append_new(warnings, json_string(text_string(&text)));
}

static void doubt_samples(const Timer *timer, const Distribution *times, json_t *warnings) {
    const Experiment *e = timer->candidate->trial->e;
    Arena *arena = e->scratch;
    if (timer->wall < SHORT_WINDOW_SECONDS)
        warning_add(arena, warnings, "short_measurement", "only %s was timed; raise --min-time-ms",
                    show_seconds(arena, timer->wall));
    bool gpu = timer->candidate->trial->stream;
    if (times->p50 * (double)e->request->batch_size < (gpu ? SHORT_GPU_BATCH_NS : SHORT_BATCH_NS))
        warning_add(arena, warnings, "short_batch",
                    "a batch takes under %s is much of it; raise --batch-size",
                    gpu ? "50 us, so the round trip to the GPU" : "1 us, so the clock");
    if (times->count < FEW_SAMPLES)
        warning_add(arena, warnings, "few_samples",
                    "only %d batches were timed; raise --min-samples", (int)times->count);
    if (times->p90 - times->p10 > WIDE_SPREAD * times->p50)
        warning_add(arena, warnings, "wide_spread", "p10 and p90 are %s of the median apart",
                    show_percent(arena, (times->p90 - times->p10) / times->p50));
}

static void doubt_build(const Trial *trial, json_t *warnings) {
    const Experiment *e = trial->e;
    bool unoptimized = false, checked = false;
    for (const Call *call = trial->calls; call < trial->calls + trial->written->actions.count;
         call++) {
        ActionKind kind = call->action->kind;
        checked |= kind == ACTION_BITWISE || kind == ACTION_CLOSE;
        if (kind == ACTION_CALL && !call->function)
            unoptimized |= call->routine->options->skipped || call->routine->options->interpret;
    }
    if (e->request->sanitizers)
        warning_add(e->scratch, warnings, "sanitized_build", "the code is built under %s",
                    sanitizer_names[e->request->sanitizers]);
    if (unoptimized || e->debug_compiler || IS_DEBUG_BUILD)
        warning_add(e->scratch, warnings, "debug_build", "%s",
                    unoptimized         ? "some of the compiler's optimisations are off"
                    : e->debug_compiler ? "CC has flags that make slow code"
                                        : "Eaves itself is not an optimised build");
    if (!checked)
        warning_add(e->scratch, warnings, "unchecked", "the case has no expectation");
}

static void doubt_machine(Arena *arena, const Conditions *conditions, bool unsettled,
                          json_t *warnings) {
    if (conditions->busy)
        warning_add(arena, warnings, "busy_machine",
                    "other programs took %s of the CPUs, and this one waited for %s of the time",
                    show_percent(arena, conditions->other_load),
                    show_percent(arena, conditions->waited_share));
    if (conditions->throttled)
        warning_add(arena, warnings, "throttled_machine",
                    "a CPU quota, the temperature or a hypervisor held the CPUs back");
    if (unsettled)
        warning_add(arena, warnings, "busy_process",
                    "another thread of this process never stopped running");
}

static bool add_up_cost(const Trial *trial, Demand *sum) {
    *sum = (Demand){0};
    for (const Call *call = trial->calls; call < trial->calls + trial->written->actions.count;
         call++) {
        Demand cost = {0};
        if (call->action->kind == ACTION_CALL &&
            !routine_demand(trial->e, call->routine, trial->item, call->inputs, &cost))
            return false;
        sum->flops += cost.flops;
        sum->roof_time += cost.roof_time;
    }
    return true;
}

// clang-format off
static json_t *data_cache_json(const Timer *timer) {
    const Experiment *e = timer->candidate->trial->e;
    const Ring *ring = &timer->ring;
    return json_pack("{s{ss sI sI sI sI}}", "data_cache",
                     "policy", e->request->measure == MEASURE_CASE ? "case"
                               : ring->count == 1 && e->request->ring_count ? "hot" : "ring",
                     "ring_count", (json_int_t)ring->count,
                     "ring_bytes", (json_int_t)ring->count * (json_int_t)ring->set_bytes,
                     "set_bytes", (json_int_t)ring->set_bytes,
                     "last_level_cache_bytes", (json_int_t)trial_cache_bytes(timer->candidate->trial));
}

// NULL on the CPU.
static json_t *device_timing_json(Timer *timer, const Demand *cost) {
    if (!timer->device_samples.count)
        return NULL;
    Distribution times = distribution_of(timer->device_samples.items, timer->device_samples.count);
    timer->device_p50 = times.p50;
    return json_pack("{so so so ss}",
                     "operation_timing_ns", distribution_json(times),
                     "gflops", report_number(cost->flops / times.p50),
                     "roof_fraction", report_number(1e9 * cost->roof_time / times.p50),
                     "measurement_relationship", "distinct_execution");
}

bool timer_record(Timer *timer, const Conditions *conditions, bool unsettled) {
    Candidate *candidate = timer->candidate;
    Experiment *e = candidate->trial->e;
    Demand cost;
    if (!gate_recheck(e, candidate))
        return false;
    if (candidate->failed)
        return true;
    if (!add_up_cost(candidate->trial, &cost))
        return gate_blame(e, candidate, "analysis");

    json_int_t operations = timer->batch_count * e->request->batch_size;
    Distribution times = distribution_of(timer->samples.items, timer->samples.count);
    times.count = timer->batch_count;
    times.min = timer->least;
    times.max = timer->most;
    times.mean = fmin(fmax(1e9 * timer->wall / (double)operations, times.min), times.max);
    json_t *warnings = json_array();
    doubt_samples(timer, &times, warnings);
    doubt_build(candidate->trial, warnings);
    doubt_machine(e->scratch, conditions, unsettled, warnings);
    json_object_set_new(candidate->record, "benchmark_result", data_cache_json(timer));
    record_field(e, candidate, "measurement", "measurement", json_pack(
        "{so so* sI sO sf so so so so s{sf sf} s{sf sf} s{ss so}}",
        "operation_timing_ns", distribution_json(times),
        "device_timing", device_timing_json(timer, &cost),
        "operation_count", operations,
        "physical_dispatches_per_operation",
            json_object_get(candidate->record, "physical_dispatches_per_operation"),
        "cpu_seconds", timer->cpu / (double)operations,
        "flops", report_count(cost.flops),
        "gflops", report_number(cost.flops / times.p50),
        "roof_time", report_number(cost.roof_time),
        "roof_fraction", report_number(1e9 * cost.roof_time / times.p50),
        "window", "wall_seconds", timer->wall, "cpu_seconds", timer->cpu,
        "machine", "other_load", conditions->other_load, "waited_share", conditions->waited_share,
        "timing_interpretation",
            "score", e->request->measure == MEASURE_CASE
                ? "host time of the whole case: its inputs, calls, oracles and expectations"
                : "host time of the case's calls, from submission to completion",
            "warnings", warnings));
    return true;
}
// clang-format on

bool measure_alone(Experiment *e, Candidate *candidate) {
    const eaves_bench_request *request = e->request;
    Timer timer;
    double median;
    bool settled = wait_for_other_threads();
    if (!timer_open(&timer, candidate))
        return gate_blame(e, candidate, "measurement");
    timers_fill_rings(&timer, 1);
    if (!timer_warm_up(&timer))
        return gate_blame(e, candidate, "measurement");
    Tallies before = tallies_read("");
    if (!timer_run(&timer, request->min_samples, request->min_time_ms / 1e3, &median))
        return gate_blame(e, candidate, "measurement");
    Tallies after = tallies_read("");
    Conditions conditions = conditions_between(&before, &after);
    if (!timer_record(&timer, &conditions, !settled))
        return false;
    if (candidate->failed || !request->profile)
        return true;
    json_t *replay = launches_profile(&timer);
    if (replay)
        record_field(e, candidate, "profile", "profile_replay", replay);
    return replay || gate_blame(e, candidate, "profile");
}
