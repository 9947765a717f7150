// Watching a trial's launches: what each was given, and, outside the score, how long it took.
#ifndef EAVES_TOOLS_BENCH_LAUNCHES_H
#define EAVES_TOOLS_BENCH_LAUNCHES_H

#include "tools/bench/timer.h"

// Runs the trial's second pass, and sets "launches" and "physical_dispatches_per_operation".
MUST_USE bool launches_record(Trial *trial, json_t *record);
// Runs one more batch with a clock around each launch. Gives "profile_replay", or NULL on failure.
MUST_USE json_t *launches_profile(Timer *timer);

#endif
