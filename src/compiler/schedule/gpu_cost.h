// The time that a GPU takes for a contraction whose blocks stage their operands. The scheduler
// picks a block's shape by it, and the analyzer's estimate is the same figure for the GPU at hand.
//
// Its rates and latencies are estimates, which no measurement has checked yet.
#ifndef EAVES_COMPILER_SCHEDULE_GPU_COST_H
#define EAVES_COMPILER_SCHEDULE_GPU_COST_H

#include "compiler/schedule/schedule.h"

typedef struct GpuMachine {
    double multiprocessors;
    double shared_bytes, l2_bytes_per_cycle; // of each
} GpuMachine;

extern const GpuMachine gpu_h100;

typedef struct GpuBlockCost {
    double threads;
    double registers;    // of each thread
    double pieces;       // of WIDE_ACCESS bytes, that each thread stages for a tile along k
    double cycles;       // for the whole launch
    double issue_cycles; // the part of those in which the busiest multiprocessor multiplies
} GpuBlockCost;

GpuBlockCost gpu_block_cost(const GpuMachine *machine, const Kernel *kernel,
                            const Schedule *schedule, const double *extents);

// The blocks that a contraction's tiles make of these extents, and whether `shrink` then applies.
double gpu_tile_count(const Schedule *schedule, const double *extents);
bool gpu_shrinks(const Schedule *schedule, const double *extents);

#endif
