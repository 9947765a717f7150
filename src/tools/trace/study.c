#include "tools/trace/study.h"

static void add_record(Study *study, const Record *record, Whereabouts where) {
    study->event_samples[record->event]++;
    if (record->time != NO_TIME) {
        study->first_time = record->time < study->first_time ? record->time : study->first_time;
        study->last_time = record->time > study->last_time ? record->time : study->last_time;
    }
    hotspots_add(study, record, where);
    if (!is_access(record))
        return;
    latency_add(study, record);
    bandwidth_add(study, record);
    sharing_add(study, record);
}

static void add_records(Study *study) {
    enum { BATCH = 32 };
    Record records[BATCH];
    scanner_rewind(study->scanner);
    for (int count = BATCH; count == BATCH;) {
        for (count = 0; count < BATCH && scanner_next(study->scanner, &records[count]); count++)
            sharing_expect(study, &records[count]);
        sites_expect(study->sites, records, count);
        Whereabouts where;
        for (int i = 0; i < count; i++)
            if (sites_select(study->sites, &records[i], &where))
                add_record(study, &records[i], where);
    }
}

static void report_totals(Study *study) {
    json_t *document = study->document;
    bool timed = scanner_knows_time(study->scanner) && study->first_time != NO_TIME;
    doc_put(document, "schema_version", json_integer(SCHEMA_VERSION));
    doc_count(document, "records", study->scanner->progress.records);
    doc_count(document, "selected_records", study->total.samples);
    doc_put(document, "start_time",
            timed ? json_real(1e-9 * (double)study->first_time) : json_null());
    doc_put(document, "duration",
            timed ? json_real(1e-9 * (double)(study->last_time - study->first_time)) : json_null());
    doc_counts(study, doc_object(document, "total"), &study->total);
    study->warnings = doc_array(document, "warnings");
}

static bool run(void *state) {
    Study *study = state;
    Scanner *scanner = study->scanner;
    study->event_samples = ARENA_NEW(study->arena, uint64_t, scanner->recording.events.count);
    hotspots_begin(study);
    latency_begin(study);
    bandwidth_begin(study);
    sharing_begin(study);

    add_records(study);
    sharing_inspect(study);
    if (diag_failed(scanner->input.diag))
        return false;

    sites_find_lines(study->sites);
    report_totals(study);
    quality_report(study);
    hotspots_report(study);
    latency_report(study);
    bandwidth_report(study);
    sharing_report(study);
    return true;
}

// The sites have an arena that outlives the analysis's, and either may run out.
static bool run_in_both_arenas(void *state) {
    Study *study = state;
    return arena_guard(study->sites->arena, study->scanner->input.diag, run, study);
}

json_t *study_run(Scanner *scanner, Sites *sites, int top, Diag *diag) {
    enum { USUAL_LINE_SIZE = 64 };
    const TraceOptions *options = scanner->options;
    int line_size = options->line_size ? (int)options->line_size : scanner->recording.line_size;
    Arena arena = {0};
    Study study = {.arena = &arena,
                   .scanner = scanner,
                   .sites = sites,
                   .options = options,
                   .top = options->top ? (int)options->top : top,
                   .line_size = line_size ? line_size : USUAL_LINE_SIZE,
                   .first_time = NO_TIME,
                   .document = json_object()};
    jmp_buf *outer = sites->arena->escape;
    bool ok = arena_guard(&arena, diag, run_in_both_arenas, &study);
    sites->arena->escape = outer; // the inner guard is not undone if control leaves past it
    arena_free(&arena);
    if (ok)
        return study.document;
    json_decref(study.document);
    return NULL;
}
