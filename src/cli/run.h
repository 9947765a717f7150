// Loading a model and running it once, for the commands that then report on its outputs.
#ifndef EAVES_CLI_RUN_H
#define EAVES_CLI_RUN_H

#include "cli/cli.h"

typedef struct Run {
    Invocation *invocation;
    bool (*report)(const struct Run *run);
    eaves_model *model;
    eaves_context *context;
    int output_count;
    eaves_tensor *outputs;
    double seconds; // of the run alone
} Run;

MUST_USE bool run_once(Invocation *invocation, bool (*report)(const Run *run));

#endif
