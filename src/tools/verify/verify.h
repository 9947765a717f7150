// What the parts of eaves_verify share.
//
// verify.c runs the levels, inputs.c settles what they are fed, and search.c finds
// the node at which a difference starts.
#ifndef EAVES_TOOLS_VERIFY_VERIFY_H
#define EAVES_TOOLS_VERIFY_VERIFY_H

#include "engine/compilation.h"
#include "engine/session/execution.h"
#include "tools/measure/compare.h"

// All work is done under a guard on `arena`, which ends up owning the result.
typedef struct Verifier {
    Arena *arena;
    Diag *diag;
    Compilation source; // never opened: it says where the model is
    const eaves_options *options;
    const eaves_verify_request *request;
    int input_count, output_count;
    eaves_tensor *inputs;
    const eaves_tensor **expected; // for each output; NULL where none is given

    // What the arena does not own. It is kept here so that it is freed however the work ends.
    Compilation compilation;
    eaves_model *interpreter, *trial;
    eaves_context *context;
    Execution execution;
    eaves_options *variant; // the caller's options, with what the given inputs add
} Verifier;

// verify.c

// Fails unless `levels` suits an eaves_verify_request.
MUST_USE bool verify_check_levels(const char *levels, Diag *diag);

// Imports the model afresh into `compilation`, and fixes its arithmetic. NULL on failure.
MUST_USE Graph *verify_import(Verifier *v);
// Turns what was imported into a model that the interpreter runs. NULL on failure.
MUST_USE eaves_model *verify_interpreter(Verifier *v);
// Runs `trial` on the inputs, and frees it. NULL if that fails, or if `trial` is NULL.
MUST_USE eaves_tensor *verify_run_trial(Verifier *v, double *seconds);
// Frees the data of a run's outputs.
void verify_release(Verifier *v, const eaves_tensor *outputs, int count);

// inputs.c

// Sets `inputs` and `expected` from the request, and checks them against `interpreter`.
MUST_USE bool verify_settle_tensors(Verifier *v);

// search.c

// Looks for the first node that differs from the interpreter when compiled with `options`. Leaves
// the mismatch as it is if showing the nodes' results makes the difference vanish.
MUST_USE bool verify_search(Verifier *v, const eaves_options *options, eaves_mismatch *mismatch);

#endif
