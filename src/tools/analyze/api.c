// The public functions for devices and analyses.
#include <stdlib.h>
#include <string.h>

#include "engine/error.h"
#include "tools/analyze/report.h"
#include "tools/report/page.h"

typedef struct Opening {
    eaves_device *made;
    const char *name;
    bool afresh;
    const eaves_options *options;
    Diag diag;
} Opening;

static bool find_device(void *state) {
    Opening *o = state;
    return device_find(&o->made->arena, o->name, o->afresh, o->options, &o->made->device, &o->diag);
}

static eaves_error *open_device(Opening opening, eaves_device **device) {
    opening.made = calloc(1, sizeof *opening.made);
    bool ok = opening.made ? arena_guard(&opening.made->arena, &opening.diag, find_device, &opening)
                           : fail_for_memory(&opening.diag);
    if (!ok)
        eaves_device_free(opening.made);
    *device = ok ? opening.made : NULL;
    return error_from_diag(&opening.diag);
}

eaves_error *eaves_device_open(const char *name, const eaves_options *options,
                               eaves_device **device) {
    return open_device((Opening){.name = name, .options = options}, device);
}

eaves_error *eaves_device_measure(const eaves_options *options, eaves_device **device) {
    return open_device((Opening){.afresh = true, .options = options}, device);
}

void eaves_device_free(eaves_device *device) {
    if (device)
        arena_free(&device->arena);
    free(device);
}

static eaves_error *analyze(Compilation compilation, const eaves_device *device,
                            eaves_analysis **analysis) {
    Diag diag = {0};
    compilation.diag = &diag;
    Analysis *made = analysis_without_running(compilation, device ? &device->device : NULL);
    *analysis = made ? &made->public : NULL;
    return error_from_diag(&diag);
}

eaves_error *eaves_analyze(const char *path, const eaves_options *options,
                           const eaves_device *device, eaves_analysis **analysis) {
    return analyze((Compilation){.options = options, .path = path}, device, analysis);
}

eaves_error *eaves_analyze_bytes(const void *bytes, size_t size, const eaves_options *options,
                                 const eaves_device *device, eaves_analysis **analysis) {
    return analyze((Compilation){.options = options, .input = {size ? bytes : "", size}}, device,
                   analysis);
}

void eaves_analysis_free(eaves_analysis *analysis) {
    if (analysis)
        compilation_free_arena(((Analysis *)analysis)->arena);
}

// Reports.

static bool is(const char *format, const char *name) {
    return strcmp(format, name) == 0;
}

bool analysis_write(Text *text, const Analysis *analysis, const char *format, const char *older,
                    int rows, json_t *extra, Diag *diag) {
    if (!is(format, "text") && !is(format, "json") && !is(format, "jsonl") && !is(format, "html"))
        return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                         "format must be text, json, jsonl or html, not '%s'", format);
    if (is(format, "text") && !older) {
        analysis_print(text, analysis, rows);
        return true;
    }
    json_t *document = analysis_json(text->arena, analysis, is(format, "html"));
    json_t *diff = older ? diff_with_file(text->arena, older, document, diag) : NULL;
    json_object_set_new(document, "diff", diff);
    json_object_update(document, extra);
    bool ok = !older || diff || fail_for_memory(diag);
    if (ok && is(format, "text"))
        diff_print(text, diff);
    else if (ok)
        ok = is(format, "html") ? report_page(text, ANALYSIS_PAGE, document, diag)
                                : report_dump(text, document, is(format, "jsonl"), diag);
    json_decref(document);
    return ok;
}

typedef struct Writing {
    const Device *device; // or else
    const Analysis *analysis;
    const char *format, *older;
    Text text;
    Diag diag;
} Writing;

static bool write_report(void *state) {
    Writing *w = state;
    if (w->analysis)
        return analysis_write(&w->text, w->analysis, w->format, w->older, INT32_MAX, NULL,
                              &w->diag);
    if (is(w->format, "text")) {
        device_print(&w->text, w->device);
        return true;
    }
    if (!is(w->format, "json") && !is(w->format, "jsonl"))
        return diag_fail(&w->diag, EAVES_ERROR_ARGUMENT,
                         "format must be text, json or jsonl, not '%s'", w->format);
    json_t *document = device_json(w->text.arena, w->device);
    bool ok = report_dump(&w->text, document, is(w->format, "jsonl"), &w->diag);
    json_decref(document);
    return ok;
}

static eaves_error *report(Writing writing, char **text) {
    Arena arena = {0};
    writing.text.arena = &arena;
    *text = arena_guard(&arena, &writing.diag, write_report, &writing)
                ? strdup(text_string(&writing.text))
                : NULL;
    if (!*text)
        fail_for_memory(&writing.diag);
    arena_free(&arena);
    return error_from_diag(&writing.diag);
}

eaves_error *eaves_device_report(const eaves_device *device, const char *format, char **text) {
    return report((Writing){.device = &device->device, .format = format}, text);
}

eaves_error *eaves_analysis_report(const eaves_analysis *analysis, const char *format,
                                   const char *older, char **text) {
    return report(
        (Writing){.analysis = (const Analysis *)analysis, .format = format, .older = older}, text);
}
