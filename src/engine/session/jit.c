#include "engine/session/jit.h"

#include "engine/session/model.h"

typedef struct Generating {
    Graph *graph;
    const PipelineOptions *options;
    Compiled compiled;
    Diag *diag;
} Generating;

static bool generate(void *state) {
    Generating *job = state;
    return pipeline_compile(job->graph, job->options, &job->compiled, job->diag);
}

eaves_model *jit_load(Build build, int threads, Diag *diag) {
    CCompiler cc;
    Path directory, code, weights_path;
    if (!cc_find(&cc, diag) || !build_make_scratch(&directory, diag))
        return NULL;
    build.cc = &cc;
    build.directory = directory.text;
    FileMap weights;
    const eaves_options options = {.threads = threads, .gpu_number = build.gpu_number};
    bool built = build_run(&build, diag) &&
                 path_format(&code, diag, "%s/" BUILD_CODE, directory.text) &&
                 path_format(&weights_path, diag, "%s/" BUILD_WEIGHTS, directory.text) &&
                 file_map(weights_path.text, &weights, diag);
    eaves_model *model = built ? model_from_code(code.text, weights, &options, diag) : NULL;
    file_remove_tree(directory.text);
    return model;
}

eaves_model *jit_compile_on(Graph *graph, const PipelineOptions *options, int threads,
                            int gpu_number, Diag *diag) {
    Generating job = {.graph = graph, .options = options, .diag = diag};
    if (!build_check_target(options->target, diag) ||
        !arena_guard(graph->arena, diag, generate, &job))
        return NULL;
    return jit_load((Build){.compiled = &job.compiled,
                            .arena = graph->arena,
                            .weights_id = {{options->weights_id[0], options->weights_id[1]}},
                            .gpu_number = gpu_number},
                    threads, diag);
}

eaves_model *jit_compile(Graph *graph, const PipelineOptions *options, int threads, Diag *diag) {
    return jit_compile_on(graph, options, threads, 0, diag);
}
