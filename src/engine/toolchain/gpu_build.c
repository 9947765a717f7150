#include "engine/toolchain/gpu_build.h"

#include <stdlib.h>
#include <string.h>

#include "base/embedded.h"
#include "compiler/loops/executable.h"
#include "engine/toolchain/cc.h"
#include "runtime/runtime.h"

enum {
    // A program costs little to start. Small ones share the cores evenly, and soon let a
    // cancelled build end.
    PROGRAM_SIZE = 24 << 10,
    // The usual 8 MB may have been lowered, and a compiler recurses.
    STACK_SIZE = 32 << 20,
    BYTES_IN_A_LINE = 64,
};

typedef struct GpuProgram {
    Text source;
    Cubin cubin;
    Diag diag;
} GpuProgram;

static bool find_compiler(CudaCompiler *compiler, int gpu_number, Diag *diag) {
    CudaAttributes gpu;
    return cuda_describe(gpu_number, &gpu, diag) && cuda_compiler_find(compiler, &gpu, diag);
}

bool gpu_build_identify(const eaves_options *options, Hash *hash, Diag *diag) {
    if (!options->on_gpu)
        return true;
    CudaCompiler compiler;
    if (!find_compiler(&compiler, options->gpu_number, diag))
        return false;
    hash_add_string(hash, compiler.architecture);
    hash_add_number(hash, compiler.major);
    hash_add_number(hash, compiler.minor);
    return true;
}

typedef struct Piece {
    int kernel;
    size_t size;
} Piece;

static int largest_first(const void *left, const void *right) {
    const Piece *a = left, *b = right;
    return a->size != b->size ? (a->size < b->size ? 1 : -1) : a->kernel - b->kernel;
}

// The largest kernels start first, so that no core is left with one at the end. The result does
// not depend on the number of cores.
static void deal_kernels(GpuBuild *build, Arena *arena) {
    const Source *source = build->source;
    int count = source->kernels.count;
    Piece *pieces = ARENA_NEW(arena, Piece, count);
    for (int i = 0; i < count; i++)
        pieces[i] = (Piece){i, strlen(source->kernels.items[i])};
    qsort(pieces, (size_t)count, sizeof *pieces, largest_first);
    build->program_of_kernel = ARENA_NEW(arena, int, count);
    for (int i = 0; i < count;) {
        Text text = {.arena = arena};
        text_append(&text, source->open);
        size_t size = 0;
        do {
            text_append(&text, source->kernels.items[pieces[i].kernel]);
            build->program_of_kernel[pieces[i].kernel] = build->programs.count;
            size += pieces[i++].size;
        } while (i < count && size + pieces[i].size <= PROGRAM_SIZE);
        text_append(&text, source->close);
        LIST_PUSH(arena, build->programs, (GpuProgram){.source = text});
    }
}

static void *compile_programs(void *state) {
    GpuBuild *build = state;
    for (int i; !build->stopping && (i = build->next++) < build->programs.count;
         build->finished++) {
        GpuProgram *program = &build->programs.items[i];
        if (!cuda_compile(&build->compiler, text_string(&program->source), &program->cubin,
                          &program->diag))
            build->stopping = true;
    }
    return NULL;
}

bool gpu_build_start(GpuBuild *build, Arena *arena, const Compiled *compiled, int gpu_number,
                     Diag *diag) {
    if (!find_compiler(&build->compiler, gpu_number, diag))
        return false;
    if (compiled->executable->target->warpgroups &&
        strcmp(build->compiler.architecture, "sm_90a") != 0)
        return diag_fail(
            diag, EAVES_ERROR_UNSUPPORTED,
            "this GPU is %s, and cannot run sm_90a code. Choose the isa sm_80 or native",
            build->compiler.architecture);
    build->source = &compiled->source;
    deal_kernels(build, arena);
    int cores = rt_available_cpus();
    int wanted = cores < build->programs.count ? cores : build->programs.count;
    pthread_t *workers = build->workers.items = ARENA_NEW(arena, pthread_t, wanted);
    pthread_attr_t attributes;
    int failure = pthread_attr_init(&attributes);
    if (!failure) {
        failure = pthread_attr_setstacksize(&attributes, STACK_SIZE);
        while (!failure && build->workers.count < wanted) {
            failure = pthread_create(&workers[build->workers.count], &attributes, compile_programs,
                                     build);
            build->workers.count += !failure;
        }
        pthread_attr_destroy(&attributes);
    }
    return !failure || build->workers.count ||
           diag_fail(diag, EAVES_ERROR_MEMORY, "cannot start a thread for NVRTC: %s",
                     strerror(failure));
}

static void join_workers(GpuBuild *build) {
    build->stopping = true;
    LIST_EACH (worker, build->workers)
        pthread_join(*worker, NULL);
    build->workers.count = 0;
}

// As a string, which C compilers read many times faster than a list of numbers.
static void append_cubin(Text *file, int number, const Cubin *cubin) {
    text_printf(file, "static const _Alignas(64) char eaves_cubin_%d[] = \"", number);
    for (size_t start = 0; start < cubin->size; start += BYTES_IN_A_LINE) {
        char line[4 * BYTES_IN_A_LINE], *end = line;
        for (size_t i = start; i < cubin->size && i < start + BYTES_IN_A_LINE; i++) {
            unsigned char byte = (unsigned char)cubin->bytes[i];
            *end++ = '\\';
            for (int shift = 6; shift >= 0; shift -= 3)
                *end++ = (char)('0' + (byte >> shift & 7));
        }
        text_append(file, "\"\n\"");
        text_append_bytes(file, line, (size_t)(end - line));
    }
    text_append(file, "\";\n");
}

static void append_code(const GpuBuild *build, Text *file) {
    text_append(file, embedded_gpu_module_h);
    text_append(
        file, "extern const RtGpuModule eaves_gpu_module __attribute__((visibility(\"default\")));"
              "\nextern const RtGpuCode eaves_gpu_code __attribute__((visibility(\"default\")));"
              "\n");
    for (int i = 0; i < build->programs.count; i++)
        append_cubin(file, i, &build->programs.items[i].cubin);
    text_append(file, "static const char *const eaves_cubins[] = {");
    for (int i = 0; i < build->programs.count; i++)
        text_printf(file, "eaves_cubin_%d, ", i);
    text_append(file, "0};\nstatic const int eaves_cubin_of_kernel[] = {");
    for (int i = 0; i < build->source->kernels.count; i++)
        text_printf(file, "%d, ", build->program_of_kernel[i]);
    text_printf(file,
                "0};\nconst RtGpuCode eaves_gpu_code = {\"%s\", %d, %d, eaves_cubins, "
                "eaves_cubin_of_kernel};\n",
                build->compiler.architecture, build->compiler.capability, build->programs.count);
}

bool gpu_build_finish(GpuBuild *build, const Progress *progress, Text *file, Diag *diag) {
    for (int finished = 0; finished < build->programs.count && !build->stopping;) {
        process_pause();
        finished = build->finished;
        if (!progress_report(progress, "compiling", finished, build->programs.count, diag))
            return false;
    }
    join_workers(build);
    LIST_EACH (program, build->programs) {
        if (diag_failed(&program->diag))
            return diag_fail(diag, program->diag.status, "%s", diag_message(&program->diag));
    }
    append_code(build, file);
    return true;
}

void gpu_build_stop(GpuBuild *build) {
    join_workers(build);
    LIST_EACH (program, build->programs) {
        free(program->cubin.bytes);
        diag_clear(&program->diag);
    }
    build->programs.count = 0;
}
