// The four analyses. Each is fed the selected records one at a time, in a bounded amount of memory,
// and then writes its part of the report's JSON document.
#ifndef EAVES_TOOLS_TRACE_STUDY_H
#define EAVES_TOOLS_TRACE_STUDY_H

#include "tools/report/json.h"
#include "tools/trace/sites.h"

typedef struct Study {
    Arena *arena;
    Scanner *scanner;
    Sites *sites;
    const TraceOptions *options;
    int top; // the most rows of a ranked list
    int line_size;

    Counts total;
    uint64_t *event_samples;
    uint64_t first_time,
        last_time; // of the selected records; first_time is NO_TIME if none has one
    struct Hotspots *hotspots;
    struct Latencies *latencies;
    struct Bandwidth *bandwidth;
    struct Sharing *sharing;

    json_t *document, *warnings;
} Study;

// The whole report, which the caller frees; NULL on failure. `top` is used unless the options set
// it.
MUST_USE json_t *study_run(Scanner *scanner, Sites *sites, int top, Diag *diag);

// hotspots.c: `hotspots`, `lines`, `instructions`, `threads`, `nodes` and `tensors`.
void hotspots_begin(Study *study);
void hotspots_add(Study *study, const Record *record, Whereabouts where);
void hotspots_report(Study *study);

// latency.c: `data_sources`.
void latency_begin(Study *study);
void latency_add(Study *study, const Record *record);
void latency_report(Study *study);

// bandwidth.c: `bandwidth`.
void bandwidth_begin(Study *study);
void bandwidth_add(Study *study, const Record *record);
void bandwidth_report(Study *study);

// sharing.c: `shared_lines` and `sharing`. The first pass picks the suspects, and if there are any,
// sharing_inspect reads the recording again to see all that touched them.
void sharing_begin(Study *study);
void sharing_expect(const Study *study, const Record *record); // as sites_expect
void sharing_add(Study *study, const Record *record);
void sharing_inspect(Study *study);
void sharing_report(Study *study);

// quality.c: `recording`, `problems`, and the warnings that they call for.
void quality_report(Study *study);
// A line for each warning about the reading alone, once the scanner has come to the end.
const char *quality_of_reading(Scanner *scanner, Arena *arena);
// Whether the hardware was told to keep only slow or eventful operations.
bool hardware_filters_samples(const Scanner *scanner);

// document.c: the parts of the document that recur.

void study_warn(Study *study, const char *format, ...) PRINTF_LIKE(2, 3);
// These take over `value`.
void doc_put(json_t *object, const char *key, json_t *value);
json_t *doc_append(json_t *array, json_t *value);
void doc_count(json_t *object, const char *key, uint64_t count);
// A negative number is not known.
void doc_id(json_t *object, const char *key, int64_t number);
void doc_address(json_t *object, const char *key, uint64_t address);
json_t *doc_array(json_t *object, const char *key);
json_t *doc_object(json_t *object, const char *key);

typedef enum Detail { BY_FUNCTION, BY_LINE, BY_INSTRUCTION } Detail;
void doc_site(Study *study, json_t *row, const Site *site, Detail detail);
void doc_kernels(Study *study, json_t *row, const Choice *kernels);
void doc_tensors(Study *study, json_t *row, const Choice *tensors);
void doc_thread(Study *study, json_t *row, int32_t pid, int32_t tid);
void doc_counts(Study *study, json_t *row, const Counts *counts);

#endif
