// The block of a contraction on a GPU: of all shapes, the one that a small model of the machine
// finds quickest. Its sizes are an H100's. Its rates and latencies are estimates, which
// no measurement has checked yet.
#include <math.h>

#include "compiler/schedule/choose.h"
#include "compiler/schedule/gpu.h"

enum {
    MULTIPROCESSORS = 132,
    // These are of one multiprocessor.
    SCHEDULERS = 4,
    REGISTERS = 64 << 10,
    SHARED_BYTES = 227 << 10,
    THREADS_AT_ONCE = 2048,
    L2_BYTES_PER_CYCLE = 40,
    SHARED_BYTES_PER_CYCLE = 128,
    GROUP_TERMS_PER_CYCLE = 2048, // in f16, with wgmma
    WARP_TERMS_PER_CYCLE = 1280,  // and with mma.sync
    // In cycles.
    MEMORY_LATENCY = 600,
    BARRIER_LATENCY = 80,
    // In instructions, and in registers.
    STAGING_WORK = 10,
    SPARE_REGISTERS = 40,

    FEWEST_TERMS = 8,
    FEWEST_RESULTS = 16,
    LARGEST_SIDE = 128,
    LARGEST_BLOCK = 256,
    // More of either would mostly slow the compile.
    MOST_PIECES = 10,
    MOST_UNROLLED = 16,
    // Below this many, sixteen times as many blocks end sooner, though they read more.
    FEW_BLOCKS = 48,
    MANY_ROWS = 4096,
};

typedef struct Search {
    const Kernel *kernel;
    double extents[CONTRACT_AXES];
    int chain;
    int size; // of a staged element
    double epilogue;
    Schedule best;
    double least;
} Search;

// What a block does for one tile along k, and what it holds meanwhile.
typedef struct Demand {
    double steps, threads, registers;
    double pieces;        // that each thread stages
    double instructions;  // of each warp
    double shared_cycles; // of each warp
    double latency;
} Demand;

static double staged_bytes(const Search *search, const Schedule *s) {
    return (double)(s->tile[AXIS_M] + s->tile[AXIS_N]) * s->tile[AXIS_K] * search->size *
           gpu_split(s);
}

static Demand demand_of(const Search *search, const Schedule *s) {
    double rows = s->reg[AXIS_M], columns = s->reg[AXIS_N], depth = s->tile[AXIS_K];
    Demand d = {.threads = gpu_block_size(search->kernel, s),
                .steps = ceil(search->extents[AXIS_K] / depth)};
    double pieces = d.pieces = ceil(staged_bytes(search, s) / WIDE_ACCESS / d.threads);
    if (s->matrix) {
        double sharers = gpu_tile_sharers(s), warps = sharers / WARP_SIZE;
        double terms = rows * columns * depth * search->size / 2 / warps;
        d.instructions =
            terms * SCHEDULERS / (s->group ? GROUP_TERMS_PER_CYCLE : WARP_TERMS_PER_CYCLE);
        d.shared_cycles = (rows + columns) * depth * search->size / SHARED_BYTES_PER_CYCLE / warps;
        d.registers = rows * columns / sharers + (s->group ? 0 : (rows + columns) / 2);
        d.latency = (double)MEMORY_LATENCY / (s->matrix - (s->group ? 2 : 1));
    } else {
        double loads = ceil(rows / GPU_LANES) + ceil(columns / GPU_LANES);
        d.instructions = depth * (rows * columns + loads);
        d.shared_cycles = depth * (ceil(rows / 2) + ceil(columns / 2));
        d.registers = rows * columns * (search->chain ? 2 : 1) + 2 * (rows + columns) +
                      pieces * (GPU_LANES + 2);
        d.latency = MEMORY_LATENCY;
    }
    if (s->split)
        d.steps =
            ceil(ceil(search->extents[AXIS_K] / search->chain) / s->split) * search->chain / depth;
    d.instructions += s->group ? 0 : pieces * STAGING_WORK; // its products run meanwhile
    d.shared_cycles += pieces * GPU_LANES;
    d.registers += SPARE_REGISTERS;
    return d;
}

static double cycles(const Search *search, const Schedule *s, const Demand *d) {
    double blocks = search->extents[AXIS_B];
    for (int a = AXIS_M; a <= AXIS_N; a++)
        blocks *= ceil(search->extents[a] / s->tile[a]);
    double each = ceil(blocks / MULTIPROCESSORS);
    double room =
        fmin(fmin(REGISTERS / d->registers, THREADS_AT_ONCE) / d->threads,
             SHARED_BYTES / (staged_bytes(search, s) * (s->matrix ? s->matrix : 2) * 1.25));
    double together = fmin(each, fmax(floor(room), 1));
    double warps = together * ceil(d->threads / WARP_SIZE);
    double fetching = together * staged_bytes(search, s) / L2_BYTES_PER_CYCLE;
    double busy =
        fmax(d->instructions * ceil(warps / SCHEDULERS), hypot(d->shared_cycles * warps, fetching));
    // Work hides most of the wait for the next tile, and at a barrier another block can go on.
    double step = hypot(busy, d->latency) + BARRIER_LATENCY / together;
    double results = (double)s->tile[AXIS_M] * s->tile[AXIS_N] / d->threads;
    double ends = 2.0 * MEMORY_LATENCY + results * search->epilogue * ceil(warps / SCHEDULERS);
    return ceil(each / together) * (d->steps * step + ends);
}

static void consider(Search *search, const Schedule *s) {
    if (s->tile[AXIS_M] < s->reg[AXIS_M] || s->tile[AXIS_N] < s->reg[AXIS_N])
        return;
    Demand demand = demand_of(search, s);
    if (demand.threads < WARP_SIZE || demand.threads > LARGEST_BLOCK ||
        demand.pieces > MOST_PIECES * (s->group ? 2 : 1) ||
        demand.registers > target_cuda()->registers)
        return;
    double time = cycles(search, s, &demand);
    if (time < search->least && gpu_accepts(search->kernel, s)) {
        search->least = time;
        search->best = *s;
    }
}

static void consider_threads(Search *search, Schedule s, unsigned skipped) {
    static const int shapes[][2] = {{8, 8}, {8, 4}, {4, 4}, {2, 4}, {1, 4}, {4, 1}, {2, 2}, {1, 1}};
    int most = search->chain && !(skipped & STEP_PARALLEL) ? 16 : 1;
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        s.reg[AXIS_M] = shapes[i][0];
        s.reg[AXIS_N] = shapes[i][1];
        s.vector = s.reg[AXIS_N] >= GPU_LANES && !(skipped & STEP_VECTORIZE) ? AXIS_N : NO_AXIS;
        for (int split = 1; split <= most; split *= 2) {
            s.split = split > 1 ? split : 0;
            consider(search, &s);
        }
    }
}

static void consider_warps(Search *search, Schedule s) {
    s.vector = AXIS_N;
    for (s.reg[AXIS_M] = 4 * MATRIX_SIDE; s.reg[AXIS_M] >= MATRIX_SIDE; s.reg[AXIS_M] /= 2)
        for (s.reg[AXIS_N] = 4 * MATRIX_SIDE; s.reg[AXIS_N] >= MATRIX_SIDE; s.reg[AXIS_N] /= 2)
            for (s.matrix = 4; s.matrix >= 3; s.matrix--)
                consider(search, &s);
}

static void consider_warpgroups(Search *search, Schedule s) {
    s.vector = AXIS_N;
    s.group = GROUP_SIZE / WARP_SIZE;
    s.tile[AXIS_K] = PANEL_WIDTH;
    s.reg[AXIS_M] = GROUP_ROWS;
    for (s.tile[AXIS_M] = 2 * GROUP_ROWS; s.tile[AXIS_M] >= GROUP_ROWS; s.tile[AXIS_M] /= 2)
        for (s.reg[AXIS_N] = GROUP_COLUMNS; s.reg[AXIS_N] >= PANEL_WIDTH; s.reg[AXIS_N] /= 2)
            for (s.tile[AXIS_N] = s.reg[AXIS_N], s.matrix = 4; s.matrix >= 3; s.matrix--)
                consider(search, &s);
}

int gpu_unroll(const Schedule *s) {
    int unroll = 1;
    while (!s->matrix && unroll < MOST_UNROLLED && s->tile[AXIS_K] % (2 * unroll) == 0)
        unroll *= 2;
    return unroll;
}

bool gpu_choose_contraction(const Kernel *kernel, const Target *target, unsigned skipped,
                            Schedule *schedule) {
    Search search = {.kernel = kernel,
                     .chain = contraction_chain_length(kernel),
                     .epilogue = element_work(kernel),
                     .least = INFINITY};
    for (int a = 0; a < CONTRACT_AXES; a++)
        search.extents[a] = (double)typical_extent(kernel, a);
    const double *extents = search.extents;
    if (kernel->contraction != CONTRACTION_DENSE || extents[AXIS_K] < FEWEST_TERMS ||
        (extents[AXIS_M] * extents[AXIS_N] < FEWEST_RESULTS && !search.chain))
        return false;
    bool matrices = gpu_allows_matrices(kernel) && !(skipped & STEP_VECTORIZE) &&
                    2 * fmin(extents[AXIS_M], extents[AXIS_N]) >= MATRIX_SIDE;
    // Tensor cores need large tiles, and `shrink` sees to the runs that turn out small.
    if (matrices && !expr_is_const(kernel->axes[AXIS_M].extent))
        search.extents[AXIS_M] = fmax(extents[AXIS_M], MANY_ROWS / extents[AXIS_B]);
    search.size = dtype_size(matrices ? gpu_matrix_type(kernel)
                                      : kernel->values.items[kernel_reduction(kernel)].dtype);
    Schedule s = *schedule;
    s.stage = STAGE_LHS | STAGE_RHS;
    if (matrices && target->warpgroups)
        consider_warpgroups(&search, s);
    bool symbolic = false;
    for (int a = AXIS_B; a <= AXIS_N; a++)
        symbolic |= !expr_is_const(kernel->axes[a].extent);
    // A run may have too few blocks to hide the waits for shallow tiles.
    int shallowest = symbolic ? 2 * FEWEST_TERMS : FEWEST_TERMS;
    // Where two shapes tie, the first stays.
    for (s.tile[AXIS_M] = LARGEST_SIDE; s.tile[AXIS_M]; s.tile[AXIS_M] /= 2) {
        for (s.tile[AXIS_N] = LARGEST_SIDE; s.tile[AXIS_N]; s.tile[AXIS_N] /= 2) {
            for (s.tile[AXIS_K] = shallowest; s.tile[AXIS_K] <= 64; s.tile[AXIS_K] *= 2) {
                if (matrices)
                    consider_warps(&search, s);
                else
                    consider_threads(&search, s, skipped);
            }
        }
    }
    if (isinf(search.least))
        return false;
    search.best.unroll = gpu_unroll(&search.best);
    s = search.best;
    s.shrink = symbolic ? FEW_BLOCKS : 0;
    Schedule shrunk = gpu_shrunk(&s);
    bool shrinks = (shrunk.reg[AXIS_M] < s.reg[AXIS_M] || shrunk.reg[AXIS_N] < s.reg[AXIS_N]) &&
                   gpu_accepts(kernel, &s);
    *schedule = shrinks ? s : search.best;
    return true;
}
