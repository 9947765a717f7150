// Timing a candidate that has passed the gate, one batch of logical operations at a time.
#ifndef EAVES_TOOLS_BENCH_TIMER_H
#define EAVES_TOOLS_BENCH_TIMER_H

#include "tools/bench/conditions.h"
#include "tools/bench/trial.h"
#include "tools/measure/statistics.h"

enum { FEW_SAMPLES = 10 };

// Copies of the tensors that the calls read and do not make, so that each operation finds its
// inputs out of the caches.
typedef struct Ring {
    char *sets; // on the device that runs the calls
    int64_t count, next;
    size_t set_bytes;
    int64_t *offsets; // for each of the case's tensors, within a set; -1 if it is not in one
} Ring;

// Lives in the experiment's scratch arena.
typedef struct Timer {
    Candidate *candidate;
    Ring ring;
    // Nanoseconds for each operation, from every `stride`th batch, so that there are never too
    // many.
    LIST(double) samples;
    int64_t batch_count, stride;
    double least, most; // of all batches, likewise
    double wall, cpu;   // seconds, over those batches
    // On a GPU, nanoseconds for each operation by its timestamps, from batches outside the score.
    LIST(double) device_samples;
    double device_p50; // once it is recorded; otherwise 0
} Timer;

// After a failure of any of these, the error is the candidate's.

// These three come first, in this order. Among `timers`, those that are not open are zeroed.
MUST_USE bool timer_open(Timer *timer, Candidate *candidate);
void timers_fill_rings(const Timer *timers, int count);
MUST_USE bool timer_warm_up(Timer *timer);
// Runs one batch, and leaves it out of the score.
MUST_USE bool timer_batch(Timer *timer, double *nanoseconds);
// Scores batches until there have been `batches` of them and `seconds` have passed, and gives
// their median in nanoseconds for each operation. It stops early at a missed expectation. On a GPU,
// further batches then give its own times.
MUST_USE bool timer_run(Timer *timer, int64_t batches, double seconds, double *median);
// Drops the score so far.
void timer_reset(Timer *timer);

// measure.c

// Rechecks the candidate, and records its score. `unsettled` says that threads kept spinning.
MUST_USE bool timer_record(Timer *timer, const Conditions *conditions, bool unsettled);
json_t *distribution_json(Distribution distribution);
// Appends "CODE: MESSAGE".
void warning_add(Arena *arena, json_t *warnings, const char *code, const char *format, ...)
    PRINTF_LIKE(4, 5);

#endif
