// What the two halves of the sharing analysis have in common: sharing.c finds the lines and their
// accesses, and sharing_report.c judges them.
#ifndef EAVES_TOOLS_TRACE_SHARING_H
#define EAVES_TOOLS_TRACE_SHARING_H

#include "tools/trace/study.h"

enum { MAX_SUSPECTS = 4096, MAX_TOUCHES = 100000, HINT_BITS = 16 };

// A line is the same in two processes only if the kernel has it, or a shared mapping.
typedef struct LineKey {
    uint64_t space, start;
} LineKey;

typedef struct Accesses {
    uint64_t loads, stores;
    uint64_t peer_loads, remote_peer_loads; // the second are among the first
    uint64_t timed_loads, load_cycles;
} Accesses;

// One instruction of one thread on one CPU, at one offset of a line.
typedef struct Touch {
    int offset;
    int32_t pid, tid, cpu;
    Whereabouts where;
    uint64_t pc, address;
    uint64_t first_time, last_time;
    Accesses accesses;
} Touch;

typedef struct Line {
    LineKey key;
    int number;
    uint64_t physical; // or 0
    bool modified;     // some load found it dirty in another cache
    bool has_sources;  // the CPU told where some load of it was served
    Accesses accesses;
    LIST(Touch *) touches;
} Line;

typedef struct Sharing {
    struct Suspect *suspects; // in the first pass
    int set_bits;
    bool saw_store;
    bool crowded; // touches, or lines that several threads use, were left out for lack of room

    LIST(Line *) lines;
    Table lines_by_key, touches_by_key;
    bool hints[1 << HINT_BITS];
} Sharing;

// A thread, or where threads are not known, a CPU.
static inline int64_t actor_of(int32_t tid, int32_t cpu) {
    return tid >= 0 ? tid : -2 - (int64_t)cpu;
}

void add_accesses(Accesses *sum, const Accesses *more);

#endif
