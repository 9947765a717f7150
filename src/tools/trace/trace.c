#include "tools/trace/trace.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "tools/trace/study.h"

// `path` may be NULL.
static bool check_path(const char *path, bool directory, Diag *diag) {
    struct stat about;
    if (path && (stat(path, &about) != 0 || access(path, R_OK) != 0))
        return diag_fail(diag, EAVES_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
    return !path || (directory ? S_ISDIR(about.st_mode) : S_ISREG(about.st_mode)) ||
           diag_fail(diag, EAVES_ERROR_IO, "%s is not a %s", path,
                     directory ? "directory" : "file");
}

static bool check_filters(const Scanner *scanner, Diag *diag) {
    const TraceOptions *options = scanner->options;
    if (options->times.count && !scanner_knows_time(scanner))
        return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                         "%s does not give the rate of its timestamps, so --time needs --timer-hz",
                         scanner->input.name);
    Text names = {.arena = scanner->recording.arena};
    LIST_EACH (event, scanner->recording.events) {
        if (matches_any(options->events.items, options->events.count, (*event)->name))
            return true;
        text_printf(&names, "%s%s", names.length ? ", " : "", (*event)->name);
    }
    return !options->events.count ||
           diag_fail(diag, EAVES_ERROR_ARGUMENT, "%s has no event '%s'; it has %s",
                     scanner->input.name, options->events.items[0],
                     names.length ? text_string(&names) : "none");
}

bool trace_open(Trace *trace, const char *path, const TraceOptions *options, Arena *arena,
                Diag *diag) {
    if (!check_path(options->symfs, true, diag) || !check_path(options->kallsyms, false, diag) ||
        !scanner_open(&trace->scanner, path, options, arena, diag) ||
        !check_filters(&trace->scanner, diag))
        return false;
    const char *beside = arena_format(arena, "%s" MODEL_MAP_ENDING, path);
    const char *map_path = options->map ? options->map : access(beside, F_OK) == 0 ? beside : NULL;
    ModelMap *map = map_path ? model_map_read(map_path, arena, diag) : NULL;
    sites_open(&trace->sites, &trace->scanner, map, arena);
    trace->tables = (Tables){.scanner = &trace->scanner, .sites = &trace->sites};
    return map || !map_path;
}

void trace_close(Trace *trace) {
    sites_close(&trace->sites);
    scanner_close(&trace->scanner);
}

json_t *trace_document(Trace *trace, bool for_terminal) {
    enum { TERMINAL_ROWS = 10, DOCUMENT_ROWS = 1000 };
    trace->in_batches = false;
    return study_run(&trace->scanner, &trace->sites, for_terminal ? TERMINAL_ROWS : DOCUMENT_ROWS,
                     trace->scanner.input.diag);
}

bool trace_next_batch(Trace *trace) {
    if (!trace->in_batches)
        scanner_rewind(&trace->scanner);
    tables_read(&trace->tables);
    trace->in_batches = !trace->tables.batch.last;
    if (trace->tables.batch.last)
        trace->tables.batch.warnings = quality_of_reading(&trace->scanner, trace->sites.arena);
    return !diag_failed(trace->scanner.input.diag);
}

typedef struct Export {
    Trace *trace;
    const char *prefix;
    int64_t *rows;
    FileWriter files[EAVES_TRACE_TABLES];
} Export;

static bool write_table(Export *export, int index, Diag *diag) {
    const Tables *tables = &export->trace->tables;
    const eaves_trace_table *table = &tables->batch.tables[index];
    FileWriter *file = &export->files[index];
    size_t skipped = export->rows[index] ? tables->heading_sizes[index] : 0;
    Path path;
    if (!table->rows)
        return true;
    if (!export->rows[index] &&
        !(path_format(&path, diag, "%s-%s.csv", export->prefix, table->name) &&
          file_create(file, path.text, diag)))
        return false;
    export->rows[index] += table->rows;
    return file_append(file, table->csv + skipped, table->size - skipped, diag);
}

static bool write_tables(void *state) {
    Export *export = state;
    Diag *diag = export->trace->scanner.input.diag;
    bool ok;
    do {
        ok = trace_next_batch(export->trace);
        for (int i = 0; i < EAVES_TRACE_TABLES; i++)
            ok = ok && write_table(export, i, diag);
    } while (ok && export->trace->in_batches);
    for (int i = 0; i < EAVES_TRACE_TABLES; i++)
        ok = ok && (!export->rows[i] || file_commit(&export->files[i], diag));
    return ok;
}

bool trace_export(Trace *trace, const char *prefix, int64_t rows[EAVES_TRACE_TABLES]) {
    Export export = {.trace = trace, .prefix = prefix, .rows = rows};
    memset(rows, 0, EAVES_TRACE_TABLES * sizeof *rows);
    trace->in_batches = false;
    bool ok = arena_guard(trace->sites.arena, trace->scanner.input.diag, write_tables, &export);
    for (int i = 0; i < EAVES_TRACE_TABLES; i++)
        file_abandon(&export.files[i]);
    return ok;
}
