// One work item with its tensors in memory, ready to be run any number of times.
#ifndef EAVES_TOOLS_BENCH_TRIAL_H
#define EAVES_TOOLS_BENCH_TRIAL_H

#include "tools/bench/experiment.h"
#include "tools/measure/runner.h"

typedef struct Call {
    const Action *action;
    Routine *routine;
    eaves_bench_function *function; // if set, it stands in for the routine
    eaves_tensor *inputs;
    Execution execution;       // opened by the first run
    bool fetches;              // the shape of an output depends on data
    eaves_tensor *gpu_outputs; // set if it runs on a GPU, and is no oracle
} Call;

// A tensor's copy on a GPU.
typedef struct Mirror {
    void *data; // NULL if it has none
    bool current;
    // Its shape depends on data, so it passes from call to call through the host.
    bool data_dependent;
} Mirror;

// The first expectation that does not hold.
typedef struct Mismatch {
    const Action *expectation;       // NULL if all do
    int64_t first, differing, count; // of elements. None differs if the shapes do
} Mismatch;

// Lives in the experiment's scratch arena.
typedef struct Trial {
    Experiment *e;
    const WorkItem *item;
    const Case *written;
    eaves_tensor *tensors;
    Call *calls; // for each action
    // Each buffer is a heap block of its own that is never freed, so that AddressSanitizer sees
    // the smallest overrun. For a process that is about to end.
    bool separate_blocks;
    Mismatch mismatch;

    // For a GPU.
    Mirror *mirrors; // for each tensor
    DeviceHeap heap;
    CUstream stream;          // of all the calls; NULL if they are on the CPU
    CudaStopwatch *stopwatch; // made by the timer
} Trial;

// What a run of the case does besides its calls and its expectations.
typedef enum Pass {
    PASS_FIRST,  // everything, on outputs that are first filled with a marker byte
    PASS_SECOND, // nothing more, on outputs with another marker
    PASS_TIMED,  // everything that the case has written
} Pass;

// The item's routines are compiled.
Trial *trial_new(Experiment *e, const WorkItem *item);
void trial_close(Trial *trial);

// An expectation that does not hold ends the run and sets `mismatch`, which is no failure here.
MUST_USE bool trial_run(Trial *trial, Pass pass);
// Where the calls find a tensor.
void *trial_operand(const Trial *trial, int tensor);
// Of the last level before the calls' memory; 0 if it is not known.
int64_t trial_cache_bytes(const Trial *trial);
// Runs one call on its `inputs` as they stand. On a GPU it is only queued.
MUST_USE bool trial_call(Trial *trial, Call *call);
// Sets `mismatch` from the tensors as they stand.
void trial_check(Trial *trial);

// gpu.c

// The call's execution is open.
MUST_USE bool gpu_open_call(Trial *trial, Call *call);
// As part of a pass: with the copies to the GPU that it needs, and those of its results back.
MUST_USE bool gpu_run_call(Trial *trial, Call *call, bool marked);
MUST_USE bool gpu_queue_call(Trial *trial, Call *call);
// These two do nothing on the CPU. The first waits even after a failure, which `ok` passes on.
MUST_USE bool gpu_wait(Trial *trial, bool ok);
MUST_USE bool gpu_fetch_results(Trial *trial);

#endif
