// `eaves bench`: hands its flags to a request, and writes out the events or the result.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/request.h"
#include "cli/report.h"
#include "cli/terminal.h"

// Set in a process that has been started again for a sanitizer: what LD_PRELOAD was before.
#define EARLIER_PRELOAD "EAVES_EARLIER_PRELOAD"

enum { SETTING, SCHEMA };

static const Option options[] = {
    {"--benchmark", NULL, "@NAME,...", SETTING, 0, "what to measure (default: every benchmark)"},
    {"--sample", NULL, "N", SETTING, 0, "only this sample of each, counting from 0"},
    {"--dry-run", NULL, NULL, SETTING, 0, "check the file and show the plan; run nothing"},
    {"--measure", NULL, "case_end_to_end|dispatch_complete", SETTING, 0,
     "time the whole case (the default), or the call alone"},
    {"--batch-size", NULL, "N", SETTING, 0, "operations between two readings of the clock (1)"},
    {"--warmup-iterations", NULL, "N", SETTING, 0, "batches that are run first, and not timed (2)"},
    {"--min-time-ms", NULL, "MS", SETTING, 0, "time each candidate for at least this long (250)"},
    {"--min-samples", NULL, "N", SETTING, 0, "and for at least this many batches (3)"},
    {"--input-ring-count", NULL, "N", SETTING, 0,
     "sets of inputs to rotate; 1 is hot (default: past the caches)"},
    {"--sanitizer", NULL, "KIND", SETTING, 0, "build the code under asan, ubsan or asan,ubsan"},
    {"--profile-final-batch", NULL, "true|false", SETTING, 0,
     "time each launch of one more batch, outside the score"},
    {"--compare", NULL, "A,B,...", SETTING, 0, "a baseline and its candidates (see above)"},
    {"--interleave", NULL, "balanced|ABABA|round_robin", SETTING, 0,
     "the order of their turns (default: balanced)"},
    {"--repetitions", NULL, "N", SETTING, 0, "of that order (default: 12 to 200, as time allows)"},
    {"--min-speed", NULL, "SHARE", SETTING, 0,
     "fail a candidate below this share of the baseline's speed"},
    {"--atol", NULL, "X", SETTING, 0, "for a model with no cases, where bits may differ (1e-3)"},
    {"--rtol", NULL, "X", SETTING, 0, "likewise (1e-3)"},
    {"--artifact-bundle-dir", NULL, "DIR", SETTING, 0, "keep the result and all that made it"},
    {"--artifact-bundle-policy", NULL, "minimal|debug|full", SETTING, 0,
     "how much to keep (default: minimal)"},
    {"--replay", NULL, "DIR", SETTING, 0, "run a bundle's experiment again, in place of MODEL"},
    {"--schema", NULL, NULL, SCHEMA, 0, "print the JSON Schema of the results"},
    {0},
};

typedef struct Flags {
    LIST(OptionText) settings;
    bool schema;
} Flags;

static bool apply(Invocation *invocation, void *state, const Option *option, const char *value) {
    Flags *flags = state;
    if (option->id == SCHEMA)
        flags->schema = true;
    else
        LIST_PUSH(invocation->arena, flags->settings,
                  (OptionText){option->name + 2, option->value ? value : "true"});
    return true;
}

static const OptionGroup group = {options, sizeof(Flags), apply};

static bool set_each(eaves_bench_request *request, const char *key, const char *const *values,
                     int count, Diag *diag) {
    for (int i = 0; i < count; i++)
        if (!error_to_diag(eaves_bench_request_set(request, key, values[i]), diag))
            return false;
    return true;
}

// The caller frees `*made` whatever the result.
static bool make_request(const Invocation *invocation, eaves_bench_request **made) {
    const Flags *flags = arguments_state(invocation, &group);
    eaves_bench_request *request = *made = eaves_bench_request_new();
    Diag *diag = invocation->diag;
    LIST_EACH (setting, flags->settings)
        if (!set_each(request, setting->key, &setting->value, 1, diag))
            return false;
    return set_each(request, "input", invocation->inputs.items, invocation->inputs.count, diag) &&
           set_each(request, "expect", invocation->expected.items, invocation->expected.count,
                    diag) &&
           set_each(request, "argument", (const char *const *)invocation->words,
                    invocation->word_count, diag);
}

static bool check_flags(Invocation *invocation) {
    const Flags *flags = arguments_state(invocation, &group);
    eaves_bench_request *request;
    bool ok = make_request(invocation, &request);
    if (ok && !flags->schema && (invocation->model != NULL) == (request->replay != NULL))
        ok = diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "%s",
                       request->replay ? "--replay takes its model from the bundle; give no other"
                                       : "no model is given");
    // A replay's settings are not all known yet.
    ok = ok && (request->replay || request_check(request, invocation->diag));
    eaves_bench_request_free(request);
    return ok;
}

typedef struct Bench {
    Invocation *invocation;
    FILE *events;    // opened by the first, so that a plan that fails leaves no file
    int write_error; // the first
    char *report;
} Bench;

static void write_event(void *state, const char *line) {
    Bench *bench = state;
    const char *path = bench->invocation->output;
    if (!bench->events && !bench->write_error)
        bench->events = path ? fopen(path, "we") : stdout;
    if (!bench->write_error &&
        (!bench->events || fputs(line, bench->events) < 0 || fflush(bench->events) != 0))
        bench->write_error = errno;
}

static void restart(void *state, const char *library) {
    const Invocation *invocation = ((Bench *)state)->invocation;
    const char *earlier = getenv("LD_PRELOAD");
    earlier = earlier ? earlier : "";
    setenv(EARLIER_PRELOAD, earlier, true);
    setenv("LD_PRELOAD", arena_format(invocation->arena, "%s %s", library, earlier), true);
    // The candidate is under test, and not what this program keeps until it ends.
    setenv("ASAN_OPTIONS", "detect_leaks=0", false);
    execv("/proc/self/exe", invocation->words);
}

// The C compiler must not inherit the sanitizer. Gives whether this process is a restarted one.
static bool restore_preload(void) {
    const char *earlier = getenv(EARLIER_PRELOAD);
    if (earlier)
        setenv("LD_PRELOAD", earlier, true);
    unsetenv(EARLIER_PRELOAD);
    return earlier != NULL;
}

static bool write_report(void *state) {
    const Bench *bench = state;
    Text text = {.arena = bench->invocation->arena};
    text_append(&text, bench->report);
    return report_text(bench->invocation, &text);
}

static bool report(Bench *bench, const eaves_bench_result *result) {
    static const char *const formats[] = {
        [FORMAT_TEXT] = "text", [FORMAT_JSON] = "json", [FORMAT_HTML] = "html"};
    const Invocation *invocation = bench->invocation;
    Diag *diag = invocation->diag;
    if (bench->write_error)
        return diag_fail(diag, EAVES_ERROR_IO, "cannot write %s: %s",
                         invocation->output ? invocation->output : "to stdout",
                         strerror(bench->write_error));
    if (invocation->format != FORMAT_JSONL &&
        !(error_to_diag(eaves_bench_report(result, formats[invocation->format], &bench->report),
                        diag) &&
          arena_guard(invocation->arena, diag, write_report, bench)))
        return false;
    int count = 0;
    for (; eaves_bench_failure(result, count + 1); count++)
        print_message("error", eaves_bench_failure(result, count), NULL);
    const char *last = eaves_bench_failure(result, count);
    return !last || diag_fail(diag, EAVES_ERROR_MODEL, "%s", last);
}

static bool execute(Invocation *invocation) {
    if (((const Flags *)arguments_state(invocation, &group))->schema)
        return write_report(&(Bench){invocation, .report = (char *)eaves_bench_schema()});
    Bench bench = {.invocation = invocation};
    eaves_bench_request *request;
    eaves_bench_result *result = NULL;
    bool ok = make_request(invocation, &request);
    if (ok) {
        request->restart = restore_preload() ? NULL : restart;
        request->restart_state = &bench;
        if (invocation->format == FORMAT_JSONL)
            eaves_bench_request_set_listener(request, write_event, &bench);
        watch_begin(invocation->options);
        eaves_error *error = eaves_bench(invocation->model, invocation->options, request, &result);
        watch_end();
        ok = error_to_diag(error, invocation->diag) && report(&bench, result);
    }
    if (bench.events && bench.events != stdout)
        fclose(bench.events);
    free(bench.report);
    eaves_bench_result_free(result);
    eaves_bench_request_free(request);
    return ok;
}

const Command command_bench = {
    .traits = COMPILES | THREADED | OPTIMIZES | FEEDS | EXPECTS | REPORTS | DRAWS,
    .name = "bench",
    .usage = "MODEL [--benchmark=@NAME] [--compare=A,B]",
    .summary = "time what is shown to be correct, and compare candidates",
    .details =
        "Checks each sample of a model's benchmarks, and times those that pass. A model with no\n"
        "check.case runs on given or seeded inputs, and is held to --expect files or to its\n"
        "unoptimised build. The exit status is 1 if a sample or a candidate fails.\n\n"
        "A candidate of --compare is one or more of these, joined by '+':\n"
        "  @NAME                   a benchmark\n"
        "  default                 the rest of the command line, unchanged\n"
        "  KEY=VALUE               an option, such as math=strict or schedule=KERNEL=TEXT\n"
        "  model=FILE              another model\n"
        "  library=FILE:FUNCTION   a C function, of the type eaves_bench_function\n",
    .run = execute,
    .operand = "model",
    .operand_is_optional = true,
    .groups = {&group},
    .check = check_flags,
};
