// Linux perf, run as a child that samples this process, and only while it is told to.
#ifndef EAVES_TOOLS_TRACE_RECORDER_H
#define EAVES_TOOLS_TRACE_RECORDER_H

#include <stdint.h>

#include "engine/toolchain/process.h"

// Starts zeroed, which is the timer at its usual period.
typedef struct SamplingMode {
    bool spe;
    uint64_t period; // in operations for SPE, and otherwise in nanoseconds
    // SPE's filters. With none of the three kinds, it keeps every operation.
    bool loads, stores, branches;
    uint64_t min_latency;
} SamplingMode;

// Fails if the mode is SPE and this machine has none.
MUST_USE bool sampling_is_possible(const SamplingMode *mode, Diag *diag);
// The time, on the clock that the mode's samples will carry.
uint64_t sampling_clock(const SamplingMode *mode);

// Starts zeroed.
typedef struct Recorder {
    Process perf;
    bool connected;
    int control;
} Recorder;

// Returns once sampling has begun. perf writes `path`, and its messages go to `log`.
MUST_USE bool recorder_start(Recorder *recorder, const SamplingMode *mode, const char *path,
                             const char *log, Arena *arena, Diag *diag);
// Returns once the file is whole.
MUST_USE bool recorder_finish(Recorder *recorder, Diag *diag);
// Safe in any state.
void recorder_close(Recorder *recorder);

#endif
