#include "cli/record.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/terminal.h"
#include "cli/trace.h"
#include "tools/trace/sampling.h"

enum { LEAST_NANOSECONDS = 10000, LEAST_OPERATIONS = 256, MOST_LATENCY = 4095 };

typedef struct Request {
    bool cpu_clock;
    OptionTexts given;
    Sampling sampling;
    Invocation *invocation;
    TraceOptions options;
    Trace trace;
    json_t *report;
} Request;

static bool parse_filter(const OptionValue *value) {
    static const char *const names[] = {"load", "store", "branch", NULL};
    SamplingMode *mode = &((Request *)value->target)->sampling.mode;
    bool *kinds[] = {&mode->loads, &mode->stores, &mode->branches};
    StringList words = option_split(value->arena, value->text);
    LIST_EACH (word, words) {
        int index = option_find_choice(names, *word);
        if (index < 0)
            return option_refuse(value, "some of load,store,branch");
        *kinds[index] = true;
    }
    return true;
}

#define FIELD(name) OPTION_FIELD(Request, name)

static const Option rows[] = {
    {"spe", OPTION_FLAG, FIELD(sampling.mode.spe),
     .help = "also sample operations with Arm SPE, through perf"},
    {"cpu-clock", OPTION_FLAG, FIELD(cpu_clock),
     .help = "or sample on a timer, which works on any CPU"},
    {"period", OPTION_INTEGER, FIELD(sampling.mode.period), .syntax = "N",
     .least = LEAST_OPERATIONS, .most = UINT32_MAX,
     .help = "between samples: operations (16384), or nanoseconds (250000)"},
    {"spe-filter", OPTION_CUSTOM, .parse = parse_filter, .syntax = "KINDS",
     .help = "keep only some of load,store,branch"},
    {"min-latency", OPTION_INTEGER, FIELD(sampling.mode.min_latency), .syntax = "CYCLES",
     .most = MOST_LATENCY, .help = "have SPE keep only operations that take this or more"},
    {"perf-data", OPTION_STRING, FIELD(sampling.path), .syntax = "FILE",
     .help = "keep the recording, and FILE.map.json, for `eaves trace`"},
    {0},
};
const OptionTable record_options = {rows, sizeof(Request), .history = offsetof(Request, given)};

static bool is_wanted(const Request *request) {
    return request->sampling.mode.spe || request->cpu_clock;
}

bool record_check(Invocation *invocation) {
    const Request *request = arguments_target(invocation, &record_options);
    const SamplingMode *mode = &request->sampling.mode;
    Diag *diag = invocation->diag;
    if (mode->spe && request->cpu_clock)
        return diag_fail(diag, EAVES_ERROR_ARGUMENT, "give --spe or --cpu-clock, not both");
    LIST_EACH (option, request->given) {
        const char *name = option->key;
        if (invocation->options->on_gpu)
            return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                             "--%s is for sampling a CPU, and does not go with --device=cuda",
                             name);
        if (!mode->spe && (strcmp(name, "spe-filter") == 0 || strcmp(name, "min-latency") == 0))
            return diag_fail(diag, EAVES_ERROR_ARGUMENT, "--%s needs --spe", name);
        if (!is_wanted(request))
            return diag_fail(diag, EAVES_ERROR_ARGUMENT, "--%s needs --spe or --cpu-clock", name);
    }
    return mode->spe || !mode->period || mode->period >= LEAST_NANOSECONDS ||
           diag_fail(diag, EAVES_ERROR_ARGUMENT,
                     "with --cpu-clock, --period is in nanoseconds, and must be at least %d",
                     LEAST_NANOSECONDS);
}

bool record_is_possible(const Invocation *invocation) {
    const Request *request = arguments_target(invocation, &record_options);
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
    Request *request = arguments_target(invocation, &record_options);
    if (!is_wanted(request))
        return true;
    Sampling *sampling = &request->sampling;
    request->invocation = invocation;
    sampling->seconds = seconds;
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
