// Counting a thread's hardware events, with Linux's perf_event_open.
#ifndef EAVES_TOOLS_PROFILE_COUNTERS_H
#define EAVES_TOOLS_PROFILE_COUNTERS_H

#include "tools/analyze/analysis.h"

// As in perf_event_attr.
typedef struct EventCode {
    uint32_t type;
    uint64_t config;
} EventCode;

// By Counter.
extern const EventCode hardware_events[COUNTER_COUNT];

// Events that are counted together, so that their ratios hold. Starts zeroed.
typedef struct CounterGroup {
    int count;
    int descriptors[COUNTER_COUNT];
    Counter counters[COUNTER_COUNT];
} CounterGroup;

// For the calling thread, in user mode. The first event is needed, and the others are left out if
// the machine lacks them. Returns NULL, or why nothing can be counted.
const char *counters_open(CounterGroup *group, const EventCode *events);
// The counts so far, by Counter, and NaN for those that are left out. If the group has had to take
// turns with others, they are scaled up.
void counters_read(const CounterGroup *group, double *counts);
void counters_close(CounterGroup *group);

#endif
