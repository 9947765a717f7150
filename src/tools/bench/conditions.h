// The state of the machine around a measurement: clocks, other load, throttling, and threads of
// this process that still spin. What a kernel does not tell counts as zero.
#ifndef EAVES_TOOLS_BENCH_CONDITIONS_H
#define EAVES_TOOLS_BENCH_CONDITIONS_H

#include <stdbool.h>
#include <stdint.h>

// Of all this process's threads.
double cpu_seconds(void);

// Tallies that only grow. All but the last are in seconds.
typedef struct Tallies {
    double wall, own_cpu;
    double busy, idle; // summed over the machine's CPUs
    double stolen;     // by the hypervisor, likewise
    double waited;     // by this thread, for a CPU
    double throttlings;
} Tallies;

// `root` is "" except in tests.
Tallies tallies_read(const char *root);

typedef struct Conditions {
    double other_load;   // the share of the machine's CPU time that other programs took
    double waited_share; // of the time, this thread was ready but had no CPU
    bool busy, throttled;
} Conditions;

Conditions conditions_between(const Tallies *before, const Tallies *after);

// Waits until no other thread of this process is running, since a thread pool that spins after its
// work would take a core from whatever is timed next. False if one still is after a second.
bool wait_for_other_threads(void);

#endif
