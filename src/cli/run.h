// Loading a model and running it once, for the commands that then report on its outputs.
#ifndef EAVES_CLI_RUN_H
#define EAVES_CLI_RUN_H

#include "cli/cli.h"
#include "engine/session/execution.h"
#include "engine/session/model.h"
#include "engine/session/variant_run.h"
#include "tools/measure/feed.h"

typedef struct Run {
    Invocation *invocation;
    bool random_inputs; // draw those that are not given
    bool (*report)(const struct Run *run);
    Feed feed;
    NamedTensors given;     // the inputs that came from files
    eaves_options *options; // of the variant that is being tried
    Draws draws;
    eaves_model *model;
    Execution execution;
} Run;

// Makes `feed` that of the --input options, and loads the model for it, showing progress. The
// caller frees `*model`.
MUST_USE bool run_load(Invocation *invocation, Feed *feed, eaves_model **model);

MUST_USE bool run_once(Invocation *invocation, bool random_inputs, bool (*report)(const Run *run));

#endif
