// The part of `eaves profile` that samples the model through Linux perf.
#ifndef EAVES_CLI_RECORD_H
#define EAVES_CLI_RECORD_H

#include "cli/report.h"
#include "compiler/pipeline.h"
#include "engine/session/execution.h"

// --spe, --cpu-clock, and what goes with them.
extern const OptionTable record_options;

// For Command.check.
MUST_USE bool record_check(Invocation *invocation);
// Fails, before any time is spent, if what is wanted cannot be done here.
MUST_USE bool record_is_possible(const Invocation *invocation);

// If that is wanted, samples the model for about `seconds`, and prints the
// recording's warnings. `*extra` then has the report of `eaves trace` as its member "trace", and
// the caller frees it.
MUST_USE bool record_model(Invocation *invocation, const struct Executable *executable,
                           Execution *execution, double seconds, json_t **extra);
// Adds that report, if there is one, to the profile's text or page.
void record_show(const Invocation *invocation, Text *text, const json_t *extra);

#endif
