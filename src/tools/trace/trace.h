// An open recording, and what can be made of it. eaves/trace.h is a thin layer over this.
#ifndef EAVES_TOOLS_TRACE_TRACE_H
#define EAVES_TOOLS_TRACE_TRACE_H

#include "tools/report/json.h"
#include "tools/trace/tables.h"

#define TRACE_PAGE "tools/trace/page.js"

// Starts zeroed, is used under a guard on the arena that it is opened with, and does not move.
typedef struct Trace {
    Scanner scanner;
    Sites sites;
    Tables tables;
    bool in_batches; // the scanner is where the last batch ended
} Trace;

// `options` and `diag` are kept. Whatever the result, the trace may then be closed.
MUST_USE bool trace_open(Trace *trace, const char *path, const TraceOptions *options, Arena *arena,
                         Diag *diag);
void trace_close(Trace *trace);

// The report, which the caller frees; NULL on failure. For a terminal its lists are shorter.
MUST_USE json_t *trace_document(Trace *trace, bool for_terminal);
// The report as text, but for its warnings.
void trace_print(Text *text, const json_t *document);

MUST_USE bool trace_next_batch(Trace *trace);
// Sets `rows` for each table. One with no rows gets no file.
MUST_USE bool trace_export(Trace *trace, const char *prefix, int64_t rows[EAVES_TRACE_TABLES]);

#endif
