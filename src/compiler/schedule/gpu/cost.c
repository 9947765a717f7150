#include "compiler/schedule/gpu_cost.h"

#include <math.h>

#include "compiler/schedule/choose.h"
#include "compiler/schedule/gpu.h"

enum {
    // These are of one multiprocessor.
    SCHEDULERS = 4,
    REGISTERS = 64 << 10,
    THREADS_AT_ONCE = 2048,
    SHARED_BYTES_PER_CYCLE = 128,
    GROUP_TERMS_PER_CYCLE = 2048, // in f16, with wgmma
    WARP_TERMS_PER_CYCLE = 1280,  // and with mma.sync
    // In cycles.
    MEMORY_LATENCY = 600,
    BARRIER_LATENCY = 80,
    // In instructions, and in registers.
    STAGING_WORK = 10,
    SPARE_REGISTERS = 40,
};

const GpuMachine gpu_h100 = {
    .multiprocessors = 132, .shared_bytes = 227 << 10, .l2_bytes_per_cycle = 40};

double gpu_tile_count(const Schedule *schedule, const double *extents) {
    double count = 1;
    for (int a = AXIS_B; a <= AXIS_N; a++)
        count *= ceil(extents[a] / schedule->tile[a]);
    return count;
}

bool gpu_shrinks(const Schedule *schedule, const double *extents) {
    return schedule->shrink && gpu_tile_count(schedule, extents) < schedule->shrink;
}

// What a block does for one tile along k, and what it holds meanwhile.
typedef struct Demand {
    double k_tiles, threads, registers, staged_bytes, pieces;
    double instructions;  // of each warp
    double shared_cycles; // of each warp
    double latency;
} Demand;

static Demand demand_of(const Kernel *kernel, const Schedule *s, double terms) {
    int chain = contraction_chain_length(kernel);
    int size = dtype_size(s->matrix ? gpu_matrix_type(kernel)
                                    : kernel->values.items[kernel_reduction(kernel)].dtype);
    double rows = s->reg[AXIS_M], columns = s->reg[AXIS_N], depth = s->tile[AXIS_K];
    Demand d = {.threads = gpu_block_size(kernel, s),
                .k_tiles = ceil(terms / depth),
                .staged_bytes = (s->tile[AXIS_M] + s->tile[AXIS_N]) * depth * size * gpu_split(s)};
    d.pieces = ceil(d.staged_bytes / WIDE_ACCESS / d.threads);
    if (s->matrix) {
        double sharers = gpu_tile_sharers(s), warps = sharers / WARP_SIZE;
        double products = rows * columns * depth * size / 2 / warps;
        d.instructions =
            products * SCHEDULERS / (s->group ? GROUP_TERMS_PER_CYCLE : WARP_TERMS_PER_CYCLE);
        d.shared_cycles = (rows + columns) * depth * size / SHARED_BYTES_PER_CYCLE / warps;
        d.registers = rows * columns / sharers + (s->group ? 0 : (rows + columns) / 2);
        d.latency = MEMORY_LATENCY / fmax(s->matrix - (s->group ? 2 : 1), 1);
    } else {
        double loads = ceil(rows / GPU_LANES) + ceil(columns / GPU_LANES);
        d.instructions = depth * (rows * columns + loads);
        d.shared_cycles = depth * (ceil(rows / 2) + ceil(columns / 2));
        d.registers =
            rows * columns * (chain ? 2 : 1) + 2 * (rows + columns) + d.pieces * (GPU_LANES + 2);
        d.latency = MEMORY_LATENCY;
    }
    if (s->split && chain)
        d.k_tiles = ceil(ceil(terms / chain) / s->split) * chain / depth;
    d.instructions += s->group ? 0 : d.pieces * STAGING_WORK; // its products run meanwhile
    d.shared_cycles += d.pieces * GPU_LANES;
    d.registers += SPARE_REGISTERS;
    return d;
}

// The blocks that one multiprocessor has room for at once.
static double occupancy(const GpuMachine *machine, const Schedule *s, const Demand *d) {
    double by_threads = fmin(REGISTERS / d->registers, THREADS_AT_ONCE) / d->threads;
    double padded_tiles = d->staged_bytes * (s->matrix ? s->matrix : 2) * 1.25;
    return fmax(floor(fmin(by_threads, machine->shared_bytes / padded_tiles)), 1);
}

GpuBlockCost gpu_block_cost(const GpuMachine *machine, const Kernel *kernel, const Schedule *s,
                            const double *extents) {
    Demand d = demand_of(kernel, s, extents[AXIS_K]);
    double blocks = ceil(gpu_tile_count(s, extents) / machine->multiprocessors);
    double resident = fmin(blocks, occupancy(machine, s, &d)), waves = ceil(blocks / resident);
    double warps = resident * ceil(d.threads / WARP_SIZE), turns = ceil(warps / SCHEDULERS);
    double fetching = resident * d.staged_bytes / machine->l2_bytes_per_cycle;
    double busy = fmax(d.instructions * turns, hypot(d.shared_cycles * warps, fetching));
    // Work hides most of the wait for the next tile, and at a barrier another block can go on.
    double k_tile = hypot(busy, d.latency) + BARRIER_LATENCY / resident;
    double results = (double)s->tile[AXIS_M] * s->tile[AXIS_N] / d.threads;
    double ends = 2.0 * MEMORY_LATENCY + results * element_work(kernel) * turns;
    return (GpuBlockCost){.threads = d.threads,
                          .registers = d.registers,
                          .pieces = d.pieces,
                          .cycles = waves * (d.k_tiles * k_tile + ends),
                          .issue_cycles = waves * d.k_tiles * d.instructions * turns};
}
