// Where each kernel's schedule comes from: the compiler's choice, then what is written on an
// operation, then what is given for the kernel by name.
#ifndef EAVES_COMPILER_SCHEDULING_H
#define EAVES_COMPILER_SCHEDULING_H

#include "compiler/pipeline.h"
#include "compiler/schedule/schedule.h"

// One checked schedule for each kernel, or NULL.
Schedule *scheduling_run(const Program *program, const PipelineOptions *options, Diag *diag);

// Adds a warning for each written schedule that no kernel follows.
void scheduling_warn(const Program *program, Compiled *compiled);

#endif
