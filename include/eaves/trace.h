// Hardware samples: perf.data files and Arm SPE. Part of eaves.h, which is the header to include.
//
//     eaves_trace *trace = eaves_trace_new();
//     eaves_trace_set(trace, "min-latency", "100");
//     eaves_trace_open(trace, "perf.data");
//     eaves_trace_report(trace, "json", &text);
//     eaves_trace_free(trace);
#include "../eaves.h"

#ifndef EAVES_TRACE_H
#define EAVES_TRACE_H

#ifdef __cplusplus
extern "C" {
#endif

// One recording, for one thread at a time. After an error it can only be freed.
typedef struct eaves_trace eaves_trace;

// NULL if memory has run out.
EAVES_API eaves_trace *eaves_trace_new(void);
EAVES_API void eaves_trace_free(eaves_trace *trace);

// Comes before eaves_trace_open. Each key is an option of `eaves trace`, without its dashes.
//
// key               value
// "raw"             "true" or "1" for a bare stream of SPE packets
// "symfs"           a directory that holds the recorded machine's files
// "kallsyms"        a copy of its /proc/kallsyms
// "map"             the map of a model's run; by default PATH.map.json, if that exists
// "cpu-model"       whose numbering of data sources applies, such as "neoverse-n1"
// "period"          operations for each sample, in place of the recorded number
// "timer-hz"        the rate of SPE's timestamps, where the recording does not give it
// "access-size"     the bytes of each load and store
// "line-size"       the bytes of a cache line
// "top"             the most rows in each ranked list of a report
// "export-symbols"  "true" or "1" adds the column `symbol` to the tables
//
// Filters. A record must pass each key that is set, by any of its values.
//
// "time"                        "START,END" in seconds on perf's clock; either may be left out
// "pid", "tid", "cpu"           numbers and ranges, as in "0,4-7"
// "symbol"                      a function or a model's node, or a shell pattern for them
// "event"                       likewise, an event
// "min-latency", "max-latency"  cycles
EAVES_API EAVES_MUST_USE eaves_error *eaves_trace_set(eaves_trace *trace, const char *key,
                                                      const char *value);

// "-" is the standard input. A recording that is only damaged or cut off opens, and its report
// says so.
EAVES_API EAVES_MUST_USE eaves_error *eaves_trace_open(eaves_trace *trace, const char *path);

// The four analyses, as "text", "json" or "html". Sets `*text` to a string that the caller passes
// to free(), or to NULL on failure.
EAVES_API EAVES_MUST_USE eaves_error *eaves_trace_report(eaves_trace *trace, const char *format,
                                                         char **text);

// The records as the three tables of Arm's spe-parser: "ldst", "br" and "other".

enum { EAVES_TRACE_TABLES = 3 };

// Writes PREFIX-ldst.csv, PREFIX-br.csv and PREFIX-other.csv, but for a table with no rows.
EAVES_API EAVES_MUST_USE eaves_error *eaves_trace_export_csv(eaves_trace *trace,
                                                             const char *prefix);

typedef struct eaves_trace_table {
    const char *name;
    const char *csv; // the line of column names, and then the rows
    size_t size;
    int64_t rows;
} eaves_trace_table;

// Only the library makes one, so later versions may add fields at the end.
typedef struct eaves_trace_batch {
    eaves_trace_table tables[EAVES_TRACE_TABLES];
    int last;             // nonzero if no record is left
    const char *warnings; // in the last: a line for each thing that was lost or guessed
} eaves_trace_batch;

// The next few megabytes of the tables, valid until the trace is next used. After the last batch,
// a report or an export, it starts again from the first record.
EAVES_API EAVES_MUST_USE eaves_error *eaves_trace_next_batch(eaves_trace *trace,
                                                             const eaves_trace_batch **batch);

#ifdef __cplusplus
}
#endif

#endif
