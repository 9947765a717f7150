// The functions of eaves/trace.h.
#include <stdlib.h>

#include "engine/error.h"
#include "tools/report/display.h"
#include "tools/report/page.h"
#include "tools/trace/trace.h"

struct eaves_trace {
    Arena arena;
    Diag diag;
    TraceOptions options;
    Trace trace;
    bool open, failed;
};

// One call's arguments and results.
typedef struct Call {
    eaves_trace *self;
    const char *first, *second;
    json_t *document;
    Text text;
} Call;

eaves_trace *eaves_trace_new(void) {
    return calloc(1, sizeof(eaves_trace));
}

void eaves_trace_free(eaves_trace *trace) {
    if (!trace)
        return;
    trace_close(&trace->trace);
    arena_free(&trace->arena);
    free(trace);
}

static eaves_error *perform(bool (*work)(void *state), Call *call, bool needs_open) {
    eaves_trace *self = call->self;
    if (self->failed || self->open != needs_open)
        diag_fail(&self->diag, EAVES_ERROR_ARGUMENT, "the trace %s",
                  self->failed ? "has already failed"
                  : self->open ? "is already open"
                               : "is not open yet");
    else
        self->failed = !arena_guard(&self->arena, &self->diag, work, call);
    return error_from_diag(&self->diag);
}

static bool set_option(void *state) {
    const Call *call = state;
    eaves_trace *self = call->self;
    return option_set(&trace_options, &self->options, call->first, call->second, &self->arena,
                      &self->diag);
}

eaves_error *eaves_trace_set(eaves_trace *trace, const char *key, const char *value) {
    return perform(set_option, &(Call){.self = trace, .first = key, .second = value}, false);
}

static bool open_path(void *state) {
    const Call *call = state;
    eaves_trace *self = call->self;
    self->open = trace_open(&self->trace, call->first, &self->options, &self->arena, &self->diag);
    return self->open;
}

eaves_error *eaves_trace_open(eaves_trace *trace, const char *path) {
    return perform(open_path, &(Call){.self = trace, .first = path}, false);
}

static bool render(void *state) {
    Call *call = state;
    Diag *diag = &call->self->diag;
    if (strcmp(call->first, "json") == 0)
        return report_dump(&call->text, call->document, false, diag);
    if (strcmp(call->first, "html") == 0)
        return report_page(&call->text, TRACE_PAGE, call->document, diag);
    const json_t *warnings = json_object_get(call->document, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        text_printf(&call->text, "warning: %s\n",
                    printable(call->text.arena, json_string_value(json_array_get(warnings, i))));
    trace_print(&call->text, call->document);
    return true;
}

static bool make_report(void *state) {
    Call *call = state;
    Diag *diag = &call->self->diag;
    bool plain = strcmp(call->first, "text") == 0;
    if (!plain && strcmp(call->first, "json") != 0 && strcmp(call->first, "html") != 0)
        return diag_fail(diag, EAVES_ERROR_ARGUMENT, "format must be text, json or html, not '%s'",
                         call->first);
    call->document = trace_document(&call->self->trace, plain);
    return call->document && arena_guard(call->text.arena, diag, render, call);
}

eaves_error *eaves_trace_report(eaves_trace *trace, const char *format, char **text) {
    Arena scratch = {0};
    Call call = {.self = trace, .first = format, .text.arena = &scratch};
    eaves_error *error = perform(make_report, &call, true);
    *text = error ? NULL : strdup(text_string(&call.text));
    json_decref(call.document);
    arena_free(&scratch);
    if (error || *text)
        return error;
    fail_for_memory(&trace->diag);
    return error_from_diag(&trace->diag);
}

static bool export_tables(void *state) {
    const Call *call = state;
    int64_t rows[EAVES_TRACE_TABLES];
    return trace_export(&call->self->trace, call->first, rows);
}

eaves_error *eaves_trace_export_csv(eaves_trace *trace, const char *prefix) {
    return perform(export_tables, &(Call){.self = trace, .first = prefix}, true);
}

static bool read_batch(void *state) {
    return trace_next_batch(&((Call *)state)->self->trace);
}

eaves_error *eaves_trace_next_batch(eaves_trace *trace, const eaves_trace_batch **batch) {
    eaves_error *error = perform(read_batch, &(Call){.self = trace}, true);
    *batch = error ? NULL : &trace->trace.tables.batch;
    return error;
}
