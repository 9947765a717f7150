#include "cli/record.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/terminal.h"
#include "cli/trace.h"
#include "trace/sampling.h"

enum { OPTION_SPE, OPTION_CPU_CLOCK, OPTION_PERIOD, OPTION_FILTER, OPTION_LATENCY, OPTION_KEEP };
enum { LEAST_NANOSECONDS = 10000, LEAST_OPERATIONS = 256, MOST_LATENCY = 4095 };

typedef struct Request {
    bool cpu_clock;
    const char *needs_spe, *needs_either; // an option that was given, or NULL
    Sampling sampling;
    Invocation *invocation;
    TraceOptions options;
    Trace trace;
    json_t *report;
} Request;

static bool add_filters(Invocation *invocation, SamplingMode *mode, const char *value) {
    char *rest = arena_format(invocation->arena, "%s", value);
    for (const char *word; (word = strsep(&rest, ","));) {
        bool *kind = strcmp(word, "load") == 0     ? &mode->loads
                     : strcmp(word, "store") == 0  ? &mode->stores
                     : strcmp(word, "branch") == 0 ? &mode->branches
                                                   : NULL;
        if (!kind)
            return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                             "--spe-filter must be some of load,store,branch, not '%s'", value);
        *kind = true;
    }
    return true;
}

static bool apply(Invocation *invocation, void *state, const Option *option, const char *value) {
    Request *request = state;
    SamplingMode *mode = &request->sampling.mode;
    if (option->id == OPTION_FILTER || option->id == OPTION_LATENCY)
        request->needs_spe = option->name;
    request->needs_either = option->name;
    switch (option->id) {
    case OPTION_SPE: mode->spe = true; return true;
    case OPTION_CPU_CLOCK: request->cpu_clock = true; return true;
    case OPTION_PERIOD:
        return parse_whole_number(option->name, value, LEAST_OPERATIONS, UINT32_MAX, &mode->period,
                                  invocation->diag);
    case OPTION_FILTER: return add_filters(invocation, mode, value);
    case OPTION_LATENCY:
        return parse_whole_number(option->name, value, 0, MOST_LATENCY, &mode->min_latency,
                                  invocation->diag);
    default: request->sampling.path = value; return true;
    }
}

const OptionGroup record_options = {
    (const Option[]){
        {"--spe", NULL, NULL, OPTION_SPE, 0, "also sample operations with Arm SPE, through perf"},
        {"--cpu-clock", NULL, NULL, OPTION_CPU_CLOCK, 0,
         "or sample on a timer, which works on any CPU"},
        {"--period", NULL, "N", OPTION_PERIOD, 0,
         "between samples: operations (16384), or nanoseconds (250000)"},
        {"--spe-filter", NULL, "KINDS", OPTION_FILTER, 0, "keep only some of load,store,branch"},
        {"--min-latency", NULL, "CYCLES", OPTION_LATENCY, 0,
         "have SPE keep only operations that take this or more"},
        {"--perf-data", NULL, "FILE", OPTION_KEEP, 0,
         "keep the recording, and FILE.map.json, for `eaves trace`"},
        {0},
    },
    sizeof(Request),
    apply,
};

static bool is_wanted(const Request *request) {
    return request->sampling.mode.spe || request->cpu_clock;
}

bool record_check(Invocation *invocation) {
    const Request *request = arguments_state(invocation, &record_options);
    const SamplingMode *mode = &request->sampling.mode;
    Diag *diag = invocation->diag;
    if (request->needs_either && invocation->options->on_gpu)
        return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                         "%s is for sampling a CPU, and does not go with --device=cuda",
                         request->needs_either);
    if (mode->spe && request->cpu_clock)
        return diag_fail(diag, EAVES_ERROR_ARGUMENT, "give --spe or --cpu-clock, not both");
    if (request->needs_spe && !mode->spe)
        return diag_fail(diag, EAVES_ERROR_ARGUMENT, "%s needs --spe", request->needs_spe);
    if (request->needs_either && !is_wanted(request))
        return diag_fail(diag, EAVES_ERROR_ARGUMENT, "%s needs --spe or --cpu-clock",
                         request->needs_either);
    return mode->spe || !mode->period || mode->period >= LEAST_NANOSECONDS ||
           diag_fail(diag, EAVES_ERROR_ARGUMENT,
                     "with --cpu-clock, --period is in nanoseconds, and must be at least %d",
                     LEAST_NANOSECONDS);
}

bool record_is_possible(const Invocation *invocation) {
    const Request *request = arguments_state(invocation, &record_options);
    const char *path = request->sampling.path;
    struct stat about;
    if (path && stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return diag_fail(invocation->diag, EAVES_ERROR_IO, "cannot write %s: it is not a file",
                         path);
    if (path && access(dirname(arena_format(invocation->arena, "%s", path)), W_OK) != 0)
        return diag_fail(invocation->diag, EAVES_ERROR_IO, "cannot write %s: %s", path,
                         strerror(errno));
    return sampling_is_possible(&request->sampling.mode, invocation->diag);
}

static bool sample_and_read(void *state) {
    Request *request = state;
    Invocation *invocation = request->invocation;
    bool kept = request->sampling.path;
    if (!sampling_run(&request->sampling, invocation->arena, invocation->diag) ||
        !trace_open(&request->trace, request->sampling.path, &request->options, invocation->arena,
                    invocation->diag))
        return false;
    if (!kept)
        request->trace.scanner.input.name = "samples";
    request->report = trace_document(&request->trace, invocation->format == FORMAT_TEXT);
    return request->report;
}

bool record_model(Invocation *invocation, const struct Executable *executable, Execution *execution,
                  double seconds, json_t **extra) {
    Request *request = arguments_state(invocation, &record_options);
    if (!is_wanted(request))
        return true;
    Sampling *sampling = &request->sampling;
    request->invocation = invocation;
    sampling->seconds = seconds > 0 ? seconds : 1;
    sampling->model = invocation->model;
    sampling->executable = executable;
    sampling->execution = execution;
    sampling->progress = &invocation->options->progress;
    watch_begin(invocation->options);
    bool ok = arena_guard(invocation->arena, invocation->diag, sample_and_read, request);
    trace_close(&request->trace);
    sampling_close(sampling);
    watch_end();
    if (!ok)
        return false;
    trace_warn(request->report);
    *extra = json_pack("{so}", "trace", request->report);
    return *extra || fail_for_memory(invocation->diag);
}

void record_show(const Invocation *invocation, Text *text, const json_t *extra) {
    if (extra && invocation->format == FORMAT_HTML)
        report_page_add(text, TRACE_PAGE);
    if (extra && invocation->format == FORMAT_TEXT) {
        text_append(text, "\n");
        trace_print(text, json_object_get(extra, "trace"));
    }
}
