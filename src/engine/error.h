// Failures on their way out of the runtime and out of the library.
#ifndef EAVES_ENGINE_ERROR_H
#define EAVES_ENGINE_ERROR_H

#include "base/diag.h"
#include "runtime/runtime.h"

// NULL if nothing has failed. Clears the diagnostic.
MUST_USE eaves_error *error_from_diag(Diag *diag);
MUST_USE eaves_error *error_from_runtime(const RtError *error);

// Moves the error, if there is one, into `diag`. Returns whether there was none.
MUST_USE bool error_to_diag(eaves_error *error, Diag *diag);

// Both return false.
bool fail_as_runtime(Diag *diag, const RtError *error);
bool fail_for_memory(Diag *diag);

#endif
