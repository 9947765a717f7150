// How a recording is to be read, and which of its records count. eaves/trace.h lists the keys.
#ifndef EAVES_TOOLS_TRACE_OPTIONS_H
#define EAVES_TOOLS_TRACE_OPTIONS_H

#include "base/option.h"
#include "tools/trace/sources.h"

typedef struct NumberRange {
    uint64_t first, last;
} NumberRange;

// A filter. An empty list filters nothing out.
typedef LIST(NumberRange) NumberRanges;

// Starts zeroed. A number that is 0 has not been given.
typedef struct TraceOptions {
    bool raw, with_symbols;
    const char *symfs, *kallsyms, *map;
    const CpuModel *cpu_model;
    uint64_t period, timer_hz, access_size, line_size, top;

    NumberRanges times, pids, tids, cpus, latencies;
    StringList symbols, events; // patterns
} TraceOptions;

extern const OptionTable trace_options; // its target is a TraceOptions

// Applies the filters that need nothing but the record.
bool trace_options_admit(const TraceOptions *options, const Record *record);
// Whether `name`, which may be NULL, is one of the patterns or matches one.
bool matches_any(const char *const *patterns, int count, const char *name);

#endif
