// The loop that runs a model on whichever variant takes the inputs. C sessions, Python sessions,
// `eaves run` and `verify` all go through it.
//
// The inputs' names and shapes give the first variant to try. If that run breaks an assumption of
// its code (see compiler/graph/assumptions.h), the failure says which, and the loop goes on to a
// variant that does not make it. The fastest such code comes first, and no variant is tried twice.
#ifndef EAVES_ENGINE_SESSION_VARIANT_RUN_H
#define EAVES_ENGINE_SESSION_VARIANT_RUN_H

#include "engine/session/variant_set.h"

// One run, and how its caller reads, loads and runs the model. Each function gets `state`. A
// failure with EAVES_ERROR_CANCELLED ends the loop at once.
typedef struct VariantRun {
    NamedTensors inputs;
    void *usual; // the model as compiled with the user's options alone, or NULL if there is none
    void *state;
    bool (*survey)(void *state, StringList options, VariantSurvey *survey, Diag *diag);
    void *(*load)(void *state, StringList options, Diag *diag);
    bool (*run)(void *state, void *model, Diag *diag);
    // Optional. Gives an input's elements in the host's memory, where its `data` may be elsewhere.
    void *(*elements)(void *state, int input, Diag *diag);
    // Optional. Sleeps for a moment, while another thread compiles.
    bool (*pause)(void *state, Diag *diag);
} VariantRun;

// A caller may try the usual model first, which is quicker. `diag` then holds that failure.
MUST_USE bool variant_run(VariantSet *set, const VariantRun *run, Diag *diag);

// Adds to a run's failure why no variant could be made for it. Clears `refusal`, and returns false.
bool variant_fail_to_make(Diag *diag, Diag *refusal);

// The other two are for tools that run a model on one set of inputs, and keep no variants.

// Adds to `options` those of the first variant to try. A need of an input that is not given is left
// for the load to report. `source` only says where the model is.
MUST_USE bool variant_choose(const Compilation *source, eaves_options *options,
                             const eaves_named_tensor *inputs, int count, Diag *diag);

// Follows an attempt with the source's options, whose failure `diag` holds. Calls `attempt`, which
// loads the model and runs it, with the options of each further variant.
MUST_USE bool variant_retry(const Compilation *source, NamedTensors inputs,
                            bool (*attempt)(void *state, eaves_options *options), void *state,
                            Diag *diag);

#endif
