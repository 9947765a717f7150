// eaves_emit: a model at one stage of its way to machine code, as text.
#ifndef EAVES_ENGINE_ARTIFACT_EMIT_H
#define EAVES_ENGINE_ARTIFACT_EMIT_H

#include "base/diag.h"

// The last stage of the command line's driver. It has no text: the caller loads and runs the model.
#define EMIT_JIT "jit"

// Accepts EMIT_JIT too.
MUST_USE bool emit_check_stage(const char *name, Diag *diag);

#endif
