// One sampled operation, whether Arm SPE, PEBS or a timer took it.
#ifndef EAVES_TOOLS_TRACE_RECORD_H
#define EAVES_TOOLS_TRACE_RECORD_H

#include <stdbool.h>
#include <stdint.h>

#define BIT(n) (UINT64_C(1) << (n))
#define NO_TIME UINT64_MAX

typedef enum Operation {
    OPERATION_UNKNOWN, // as in a timer's sample
    OPERATION_LOAD,
    OPERATION_STORE,
    OPERATION_BRANCH,
    OPERATION_OTHER,
    OPERATION_COUNT,
} Operation;

// Where a load found its data, nearest first.
typedef enum DataSource {
    SOURCE_L1,
    SOURCE_FILL_BUFFER, // x86: the line was already on its way to L1
    SOURCE_L2,
    SOURCE_PEER, // another core's cache on this chip
    SOURCE_LAST_LEVEL,
    SOURCE_DRAM,
    SOURCE_REMOTE, // another chip's cache or memory
    SOURCE_DEVICE,
    SOURCE_UNKNOWN,
    SOURCE_COUNT,
} DataSource;

// What happened to an operation. The bits are SPE's, and other samples are put in its terms.
enum {
    EVENT_L1_ACCESS = 1 << 2,
    EVENT_L1_MISS = 1 << 3,
    EVENT_TLB_ACCESS = 1 << 4,
    EVENT_TLB_MISS = 1 << 5,
    EVENT_MISPREDICTED = 1 << 7,
    EVENT_LLC_ACCESS = 1 << 8,
    EVENT_LLC_MISS = 1 << 9,
    EVENT_REMOTE = 1 << 10,
    EVENT_L2_ACCESS = 1 << 19,
    EVENT_L2_MISS = 1 << 20,
    EVENT_MODIFIED = 1 << 21, // the line was dirty in the cache that had it
    EVENT_SNOOPED = 1 << 23,
    MEMORY_EVENTS = EVENT_L1_ACCESS | EVENT_L1_MISS | EVENT_TLB_ACCESS | EVENT_TLB_MISS |
                    EVENT_LLC_ACCESS | EVENT_LLC_MISS | EVENT_REMOTE,
};

// The addresses and the counters are in the order of SPE's indices.
typedef enum Field {
    FIELD_PC,
    FIELD_TARGET,
    FIELD_ADDRESS,
    FIELD_PHYSICAL,
    FIELD_PREVIOUS_TARGET,
    FIELD_LATENCY, // cycles from dispatch to completion
    FIELD_ISSUE,   // of those, the wait to issue
    FIELD_TRANSLATION,
    FIELD_EVENTS,
    FIELD_SOURCE,
    FIELD_CONTEXT,
    FIELD_OPERATION, // the class times 256, plus the payload
    FIELD_TIMESTAMP,
    FIELD_COUNT,
} Field;

// Values as they were recorded: SPE's addresses keep their top byte, and its time is in ticks.
typedef struct Fields {
    unsigned present; // a bit for each Field. The others are 0.
    uint64_t at[FIELD_COUNT];
} Fields;

static inline bool has_field(const Fields *fields, Field field) {
    return fields->present >> field & 1;
}

static inline void set_field(Fields *fields, Field field, uint64_t value) {
    fields->present |= 1U << field;
    fields->at[field] = value;
}

typedef struct Record {
    Fields fields;
    bool from_spe;
    int event;             // among the recording's
    int32_t pid, tid, cpu; // -1 where unknown
    uint64_t time;        // nanoseconds on perf's clock; ticks if their rate is unknown; or NO_TIME
    uint64_t period;      // the operations or events that it stands for; 0 if unknown
    uint64_t pc, address; // as the program had them
    int level;            // Arm's exception level; elsewhere 1 in the kernel
    Operation operation;
    int vector_bytes; // of a vector access, as far as the record tells; otherwise 0

    DataSource source;
    const char *source_name; // in the exported tables; NULL if the value has none
    bool source_told;        // by the CPU, and not inferred from the events
    bool from_peer;          // another core's cache had the line, on this chip or another
} Record;

static inline bool is_access(const Record *record) {
    return record->operation == OPERATION_LOAD || record->operation == OPERATION_STORE;
}

#endif
