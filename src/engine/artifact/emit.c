#include "engine/artifact/emit.h"

#include <string.h>

#include "compiler/import/text/text.h"
#include "compiler/render/mlir/render.h"
#include "engine/artifact/build.h"
#include "engine/compilation.h"
#include "engine/error.h"

typedef struct Emission {
    eaves_options options; // the caller's, whose memory they borrow
    Compilation compilation;
    Workloads workloads;
    Text text;
    Path directory; // for the C compiler's files; empty if none was made
    CcJob job;
} Emission;

static bool print_graph(void *state) {
    Emission *emission = state;
    if (emission->workloads.cases.count)
        text_print_program(&emission->text, &emission->workloads);
    else
        text_print_graph(&emission->text, emission->compilation.model.graph);
    return true;
}

static bool print_kernels(void *state) {
    Emission *emission = state;
    pipeline_print_kernels(&emission->text, &emission->compilation.compiled);
    return true;
}

static bool print_host(void *state) {
    Emission *emission = state;
    host_print(&emission->text, emission->compilation.compiled.host);
    return true;
}

static bool print_loops(void *state) {
    Emission *emission = state;
    const Outline *outline = &emission->compilation.compiled.executable->program->outline;
    if (outline->controls.count)
        return diag_fail(emission->compilation.diag, EAVES_ERROR_UNSUPPORTED,
                         "the stage 'mlir-memref' does not support branches, loops or shapes that "
                         "depend on data, which node '%s' needs",
                         outline->controls.items[0]->origin);
    render_mlir(&emission->text, emission->compilation.compiled.host);
    return true;
}

static bool print_c(void *state) {
    Emission *emission = state;
    emission->text = build_one_file(emission->text.arena, &emission->compilation.compiled.source);
    return true;
}

static bool print_cuda(void *state) {
    Emission *emission = state;
    const Source *source = &emission->compilation.compiled.source;
    text_append(&emission->text, source->open);
    LIST_EACH (kernel, source->kernels)
        text_append(&emission->text, *kernel);
    text_append(&emission->text, source->close);
    return true;
}

// `ending` tells the compiler what to make.
static bool translate_c(Emission *emission, const CCompiler *cc, const char *ending) {
    Compilation *compilation = &emission->compilation;
    Arena *arena = compilation->arena;
    Diag *diag = compilation->diag;
    Path directory;
    if (!build_make_scratch(&directory, diag))
        return false;
    emission->directory = directory;
    // Through stdin, so that the output does not name a temporary file.
    CcJob *job = &emission->job;
    job->standard_input = arena_format(arena, "%s/model.c", directory.text);
    job->output = arena_format(arena, "%s/model%s", directory.text, ending);
    Text source = build_one_file(arena, &compilation->compiled.source);
    if (!file_write(job->standard_input, source.chars, source.length, diag) ||
        !cc_start(cc, job, arena, diag))
        return false;
    for (; job->process.id; process_pause()) {
        if (!progress_report(&compilation->options->progress, "compiling", 0, 1, diag) ||
            !cc_poll(cc, job, diag))
            return false;
    }
    FileMap output = {0};
    if (!file_map(job->output, &output, diag))
        return false;
    text_append_bytes(&emission->text, output.bytes, output.size);
    file_unmap(&output);
    return true;
}

static bool print_llvm(void *state) {
    Emission *emission = state;
    CCompiler cc;
    return cc_find_clang(&cc, emission->compilation.diag) && translate_c(emission, &cc, ".ll");
}

static bool print_asm(void *state) {
    Emission *emission = state;
    CCompiler cc;
    return cc_find(&cc, emission->compilation.diag) && translate_c(emission, &cc, ".s");
}

typedef enum Level { GRAPH, KERNELS, CPU_CODE, GPU_CODE } Level;

typedef struct Stage {
    const char *name;
    Level level;
    bool (*print)(void *emission);
} Stage;

static const Stage stages[] = {
    {"mlir", GRAPH, print_graph},           {"kernels", KERNELS, print_kernels},
    {"mlir-memref", CPU_CODE, print_loops}, {"c", CPU_CODE, print_c},
    {"cuda", GPU_CODE, print_cuda},         {"llvm", CPU_CODE, print_llvm},
    {"asm", CPU_CODE, print_asm},           {"host", KERNELS, print_host},
};

static const Stage *find_stage(const char *name, const char *others, Diag *diag) {
    for (const Stage *stage = stages; stage < stages + COUNT_OF(stages); stage++) {
        if (strcmp(name, stage->name) == 0)
            return stage;
    }
    diag_fail(
        diag, EAVES_ERROR_ARGUMENT,
        "the stage must be one of mlir, kernels, host, mlir-memref, c, cuda, llvm, asm%s; not '%s'",
        others, name);
    return NULL;
}

bool emit_check_stage(const char *name, Diag *diag) {
    return strcmp(name, EMIT_JIT) == 0 || find_stage(name, ", " EMIT_JIT, diag);
}

static bool emit(Emission *emission, const Stage *stage) {
    Compilation *compilation = &emission->compilation;
    eaves_options *options = &emission->options;
    if (stage->level == CPU_CODE && options->on_gpu)
        return diag_fail(compilation->diag, EAVES_ERROR_ARGUMENT,
                         "the stage '%s' is for the CPU; a GPU's code is the stage 'cuda'",
                         stage->name);
    // Unless a GPU is named, the file is for any.
    if (stage->level == GPU_CODE && !options->on_gpu) {
        options->on_gpu = true;
        options->target = target_cuda();
    }
    compilation->options = options;
    bool lowered = stage->level != GRAPH;
    if (!compilation_open(compilation))
        return false;
    compilation_identify(compilation);
    compilation->workloads = lowered ? NULL : &emission->workloads;
    if (!compilation_import(compilation) || (lowered && !compilation_generate(compilation)))
        return compilation_blame_file(compilation);
    emission->text.arena = compilation->arena;
    return arena_guard(compilation->arena, compilation->diag, stage->print, emission);
}

eaves_error *eaves_emit(const char *path, const eaves_options *options, const char *stage,
                        char **text) {
    Diag diag = {0};
    Emission emission = {.options = *options_or_defaults(options),
                         .compilation = {.diag = &diag, .path = path}};
    const Stage *found = find_stage(stage, "", &diag);
    *text = NULL;
    if (found && emit(&emission, found)) {
        *text = strdup(text_string(&emission.text));
        if (!*text)
            fail_for_memory(&diag);
    }
    process_stop(&emission.job.process);
    if (emission.directory.text[0])
        file_remove_tree(emission.directory.text);
    compilation_close(&emission.compilation);
    return error_from_diag(&diag);
}
