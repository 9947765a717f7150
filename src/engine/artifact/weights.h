// Writing the weight file that the runtime reads.
#ifndef EAVES_ENGINE_ARTIFACT_WEIGHTS_H
#define EAVES_ENGINE_ARTIFACT_WEIGHTS_H

#include "base/file.h"
#include "base/hash.h"
#include "compiler/pipeline.h"

typedef struct WeightsJob {
    const Compiled *compiled;
    Arena *arena; // the one that `compiled` is in
    Hash id;
    FileWriter *file;
    // Called after each tensor, with the share that is written. Fails to stop the job.
    bool (*tick)(void *state, int percent);
    void *state;
    Diag *diag;
} WeightsJob;

// Holds one packed tensor in memory at a time.
MUST_USE bool weights_write(const WeightsJob *job);

#endif
