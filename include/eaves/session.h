// Sessions, which run a model on any inputs that it allows. Part of eaves.h, which is the header to
// include.
//
//     eaves_session_new("model.onnx", NULL, &session);
//     eaves_session_run(session, inputs, count, &results);
//     ... read results->outputs[i].tensor ...
//     eaves_results_free(results);
//
// An eaves_model is one compile. A session compiles further variants of its model when inputs call
// for them: where an input sets a rank, an axis or a scale, where an initializer is fed, and where
// shapes are unusual. It keeps the 16 variants that it used last.
#include "../eaves.h"

#ifndef EAVES_SESSION_H
#define EAVES_SESSION_H

#ifdef __cplusplus
extern "C" {
#endif

// Any number of threads may run one at once. Those that need the same variant share one compile.
typedef struct eaves_session eaves_session;

// As eaves_model_load, but a model that has needs is left for its first run to compile. The session
// copies the options, and later compiles call their callbacks too. A run that has to compile fails
// with EAVES_ERROR_IO if the model's files or the tuning file have changed or gone.
EAVES_API EAVES_MUST_USE eaves_error *
eaves_session_new(const char *path, const eaves_options *options, eaves_session **session);
// The session copies the bytes.
EAVES_API EAVES_MUST_USE eaves_error *eaves_session_new_bytes(const void *bytes, size_t size,
                                                              const eaves_options *options,
                                                              eaves_session **session);
// No run may be under way. Results stay valid.
EAVES_API void eaves_session_free(eaves_session *session);

// Only the library makes one, so later versions may add fields at the end.
typedef struct eaves_results {
    int count;
    const eaves_named_tensor *outputs; // all of them, in the model's order
} eaves_results;

// `inputs` has each of the model's inputs, and any of its overridable initializers, in any order.
// They and the outputs are in the host's memory. `*results` is NULL on failure.
EAVES_API EAVES_MUST_USE eaves_error *eaves_session_run(eaves_session *session,
                                                        const eaves_named_tensor *inputs, int count,
                                                        eaves_results **results);
EAVES_API void eaves_results_free(eaves_results *results);

#ifdef __cplusplus
}
#endif

#endif
