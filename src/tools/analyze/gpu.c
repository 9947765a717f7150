#include "tools/analyze/gpu.h"

#include <math.h>

#include "compiler/schedule/gpu.h"

typedef struct Grid {
    const Kernel *kernel;
    const Schedule *schedule;
    const double *extents;
    double tile[MAX_AXES], reg[MAX_AXES]; // a block's, and a thread's or a warp's
} Grid;

// How often a value is fetched, if those who need it share a fetch within groups of these sizes.
static double fetches(const Grid *g, int value, const double *group, bool in_sum) {
    double count = 1;
    for (int a = 0; a < g->kernel->axis_count; a++) {
        if (kernel_varies(g->kernel, value, a) || (in_sum && g->kernel->axes[a].reduced))
            count *= g->extents[a];
        else if (!g->kernel->axes[a].reduced)
            count *= ceil(g->extents[a] / group[a]);
    }
    return count;
}

// The bytes of the loads that `value` is computed from.
static double load_bytes(const Grid *g, int value, const double *group, bool in_sum) {
    bool needed[MAX_VALUES] = {0};
    kernel_mark_needed(g->kernel, value, needed);
    double bytes = 0;
    for (int v = 0; v <= value; v++)
        if (needed[v] && g->kernel->values.items[v].kind == VALUE_LOAD)
            bytes += fetches(g, v, group, in_sum) * dtype_size(g->kernel->values.items[v].dtype);
    return bytes;
}

static double count_registers(const Grid *g, DType dtype) {
    const Schedule *s = g->schedule;
    double rows = g->reg[AXIS_M], columns = g->reg[AXIS_N];
    if (s->matrix)
        return rows * columns / gpu_tile_sharers(s) + (s->group ? 0 : (MATRIX_SIDE + columns) / 4);
    // A sum that is cut has its total beside the present chain.
    double sums =
        rows * columns * (1 + (contraction_chain_length(g->kernel) ? 1.0 / gpu_split(s) : 0));
    return (sums + rows + columns) * ceil(dtype_size(dtype) / 4.0);
}

static void add_contraction(const Grid *g, GpuTraffic *traffic) {
    const Schedule *s = g->schedule;
    const Value *reduce = &g->kernel->values.items[kernel_reduction(g->kernel)];
    bool staged = gpu_task_is_block(s);
    for (int i = 0; i < reduce->operand_count; i++) {
        int operand = reduce->operands[i];
        traffic->global_bytes += load_bytes(g, operand, staged ? g->tile : g->reg, true);
        if (staged)
            traffic->shared_bytes +=
                dtype_size(gpu_shared_tile(g->kernel, s, i).dtype) *
                (fetches(g, operand, g->tile, true) + fetches(g, operand, g->reg, true));
    }
    traffic->global_bytes += load_bytes(g, g->kernel->values.count - 1, g->tile, false);
    traffic->terms = g->extents[AXIS_B] * g->extents[AXIS_K];
    for (int a = AXIS_M; a <= AXIS_N; a++) {
        double tile = staged ? s->tile[a] : s->reg[a];
        traffic->terms *= ceil(g->extents[a] / tile) * tile;
    }
    traffic->registers = count_registers(g, reduce->dtype);
}

// Each reduction is a pass over the row, and so is the store. A block fetches its rows in the
// first, and finds them in its registers or in L1 after that.
static void add_passes(const Grid *g, GpuTraffic *traffic) {
    const Kernel *kernel = g->kernel;
    bool staged = gpu_task_is_block(g->schedule);
    int passes[MAX_VALUES] = {0}, count = kernel->values.count;
    for (int v = 0; v <= count; v++) {
        if (v < count && kernel->values.items[v].kind != VALUE_REDUCE)
            continue;
        bool needed[MAX_VALUES] = {0};
        kernel_mark_needed(kernel, v < count ? kernel->values.items[v].operands[0] : count - 1,
                           needed);
        for (int each = 0; each < count; each++)
            passes[each] += needed[each];
    }
    for (int v = 0; v < count; v++)
        if (kernel->values.items[v].kind == VALUE_LOAD)
            traffic->global_bytes += fetches(g, v, g->tile, false) *
                                     dtype_size(kernel->values.items[v].dtype) *
                                     (staged ? 1 : fmax(passes[v], 1));
}

// Where a task is a thread, those of a block have neighbouring tiles along the last axes.
static void join_threads(Grid *g, double threads) {
    const AxisList *axes = &g->schedule->threads;
    for (int i = axes->count - 1; i >= 0 && threads > 1; i--) {
        int a = axes->axes[i];
        double tiles = fmax(ceil(g->extents[a] / g->tile[a]), 1);
        g->tile[a] *= fmin(tiles, threads);
        threads /= tiles;
    }
}

GpuTraffic gpu_traffic(const Function *function, const Schedule *given, const Work *work,
                       const int64_t *dims) {
    const Kernel *kernel = function->kernel;
    GpuTraffic traffic = {
        .schedule = gpu_shrinks(given, work->extents) ? gpu_shrunk(given) : *given,
        .blocks = fmax((double)expr_evaluate(function->task_count, dims, NULL), 0)};
    const Schedule *schedule = &traffic.schedule;
    Grid g = {kernel, schedule, work->extents, {0}, {0}};
    for (int a = 0; a < kernel->axis_count; a++) {
        double whole = fmax(work->extents[a], 1);
        g.tile[a] = schedule->tile[a] ? fmin(schedule->tile[a], whole) : whole;
        g.reg[a] = schedule->reg[a];
    }
    if (!gpu_task_is_block(schedule))
        join_threads(&g, function->block_size);
    if (kernel->kind == KERNEL_CONTRACT) {
        add_contraction(&g, &traffic);
    } else {
        add_passes(&g, &traffic);
        // What a block keeps in shared memory is written once and read once.
        traffic.shared_bytes = 2 * traffic.blocks * function->shared_size;
    }
    LIST_EACH (use, work->uses)
        traffic.global_bytes += use->written ? use->bytes : 0;
    return traffic;
}
