// Deployment, behind eaves_deploy: the runtime, the generated code and a small interface, pasted
// into one C file.
#ifndef EAVES_ENGINE_ARTIFACT_DEPLOY_H
#define EAVES_ENGINE_ARTIFACT_DEPLOY_H

#include "base/diag.h"

// Fails with EAVES_ERROR_ARGUMENT unless `name` can start the names of the files and functions.
MUST_USE bool deploy_check_name(const char *name, Diag *diag);

#endif
