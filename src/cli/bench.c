// `eaves bench`: runs a benchmark, and writes its events or its result.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/report.h"
#include "cli/terminal.h"
#include "tools/bench/request.h"

// Set in a process that has been started again for a sanitizer: what LD_PRELOAD was before.
#define EARLIER_PRELOAD "EAVES_EARLIER_PRELOAD"

static const Option rows[] = {
    {"schema", OPTION_FLAG, .size = sizeof(bool), .help = "print the JSON Schema of the results"},
    {0},
};
// Its target is the flag alone.
static const OptionTable schema_option = {rows, .target_size = sizeof(bool)};

static bool wants_schema(const Invocation *invocation) {
    return *(const bool *)arguments_target(invocation, &schema_option);
}

static bool check(Invocation *invocation) {
    const eaves_bench_request *request = arguments_target(invocation, &bench_options);
    if (!wants_schema(invocation) && (invocation->model != NULL) == (request->replay != NULL))
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "%s",
                         request->replay ? "--replay takes its model from the bundle; give no other"
                                         : "no model is given");
    // A replay's options cannot be checked until its bundle has been read.
    return request->replay || request_check(request, invocation->diag);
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
    const Invocation *invocation = bench->invocation;
    Diag *diag = invocation->diag;
    if (bench->write_error)
        return diag_fail(diag, EAVES_ERROR_IO, "cannot write %s: %s",
                         invocation->output ? invocation->output : "to stdout",
                         strerror(bench->write_error));
    if (invocation->format != FORMAT_JSONL &&
        !(error_to_diag(
              eaves_bench_report(result, format_names[invocation->format], &bench->report), diag) &&
          arena_guard(invocation->arena, diag, write_report, bench)))
        return false;
    int count = 0;
    for (; eaves_bench_failure(result, count + 1); count++)
        print_message("error", eaves_bench_failure(result, count), NULL);
    const char *last = eaves_bench_failure(result, count);
    return !last || diag_fail(diag, EAVES_ERROR_MODEL, "%s", last);
}

static bool execute(Invocation *invocation) {
    if (wants_schema(invocation))
        return write_report(&(Bench){invocation, .report = (char *)eaves_bench_schema()});
    Bench bench = {.invocation = invocation};
    eaves_bench_request *request = arguments_target(invocation, &bench_options);
    for (int i = 0; i < invocation->word_count; i++)
        LIST_PUSH(invocation->arena, request->arguments, invocation->words[i]);
    request->restart = restore_preload() ? NULL : restart;
    request->restart_state = &bench;
    if (invocation->format == FORMAT_JSONL)
        eaves_bench_request_set_listener(request, write_event, &bench);
    eaves_bench_result *result = NULL;
    watch_begin(invocation->options);
    eaves_error *error = eaves_bench(invocation->model, invocation->options, request, &result);
    watch_end();
    bool ok = error_to_diag(error, invocation->diag) && report(&bench, result);
    if (bench.events && bench.events != stdout)
        fclose(bench.events);
    free(bench.report);
    eaves_bench_result_free(result);
    return ok;
}

const Command command_bench = {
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
    .needs_graph = true,
    .tables = {&bench_options, &schema_option, &compile_options, &page_options},
    .omits = {"engine", "argument"},
    .check = check,
};
