// Filling in what a GPU's schedule, written by hand, leaves out.
#include "schedule/choose.h"
#include "schedule/gpu.h"

enum {
    BLOCK_SIZE = 128,
    THREADS_ALONG = 16, // each side of a block's tile, where it is long enough
    THREAD_SIDE = 8,
    WARP_SIDE = 64,
    DEPTH = 16,
    STAGES = 3,
};

// The largest power of two up to `most` that divides `size`.
static int part_of(int size, int most) {
    int part = 1;
    while (2 * part <= most && size % (2 * part) == 0)
        part *= 2;
    return part;
}

static void complete_contraction(const Kernel *kernel, const bool *given, const Schedule *before,
                                 Schedule *s) {
    bool same_form = gpu_task_is_block(before);
    if (!given[MATRIX] && given[TILE] && !given[REGISTER])
        s->matrix = gpu_allows_matrices(kernel) && !s->split &&
                            part_of(s->tile[AXIS_M] | s->tile[AXIS_N] | s->tile[AXIS_K],
                                    MATRIX_SIDE) == MATRIX_SIDE
                        ? STAGES
                        : 0;
    bool new_units = !s->matrix != !before->matrix;
    for (int a = AXIS_M; a <= AXIS_N; a++) {
        if (!s->tile[a] || (!given[TILE] && (given[REGISTER] || new_units || !same_form)))
            s->tile[a] = !given[REGISTER] ? WARP_SIDE : s->reg[a] * (s->matrix ? 2 : THREADS_ALONG);
        if (given[REGISTER] || (!given[TILE] && !new_units && same_form))
            continue;
        int most = s->tile[a] / (s->matrix ? 2 : THREADS_ALONG);
        s->reg[a] = s->matrix ? part_of(s->tile[a], most < MATRIX_SIDE ? MATRIX_SIDE
                                                    : most < WARP_SIDE ? most
                                                                       : WARP_SIDE)
                              : part_of(s->tile[a], most < THREAD_SIDE ? most : THREAD_SIDE);
    }
    if (!s->tile[AXIS_K] || (!given[TILE] && new_units))
        s->tile[AXIS_K] = DEPTH;
    if (!given[VECTOR])
        s->vector = s->reg[AXIS_N] % GPU_LANES == 0 ? AXIS_N : NO_AXIS;
}

static void complete_block(const Kernel *kernel, const bool *given, const Schedule *before,
                           Schedule *s) {
    int last = kernel->axis_count - 1;
    s->block = given[BLOCK] ? s->block : 0;
    s->unroll = given[UNROLL] ? s->unroll : 1;
    if (kernel->kind == KERNEL_CONTRACT) {
        bool reshaped = given[TILE] || given[REGISTER] || given[MATRIX];
        s->split = given[SPLIT] || !reshaped ? s->split : 0;
        s->matrix = given[MATRIX] || !(given[REGISTER] || given[SPLIT]) ? s->matrix : 0;
        s->shrink = given[SHRINK] || !reshaped ? s->shrink : 0;
        complete_contraction(kernel, given, before, s);
        s->unroll = given[UNROLL] ? s->unroll : gpu_unroll(s);
    } else if (kernel->kind == KERNEL_ROWS && !given[SPLIT]) {
        s->split = s->split >= SUM_LANES ? s->split : SUM_LANES;
    } else if (kernel->kind == KERNEL_MAP && !gpu_task_is_block(before)) {
        s->vector = given[VECTOR] ? s->vector : last;
        s->reg[last] = given[REGISTER] ? s->reg[last] : 1;
    }
    for (int a = 0; a < kernel->axis_count; a++)
        if (!s->tile[a] && !kernel->axes[a].reduced)
            s->tile[a] = 1;
}

static void complete_thread(const Kernel *kernel, const bool *given, const Schedule *before,
                            Schedule *s) {
    s->split = given[SPLIT] ? s->split : 0;
    s->matrix = given[MATRIX] ? s->matrix : 0;
    s->shrink = given[SHRINK] ? s->shrink : 0;
    s->unroll = given[UNROLL] || !gpu_task_is_block(before) ? s->unroll : 1;
    s->block = s->block ? s->block : BLOCK_SIZE;
    for (int a = 0; gpu_task_is_block(before) && a < kernel->axis_count; a++) {
        s->reg[a] = given[REGISTER] ? s->reg[a] : 1;
        s->tile[a] = given[TILE] ? s->tile[a] : !kernel->axes[a].reduced;
        s->vector = given[VECTOR] ? s->vector : NO_AXIS;
    }
    complete_schedule(kernel, target_cuda(), given, s);
}

void gpu_complete(const Kernel *kernel, const bool *given, const Schedule *before, Schedule *s) {
    if (gpu_task_is_block(s))
        complete_block(kernel, given, before, s);
    else
        complete_thread(kernel, given, before, s);
    if (given[THREADS])
        return;
    s->threads = (AxisList){0};
    for (int a = 0; a < kernel->axis_count; a++)
        if (s->tile[a] && (!kernel->axes[a].reduced || kernel->kind == KERNEL_SORT))
            s->threads.axes[s->threads.count++] = a;
}
