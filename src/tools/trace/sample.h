// perf's ordinary samples, PEBS included, whose layout each event's `sample_type` selects.
#ifndef EAVES_TOOLS_TRACE_SAMPLE_H
#define EAVES_TOOLS_TRACE_SAMPLE_H

#include "tools/trace/recording.h"

// False if the sample is too short for its event, or belongs to none.
MUST_USE bool sample_read(const Recording *recording, const Entry *entry, Record *record);

// What the kernel's other entries end in. Where they do not, the time is 0 and the rest -1.
typedef struct Stamp {
    int32_t pid, tid, cpu;
    uint64_t time;
} Stamp;

Stamp stamp_of(const Recording *recording, Cursor body);

#endif
