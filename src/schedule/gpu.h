// Schedules for a GPU. They have a CPU's words, and take one of two forms.
//
// With nothing staged, a task is a thread. It runs a CPU's loops over a tile of a few elements, and
// neighbouring tasks share a block and touch neighbouring memory:
//
//     tile(d0=1, d1=4) register(d1=4) vector(d1) threads(d0, d1) block(threads=256)
//
// With a `stage`, a task is a block, whose threads work together through shared memory. Each takes
// one register tile of the block's tile, and `split` multiplies them along the summed axis:
//
//     tile(b=1, m=128, n=64, k=16) stage(lhs, rhs) register(m=8, n=8) split(k=2) threads(b, m, n)
//     tile(d0=2) stage(row) register(d1=4) vector(d1) split(d1=128) threads(d0)
//     tile(d0=32, d1=32) stage(loads) register(d0=4) vector(d1) threads(d0, d1)
//
// With `matrix(stages=3)`, a register tile is a warp's, and the tensor cores compute it.
#ifndef EAVES_SCHEDULE_GPU_H
#define EAVES_SCHEDULE_GPU_H

#include "schedule/schedule.h"

enum {
    WARP_SIZE = 32,
    MAX_BLOCK_SIZE = 1024,
    MAX_SHARED_BYTES = 99 << 10, // the least that any supported GPU gives a block
};

static inline bool gpu_task_is_block(const Schedule *schedule) {
    return schedule->stage != 0;
}

// These two take a schedule that schedule_check has accepted.
int gpu_block_size(const Kernel *kernel, const Schedule *schedule);
int gpu_shared_bytes(const Kernel *kernel, const Schedule *schedule);

#endif
