// From a graph to a model that runs in this process, without the cache.
#ifndef EAVES_ENGINE_SESSION_JIT_H
#define EAVES_ENGINE_SESSION_JIT_H

#include "engine/artifact/build.h"

// Runs pipeline_compile on the graph, then the C compiler, and loads the result. `threads` is 0
// for the default. The model does not refer to the graph; free it with eaves_model_free. NULL on
// failure.
MUST_USE eaves_model *jit_compile(Graph *graph, const PipelineOptions *options, int threads,
                                  Diag *diag);
// The same with the number of the GPU, if the target is one. Above, it is 0.
MUST_USE eaves_model *jit_compile_on(Graph *graph, const PipelineOptions *options, int threads,
                                     int gpu_number, Diag *diag);
// The same for code that has been generated. The build needs no `cc` and no `directory`.
MUST_USE eaves_model *jit_load(Build build, int threads, Diag *diag);

#endif
