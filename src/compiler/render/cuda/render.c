#include "compiler/render/cuda/internal.h"
#include "compiler/schedule/gpu.h"

// A kernel that has been written.
typedef struct Written {
    int number;
    const char *text;
} Written;

typedef struct Kernels {
    Renderer r;
    Source source;
    Table by_function, by_text;
    Text rows; // of RtGpuKernel
} Kernels;

static void add_row(Kernels *k, const Writer *w, const char *name) {
    text_printf(&k->rows, "\n    {\"%s\", %d, %d, %d, %d, (const int[]){", name,
                w->function->block_size, w->function->shared_size, w->picks, w->dims.count);
    LIST_EACH (dim, w->dims)
        text_printf(&k->rows, "%d, ", (int)(*dim)->value);
    text_append(&k->rows, "0}},");
}

static const Written *write_kernel(Kernels *k, const Function *function, const Schedule *schedule) {
    Arena *arena = k->r.arena;
    Writer w = c_writer(&k->r, function);
    const char *rest = cuda_function(&w), *name = function->kernel->name;
    const char *key =
        arena_format(arena, "%d %d %s", function->block_size, function->shared_size, rest);
    Written *written = table_get_string(&k->by_text, key);
    if (written)
        return written;
    Text text = {.arena = arena};
    c_append_comment(&text, function->kernel, schedule);
    // Unless told that one block at a time will do, ptxas may spill a tile's sums to fit more.
    bool keeps_sums = function->kernel->kind == KERNEL_CONTRACT && gpu_task_is_block(schedule);
    text_printf(&text, "extern \"C\" __global__ void __launch_bounds__(%d%s) %s%s",
                function->block_size, keeps_sums ? ", 1" : "", name, rest);
    written = ARENA_NEW(arena, Written, 1);
    *written = (Written){k->source.kernels.count, text_string(&text)};
    table_put_string(&k->by_text, key, written);
    LIST_PUSH(arena, k->source.kernels, written->text);
    add_row(k, &w, name);
    return written;
}

Source render_cuda(const HostProgram *host, const Schedule *schedules, const uint64_t *weights_id) {
    const Executable *executable = host->executable;
    Graph *graph = executable->program->graph;
    Arena *arena = graph->arena;
    Kernels k = {.r = {.arena = arena, .target = executable->target, .write = cuda_write},
                 .by_function.arena = arena,
                 .by_text.arena = arena,
                 .rows.arena = arena};
    bool warpgroups = false;
    Text numbers = {.arena = arena};
    k.source.of_launch = ARENA_NEW(arena, const char *, executable->launches.count);
    for (int i = 0; i < executable->launches.count; i++) {
        const Function *function = executable->launches.items[i];
        const Written *written = table_get(&k.by_function, &function->original, sizeof(void *));
        if (!written) {
            written = write_kernel(&k, function, &schedules[i]);
            table_put(&k.by_function, &function, sizeof(void *), (void *)written);
        }
        warpgroups |= schedules[i].group != 0;
        k.source.of_launch[i] = written->text;
        text_printf(&numbers, "%d, ", written->number);
    }
    cuda_frame(&k.r, graph->pool, warpgroups, &k.source);
    // The rows of zeros keep the arrays from being empty.
    k.source.module =
        arena_format(arena,
                     "%s\nstatic const RtGpuKernel gpu_kernels[] = {%s\n    {0}};\n"
                     "static const int gpu_launches[] = {%s0};\n"
                     "__attribute__((visibility(\"default\")))\n"
                     "const RtGpuModule eaves_gpu_module = {%d, gpu_kernels, gpu_launches};\n",
                     c_module(host, NULL, weights_id), text_string(&k.rows), text_string(&numbers),
                     k.source.kernels.count);
    return k.source;
}
