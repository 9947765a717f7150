// What a kernel's schedule asks of a GPU's memories. An operand that is staged is read from global
// memory once for each block, and any other operand of a sum once for each register tile. What else
// the threads of a block read in common, L1 gives them after the first.
#ifndef EAVES_TOOLS_ANALYZE_GPU_H
#define EAVES_TOOLS_ANALYZE_GPU_H

#include "compiler/loops/loops.h"
#include "compiler/schedule/gpu_cost.h"
#include "tools/analyze/work.h"

typedef struct GpuTraffic {
    Schedule schedule; // that the blocks follow at this size
    double blocks;
    double global_bytes, shared_bytes; // moved
    double registers;                  // of one thread: its sums and their operands
    double terms;                      // of a contraction, the padding of its tiles included
} GpuTraffic;

// `function` is the kernel as lowered under the schedule.
GpuTraffic gpu_traffic(const Function *function, const Schedule *schedule, const Work *work,
                       const int64_t *dims);

#endif
