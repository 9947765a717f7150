// All that a perf.data file says besides its samples: the events, the machine, the tasks, and what
// was lost. It is gathered in one pass, before any sample is read.
#ifndef EAVES_TOOLS_TRACE_RECORDING_H
#define EAVES_TOOLS_TRACE_RECORDING_H

#include "tools/trace/container.h"
#include "tools/trace/tasks.h"

enum { MAX_CPUS = 1 << 13, MAX_EVENTS = 1 << 16, MAX_EVENT_IDS = 1 << 20 };

// What perf was asked to count: the useful parts of a perf_event_attr.
typedef struct PerfEvent {
    const char *name;
    int number;
    uint32_t type;
    uint64_t config, config1, config2;
    uint64_t period; // 0 if it was sampled at a frequency
    uint64_t sample_type, read_format, branch_type;
    int user_registers, interrupt_registers;
    bool stamps_all; // other entries than samples end in a thread, a time and a CPU
    bool monotonic;  // its clock is CLOCK_MONOTONIC
} PerfEvent;

// From ticks of the CPU's timer to perf's clock.
typedef struct TimeConversion {
    bool known, wraps;
    uint64_t shift, multiplier, zero, cycles, mask;
} TimeConversion;

typedef struct MemoryNode {
    int node;
    Cursor blocks; // a bit for each block of physical memory that it holds
} MemoryNode;

typedef struct Losses {
    uint64_t samples, records;     // that the kernel could not write
    uint64_t collisions, overruns; // buffers of SPE data in which samples collided, or did not fit
    uint64_t malformed;            // entries too short for their type
} Losses;

typedef struct Recording {
    Arena *arena;
    LIST(PerfEvent *) events;
    Table events_by_id;
    Tasks tasks;
    Losses losses;
    uint64_t sample_count; // of the ordinary kind
    bool features_missing;

    const char *host, *kernel, *perf_version, *arch, *cpu; // NULL where not recorded
    int line_size;                                         // likewise 0
    uint64_t midr;                                         // of some CPU
    uint64_t *midrs;                                       // by CPU
    int *nodes;                                            // by CPU: its NUMA node, or -1
    uint64_t memory_block_size;
    LIST(MemoryNode) memory_nodes;

    uint32_t trace_kind; // of AUXTRACE data; 0 if there is none
    uint64_t trace_bytes;
    uint64_t spe_type; // the type of SPE's event
    TimeConversion conversion;
} Recording;

enum { TRACE_KIND_SPE = 4 };

Recording recording_new(Arena *arena);
MUST_USE bool recording_read(Recording *recording, Container *container);

// Reads one of perf's "features", the facts about the machine and the run.
void recording_read_feature(Recording *recording, uint64_t feature, Cursor body);
void recording_read_build_id(Recording *recording, uint16_t misc, Cursor body);

// NULL if there is no such event.
PerfEvent *recording_event(const Recording *recording, uint64_t id);
// The NUMA node of a CPU, or of a physical address; or -1.
int recording_cpu_node(const Recording *recording, int32_t cpu);
int recording_memory_node(const Recording *recording, uint64_t physical);
uint64_t recording_time(const Recording *recording, uint64_t ticks);

// Reads a list such as "0-3,8", a range at a time. False at its end, or where it is malformed.
bool take_range(const char **list, uint64_t *first, uint64_t *last);

#endif
