// `eaves trace`: hotspots, memory latency, bandwidth and sharing, from a recording of any program.
#include "cli/trace.h"

#include <inttypes.h>

#include "cli/terminal.h"

typedef struct Request {
    const char *prefix;
    Invocation *invocation;
    Trace trace;
    json_t *document;
} Request;

static const Option own_rows[] = {
    {"export-csv", OPTION_STRING, OPTION_FIELD(Request, prefix), .syntax = "PREFIX",
     .help = "also write PREFIX-ldst.csv, PREFIX-br.csv and PREFIX-other.csv"},
    {0},
};
static const OptionTable own_options = {own_rows, .target_size = sizeof(Request)};

static bool check(Invocation *invocation) {
    const Request *request = arguments_target(invocation, &own_options);
    const TraceOptions *options = arguments_target(invocation, &trace_options);
    return request->prefix || !options->with_symbols ||
           diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "--export-symbols needs --export-csv");
}

void trace_warn(const json_t *document) {
    const json_t *warnings = json_object_get(document, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        print_message("warning", json_string_value(json_array_get(warnings, i)), NULL);
}

static bool export_tables(Request *request) {
    int64_t rows[EAVES_TRACE_TABLES];
    if (!trace_export(&request->trace, request->prefix, rows))
        return false;
    for (int i = 0; i < EAVES_TRACE_TABLES; i++) {
        Arena *arena = request->invocation->arena;
        const char *path = arena_format(arena, "%s-%s.csv", request->prefix,
                                        request->trace.tables.batch.tables[i].name);
        print_message("note",
                      rows[i] ? arena_format(arena, "wrote %s: %" PRId64 " row%s", path, rows[i],
                                             rows[i] == 1 ? "" : "s")
                              : arena_format(arena, "no rows, so %s is not written", path),
                      NULL);
    }
    return true;
}

static bool show(void *state) {
    Request *request = state;
    Invocation *invocation = request->invocation;
    const TraceOptions *options = arguments_target(invocation, &trace_options);
    if (!trace_open(&request->trace, invocation->model, options, invocation->arena,
                    invocation->diag) ||
        (request->prefix && !export_tables(request)))
        return false;
    request->document = trace_document(&request->trace, invocation->format == FORMAT_TEXT);
    if (!request->document)
        return false;
    trace_warn(request->document);
    if (invocation->format == FORMAT_HTML)
        return report_html(invocation, TRACE_PAGE, json_incref(request->document));
    if (invocation->format != FORMAT_TEXT)
        return report_json(invocation, json_incref(request->document));
    Text text = {.arena = invocation->arena};
    trace_print(&text, request->document);
    return report_text(invocation, &text);
}

static bool execute(Invocation *invocation) {
    Request *request = arguments_target(invocation, &own_options);
    request->invocation = invocation;
    bool ok = arena_guard(invocation->arena, invocation->diag, show, request);
    json_decref(request->document);
    trace_close(&request->trace);
    return ok;
}

const Command command_trace = {
    .name = "trace",
    .usage = "PERF_DATA",
    .summary = "find hotspots, slow loads and false sharing in a perf recording",
    .details =
        "Reads what `perf record` wrote, of any program and on any machine: Arm SPE, PEBS or\n"
        "ordinary samples. Shows hotspots, memory latency by data source, an estimate of\n"
        "bandwidth, and contended cache lines. PERF_DATA may be a pipe, or - for stdin.\n",
    .run = execute,
    .operand = "recording",
    .tables = {&own_options, &trace_options, &page_options},
    .check = check,
};
