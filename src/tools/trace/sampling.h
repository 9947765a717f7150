// Runs a model while perf samples it, and leaves the recording and the model's map side by side.
#ifndef EAVES_TOOLS_TRACE_SAMPLING_H
#define EAVES_TOOLS_TRACE_SAMPLING_H

#include "base/file.h"
#include "engine/options.h"
#include "engine/session/execution.h"
#include "tools/trace/recorder.h"

// Starts zeroed but for the first seven members. Closed with sampling_close, whatever happens.
typedef struct Sampling {
    SamplingMode mode;
    double seconds;
    const char *path; // of the recording; if NULL, sampling_run picks one that lasts until closing
    const char *model;
    const struct Executable *executable; // that the running model was compiled from
    Execution *execution;                // it has run before, so its threads and memory exist
    const Progress *progress;

    Path directory;
    const char *partial;
    Recorder recorder;
} Sampling;

// Works under a guard on the arena.
MUST_USE bool sampling_run(Sampling *sampling, Arena *arena, Diag *diag);
void sampling_close(Sampling *sampling);

#endif
