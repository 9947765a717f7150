// eaves_bench: plans, then takes each group of candidates through the gate and the timer.
#include <stdlib.h>
#include <string.h>

#include "base/embedded.h"
#include "engine/error.h"
#include "tools/bench/trial.h"
#include "tools/report/page.h"

struct eaves_bench_result {
    json_t *document;
    json_t *failures; // strings
};

typedef struct Job {
    Experiment *e;
    const Group *group;
} Job;

static bool run_group(void *state) {
    const Job *job = state;
    Experiment *e = job->e;
    Candidate *candidates = job->group->candidates;
    for (int i = 0; i < job->group->count; i++)
        if (!candidates[i].item->skipped && !gate_candidate(e, &candidates[i]))
            return false;
    if (job->group->count > 1)
        return compare_group(e, job->group);
    return candidates->failed || candidates->item->skipped || measure_alone(e, candidates);
}

static void close_trials(const Group *group) {
    for (Candidate *each = group->candidates; each < group->candidates + group->count; each++) {
        trial_close(each->trial);
        each->trial = NULL;
    }
}

static bool run_groups(Experiment *e) {
    LIST_EACH (group, e->groups) {
        bool ok = arena_guard(e->scratch, e->diag, run_group, &(Job){e, group});
        close_trials(group);
        arena_free(e->scratch);
        if (!ok)
            return false;
        for (int i = 0; i < group->count; i++)
            record_outcome(e, &group->candidates[i]);
    }
    return true;
}

static void announce_plan(Experiment *e) {
    LIST_EACH (source, e->sources)
        record_append(e, "sources",
                      json_pack("{ss so sI ss}", "role", (*source)->role, "path",
                                report_string(e->arena, (*source)->name), "bytes",
                                (json_int_t)(*source)->size, "hash", (*source)->hash));
    json_object_set_new(e->document, "device", machine_describe(e));
    json_object_set_new(e->document, "compiler", toolchain_describe(e));
    json_t *run = json_copy(e->document), *rows = json_object_get(e->document, "benchmarks");
    static const char *const told_later[] = {"summary", "benchmarks", "work_items", "comparisons"};
    for (int i = 0; i < COUNT_OF(told_later); i++)
        json_object_del(run, told_later[i]);
    record_event(e, "run", NULL, run);
    json_decref(run);
    LIST_EACH (group, e->groups)
        for (int i = 0; i < group->count; i++)
            record_event(e, "plan", &group->candidates[i], group->candidates[i].record);
    for (size_t i = 0; i < json_array_size(rows); i++)
        record_event(e, "benchmark", NULL, json_array_get(rows, i));
}

static bool conduct(void *state) {
    Experiment *e = state;
    if ((e->model_name != NULL) == (e->request->replay != NULL))
        return diag_fail(e->diag, EAVES_ERROR_ARGUMENT,
                         "a benchmark takes either a model or a bundle to replay");
    if ((e->request->replay && !bundle_load(e)) || !request_check(e->request, e->diag) ||
        !bundle_check_folder(e))
        return false;
    bool runs = !e->request->dry_run;
    if ((runs && !toolchain_admit_sanitizers(e)) || !record_start(e) || !plan_experiment(e) ||
        !machine_open(e))
        return false;
    announce_plan(e);
    if (runs && !run_groups(e))
        return false;
    record_summary(e, 0);
    if (e->request->bundle && !bundle_write(e))
        return false;
    json_t *fields = json_pack("{sO}", "summary", json_object_get(e->document, "summary"));
    record_event(e, "summary", NULL, fields);
    json_decref(fields);
    return true;
}

static void close_experiment(Experiment *e) {
    LIST_EACH (group, e->groups) {
        close_trials(group);
        for (int i = 0; i < group->count; i++)
            json_decref(group->candidates[i].record);
    }
    LIST_EACH (variant, e->variants)
        variant_close(*variant);
    json_decref(e->document);
    json_decref(e->failures);
    eaves_options_free(e->replayed_options);
    eaves_bench_request_free(e->replayed_request);
    arena_free(e->scratch);
    arena_free(e->arena);
}

eaves_error *eaves_bench(const char *path, const eaves_options *options,
                         const eaves_bench_request *request, eaves_bench_result **result) {
    Arena arena = {0}, scratch = {0};
    Diag diag = {0};
    Experiment e = {&arena,
                    &scratch,
                    &diag,
                    path,
                    options_or_defaults(options),
                    request_or_defaults(request),
                    .bundled = {.arena = &arena},
                    .subjects = {.arena = &arena}};
    *result = calloc(1, sizeof **result);
    bool ok = *result ? arena_guard(&arena, &diag, conduct, &e) : fail_for_memory(&diag);
    if (ok && *result)
        **result = (eaves_bench_result){json_incref(e.document), json_incref(e.failures)};
    close_experiment(&e);
    if (!ok) {
        eaves_bench_result_free(*result);
        *result = NULL;
    }
    return error_from_diag(&diag);
}

void eaves_bench_result_free(eaves_bench_result *result) {
    if (!result)
        return;
    json_decref(result->document);
    json_decref(result->failures);
    free(result);
}

const char *eaves_bench_failure(const eaves_bench_result *result, int index) {
    return json_string_value(json_array_get(result->failures, (size_t)index));
}

typedef struct Rendering {
    const json_t *document;
    const char *format;
    Text text;
    Diag diag;
} Rendering;

static bool render(void *state) {
    Rendering *r = state;
    if (strcmp(r->format, "json") == 0)
        return report_dump(&r->text, r->document, false, &r->diag);
    if (strcmp(r->format, "html") == 0)
        return report_page(&r->text, "tools/bench/page.js", r->document, &r->diag);
    if (strcmp(r->format, "text") != 0)
        return diag_fail(&r->diag, EAVES_ERROR_ARGUMENT,
                         "the format must be text, json or html, not '%s'", r->format);
    bench_print(&r->text, r->document);
    return true;
}

eaves_error *eaves_bench_report(const eaves_bench_result *result, const char *format, char **text) {
    Arena arena = {0};
    Rendering r = {result->document, format, .text = {.arena = &arena}};
    bool ok = arena_guard(&arena, &r.diag, render, &r);
    *text = ok ? strdup(text_string(&r.text)) : NULL;
    if (ok && !*text)
        fail_for_memory(&r.diag);
    arena_free(&arena);
    return error_from_diag(&r.diag);
}

const char *eaves_bench_schema(void) {
    return embedded_asset("tools/bench/bench.schema.json");
}
