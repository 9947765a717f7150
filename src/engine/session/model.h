// A loaded model: the runtime's, with the code and weights or the interpreter behind it.
#ifndef EAVES_ENGINE_SESSION_MODEL_H
#define EAVES_ENGINE_SESSION_MODEL_H

#include "base/file.h"
#include "engine/session/oracle.h"
#include "engine/settings.h"
#include "runtime/cuda/model.h"

// A build's two files in memory. A model keeps them, so that it can be saved whatever becomes of
// the files. Starts zeroed.
typedef struct Binary {
    FileMap code, weights; // views of `owned`
    FileMap owned[2];
    Settings settings; // in `arena`
    Arena arena;
} Binary;

// Leaves it zeroed.
void binary_free(Binary *binary);

// Each takes over the binary, the mapping or the oracle, even when it fails and returns NULL.
// `library` is the path of the code, or NULL if that is only in memory. The options say where
// the model runs, and for model_from_code also how it was compiled.
MUST_USE eaves_model *model_from_binary(Binary *binary, const char *library,
                                        const eaves_options *options, Diag *diag);
MUST_USE eaves_model *model_from_code(const char *library, FileMap weights,
                                      const eaves_options *options, Diag *diag);
MUST_USE eaves_model *model_from_oracle(Oracle *oracle, Diag *diag);

// load.c. As eaves_model_load, from the path or the input of a compilation that has not begun.
MUST_USE eaves_model *model_load(Compilation compilation, Diag *diag);

// NULL if the interpreter runs the model.
const Binary *model_binary(const eaves_model *model);

// Fixes those extents of a port that the settings bind. Returns whether there were any.
bool model_bind_dims(const Settings *settings, int rank, int64_t *shape, const char **dim_names);

RtGenerator *model_generator(eaves_model *model);
// The random numbers of one call, which may take several runs on several variants. Those must all
// draw alike, since the numbers may be what chooses the variant. Starts zeroed.
typedef struct Draws {
    bool made;
    uint64_t drawn[2];
} Draws;

// Before a run: it draws afresh, unless an earlier run of the call has drawn.
void context_resume_draws(eaves_context *context, const Draws *draws);
// After a run.
void context_save_draws(const eaves_context *context, Draws *draws);

RtContext *context_runtime(eaves_context *context);
// Like eaves_context_output, but what is on a GPU stays there.
MUST_USE eaves_error *context_output_in_place(const eaves_context *context, int index,
                                              eaves_tensor *output);
// Both are NULL unless the model is on a GPU.
CudaModel *model_cuda(const eaves_model *model);
CudaContext *context_cuda(const eaves_context *context);

#endif
