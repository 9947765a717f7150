// eaves_tune.
#include <string.h>

#include "base/clock.h"
#include "engine/error.h"
#include "tools/tune/tune.h"

typedef struct Job {
    Tuner tuner;
    const char *format;
    char *report;
} Job;

static bool write_report(void *state) {
    Job *job = state;
    Text text = {.arena = &job->tuner.arena};
    return tuner_write_report(&job->tuner, job->format, &text) &&
           ((job->report = strdup(text_string(&text))) || fail_for_memory(job->tuner.diag));
}

static bool check_format(const char *format, Diag *diag) {
    return !strcmp(format, "text") || !strcmp(format, "json") || !strcmp(format, "jsonl") ||
           diag_fail(diag, EAVES_ERROR_ARGUMENT, "format must be text, json or jsonl, not '%s'",
                     format);
}

eaves_error *eaves_tune(const char *path, const eaves_options *options,
                        const eaves_tune_request *request, char **report) {
    Diag diag = {0};
    Job job = {.tuner = {path, options, *request, &diag, .start = clock_seconds()},
               .format = request->format ? request->format : "text"};
    bool ok = check_format(job.format, &diag) && tuner_open(&job.tuner) && tuner_run(&job.tuner) &&
              (!report || arena_guard(&job.tuner.arena, &diag, write_report, &job));
    if (report)
        *report = ok ? job.report : NULL;
    tuner_close(&job.tuner);
    return error_from_diag(&diag);
}
